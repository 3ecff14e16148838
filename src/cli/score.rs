//! `restitch score`: judges existing programs, with no model.

use std::collections::{BTreeMap, HashSet};
use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use serde::Serialize;

use super::output;
use super::sandbox_args::SandboxArgs;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::judge::{Counts, Judge};
use crate::problem::{Outcome, Verdict};
use crate::sandbox::Sandbox;
use crate::task::{Sample, Task, read_samples, read_tasks};

/// How many failures the summary explains. `--json` has them all.
const SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch score HumanEval.jsonl.gz samples.jsonl")]
pub struct Args {
    /// A task file (JSON lines, JSON, gzip or Parquet) or an APPS folder
    tasks: PathBuf,
    /// JSON lines, each with `task_id` and one of `completion`, `solution` or `reply`
    #[arg(required_unless_present_any = ["reference", "buggy"])]
    samples: Option<PathBuf>,
    /// Judge each task's own solution
    #[arg(long, conflicts_with_all = ["samples", "buggy"])]
    reference: bool,
    /// Judge each task's buggy program
    #[arg(long, conflicts_with = "samples")]
    buggy: bool,
    /// Only the first N tasks
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Only these tasks
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ids: Vec<String>,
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

    let jobs =
        options.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let (mut progress, mut summary) = (Progress::new(samples.len()), Summary::default());
    judge.score_all(&samples, jobs, |sample, verdict| {
        if args.json {
            let line =
                Line { task_id: &sample.task.id, passed: verdict.passed(), verdict: &verdict };
            progress.bar.suspend(|| output::json(&line))?;
        }
        progress.advance();
        summary.add(sample.task, verdict);
        Ok(())
    })?;
    progress.bar.finish_and_clear();
    if args.json {
        output::note(summary.totals().trim_end());
    } else {
        output::result(output::printable(&(summary.failures() + &summary.totals())))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn samples<'t>(&self, tasks: &'t [Task]) -> Result<Vec<Sample<'t>>> {
        let chosen = self.chosen(tasks)?;
        let Some(path) = &self.samples else { return self.own_programs(&chosen) };
        let ids: HashSet<_> = chosen.iter().map(|task| &task.id).collect();
        let mut samples = read_samples(path, tasks)?;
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

    fn chosen<'t>(&self, tasks: &'t [Task]) -> Result<Vec<&'t Task>> {
        let index = crate::task::Index::new(tasks);
        let find = |id: &String| {
            index
                .find(id)
                .map(|task| &task.id)
                .map_err(|cause| Error::Input(format!("--ids: {cause}")))
        };
        let ids: HashSet<_> = self.ids.iter().map(find).collect::<Result<_>>()?;
        let chosen = tasks.iter().filter(|task| ids.is_empty() || ids.contains(&task.id));
        Ok(chosen.take(self.limit.map_or(usize::MAX, usize::from)).collect())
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

/// A bar on a terminal, and otherwise a line now and then.
struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    fn new(samples: usize) -> Self {
        Self { bar: ProgressBar::new(samples as u64), last_line: Instant::now() }
    }

    fn advance(&mut self) {
        self.bar.inc(1);
        if self.last_line.elapsed() > Duration::from_secs(10) && !std::io::stderr().is_terminal() {
            self.last_line = Instant::now();
            output::note(format!(
                "scored {} of {}",
                self.bar.position(),
                self.bar.length().unwrap_or(0)
            ));
        }
    }
}

#[derive(Default)]
struct Summary<'t> {
    counts: Counts<'t>,
    passed: usize,
    failed: BTreeMap<&'static str, usize>,
    first_failures: Vec<(&'t str, Verdict)>,
}

impl<'t> Summary<'t> {
    fn add(&mut self, task: &'t Task, verdict: Verdict) {
        self.counts.add(&task.id, verdict.passed());
        if verdict.passed() {
            self.passed += 1;
            return;
        }
        *self.failed.entry(name(verdict.outcome)).or_default() += 1;
        if self.first_failures.len() < SHOWN {
            self.first_failures.push((&task.id, verdict));
        }
    }

    fn failures(&self) -> String {
        let explain = |(id, verdict): &(&str, Verdict)| {
            format!(
                "{id}: {}\n    {}\n\n",
                name(verdict.outcome),
                verdict.message.replace('\n', "\n    ")
            )
        };
        let more = self.failed.values().sum::<usize>() - self.first_failures.len();
        let more =
            (more > 0).then(|| format!("{more} more failed; --json gives every verdict.\n\n"));
        self.first_failures.iter().map(explain).chain(more).collect()
    }

    fn totals(&self) -> String {
        let (passed, tasks) = (self.passed, self.counts.tasks());
        let samples = passed + self.failed.values().sum::<usize>();
        let failed: String =
            self.failed.iter().map(|(name, count)| format!("; {name}: {count}")).collect();
        let estimate = |k| Some(format!("pass@{k}: {:.4}\n", self.counts.pass_at(k)?));
        let estimates: String = [1, 5, 10, 100].into_iter().filter_map(estimate).collect();
        format!("tasks: {tasks}; samples: {samples}; passed: {passed}{failed}\n{estimates}")
    }
}

fn name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "passed",
        Outcome::WrongAnswer => "wrong answer",
        Outcome::Error => "error",
        Outcome::SyntaxError => "syntax error",
        Outcome::Timeout => "timeout",
        Outcome::Memory => "out of memory",
        Outcome::OutputLimit => "too much output",
        Outcome::NoCode => "no code",
    }
}
