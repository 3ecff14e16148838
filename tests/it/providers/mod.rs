//! Models that a command does not load itself.

mod resident;
#[cfg(feature = "hub")]
mod server;
