//! Checks a backend's kernels against the portable CPU's, on seeded random data.
//!
//! The same trials run on both, through nothing but [`Backend`], and what they read back is
//! compared. So they serve a GPU, an emulated GPU and each of a CPU's instruction sets alike.

mod layers;
mod tree;
mod trials;

use std::sync::Arc;

use serde::Serialize;

pub use self::tree::Tree;
use self::trials::{Kind, Outcome};
use super::Backend;
use super::cpu::{Cpu, Isa};
use crate::error::{Blame, Result};

/// How far one kernel was from its twin.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Check {
    pub name: String,
    /// The worst difference, relative to the size of the values; for draws, the share that differ.
    pub error: f32,
    pub tolerance: f32,
}

impl Check {
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// The coarsest type that a backend rounds its activations or cache to.
#[derive(Debug, Clone, Copy)]
pub enum Rigour {
    F32,
    F16,
    Bf16,
}

/// Checks one of the CPU's instruction sets, with each type of cache.
pub fn cpu(isa: Isa) -> Result<Vec<Check>> {
    let mut checks = against_portable(cpus(isa, true)?, Rigour::F32)?;
    let halved = against_portable(cpus(isa, false)?, Rigour::F16)?.into_iter();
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

/// `make` gives a fresh backend.
pub fn against_portable<B: Backend>(
    make: impl Fn() -> Result<B>,
    rigour: Rigour,
) -> Result<Vec<Check>> {
    judge(trials::run(&make, 1.0)?, rigour)
}

fn judge(found: Vec<Outcome>, rigour: Rigour) -> Result<Vec<Check>> {
    let expected = trials::run(&cpus(Isa::available()[0], true)?, 1.0)?;
    Ok(found.into_iter().zip(expected).map(|pair| compare(pair, rigour)).collect())
}

fn compare((found, expected): (Outcome, Outcome), rigour: Rigour) -> Check {
    let rounding = match rigour {
        Rigour::F32 => 1e-4,
        Rigour::F16 => 4e-3,
        Rigour::Bf16 => 3e-2,
    };
    let pairs = || found.values.iter().zip(&expected.values);
    let count = expected.values.len() as f32;
    let typical = (expected.values.iter().map(|value| value * value).sum::<f32>() / count).sqrt();
    let errors = pairs().map(|(a, b)| (a - b).abs() / (b.abs() + typical));
    // `f32::max` would pass over a NaN.
    let worst = errors.map(|error| if error.is_nan() { f32::INFINITY } else { error });
    let worst = worst.fold(0.0, f32::max);
    let (error, tolerance) = match expected.kind {
        Kind::Exact => (worst, 1e-6),
        Kind::Precise => (worst, 1e-5),
        Kind::Rounded => (worst, rounding),
        // A CPU rounds the activations to 8 bits, and a GPU the weights to bf16.
        Kind::Quantised => (worst, 5e-2),
        Kind::Chained => (worst, 0.15),
        // A draw may fall within rounding of the edge between two ids.
        Kind::Draws => (pairs().filter(|(a, b)| a != b).count() as f32 / count, 2e-3),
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
        let hasty = trials::run(&cpus(Isa::best(), true).unwrap(), 1.01).unwrap();
        for check in judge(hasty, Rigour::Bf16).unwrap() {
            assert_eq!(check.passed(), !check.name.starts_with("attention"), "{check:?}");
        }
    }

    #[test]
    fn a_nan_or_a_missing_value_never_passes() {
        let outcome = |values: &[f32]| Outcome {
            name: "".into(),
            kind: Kind::Rounded,
            values: values.into(),
        };
        let passes = |found| compare((outcome(found), outcome(&[1.0, 2.0])), Rigour::Bf16).passed();
        assert!(passes(&[1.0, 2.0]) && !passes(&[f32::NAN, 2.0]) && !passes(&[1.0]));
    }
}
