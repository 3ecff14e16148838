//! A model that stays loaded, with its KV tree, in a process of its own. Commands reach it through a
//! Unix socket that only their user can open, and their requests decode as one batch.
//!
//! Each connection has a thread, which counts tokens by itself and passes all else to the one loop
//! that steps the engine. So a client that is slow, or dead, never holds up a step.

mod client;
mod multiplexer;
mod server;
mod socket;
mod wire;

pub use client::Client;
pub use server::serve;
pub use socket::SocketDir;
pub use wire::{LoadedModel, ModelSpec};
