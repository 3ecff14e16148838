//! Checks a backend's kernels against the portable CPU kernels, on seeded random data.
//!
//! The same test cases run on both backends, and their outputs are compared. The cases use only the
//! [`Backend`] trait, so they work for a GPU, an emulated GPU and each CPU instruction set.

mod cases;
mod layers;
mod tree;

use std::sync::Arc;

use serde::Serialize;

use self::cases::{CaseOutput, Tolerance};
pub use self::tree::Tree;
use super::Backend;
use super::cpu::{Cpu, Isa};
use crate::error::{Blame, Result};

/// The result of comparing one kernel with its portable CPU version.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Check {
    pub name: String,
    /// The largest difference, relative to the size of the values. For token ids it is the fraction
    /// of ids that differ.
    pub error: f32,
    pub tolerance: f32,
}

impl Check {
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// The least precise type in which a backend stores activations or its cache. It sets the tolerance
/// for rounding errors.
#[derive(Debug, Clone, Copy)]
pub enum Rounding {
    F32,
    F16,
    Bf16,
}

/// Checks one of the CPU's instruction sets, with each type of cache.
pub fn cpu(isa: Isa) -> Result<Vec<Check>> {
    let mut checks = against_portable(cpus(isa, true)?, Rounding::F32)?;
    let halved = against_portable(cpus(isa, false)?, Rounding::F16)?.into_iter();
    let halved = halved.filter(|check| {
        ["attention", "recurrence"].iter().any(|kind| check.name.starts_with(kind))
    });
    checks.extend(halved.map(|check| Check { name: check.name + ", f16 cache", ..check }));
    Ok(checks)
}

fn cpus(isa: Isa, full_cache: bool) -> Result<impl Fn() -> Result<Cpu>> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(2).build();
    let threads = Arc::new(threads.or_environment(|| "cannot start threads")?);
    Ok(move || Ok(Cpu::new(isa, threads.clone(), full_cache)))
}

/// Runs every case on a new backend from `make`, and compares the outputs with the portable CPU's.
pub fn against_portable<B: Backend>(
    make: impl Fn() -> Result<B>,
    precision: Rounding,
) -> Result<Vec<Check>> {
    compare_all(cases::run(&make, 1.0)?, precision)
}

fn compare_all(found: Vec<CaseOutput>, precision: Rounding) -> Result<Vec<Check>> {
    let expected = cases::run(&cpus(Isa::available()[0], true)?, 1.0)?;
    Ok(found.into_iter().zip(expected).map(|pair| compare(pair, precision)).collect())
}

fn compare((found, expected): (CaseOutput, CaseOutput), precision: Rounding) -> Check {
    let rounding = match precision {
        Rounding::F32 => 1e-4,
        Rounding::F16 => 4e-3,
        Rounding::Bf16 => 3e-2,
    };
    let pairs = || found.values.iter().zip(&expected.values);
    let count = expected.values.len() as f32;
    let typical = (expected.values.iter().map(|value| value * value).sum::<f32>() / count).sqrt();
    let errors = pairs().map(|(a, b)| (a - b).abs() / (b.abs() + typical));
    // `f32::max` ignores a NaN, so count it as an infinite error.
    let worst = errors.map(|error| if error.is_nan() { f32::INFINITY } else { error });
    let worst = worst.fold(0.0, f32::max);
    let (error, tolerance) = match expected.kind {
        Tolerance::Exact => (worst, 1e-6),
        Tolerance::Precise => (worst, 1e-5),
        Tolerance::Rounded => (worst, rounding),
        // A CPU rounds the activations to 8 bits, and a GPU the weights to bf16.
        Tolerance::Quantised => (worst, 5e-2),
        Tolerance::Chained => (worst, 0.15),
        // Rounding can move a draw across the boundary between two ids, so a few may differ.
        Tolerance::Draws => (pairs().filter(|(a, b)| a != b).count() as f32 / count, 2e-3),
    };
    let error = if found.values.len() == expected.values.len() { error } else { f32::INFINITY };
    Check { name: expected.name, error, tolerance }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_of_this_processor_matches_the_portable_one() {
        for isa in Isa::available() {
            let failed: Vec<_> = cpu(isa).unwrap().into_iter().filter(|c| !c.passed()).collect();
            assert_eq!(failed, [], "{}", isa.name());
        }
    }

    #[test]
    fn a_backend_that_rotates_slightly_too_fast_fails_attention_and_nothing_else() {
        let too_fast = cases::run(&cpus(Isa::best(), true).unwrap(), 1.01).unwrap();
        for check in compare_all(too_fast, Rounding::Bf16).unwrap() {
            assert_eq!(check.passed(), !check.name.starts_with("attention"), "{check:?}");
        }
    }

    #[test]
    fn a_nan_or_a_missing_value_never_passes() {
        let output = |values: &[f32]| CaseOutput {
            name: "".into(),
            kind: Tolerance::Rounded,
            values: values.into(),
        };
        let passes = |found| compare((output(found), output(&[1.0, 2.0])), Rounding::Bf16).passed();
        assert!(passes(&[1.0, 2.0]) && !passes(&[f32::NAN, 2.0]) && !passes(&[1.0]));
    }
}
