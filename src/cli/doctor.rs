//! `restitch doctor`: says what this host can do.

use std::process::ExitCode;

use super::output;
use super::progress::ProgressDisplay;
use super::sandbox_args::SandboxArgs;
use crate::cancel::Cancel;
use crate::doctor::{self, Diagnostic, Status};
use crate::error::Result;
use crate::model::Device;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch doctor --device cuda --bench")]
pub struct DoctorArgs {
    /// The device whose kernels to check: auto, cpu, cuda or cuda:N
    #[arg(long, env = "RESTITCH_DEVICE", default_value = "auto")]
    device: Device,
    /// Then time steps beside the device's floor, on random weights of a model's shape [default: one that fits]
    #[arg(long, value_name = "MODEL")]
    bench: Option<Option<String>>,
    /// Print a line of JSON for each check
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: &DoctorArgs, cancel: &Cancel) -> Result<ExitCode> {
    let checks = doctor::examine(args.device, &args.sandbox.options()?, cancel)?;
    let tell = |check: &Diagnostic| {
        if args.json { output::json(check) } else { output::result(line(check)) }
    };
    checks.iter().try_for_each(tell)?;
    let is_sound = checks.iter().any(|check| check.name == "device" && check.status == Status::Ok);
    if is_sound && let Some(shape) = args.bench.as_ref() {
        let watcher = ProgressDisplay::default().watcher(cancel);
        doctor::speed::time(args.device, shape.as_deref(), &watcher, &mut |check| tell(&check))?;
    }
    let failed = checks.iter().any(|check| check.status == Status::Fail);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn line(Diagnostic { name, status, detail }: &Diagnostic) -> String {
    let status = match status {
        Status::Ok => "ok",
        Status::Warn => "warn",
        Status::Fail => "FAIL",
    };
    output::printable(&format!("{status:<5} {name:<12} {detail}\n"))
}
