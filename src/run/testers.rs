//! The threads that test candidates while the model goes on decoding.

use std::thread::Scope;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::cancel::Cancel;

type Test<'scope, T> = Box<dyn FnOnce(&Cancel) -> T + Send + 'scope>;

/// A pool of threads that run tests. Dropping it cancels the tests under way.
pub struct Testers<'scope, T> {
    queue: Sender<Test<'scope, T>>,
    results: Receiver<T>,
    stop: Cancel,
}

impl<'scope, T: Send + 'scope> Testers<'scope, T> {
    pub fn start(scope: &'scope Scope<'scope, '_>, jobs: usize) -> Self {
        let (queue, queued) = unbounded::<Test<'scope, T>>();
        let (report, results) = unbounded();
        let stop = Cancel::default();
        for _ in 0..jobs {
            let queued = queued.clone();
            let report = report.clone();
            let stop = stop.clone();
            scope.spawn(move || {
                for test in queued.iter().take_while(|_| stop.check().is_ok()) {
                    // The run may be over, and then nobody is listening.
                    _ = report.send(test(&stop));
                }
            });
        }
        Self { queue, results, stop }
    }

    pub fn test(&self, test: impl FnOnce(&Cancel) -> T + Send + 'scope) {
        self.queue.send(Box::new(test)).expect("the testers outlive the run");
    }

    /// Returns the results that are ready, after waiting up to `timeout` for the first.
    pub fn results(&self, timeout: Duration) -> Vec<T> {
        self.results.recv_timeout(timeout).into_iter().chain(self.results.try_iter()).collect()
    }

    /// Cancels the tests under way, and returns what became of them.
    pub fn finish(self) -> Vec<T> {
        let results = self.results.clone();
        drop(self);
        results.iter().collect()
    }
}

impl<T> Drop for Testers<'_, T> {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
