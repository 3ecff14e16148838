//! Progress on stderr: a bar on a terminal, plain lines elsewhere.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::cancel::Cancel;
use crate::hub::{Loading, Watcher};

const BYTES: &str = "{decimal_bytes}/{decimal_total_bytes}, {eta} left";
/// The name of the job that shows an activity, and how often it writes a line if there is no terminal.
const ACTIVITY: &str = "";
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(15);

/// Shows one job at a time. Clones share the display.
#[derive(Clone, Default)]
pub struct ProgressDisplay(Arc<Mutex<Option<CurrentBar>>>);

struct CurrentBar {
    name: String,
    bar: ProgressBar,
    /// How many quarters of the work have been reported as lines, when stderr is not a terminal.
    told: u64,
    last_told: Instant,
    is_download: bool,
}

impl CurrentBar {
    fn new(name: &str, template: &str, total: u64) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is ours");
        let bar = ProgressBar::new(total).with_style(style);
        let bar = bar.with_message(output::printable(name)).with_finish(ProgressFinish::AndClear);
        Self { name: name.to_owned(), bar, told: 0, last_told: Instant::now(), is_download: false }
    }
}

impl ProgressDisplay {
    pub fn watcher(&self, cancel: &Cancel) -> Watcher {
        let progress = self.clone();
        let report = move |event| match event {
            Loading::Note(text) => progress.note(text),
            Loading::Progress { job, done, total } => {
                progress.advance(&job, BYTES, done, total);
            }
        };
        Watcher { report: Arc::new(report), cancel: cancel.clone() }
    }

    /// Writes a line above the bar.
    pub fn note(&self, text: impl AsRef<str>) {
        self.suspend(|| output::note(text));
    }

    /// Takes the bar off the screen while something is written.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(job) => job.bar.suspend(write),
            None => write(),
        }
    }

    pub fn count(&self, name: &str, done: usize, total: usize) {
        self.advance(name, "{pos}/{len}, {elapsed}", done as u64, total as u64);
    }

    /// Shows work whose length is unknown. A download keeps its bar meanwhile.
    pub fn activity(&self, text: String) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|job| !job.is_download && job.name != ACTIVITY || job.bar.is_finished());
        let job = current.get_or_insert_with(|| CurrentBar::new(ACTIVITY, "{wide_msg}", 0));
        if job.name != ACTIVITY {
            return;
        } else if job.last_told.elapsed() > ACTIVITY_INTERVAL && !std::io::stderr().is_terminal() {
            job.last_told = Instant::now();
            output::note(&text);
        }
        job.bar.set_message(text);
    }

    /// Shows a status beside the bar.
    pub fn status(&self, text: String) {
        if let Some(job) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            job.bar.set_message(format!("{text}; {}", job.name));
        }
    }

    pub fn clear(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn advance(&self, name: &str, figures: &str, done: u64, total: u64) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|job| job.name != name);
        let template = format!("{{msg}} {{wide_bar}} {figures}");
        let job = current.get_or_insert_with(|| CurrentBar::new(name, &template, total));
        job.is_download = figures == BYTES;
        job.bar.set_position(done);
        if done >= total {
            job.bar.finish_and_clear();
        }
        let quarters = (done.saturating_mul(4) / total.max(1)).min(4);
        let is_due = quarters > job.told || job.last_told.elapsed() > Duration::from_secs(60);
        if is_due && !std::io::stderr().is_terminal() {
            job.told = quarters;
            job.last_told = Instant::now();
            output::note(format!("{name}: {}%", done.saturating_mul(100) / total.max(1)));
        }
    }
}
