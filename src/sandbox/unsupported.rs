//! Replaces the `linux` module on other systems. Starting a supervisor fails with an explanation.

use std::fs::File;
use std::path::Path;

use tempfile::TempDir;

use super::{Finished, JobPlan, Limits};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

fn unsupported<T>() -> Result<T> {
    Err(Error::Environment(format!(
        "running tests needs Linux, and this is {}; use a Linux container, a virtual machine or WSL 2",
        std::env::consts::OS
    )))
}

pub enum Supervisor {}

impl Supervisor {
    pub fn spawn(_: Option<&Path>, _: &Path) -> Result<Self> {
        unsupported()
    }

    pub fn run(
        &self,
        _: &JobPlan,
        _: &[u8],
        _: Option<&File>,
        _: &mut super::JobWatcher<'_>,
        _: &Cancel,
    ) -> Result<Finished> {
        match *self {}
    }
}

pub enum Server {}

impl Server {
    pub fn start(_: &Supervisor, _: &JobPlan, _: &Cancel) -> Result<Self> {
        unsupported()
    }

    pub fn run(&mut self, _: &[u8], _: &File, _: Limits, _: &Cancel) -> Result<Finished> {
        match *self {}
    }

    pub fn is_reusable(&self) -> bool {
        match *self {}
    }
}

pub fn memory_file(_: &[u8]) -> std::io::Result<File> {
    Err(std::io::ErrorKind::Unsupported.into())
}

pub fn supervise(_: Option<std::path::PathBuf>) {}

pub fn open_up(_: &Path) -> std::io::Result<()> {
    Ok(())
}

pub fn landlock_abi() -> u32 {
    0
}

pub fn is_noexec(_: &Path) -> bool {
    false
}

pub fn private_dir(_: &Path, _: &str) -> Result<TempDir> {
    unsupported()
}
