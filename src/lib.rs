//! Repairs code against its tests with an open model on your own machine.

mod cancel;
mod cli;
mod error;
mod problem;
#[allow(missing_docs, reason = "public only through `internals`")]
mod sandbox;
mod source;

pub use cli::main;
pub use error::{Error, Result};
pub use sandbox::supervise_if_asked;

/// The crate's insides, for its own tests and benchmarks. No promise covers them.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::cancel::Cancel;
    pub use crate::problem::*;
    /// The sandbox's types, whose names are too plain to stand beside the others.
    pub mod sandbox {
        pub use crate::sandbox::*;
    }
}
