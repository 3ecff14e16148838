//! Every integration test, in one binary: a file for each topic.

mod architecture;
mod engine;
mod fix;
mod model;
#[cfg(target_os = "linux")]
mod sandbox;
