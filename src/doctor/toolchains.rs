//! Reports which languages have a working toolchain in the sandbox, and which of the libraries that
//! published benchmarks use are installed.

use super::{Diagnostic, Status};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::judge::{Judge, NEEDS, Need};
use crate::sandbox::{Options, Sandbox};
use crate::source::Language;

pub fn checks(sandbox: &Sandbox, options: &Options, cancel: &Cancel) -> Result<Vec<Diagnostic>> {
    let judge = Judge::new(sandbox, options, cancel);
    let mut checks = Vec::new();
    let mut missing = None;
    for need in &NEEDS {
        if missing == Some(need.language) {
            continue;
        }
        checks.push(match judge.require(need).and_then(|()| describe(sandbox, need, cancel)) {
            Ok(detail) => Diagnostic::new(need.name, Status::Ok, detail),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => {
                missing = need.sign.is_empty().then_some(need.language);
                Diagnostic::new(
                    need.name,
                    Status::Warn,
                    error.to_string().lines().next().unwrap_or_default(),
                )
            }
        });
    }
    Ok(checks)
}

fn describe(sandbox: &Sandbox, need: &Need, cancel: &Cancel) -> Result<String> {
    if !need.sign.is_empty() {
        return Ok(format!("found, for {} tasks", need.language));
    }
    let flag = if need.language == Language::Go { "version" } else { "--version" };
    Ok(sandbox.ask(&[need.name, flag], cancel)?.lines().next().unwrap_or_default().into())
}
