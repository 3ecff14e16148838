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
    OnDemand(&'a dyn Fn() -> Result<Box<dyn ModelLoader>>),
}

/// A [`ModelSupply`] whose choice has been made.
pub(super) enum ChosenModel<'a> {
    Ready(&'a mut dyn Generator),
    ToLoad(Box<dyn ModelLoader>),
}

impl<'a> ModelSupply<'a> {
    pub(super) fn choose(self) -> Result<ChosenModel<'a>> {
        match self {
            Self::Ready(generator) => Ok(ChosenModel::Ready(generator)),
            Self::OnDemand(choose) => choose().map(ChosenModel::ToLoad),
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
