//! Opens a GPU and loads a model onto it. Before a GPU is first used, its kernels are checked
//! against the CPU's.

use std::path::Path;
use std::sync::Arc;

use super::weights::Weights;
use super::{CacheOptions, Config, Decoder, Model};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::hub::{Watcher, cache_home};
use crate::ops::Dtype;
use crate::ops::check::Check;
use crate::ops::cuda::driver::Driver;
use crate::ops::cuda::{Cuda, Format, Tuning};

/// An open GPU.
pub struct Gpu {
    pub driver: Arc<dyn Driver>,
    pub name: String,
    /// Identifies this combination of GPU and kernels. When it changes, the checks are run again.
    pub fingerprint: String,
    pub tuning: Tuning,
}

impl Gpu {
    pub fn open(number: usize) -> Result<Self> {
        let tuning = Tuning::parse(&std::env::var(Tuning::VARIABLE).unwrap_or_default())?;
        #[cfg(feature = "cuda")]
        {
            let card = crate::ops::cuda::CudaDevice::open(number)?;
            let name = card.name().to_owned();
            let fingerprint = card.fingerprint()?;
            Ok(Self { driver: card, name, fingerprint, tuning })
        }
        #[cfg(not(feature = "cuda"))]
        {
            let _ = (number, tuning);
            Err(Self::not_built())
        }
    }

    pub(super) fn not_built() -> Error {
        Error::Environment(
            "this build has no CUDA; install one made with `--features cuda`, or pass --device cpu"
                .into(),
        )
    }

    pub fn check(&self) -> Result<Vec<Check>> {
        Cuda::check(&self.driver)
    }

    /// Runs the checks unless they have passed on this card before, and refuses if any fails.
    pub(super) fn ensure_checked(&self, watcher: &Watcher) -> Result<()> {
        let record = cache_home().join("restitch/checked").join(&self.fingerprint);
        check_once(&self.name, &record, watcher, || self.check())
    }

    pub fn load(
        &self,
        config: &Config,
        weights: &mut dyn Weights,
        cache: CacheOptions,
        cancel: &Cancel,
    ) -> Result<Box<dyn Model>> {
        let backend = Cuda::new(self.driver.clone(), self.tuning)?;
        Ok(Box::new(Decoder::load(backend, config, weights, cache, cancel)?))
    }
}

/// Tells the user about each tensor type that is converted to another because the GPU kernels
/// cannot read it.
pub(super) fn note_conversions(dtypes: impl Iterator<Item = Dtype>, watcher: &Watcher) {
    let mut noted = Vec::new();
    for (dtype, held) in dtypes.map(|dtype| (dtype, Format::holding(dtype).dtype())) {
        if dtype != held && !noted.contains(&dtype) {
            watcher
                .note(format!("the GPU kernels do not read {dtype:?}; it is loaded as {held:?}"));
            noted.push(dtype);
        }
    }
}

fn check_once(
    card: &str,
    record: &Path,
    watcher: &Watcher,
    check: impl FnOnce() -> Result<Vec<Check>>,
) -> Result<()> {
    if record.exists() {
        return Ok(());
    }
    watcher.note(format!("checking the kernels on {card} against the CPU's, once"));
    if let Some(Check { name, error, tolerance }) = check()?.iter().find(|check| !check.passed()) {
        return Err(Error::Environment(format!(
            "{card} gets `{name}` wrong (by {error:.1e}, where {tolerance:.1e} is allowed), so it \
             will not be used; report what `restitch doctor --device cuda` prints, and pass \
             --device cpu meanwhile"
        )));
    }
    // A failure to record the result is ignored, because it only means running the checks again
    // next time.
    _ = record.parent().map(std::fs::create_dir_all);
    _ = std::fs::write(record, card);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_refused_while_a_check_fails_and_not_checked_again_once_all_pass() {
        let folder = tempfile::tempdir().unwrap();
        let record = folder.path().join("checked/card");
        let first_use = |error| {
            let checks = vec![Check { name: "gate".into(), error, tolerance: 0.1 }];
            check_once("a card", &record, &Watcher::default(), || Ok(checks))
        };
        for _ in 0..2 {
            assert!(first_use(0.5).unwrap_err().to_string().contains("`gate` wrong"));
        }
        assert_eq!((first_use(0.0), first_use(0.5)), (Ok(()), Ok(())));
    }
}
