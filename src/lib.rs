//! Repairs code against its tests with an open model on your own machine.
//!
//! The library loads a model, repairs a project with it ([`Fix`]), and generates. Requests decode
//! as one batch, and whatever they have in common, with each other or with earlier requests, is
//! computed once.
//!
//! ```no_run
//! use restitch::{Engine, Generator, ModelOptions, Prompt, Request, Turn, Watcher};
//!
//! let mut engine = Engine::load(&ModelOptions::new("smollm2-360m"), &Watcher::default())?;
//! let question = Turn::User("Write quicksort in Python.".into());
//! engine.submit(Request::new(Prompt::Chat(vec![question])))?;
//! let reply = loop {
//!     if let Some(reply) = engine.step()?.pop() {
//!         break reply;
//!     }
//! };
//! println!("{}", reply.text);
//! # Ok::<(), restitch::Error>(())
//! ```

#![cfg_attr(feature = "internals", allow(missing_docs, clippy::len_without_is_empty))]

mod bench;
mod bundle;
mod cancel;
mod cli;
mod digest;
mod doctor;
#[cfg(feature = "hub")]
mod endpoint;
mod engine;
mod error;
mod eval;
mod generation;
mod hub;
mod judge;
mod learn;
mod localize;
mod model;
mod ops;
mod patch;
mod problem;
mod project;
mod record;
mod report;
mod resident;
mod run;
#[allow(missing_docs, reason = "public only through `internals`")]
mod sandbox;
mod search;
mod session;
#[allow(missing_docs, reason = "public only through `internals`")]
mod source;
mod sync;
mod task;
mod testing;
mod text;
mod validate;
mod workspace;

pub use cancel::Cancel;
pub use cli::main;
pub use engine::Engine;
pub use error::{Error, Result};
pub use generation::{
    Choice, Completion, Cost, EditableFile, Finish, Generator, Prompt, Request, Sampling, Ticket,
    Token, Transcript, Turn,
};
pub use hub::{Loading, Watcher};
pub use model::{Device, ModelOptions, Quant};
pub use sandbox::supervise_if_asked;
pub use session::{Fix, Fixed};

/// The crate's insides, for its own tests and benchmarks. No promise covers them.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::cancel::Cancel;
    #[cfg(feature = "hub")]
    pub use crate::endpoint::Endpoint;
    pub use crate::hub::catalogue::CATALOGUE;
    pub use crate::patch::Patch;
    pub use crate::problem::*;

    pub mod bench {
        pub use crate::bench::*;
    }
    pub mod bundle {
        pub use crate::bundle::*;
    }
    pub mod engine {
        pub use crate::engine::*;
    }
    pub mod learn {
        pub use crate::learn::*;
    }
    pub mod model {
        pub use crate::model::*;
    }
    pub mod patch {
        pub use crate::patch::{Patch, SavedPatches, Snapshot, reply};
    }
    pub mod testing {
        pub use crate::testing::output::{excerpt, frames};
        pub use crate::testing::runners::read_results;
        pub use crate::testing::usual::usual_command;
    }
    pub mod workspace {
        pub use crate::workspace::store::Store;
    }
    pub mod project {
        pub use crate::project::*;
    }
    pub mod search {
        pub use crate::search::*;
    }
    pub mod run {
        pub use crate::eval::*;
        pub use crate::judge::{Exercise, Judge, Setup, Visible};
        pub use crate::record::{Recorder, Run, RunOrigin, Settings};
        pub use crate::run::*;
        pub use crate::task::{Answer, Bug, Task, Tasks, read_samples, read_tasks};
    }
    pub mod report {
        pub use crate::report::*;
    }
    pub mod resident {
        pub use crate::resident::*;
    }
    pub mod ops {
        pub use crate::ops::*;
    }
    pub use crate::source::{Edit, Language, Outline, Syntax, extract::extract};
    /// The sandbox's types, whose names are too plain to stand beside the others.
    pub mod sandbox {
        pub use crate::sandbox::*;
    }
}
