//! Every integration test, in one binary: a file for each topic.

#[cfg(target_os = "linux")]
mod apply;
mod architecture;
mod cuda;
mod engine;
#[cfg(target_os = "linux")]
mod eval;
#[cfg(target_os = "linux")]
mod fix;
#[cfg(target_os = "linux")]
mod learn;
mod limits;
#[cfg(target_os = "linux")]
mod mock_model;
mod model;
mod parsers;
mod providers;
mod released;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod score;
mod scripted;
#[cfg(target_os = "linux")]
mod settings;
mod support;
