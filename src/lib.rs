//! Repairs code against its tests with an open model on your own machine.

mod cancel;
mod cli;
mod error;
mod problem;
mod source;

pub use cli::main;
pub use error::{Error, Result};

/// The crate's insides, for its own tests and benchmarks. No promise covers them.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::cancel::Cancel;
    pub use crate::problem::*;
}
