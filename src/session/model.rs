//! How a caller supplies the model. A session sees only a [`Generator`], so it does not depend on
//! the inference engine.

use serde::Serialize;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::Generator;
use crate::record::Settings;

/// Where the model of one `fix` comes from.
pub enum ModelSupply<'a> {
    /// The caller has loaded it already.
    Ready(&'a mut dyn Generator),
    /// The function chooses a model, and may ask the user to. It is called once the request is known
    /// to be valid. The model then loads while the baseline runs, and loading is cancelled if the
    /// tests pass.
    OnDemand {
        choose: &'a dyn Fn() -> Result<Box<dyn ModelLoader>>,
        /// The model is left here for the next `fix`, which then neither chooses nor loads one.
        kept: &'a mut Option<KeptModel>,
    },
}

/// A model that a session has loaded.
pub struct KeptModel {
    pub(super) model: ReadyModel,
    /// What a run file records of it. It is empty unless the request that loaded it named a run file.
    pub(super) identity: Settings,
}

impl ModelSupply<'_> {
    /// Chooses the model to load, if one must be loaded.
    pub(super) fn choose(&self) -> Result<Option<Box<dyn ModelLoader>>> {
        match self {
            Self::OnDemand { choose, kept: None } => choose().map(Some),
            _ => Ok(None),
        }
    }
}

/// Receives the settings that identify a model, and fails if that model must not be used.
pub type CheckIdentity<'a> = &'a mut dyn FnMut(Settings) -> Result<()>;

/// Loads a model. It is called on a thread of its own.
pub trait ModelLoader: Sync {
    /// If `check` is given, it must be called before the weights are loaded. A run file that was
    /// started with another model is then refused without a long wait.
    fn load(&self, check: Option<CheckIdentity<'_>>, cancel: &Cancel) -> Result<ReadyModel>;
}

pub struct ReadyModel {
    pub generator: Box<dyn Generator + Send>,
    pub info: ModelInfo,
}

/// What is reported and recorded about a model. It is empty for one that the caller loaded.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ModelInfo {
    pub name: String,
    pub device: String,
    /// Whether another process, started by `restitch serve`, holds the model.
    #[serde(rename = "resident")]
    pub is_resident: bool,
}
