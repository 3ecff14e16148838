//! Verdicts as they come: their lines of JSON, and the summary at the end.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::output;
use crate::cli::progress::ProgressDisplay;
use crate::error::{Error, Result};
use crate::problem::{Outcome, Verdict};
use crate::report::pass_at_k;

/// How many failures the summary explains. `--json` has them all.
const SHOWN: usize = 10;

#[derive(Serialize)]
struct Line<'a> {
    task_id: &'a str,
    passed: bool,
    #[serde(flatten)]
    verdict: &'a Verdict,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    left_out: bool,
}

#[derive(Default)]
pub struct Tally<'t> {
    is_json: bool,
    progress: ProgressDisplay,
    expected: usize,
    done: usize,
    outcomes: BTreeMap<&'t str, Vec<Outcome>>,
    /// Why each task that cannot be judged is left out, with all its samples.
    flaws: BTreeMap<&'t str, String>,
    first_failures: Vec<(&'t str, Verdict)>,
}

impl<'t> Tally<'t> {
    pub fn new(expected: usize, is_json: bool) -> Self {
        Self { expected, is_json, ..Self::default() }
    }

    /// An `Err` is a flaw in the task.
    pub fn add(&mut self, task_id: &'t str, verdict: Result<Verdict, String>) -> Result<()> {
        let left_out = verdict.is_err();
        let verdict = verdict.unwrap_or_else(|cause| Verdict::fail(Outcome::Error, cause));
        if self.is_json {
            let line = Line { task_id, passed: verdict.passed(), verdict: &verdict, left_out };
            self.progress.suspend(|| output::json(&line))?;
        }
        self.done += 1;
        self.progress.count("samples", self.done, self.expected);
        self.outcomes.entry(task_id).or_default().push(verdict.outcome);
        if left_out {
            self.flaws.insert(task_id, verdict.message);
        } else if !verdict.passed() && self.first_failures.len() < SHOWN {
            self.first_failures.push((task_id, verdict));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.progress.clear();
        self.outcomes.retain(|id, _| !self.flaws.contains_key(id));
        self.first_failures.retain(|(id, _)| !self.flaws.contains_key(id));
        self.flaws.values().for_each(|cause| output::note(format!("left out: {cause}")));
        if self.outcomes.is_empty() {
            Err(Error::Input("no task could be judged; mend their tests".into()))
        } else if self.is_json {
            output::note(self.totals().trim_end());
            Ok(())
        } else {
            output::result(output::printable(&(self.failures() + &self.totals())))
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
        let failed = self.outcomes.values().flatten().filter(|it| **it != Outcome::Passed).count();
        let more = failed - self.first_failures.len();
        let more =
            (more > 0).then(|| format!("{more} more failed; --json gives every verdict.\n\n"));
        self.first_failures.iter().map(explain).chain(more).collect()
    }

    fn totals(&self) -> String {
        let tasks = self.outcomes.len();
        let mut counts = BTreeMap::from([(Outcome::Passed, 0)]);
        self.outcomes.values().flatten().for_each(|it| *counts.entry(*it).or_default() += 1);
        let samples: usize = counts.values().sum();
        let counts =
            String::from_iter(counts.iter().map(|(name, count)| format!("; {name}: {count}")));
        let left_out = match self.flaws.len() {
            0 => String::new(),
            count => format!("; tasks left out: {count}"),
        };
        let estimate = |k| {
            let passes = |all: &[Outcome]| all.iter().filter(|it| **it == Outcome::Passed).count();
            let each = self.outcomes.values().map(|all| pass_at_k(all.len(), passes(all), k));
            Some(format!("pass@{k}: {:.4}\n", each.sum::<Option<f64>>()? / tasks as f64))
        };
        let estimates: String = [1, 5, 10, 100].into_iter().filter_map(estimate).collect();
        format!("tasks: {tasks}; samples: {samples}{counts}{left_out}\n{estimates}")
    }
}
