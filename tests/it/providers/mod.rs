//! Tests of models that run outside the command's own process: a resident model, and a remote
//! server.

mod resident;
#[cfg(feature = "hub")]
mod server;
