//! A resident model, which stays loaded with its KV cache in a server process of its own. Commands
//! reach it through a Unix socket that only the same user can open, and their requests are decoded
//! as one batch.
//!
//! Each connection has a thread, which counts tokens itself and passes every other message to the
//! single loop that steps the engine. A slow or dead client therefore never delays a step.

mod client;
mod multiplexer;
mod server;
mod socket;
mod wire;

pub use client::Client;
pub use server::serve;
pub use socket::SocketDir;
pub use wire::{LoadedModel, ModelSpec};
