//! Judges many samples at once.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use super::Judge;
use crate::error::{Error, Result};
use crate::problem::Verdict;
use crate::task::Sample;

impl Judge<'_> {
    /// Scores `samples` on `jobs` threads, and passes the verdicts to `visit` in the samples'
    /// order. If a sample's task is defective, `visit` gets that error in place of a verdict. Any
    /// other error stops the scoring, after the verdicts of the earlier samples have been passed
    /// on.
    pub fn score_all<'t>(
        &self,
        samples: &[Sample<'t>],
        jobs: usize,
        mut visit: impl FnMut(&Sample<'t>, Result<Verdict, String>) -> Result<()>,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            for _ in 0..jobs.min(samples.len()) {
                let sender = sender.clone();
                let next = &next;
                scope.spawn(move || {
                    loop {
                        let at = next.fetch_add(1, Ordering::Relaxed);
                        let Some(Sample { task, answer }) = samples.get(at) else { break };
                        if sender.send((at, self.score(task, answer))).is_err() {
                            break;
                        }
                    }
                });
            }
            drop(sender);
            let mut early = HashMap::new();
            let mut due = 0;
            for (at, verdict) in receiver {
                early.insert(at, verdict);
                while let Some(verdict) = early.remove(&due) {
                    visit(&samples[due], Error::unless_input(verdict)?)?;
                    due += 1;
                }
            }
            Ok(())
        })
    }
}
