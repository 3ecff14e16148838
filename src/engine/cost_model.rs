//! What a step costs on this device, learnt from the steps themselves, and so how many draft rows pay.

/// A rounded roofline: a step takes `hypot(fixed, rows * per_row)`. Few rows ride on the reading
/// of the weights; many pay in full.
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

    /// Corrects each term by its share of the prediction. One step can only nudge them, since it
    /// may have lost a core to a test.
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

    /// How many draft rows to add to `rows` certain ones, given their chances in falling order:
    /// as many as raise the expected tokens a second.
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

    /// Starts from a wrong guess and watches a device on which `cheap` rows ride free.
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
