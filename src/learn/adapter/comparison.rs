//! Compares pass@k before and after training on held-out tasks, and says whether the adapter is
//! better.

use serde::Serialize;

use crate::report::{Bootstrap, Interval, pass_at_k};

/// With fewer tasks than this, a bootstrap interval is too narrow to trust.
const FEWEST_TASKS: usize = 10;

#[derive(Serialize)]
pub struct AdapterComparison {
    pub tasks: usize,
    pub samples: usize,
    pub pass_at_k: Vec<Pair>,
    /// Whether the interval of the gain in pass@1 lies above zero.
    pub is_better: bool,
    pub verdict: String,
}

#[derive(Serialize)]
pub struct Pair {
    pub k: usize,
    pub before: Interval,
    pub after: Interval,
    pub gain: Interval,
}

impl AdapterComparison {
    /// `passes` holds, for each task, how many of its `samples` replies passed before training and
    /// after it.
    pub fn of(passes: &[[usize; 2]], samples: usize) -> Self {
        let tasks = passes.len();
        let bootstrap = Bootstrap::new(passes.len());
        let pair = |k| {
            let [before, after] = [0, 1].map(|side| {
                bootstrap.mean(passes.iter().filter_map(|it| pass_at_k(samples, it[side], k)))
            });
            Pair {
                k,
                before: before.estimate(),
                after: after.estimate(),
                gain: after.minus(&before).estimate(),
            }
        };
        let pass_at_k = Vec::from_iter(
            (1..=samples).filter(|k| tasks > 0 && (k.is_power_of_two() || *k == samples)).map(pair),
        );
        let Some(Pair { before, after, gain, .. }) = pass_at_k.first() else {
            let verdict = "No task was held out, so nothing says that the adapter is any better; give --test, or more tasks.".into();
            return Self { tasks, samples, pass_at_k, is_better: false, verdict };
        };
        let is_better = tasks >= FEWEST_TASKS && gain.low > 0.0;
        let finding = match () {
            () if tasks < FEWEST_TASKS => {
                "Too few tasks were held out to show that the adapter is better"
            }
            () if is_better => "The adapter is better",
            () if gain.high < 0.0 => "The adapter is worse",
            () => "The adapter is no better, as far as these tasks show",
        };
        let [before, after, low, high] =
            [before.value, after.value, gain.low, gain.high].map(|it| 100.0 * it);
        let verdict = format!(
            "{finding}: on {tasks} tasks that it did not train on, pass@1 went from {before:.1}% to {after:.1}% (95% interval of the gain: {low:+.1} to {high:+.1} points)."
        );
        Self { tasks, samples, pass_at_k, is_better, verdict }
    }
}
