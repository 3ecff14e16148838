//! A flag by which one thread asks others to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Clones share one flag. Long work polls it and ends with [`Error::Interrupted`].
#[derive(Debug, Clone, Default)]
pub struct Cancel {
    flag: Arc<AtomicBool>,
    parent: Option<Arc<Self>>,
}

impl Cancel {
    /// Asks everything that holds this flag to stop.
    pub fn cancel(&self) {
        self.flag.store(true, Ordering::Relaxed);
    }

    /// Fails with [`Error::Interrupted`] once [`cancel`](Self::cancel) has been called.
    pub fn check(&self) -> Result<()> {
        if self.flag.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        self.parent.iter().try_for_each(|it| it.check())
    }

    /// A flag that is cancelled along with this one, and can also be cancelled alone.
    pub(crate) fn child(&self) -> Self {
        Self { flag: Arc::default(), parent: Some(self.clone().into()) }
    }

    /// Runs `work`, which cannot poll the flag, on a thread of its own. Once cancelled, this
    /// returns without waiting for that thread.
    pub(crate) fn wait_for<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = channel();
        std::thread::spawn(move || _ = sender.send(work()));
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => self.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Environment("a thread ended early; try again".into()));
                }
            }
        }
    }

    /// Sleeps for that long, unless cancelled.
    pub(crate) fn sleep(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        self.check()
    }
}
