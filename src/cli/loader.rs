//! Loads the model that the flags chose, when a session asks for it.

use crate::cancel::Cancel;
use crate::cli::progress::ProgressDisplay;
use crate::cli::provider::{ModelChoice, ProviderArgs};
use crate::error::Result;
use crate::session::{CheckIdentity, ModelInfo, ModelLoader, ReadyModel};

struct ProviderLoader {
    choice: ModelChoice,
    progress: ProgressDisplay,
}

/// Chooses a model, which may mean asking the user, and returns its loader.
pub fn choose(provider: &ProviderArgs, progress: &ProgressDisplay) -> Result<Box<dyn ModelLoader>> {
    Ok(Box::new(ProviderLoader { choice: provider.choose()?, progress: progress.clone() }))
}

impl ModelLoader for ProviderLoader {
    fn load(&self, check: Option<CheckIdentity<'_>>, cancel: &Cancel) -> Result<ReadyModel> {
        let watcher = &self.progress.watcher(cancel);
        let provider = self.choice.open(watcher)?;
        if let Some(check) = check {
            check(provider.identity("model", watcher)?)?;
        }
        let (name, device) = provider.names();
        let info = ModelInfo { name, device, is_resident: provider.is_resident() };
        let generator = provider.start(watcher)?;
        Ok(ReadyModel { generator, info })
    }
}
