//! The checks of `restitch doctor`, which reports whether this host can run models and tests. Each
//! check tries the feature itself rather than inferring that it works.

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

/// One line of the report.
#[derive(Debug, Serialize)]
pub struct Diagnostic {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

impl Diagnostic {
    pub fn new(name: impl Into<String>, status: Status, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status, detail: detail.into() }
    }
}

/// Checks whether models can run on `device`, and then whether tests can run in the sandbox.
pub fn examine(device: Device, options: &Options, cancel: &Cancel) -> Result<Vec<Diagnostic>> {
    let mut checks = device::checks(device);
    checks.extend(sandbox_and_toolchains(options, cancel)?);
    Ok(checks)
}

/// Checks the sandbox's layers, and then the language toolchains inside it.
fn sandbox_and_toolchains(options: &Options, cancel: &Cancel) -> Result<Vec<Diagnostic>> {
    let started = match Sandbox::start(options) {
        Ok(started) => started,
        Err(error) => return Ok(vec![Diagnostic::new("sandbox", Status::Fail, error.to_string())]),
    };
    let mut checks = sandbox::checks(&started, cancel)?;
    checks.extend(toolchains::checks(&started, options, cancel)?);
    Ok(checks)
}
