//! Computes bootstrap confidence intervals by resampling tasks. Every figure in a report uses the
//! same resamples, so the interval of a ratio or a difference is a paired one.

use serde::Serialize;

const RESAMPLES: usize = 1000;

/// A figure and its 95% interval. What is unbounded or undefined is `null` in JSON.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Returns the Wilson interval of a proportion. Use it where the count may be zero or the
    /// whole, because a bootstrap then gives an interval of zero width.
    pub fn of_share(count: usize, all: usize) -> Self {
        const Z: f64 = 1.96;
        let value = count as f64 / all as f64;
        let weight = Z * Z / all as f64;
        let middle = (value + weight / 2.0) / (1.0 + weight);
        let reach =
            (weight * value * (1.0 - value) + weight * weight / 4.0).sqrt() / (1.0 + weight);
        Self { value, low: (middle - reach).max(0.0), high: (middle + reach).min(1.0) }
    }
}

/// The mean of one quantity. The first element is the mean over all tasks, and the rest are the
/// means over each resample.
#[derive(Debug, Clone)]
pub struct Mean(pub Vec<f64>);

/// The weight of each task. In the first row all weights are 1, and each later row counts how often
/// one resample drew each task.
pub struct Bootstrap(Vec<Vec<u16>>);

impl Bootstrap {
    pub fn new(tasks: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let resample = |_| {
            let mut counts = vec![0; tasks];
            (0..tasks).for_each(|_| counts[random.usize(..tasks)] += 1);
            counts
        };
        Self([vec![1; tasks]].into_iter().chain((0..RESAMPLES).map(resample)).collect())
    }

    /// Returns the mean of `values`, which has one value for each task.
    pub fn mean(&self, values: impl IntoIterator<Item = f64>) -> Mean {
        let values: Vec<_> = values.into_iter().collect();
        let sum = |counts: &Vec<u16>| {
            counts.iter().zip(&values).map(|(&count, value)| f64::from(count) * value).sum::<f64>()
        };
        Mean(self.0.iter().map(|counts| sum(counts) / values.len() as f64).collect())
    }
}

impl Mean {
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&a, &b)| combine(a, b)).collect())
    }

    pub fn over(&self, other: &Self) -> Self {
        self.with(other, |a, b| a / b)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.with(other, |a, b| a - b)
    }

    /// Returns the value with its 95% percentile interval. A resample on which the figure is
    /// undefined counts as an extreme at both ends, which can only widen the interval.
    pub fn estimate(&self) -> Interval {
        let tail = |undefined: f64, rank: usize| {
            let mut values: Vec<_> =
                self.0[1..].iter().map(|&it| if it.is_nan() { undefined } else { it }).collect();
            *values.select_nth_unstable_by(rank, f64::total_cmp).1
        };
        let cut = RESAMPLES / 40;
        Interval {
            value: self.0[0],
            low: tail(f64::NEG_INFINITY, cut),
            high: tail(f64::INFINITY, RESAMPLES - 1 - cut),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_a_share_is_the_binomial_one() {
        let share = Bootstrap::new(400).mean((0..400).map(|task| f64::from(task % 2))).estimate();
        let half_width = 1.96 * (0.25_f64 / 400.0).sqrt();
        assert_eq!(share.value, 0.5);
        assert!(
            (share.high - 0.5 - half_width).abs() < 0.01
                && (0.5 - share.low - half_width).abs() < 0.01
        );
    }

    #[test]
    fn a_difference_is_paired() {
        let tasks = Bootstrap::new(50);
        let [a, b] =
            [1.0, 0.0].map(|shift| tasks.mean((0..50).map(|task| f64::from(task) + shift)));
        let Interval { low, high, .. } = a.minus(&b).estimate();
        assert!((low - 1.0).abs() < 1e-9 && (high - 1.0).abs() < 1e-9);
    }
}
