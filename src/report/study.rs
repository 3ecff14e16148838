//! Loads run files for statistical analysis. A study is one experiment: the finished tasks of a
//! single run, or of all the shards that a run was split into.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::generation::Cost;
use crate::record::{RecordedTask, Row, Run, RunSession};
use crate::search::{Author, Method, Stage};

/// A part of a task file, made of every `count`th task. Shard 0 is accepted as another name for the
/// last shard, because a job array may be numbered from 0 or from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    /// The shard's number, counted from 1.
    number: usize,
    count: usize,
}

impl Shard {
    pub fn holds(self, position: usize) -> bool {
        position % self.count == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(number, count)| (number.parse(), count.parse())) {
            Some((Ok(0), Ok(count @ 1..=100_000))) => Ok(Self { number: count, count }),
            Some((Ok(number), Ok(count @ 1..=100_000))) if number <= count => {
                Ok(Self { number, count })
            }
            _ => Err("give I/N with I at most N, such as 2/8"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.number, self.count)
    }
}

pub struct Study {
    pub name: String,
    /// A single run, or one run for each shard.
    pub runs: Vec<Run>,
    pub method: Method,
    pub sessions: Vec<RunSession>,
    /// In the task file's order.
    pub trials: Vec<TaskTrial>,
    pub unfinished: usize,
    pub left_out: Vec<Omission>,
    pub missing_shards: Vec<String>,
}

/// A task that cannot be judged.
#[derive(Serialize)]
pub struct Omission {
    pub task_id: String,
    pub cause: String,
}

/// A finished task.
pub struct TaskTrial {
    /// Which of the study's runs holds it.
    pub run: usize,
    pub task: RecordedTask,
    /// The task's attempts, ordered by their paths in its tree.
    pub rows: Vec<Row>,
}

impl TaskTrial {
    pub fn programs(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.stage == Stage::Program)
    }

    /// Returns whether the first program, given or sampled, fails some test.
    pub fn needed_repair(&self) -> bool {
        !self.programs().next().is_some_and(Row::passes)
    }

    /// Returns whether the task came with its buggy code, as a given program or as a project.
    pub fn is_given(&self) -> bool {
        self.programs().all(|row| row.author == Author::Given)
    }

    /// Returns the attempt that the method chose as its answer.
    pub fn chosen(&self) -> Option<&Row> {
        self.rows.iter().find(|row| Some(&row.path) == self.task.chosen.as_ref())
    }

    pub fn solved(&self) -> bool {
        self.chosen().is_some_and(Row::passes)
    }

    /// Returns whether the chosen attempt passes the visible tests.
    pub fn verified(&self) -> bool {
        self.chosen().is_some_and(|row| row.visible_passed == Some(true))
    }

    /// Returns whether the task was solved by sampling another first program, and not by a repair.
    pub fn resampled(&self) -> bool {
        self.needed_repair()
            && self.chosen().is_some_and(|it| it.passes() && it.stage == Stage::Program)
    }

    /// Returns the cost of the main model, without that of a second model that wrote feedback.
    pub fn cost(&self) -> Cost {
        own_cost(&self.rows)
    }

    /// Returns what the main model would have spent if it had stopped at the first attempt, in path
    /// order, that passes the visible tests.
    pub fn sequential_cost(&self) -> Cost {
        let first_pass = self.rows.iter().position(|row| row.visible_passed == Some(true));
        own_cost(&self.rows[..first_pass.map_or(self.rows.len(), |at| at + 1)])
    }
}

fn own_cost(rows: &[Row]) -> Cost {
    rows.iter().filter(|row| row.author != Author::SecondModel).map(|row| row.cost).sum()
}

impl Study {
    /// Loads one study for each file, except that shards with the same settings are joined into one
    /// study.
    pub fn load(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut groups: Vec<Vec<Run>> = Vec::new();
        for path in paths {
            let run = Run::open(path)?;
            let is_sibling = |other: &Run| {
                shard(&run).is_some()
                    && shard(other).is_some()
                    && other.difference(&run.settings, &["shard"]).is_none()
            };
            match groups.iter_mut().find(|group| is_sibling(&group[0])) {
                Some(group) => group.push(run),
                None => groups.push(vec![run]),
            }
        }
        let studies: Vec<_> = groups.into_iter().map(Self::join).collect::<Result<_>>()?;
        studies
            .iter()
            .try_for_each(|study| study.refuse_mismatched_shards(&studies))
            .map(|()| studies)
    }

    fn join(runs: Vec<Run>) -> Result<Self> {
        let mut shards = BTreeMap::new();
        let count = shard(&runs[0]).map_or(0, |shard| shard.count);
        for (run, shard) in runs.iter().filter_map(|run| Some((run, shard(run)?))) {
            let first = if shard.count == count {
                shards.insert(shard.number, run)
            } else {
                Some(&runs[0])
            };
            if let Some(first) = first {
                let first = first.path.display();
                let second = run.path.display();
                return Err(Error::Input(format!(
                    "{second} is shard {shard}, which doubles tasks of {first}; leave one of them out"
                )));
            }
        }
        let missing = (1..=count).filter(|number| !shards.contains_key(number));
        let missing_shards = missing.map(|number| Shard { number, count }.to_string()).collect();

        let mut trials = Vec::new();
        let mut sessions = Vec::new();
        let mut unfinished = 0;
        let mut left_out = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            sessions.extend(run.sessions()?);
            for task in run.tasks()? {
                match task.flaw.clone() {
                    Some(cause) => left_out.push(Omission { task_id: task.id, cause }),
                    None if task.finished => {
                        trials.push(TaskTrial { run: index, rows: run.rows(&task.id)?, task })
                    }
                    None => unfinished += 1,
                }
            }
        }
        trials.sort_by_key(|trial| trial.task.position);
        let more = if runs.len() > 1 { format!(" +{}", runs.len() - 1) } else { String::new() };
        let name = format!("{}{more}", runs[0].path.display());
        let method = runs[0].method()?;
        Ok(Self { name, runs, method, sessions, trials, unfinished, left_out, missing_shards })
    }

    /// Fails if a shard that this study lacks was given with different settings. That is almost
    /// certainly a mistake, and not a second study.
    fn refuse_mismatched_shards(&self, studies: &[Self]) -> Result<()> {
        let others = studies
            .iter()
            .filter(|other| !other.missing_shards.is_empty())
            .flat_map(|other| &other.runs);
        for (run, shard) in others.filter_map(|run| Some((run, shard(run)?.to_string()))) {
            let difference = self.runs[0].difference(&run.settings, &["shard"]);
            if let Some(difference) = difference
                && self.missing_shards.contains(&shard)
            {
                let here = run.path.display();
                let there = self.runs[0].path.display();
                return Err(Error::Input(format!(
                    "{here} (shard {shard}) was run with other settings than {there} ({difference}); run it again with those"
                )));
            }
        }
        Ok(())
    }

    /// Pairs this study's trials with those of `other`, for the tasks that both finished.
    pub fn pairs<'a>(&'a self, other: &'a Self) -> Vec<[&'a TaskTrial; 2]> {
        let theirs: HashMap<_, _> =
            other.trials.iter().map(|trial| (&trial.task.id, trial)).collect();
        self.trials.iter().filter_map(|ours| Some([ours, *theirs.get(&ours.task.id)?])).collect()
    }
}

fn shard(run: &Run) -> Option<Shard> {
    run.settings.get("shard")?.as_str()?.parse().ok()
}
