//! `restitch apply`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use super::output;
use crate::error::Result;
use crate::patch::SavedPatches;
use crate::workspace::discovery::folder;
use crate::workspace::store::Store;

/// Write a patch that `fix` printed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch apply 3fa9c1d2")]
pub struct ApplyArgs {
    /// The ID that `fix` printed with the patch [default: the patch of the project's last `fix`]
    #[arg(conflicts_with = "candidate")]
    id: Option<String>,
    /// A folder of the project
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Which patch of the last `fix`, if it found several
    #[arg(long, value_name = "N", default_value = "1")]
    candidate: NonZeroUsize,
    /// Write the best attempt, although it is not verified
    #[arg(long, conflicts_with = "candidate")]
    lead: bool,
}

/// The folder in the user's cache that holds each project's store.
pub fn home() -> PathBuf {
    crate::hub::cache_home().join("restitch/projects")
}

pub fn run(args: &ApplyArgs) -> Result<ExitCode> {
    let saved = SavedPatches::read(&home(), &folder(&args.dir)?)?;
    let (root, patch) = match &args.id {
        Some(id) => saved.with_id(id, args.lead),
        None if args.lead => saved.last_lead(),
        None => saved.last_verified(args.candidate),
    }?;
    Store::open(&home(), root)?.apply(patch, root)?;
    patch.changes().for_each(|(path, _)| output::note(format!("applied to {}", path.display())));
    Ok(ExitCode::SUCCESS)
}
