//! `restitch verify`.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::output::{self, listed};
use super::sandbox_args::SandboxArgs;
use super::{review_notes, test_command};
use crate::cancel::Cancel;
use crate::error::{Blame, Result};
use crate::project::{PatchSource, VerifyStatus};
use crate::session::{VerifyRequest, VerifyResult};

/// Hold any patch to the rules that `fix` holds its own to; no model is needed
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["patch", "uncommitted"]).required(true))]
#[command(after_help = "Example:\n  restitch verify change.diff -- pytest")]
pub struct VerifyArgs {
    /// A unified diff that has not been applied, or - to read one from stdin
    patch: Option<PathBuf>,
    /// Verify the changes since the last commit, new files included
    #[arg(long)]
    uncommitted: bool,
    /// The project's folder: tests run there [default: run here, in the project that holds this folder]
    #[arg(short = 'C', value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The patch must mend only the failing tests with this id or name, or part of one; repeat it for more
    #[arg(long, value_name = "TEST")]
    only: Vec<String>,
    /// A shell command that the patch must pass too
    #[arg(long, env = "RESTITCH_CHECK", value_name = "COMMAND")]
    check: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The command that runs the tests [default: that of restitch.toml, or the last one that `fix` used here]
    #[arg(last = true, value_name = "TEST COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: &VerifyArgs, cancel: &Cancel) -> Result<ExitCode> {
    let session = args.sandbox.session()?;
    let patch = match args.patch.clone() {
        Some(path) => PatchSource::Diff(cancel.wait_for(move || read_diff(&path))?),
        None => PatchSource::Uncommitted,
    };
    let found = test_command::find("verify PATCH", &args.command, args.dir.as_deref())?;
    let request = VerifyRequest {
        patch,
        dir: found.dir,
        may_be_subfolder: args.dir.is_none(),
        command: found.command,
        only: args.only.clone(),
        check: args.check.clone(),
    };
    output::note("running the tests without the patch, and then with it");
    let result = session.verify(request, cancel)?;
    if args.json { output::sorted_json(&result) } else { print(&result) }?;
    Ok(if result.status == VerifyStatus::Verified { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A diff holds the bytes of its files, so it is decoded only if it starts with a byte-order mark.
fn read_diff(path: &Path) -> Result<Vec<u8>> {
    let what = || format!("cannot read the patch {}", path.display());
    let source: Box<dyn Read> = match path == "-" {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).or_input(what)?),
    };
    let mut diff = Vec::new();
    DecodeReaderBytesBuilder::new().build(source).read_to_end(&mut diff).or_input(what)?;
    Ok(diff)
}

fn print(result: &VerifyResult) -> Result<()> {
    let status = match result.status {
        VerifyStatus::Verified => "verified",
        VerifyStatus::Doubtful => "doubtful",
        VerifyStatus::Rejected => "rejected",
    };
    let reasons = result.reasons.iter().flat_map(|it| it.lines()).map(|line| format!("  {line}\n"));
    output::result(output::printable(&format!("{status}\n{}", String::from_iter(reasons))))?;
    let tests = &result.tests;
    for (what, ids) in [
        ("it mends", &tests.fixed),
        ("it breaks", &tests.broken),
        ("still failing:", &tests.still_failing),
    ] {
        if !ids.is_empty() {
            output::note(format!("{what} {}", listed(ids)));
        }
    }
    result.warnings.iter().for_each(output::note);
    review_notes::print(&result.review);
    Ok(())
}
