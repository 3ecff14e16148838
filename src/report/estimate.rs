//! The estimators for a single task: pass@k, and the expected pass rate and cost of a small repair
//! tree, estimated from a large one.

/// Returns the unbiased pass@k of Chen et al.: the probability that `k` programs, drawn without
/// replacement from `samples`, include one of the `passes`. Returns `None` if there are fewer than
/// `k` samples.
pub fn pass_at_k(samples: usize, passes: usize, k: usize) -> Option<f64> {
    let miss = |drawn| (samples - passes).saturating_sub(drawn) as f64 / (samples - drawn) as f64;
    (k <= samples).then(|| 1.0 - (0..k).map(miss).product::<f64>())
}

/// The order in which a repair tree is generated, which determines its cost in tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// All first programs are generated, and then all their repairs if none of them passed.
    Batched,
    /// The tree is generated depth first, and generation stops at the first program that passes.
    Sequential,
}

/// A first program, and the repairs that were drawn for it.
#[derive(Debug, Clone, Default)]
pub struct SeedProgram {
    pub passed: bool,
    pub tokens: f64,
    /// The share of its repairs that pass.
    pub repair_rate: f64,
    /// The mean number of tokens in a repair, including those of its feedback.
    pub repair_tokens: f64,
}

/// The expected pass rate of a repair tree, and its expected tokens in each [`Mode`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Expectation {
    pub pass: f64,
    pub batched: f64,
    pub sequential: f64,
}

impl Expectation {
    pub fn tokens(self, mode: Mode) -> f64 {
        if mode == Mode::Batched { self.batched } else { self.sequential }
    }
}

/// All the programs and repairs that were sampled for one task. There is at least one program.
#[derive(Debug, Clone)]
pub struct RepairTree(pub Vec<SeedProgram>);

impl RepairTree {
    /// Returns the expectation for a smaller tree that has `programs` first programs, and `repairs`
    /// repairs for each one that fails, all drawn with replacement. With no repairs, this is plain
    /// resampling.
    pub fn expect(&self, programs: usize, repairs: usize) -> Expectation {
        let count = self.0.len() as f64;
        let over_failing = |term: &dyn Fn(&SeedProgram) -> f64| {
            self.0.iter().filter(|seed| !seed.passed).map(term).sum::<f64>() / count
        };
        let n = programs as f64;
        let m = repairs as f64;
        let program = self.0.iter().map(|seed| seed.tokens).sum::<f64>() / count;
        let fails = over_failing(&|_| 1.0);
        let stays_failed = over_failing(&|seed| (1.0 - seed.repair_rate).powf(m));
        let all_repairs = over_failing(&|seed| m * seed.repair_tokens);
        let until_a_pass =
            over_failing(&|seed| seed.repair_tokens * tries(1.0 - seed.repair_rate, m));
        Expectation {
            pass: 1.0 - stays_failed.powf(n),
            batched: n * (program + fails.powf(n - 1.0) * all_repairs),
            sequential: (program + until_a_pass) * tries(stays_failed, n),
        }
    }
}

/// The expected number of tries, of at most `most`, when each fails with chance `failure`.
fn tries(failure: f64, most: f64) -> f64 {
    if failure > 1.0 - 1e-12 { most } else { (1.0 - failure.powf(most)) / (1.0 - failure) }
}
