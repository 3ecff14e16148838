//! Estimates how long a step takes on this device, from the timings of earlier steps. The scheduler
//! uses the estimate to decide how many draft rows are worth computing.

/// A smoothed roofline model, in which a step takes `hypot(fixed, rows * per_row)`. With few rows
/// the time to read the weights dominates, so extra rows are almost free. With many rows the time
/// grows in proportion.
pub struct StepCostModel {
    fixed: f64,
    per_row: f64,
    steps: u32,
}

impl StepCostModel {
    pub fn new(cheap_rows: usize) -> Self {
        Self { fixed: cheap_rows as f64, per_row: 1.0, steps: 0 }
    }

    fn seconds(&self, rows: usize) -> f64 {
        self.fixed.hypot(rows as f64 * self.per_row)
    }

    /// Updates the model with a measured step. Each term is corrected in proportion to its share of
    /// the prediction. The correction is limited, because a step may be slow only because a test
    /// was using its core.
    pub fn observe(&mut self, rows: usize, seconds: f64) {
        let predicted = self.seconds(rows);
        let ratio = seconds.max(1e-9) / predicted;
        self.steps += 1;
        if self.steps == 1 {
            self.fixed *= ratio;
            self.per_row *= ratio;
            return;
        }
        let rate = (2.0 / f64::from(self.steps)).max(0.1);
        let ratio = ratio.clamp(0.5, 2.0);
        let fixed_share = (self.fixed / predicted).powi(2);
        self.fixed *= ratio.powf(rate * fixed_share);
        self.per_row *= ratio.powf(rate * (1.0 - fixed_share));
    }

    /// Returns how many draft rows to add to a step that already has `rows` rows. `probabilities`
    /// are the drafts' probabilities of acceptance, in descending order. Drafts are added for as
    /// long as they raise the expected tokens per second.
    pub fn worth_adding(&self, rows: usize, probabilities: impl Iterator<Item = f64>) -> usize {
        let mut expected = rows as f64;
        let pays = |&(rows, probability): &(usize, f64)| {
            let before = expected / self.seconds(rows);
            expected += probability;
            expected / self.seconds(rows + 1) > before
        };
        (rows..).zip(probabilities).take_while(pays).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a model that started from a wrong estimate, and then observed a device on which the
    /// first `cheap` rows cost no extra time.
    fn trained(cheap: f64) -> StepCostModel {
        let mut cost_model = StepCostModel::new(30);
        for rows in [1024, 1, 12, 3].into_iter().cycle().take(400) {
            cost_model.observe(rows, 0.01 * (rows as f64 / cheap).max(1.0));
        }
        cost_model
    }

    #[test]
    fn a_full_cpu_batch_takes_no_doubtful_drafts_and_a_gpu_takes_them_all() {
        let doubtful = || std::iter::repeat_n(0.5, 24);
        assert_eq!(trained(4.0).worth_adding(12, doubtful()), 0);
        assert_eq!(trained(260.0).worth_adding(12, doubtful()), 24);
    }

    #[test]
    fn a_lone_cpu_branch_drafts_only_while_the_chances_last() {
        let probabilities = [0.9, 0.8, 0.05, 0.04].into_iter();
        assert_eq!(trained(4.0).worth_adding(1, probabilities), 2);
    }
}
