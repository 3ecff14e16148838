//! Judges many samples at once, and sums up their verdicts.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use super::Judge;
use crate::error::Result;
use crate::problem::Verdict;
use crate::task::Sample;

impl Judge<'_> {
    /// Scores `samples` on `jobs` threads, and gives `visit` the verdicts in the samples' order.
    /// Stops at the first error, once the verdicts before it have been given.
    pub fn score_all<'t>(
        &self,
        samples: &[Sample<'t>],
        jobs: usize,
        mut visit: impl FnMut(&Sample<'t>, Verdict) -> Result<()>,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            for _ in 0..jobs.min(samples.len()) {
                let (sender, next) = (sender.clone(), &next);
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
            let (mut early, mut due) = (HashMap::new(), 0);
            for (at, verdict) in receiver {
                early.insert(at, verdict);
                while let Some(verdict) = early.remove(&due) {
                    visit(&samples[due], verdict?)?;
                    due += 1;
                }
            }
            Ok(())
        })
    }
}

/// How many samples each task had, and how many of them passed.
#[derive(Default)]
pub struct Counts<'t>(BTreeMap<&'t str, (u32, u32)>);

impl<'t> Counts<'t> {
    pub fn add(&mut self, task: &'t str, passed: bool) {
        let (samples, passes) = self.0.entry(task).or_default();
        *samples += 1;
        *passes += u32::from(passed);
    }

    pub fn tasks(&self) -> usize {
        self.0.len()
    }

    /// The chance that `k` of a task's samples hold a pass, averaged over tasks: the unbiased
    /// estimate of Chen et al. (2021). `None` if some task has fewer than `k` samples.
    pub fn pass_at(&self, k: u32) -> Option<f64> {
        let estimate = |&(samples, passes): &(u32, u32)| {
            let misses = |drawn| {
                f64::from((samples - passes).saturating_sub(drawn)) / f64::from(samples - drawn)
            };
            (samples >= k).then(|| 1.0 - (0..k).map(misses).product::<f64>())
        };
        let sum: Option<f64> = self.0.values().map(estimate).sum();
        sum.filter(|_| self.tasks() > 0).map(|sum| sum / self.tasks() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::Counts;

    #[test]
    fn pass_at_k_is_the_share_of_draws_that_hold_a_pass() {
        let mut counts = Counts::default();
        (0..5).for_each(|sample| counts.add("two of five", sample < 2));
        (0..3).for_each(|_| counts.add("none of three", false));
        // Of the ten pairs from five samples, three hold no pass.
        for (k, first_task) in [(1, 0.4), (2, 0.7), (3, 0.9)] {
            assert!((counts.pass_at(k).unwrap() - first_task / 2.0).abs() < 1e-12);
        }
        assert_eq!(counts.pass_at(4), None);
    }
}
