//! `restitch score`: judges existing programs, with no model.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::output;
use super::progress::Progress;
use super::sandbox_args::SandboxArgs;
use super::task_args::TaskArgs;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::judge::Judge;
use crate::problem::{Outcome, Verdict};
use crate::record::{self, Run};
use crate::report::pass_at_k;
use crate::sandbox::Sandbox;
use crate::task::{Answer, Sample, Task, read_samples, read_tasks};

/// How many failures the summary explains. `--json` has them all.
const SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch score HumanEval.jsonl.gz samples.jsonl")]
pub struct Args {
    /// A task file (JSON lines, JSON, gzip or Parquet) or an APPS folder
    tasks: PathBuf,
    /// JSON lines, each with `task_id` and one of `completion`, `solution` or `reply`; or a run file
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

#[derive(Serialize)]
struct Line<'a> {
    task_id: &'a str,
    passed: bool,
    #[serde(flatten)]
    verdict: &'a Verdict,
}

pub fn run(args: &Args, cancel: &Cancel) -> Result<ExitCode> {
    let options = args.sandbox.options()?;
    let tasks = read_tasks(&args.tasks)?;
    let samples = args.samples(&tasks)?;
    let sandbox = Sandbox::start(&options)?;
    let judge = Judge::new(&sandbox, &options, cancel);
    samples.iter().try_for_each(|sample| judge.prepare(sample.task))?;

    let jobs = options.jobs.unwrap_or_else(super::cores);
    let (progress, mut summary, mut done) = (Progress::default(), Summary::default(), 0);
    judge.score_all(&samples, jobs, |sample, verdict| {
        if args.json {
            let line =
                Line { task_id: &sample.task.id, passed: verdict.passed(), verdict: &verdict };
            progress.suspend(|| output::json(&line))?;
        }
        done += 1;
        progress.count("samples", done, samples.len());
        summary.add(sample.task, verdict);
        Ok(())
    })?;
    progress.clear();
    if args.json {
        output::note(summary.totals().trim_end());
    } else {
        output::result(output::printable(&(summary.failures() + &summary.totals())))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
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
            Some(Sample { task, answer: answer.clone().filter(|_| task.has_tests())? })
        };
        let samples: Vec<_> = tasks.iter().filter_map(own).collect();
        let (kind, missing) =
            (if self.buggy { "buggy" } else { "reference" }, tasks.len() - samples.len());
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

#[derive(Default)]
struct Summary<'t> {
    /// For each task, its samples and how many passed.
    counts: BTreeMap<&'t str, (usize, usize)>,
    passed: usize,
    failed: BTreeMap<Outcome, usize>,
    first_failures: Vec<(&'t str, Verdict)>,
}

impl<'t> Summary<'t> {
    fn add(&mut self, task: &'t Task, verdict: Verdict) {
        let (samples, passes) = self.counts.entry(&task.id).or_default();
        (*samples, *passes) = (*samples + 1, *passes + usize::from(verdict.passed()));
        if verdict.passed() {
            self.passed += 1;
            return;
        }
        *self.failed.entry(verdict.outcome).or_default() += 1;
        if self.first_failures.len() < SHOWN {
            self.first_failures.push((&task.id, verdict));
        }
    }

    fn failures(&self) -> String {
        let explain = |(id, verdict): &(&str, Verdict)| {
            format!(
                "{id}: {}\n    {}\n\n",
                verdict.outcome,
                verdict.message.replace('\n', "\n    ")
            )
        };
        let more = self.failed.values().sum::<usize>() - self.first_failures.len();
        let more =
            (more > 0).then(|| format!("{more} more failed; --json gives every verdict.\n\n"));
        self.first_failures.iter().map(explain).chain(more).collect()
    }

    fn totals(&self) -> String {
        let (passed, tasks) = (self.passed, self.counts.len());
        let samples = passed + self.failed.values().sum::<usize>();
        let failed: String =
            self.failed.iter().map(|(name, count)| format!("; {name}: {count}")).collect();
        let estimate = |k| {
            let each = self.counts.values().map(|&(samples, passes)| pass_at_k(samples, passes, k));
            Some(format!("pass@{k}: {:.4}\n", each.sum::<Option<f64>>()? / tasks as f64))
        };
        let estimates: String = [1, 5, 10, 100].into_iter().filter_map(estimate).collect();
        format!("tasks: {tasks}; samples: {samples}; passed: {passed}{failed}\n{estimates}")
    }
}
