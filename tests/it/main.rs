//! Every integration test, in one binary: a file for each topic.

#[cfg(target_os = "linux")]
mod sandbox;
