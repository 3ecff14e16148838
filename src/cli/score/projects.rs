//! Scoring patches for project tasks.

use std::collections::HashSet;

use super::ScoreArgs;
use super::tally::Tally;
use crate::cancel::Cancel;
use crate::cli::output;
use crate::cli::sandbox_args::workspaces;
use crate::error::{Error, Result};
use crate::eval::ProjectSetup;
use crate::problem::{Outcome, Verdict};
use crate::record::{self, Run};
use crate::sandbox::{Options, Sandbox};
use crate::task::{Bug, read_patches};

/// What is tried on a task.
enum Submission {
    Diff(String),
    /// The diff that reverses the task's bug.
    Reference,
    /// The sample's tool gave no patch.
    Missing,
}

type Entry<'t> = (&'t Bug, Submission);

pub fn score(args: &ScoreArgs, bugs: &[Bug], options: Options, cancel: &Cancel) -> Result<()> {
    let entries = entries(args, bugs)?;
    // Check the sandbox first, so that a host that cannot confine tests is not blamed on a task.
    Sandbox::start(&options)?;
    let project_setup = ProjectSetup {
        home: workspaces(&options),
        options,
        is_fault_known: true,
        ..ProjectSetup::default()
    };
    let mut tally = Tally::new(entries.len(), args.json);
    for same in entries.chunk_by(|a, b| a.0.id == b.0.id) {
        let task = project_setup.open(same[0].0, cancel);
        for (bug, submission) in same {
            let verdict = task.as_ref().map_err(Error::clone).and_then(|task| match submission {
                Submission::Diff(diff) => task.score(diff, cancel),
                Submission::Reference => task.score(&task.reference_fix(), cancel),
                Submission::Missing => {
                    Ok(Verdict::fail(Outcome::NoCode, "The sample has no patch."))
                }
            });
            let verdict = verdict.map(|it| Verdict { outcome: it.outcome.for_scoring(), ..it });
            cancel.check()?;
            tally.add(&bug.id, verdict.map_err(|error| format!("task {}: {error}", bug.id)))?;
        }
    }
    tally.finish()
}

fn entries<'t>(args: &ScoreArgs, bugs: &'t [Bug]) -> Result<Vec<Entry<'t>>> {
    let chosen = args.chosen.choose(bugs)?;
    let mut entries = match &args.samples {
        Some(path) if record::is_run(path) => {
            let run = Run::open(path)?;
            let mut entries = Vec::new();
            for task in run.tasks()?.iter().filter(|task| task.finished) {
                let diff = Submission::Diff(
                    run.handed_in(task)?.and_then(|(_, it)| it.program).unwrap_or_default(),
                );
                entries.extend(bugs.iter().find(|bug| bug.id == task.id).map(|bug| (bug, diff)));
            }
            entries
        }
        Some(path) => Vec::from_iter(
            read_patches(path, bugs)?
                .into_iter()
                .map(|(bug, it)| (bug, it.map_or(Submission::Missing, Submission::Diff))),
        ),
        None if args.buggy => {
            bugs.iter().map(|bug| (bug, Submission::Diff(String::new()))).collect()
        }
        None => {
            let has_fix = |bug: &&Bug| bug.fix.is_some() || !bug.diff.is_empty();
            bugs.iter()
                .filter(has_fix)
                .map(|bug| (bug, bug.fix.clone().map_or(Submission::Reference, Submission::Diff)))
                .collect()
        }
    };
    let ids: HashSet<_> = chosen.iter().map(|bug| &bug.id).collect();
    entries.retain(|(bug, _)| ids.contains(&bug.id));
    let covered: HashSet<_> = entries.iter().map(|(bug, _)| &bug.id).collect();
    match ids.len() - covered.len() {
        0 => {}
        all if all == ids.len() => {
            return Err(Error::Input("there is no patch for the chosen tasks".into()));
        }
        some => {
            output::note(format!("{some} of {} tasks have no patch and are left out", ids.len()))
        }
    }
    Ok(entries)
}
