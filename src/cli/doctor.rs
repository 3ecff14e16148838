//! `restitch doctor`: says what this host can do.

use std::process::ExitCode;

use super::output;
use super::sandbox_args::SandboxArgs;
use crate::cancel::Cancel;
use crate::doctor::{self, Check, Status};
use crate::error::Result;
use crate::model::Device;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch doctor --device cuda")]
pub struct Args {
    /// The device whose kernels to check: auto, cpu, cuda or cuda:N
    #[arg(long, env = "RESTITCH_DEVICE", default_value = "auto")]
    device: Device,
    /// Print a line of JSON for each check
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: &Args, cancel: &Cancel) -> Result<ExitCode> {
    let checks = doctor::examine(args.device, &args.sandbox.options()?, cancel)?;
    for check in &checks {
        if args.json { output::json(check) } else { output::result(line(check)) }?;
    }
    let failed = checks.iter().any(|check| check.status == Status::Fail);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn line(Check { name, status, detail }: &Check) -> String {
    let status = match status {
        Status::Ok => "ok",
        Status::Warn => "warn",
        Status::Fail => "FAIL",
    };
    output::printable(&format!("{status:<5} {name:<12} {detail}\n"))
}
