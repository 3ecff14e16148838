//! `restitch apply`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use super::output;
use crate::error::Result;
use crate::project::{Store, folder};

/// Write the patch that the project's last `fix` printed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch apply --candidate 2")]
pub struct Args {
    /// A folder of the project
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Which of the patches, if there were several
    #[arg(long, value_name = "N", default_value = "1")]
    candidate: NonZeroUsize,
    /// Write the best attempt, which mends only some of the failures
    #[arg(long, conflicts_with = "candidate")]
    lead: bool,
}

/// Where each project has its folder.
pub fn home() -> PathBuf {
    crate::hub::cache_home().join("restitch/projects")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let root = Store::last_repaired(&home(), &folder(&args.dir)?);
    let store = Store::open(&home(), &root)?;
    let patch = if args.lead { store.lead() } else { store.patch(args.candidate.get()) }?;
    patch.apply(&root)?;
    patch.0.iter().for_each(|edit| output::note(format!("applied to {}", edit.path.display())));
    Ok(ExitCode::SUCCESS)
}
