//! Tests of models that run outside the command's own process: a resident model, and a remote
//! server.

#[cfg(feature = "hub")]
pub mod mock_http;
mod resident;
#[cfg(feature = "hub")]
mod server;
#[cfg(feature = "hub")]
mod server_habits;
