//! `restitch score`: judges existing programs, with no model.

mod projects;
mod tally;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use self::tally::Tally;
use super::output;
use super::sandbox_args::SandboxArgs;
use super::task_args::TaskArgs;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::judge::{Judge, Program};
use crate::record::{self, Run};
use crate::sandbox::{Options, Sandbox};
use crate::sync::cores;
use crate::task::{Answer, Sample, Task, Tasks, read_samples};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch score HumanEval.jsonl.gz samples.jsonl")]
pub struct ScoreArgs {
    /// A task file (JSON lines, JSON, gzip or Parquet) or an APPS folder
    tasks: PathBuf,
    /// JSON lines, each with `task_id` and one of `completion`, `solution` or `reply`, or for a project task `patch`; or a run file
    #[arg(required_unless_present_any = ["reference", "buggy"])]
    samples: Option<PathBuf>,
    /// Judge each task's own solution
    #[arg(long, conflicts_with_all = ["samples", "buggy"])]
    reference: bool,
    /// Judge each task's buggy program
    #[arg(long, conflicts_with = "samples")]
    buggy: bool,
    #[command(flatten)]
    chosen: TaskArgs,
    /// Print a line of JSON for each sample, in order
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: &ScoreArgs, cancel: &Cancel) -> Result<ExitCode> {
    let options = args.sandbox.options()?;
    match Tasks::read(&args.tasks)? {
        Tasks::Programs(tasks) => score(args, &tasks, &options, cancel),
        Tasks::Projects(bugs) => projects::score(args, &bugs, options, cancel),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn score(args: &ScoreArgs, tasks: &[Task], options: &Options, cancel: &Cancel) -> Result<()> {
    let samples = args.samples(tasks)?;
    let bodies = samples.iter().filter(|it| Program::is_only_body(it.task, &it.answer)).count();
    if bodies > 0 {
        output::note(format!(
            "in {}, `solution` is only a function's body, so it is judged as a `completion`",
            output::counted(bodies, "sample")
        ));
    }
    let sandbox = Sandbox::start(options)?;
    let judge = Judge::new(&sandbox, options, cancel);
    judge.prepare_all(samples.iter().map(|sample| sample.task))?;
    let jobs = options.jobs.unwrap_or_else(cores);
    let mut tally = Tally::new(samples.len(), args.json);
    judge.score_all(&samples, jobs, |sample, verdict| tally.add(&sample.task.id, verdict))?;
    tally.finish()
}

impl ScoreArgs {
    fn samples<'t>(&self, tasks: &'t [Task]) -> Result<Vec<Sample<'t>>> {
        let chosen = self.chosen.choose(tasks)?;
        let Some(path) = &self.samples else { return self.own_programs(&chosen) };
        let ids: HashSet<_> = chosen.iter().map(|task| &task.id).collect();
        let mut samples = if record::is_run(path) {
            programs_of(&Run::open(path)?, &chosen)?
        } else {
            read_samples(path, tasks)?
        };
        samples.retain(|sample| ids.contains(&sample.task.id));
        let sampled: HashSet<_> = samples.iter().map(|sample| &sample.task.id).collect();
        if sampled.is_empty() {
            return Err(Error::Input(format!(
                "{} has no sample for the chosen tasks",
                path.display()
            )));
        } else if sampled.len() < ids.len() {
            let missing = ids.len() - sampled.len();
            output::note(format!(
                "{missing} of {} tasks have no sample and are left out",
                ids.len()
            ));
        }
        Ok(samples)
    }

    fn own_programs<'t>(&self, tasks: &[&'t Task]) -> Result<Vec<Sample<'t>>> {
        let own = |task: &&'t Task| {
            let answer = if self.buggy { &task.buggy } else { &task.reference };
            if task.has_tests() { Some(Sample { task, answer: answer.clone()? }) } else { None }
        };
        let samples: Vec<_> = tasks.iter().filter_map(own).collect();
        let kind = if self.buggy { "buggy" } else { "reference" };
        let missing = tasks.len() - samples.len();
        if samples.is_empty() {
            return Err(Error::Input(format!(
                "--{kind}: {} has no {kind} programs with tests",
                self.tasks.display()
            )));
        } else if missing > 0 {
            output::note(format!(
                "{missing} tasks have no {kind} program or no tests, and are left out"
            ));
        }
        Ok(samples)
    }
}

/// Every program in a run, first ones and repairs alike.
fn programs_of<'t>(run: &Run, tasks: &[&'t Task]) -> Result<Vec<Sample<'t>>> {
    let mut samples = Vec::new();
    for &task in tasks {
        let programs = run.programs(&task.id, false)?.into_iter();
        samples.extend(programs.map(|code| Sample { task, answer: Answer::Solution(code) }));
    }
    Ok(samples)
}
