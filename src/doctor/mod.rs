//! Checks the host: a list of named findings, each tried for real.

mod device;
mod sandbox;
pub mod speed;
mod toolchains;

use serde::Serialize;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::model::Device;
use crate::sandbox::{Options, Sandbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Something is missing that only some work needs.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

impl Check {
    pub fn new(name: impl Into<String>, status: Status, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status, detail: detail.into() }
    }
}

/// Whether models can run here, and then whether tests can.
pub fn examine(device: Device, options: &Options, cancel: &Cancel) -> Result<Vec<Check>> {
    let mut checks = device::checks(device);
    checks.extend(testing(options, cancel)?);
    Ok(checks)
}

/// The sandbox's layers, and then the toolchains inside it.
fn testing(options: &Options, cancel: &Cancel) -> Result<Vec<Check>> {
    let started = match Sandbox::start(options) {
        Ok(started) => started,
        Err(error) => return Ok(vec![Check::new("sandbox", Status::Fail, error.to_string())]),
    };
    let mut checks = sandbox::checks(&started, cancel)?;
    checks.extend(toolchains::checks(&started, options, cancel)?);
    Ok(checks)
}
