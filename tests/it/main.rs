//! Every integration test, in one binary: a file for each topic.

mod architecture;
#[cfg(target_os = "linux")]
mod cuda;
mod engine;
mod fix;
mod model;
#[cfg(target_os = "linux")]
mod sandbox;
