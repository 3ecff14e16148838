//! Evaluates an adapter on the held-out tasks, once without the adapter and once with it. An adapter
//! that learnt edits is judged by the search of `fix`, and any other by sampled replies.

use super::checkpoint::TrainCheckpoint;
use super::comparison::AdapterComparison;
use super::loss::TrainMethod;
use super::reward::{PreparedTask, RewardEnvironment};
use super::trainer::{Curriculum, FIRST_HELD_OUT, Trainer};
use super::training_task::TrainingTask;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Sampling, complete_all};
use crate::run::RunContext;
use crate::search::{ConversationMode, Method};

/// The number of SAT tasks that are evaluated at each level.
const SAT_TASKS_PER_LEVEL: u64 = 24;
/// The number of tasks that are prepared at once and decoded as one batch.
const TASKS_PER_BATCH: usize = 6;
/// The tokens that a search may generate for one task.
const SEARCH_BUDGET: usize = 200;

impl Trainer<'_> {
    /// Compares the model with and without the adapter, using the same random streams for both.
    /// `done` is called with the number of tasks that are finished and the total.
    pub fn compare(
        &self,
        state: &TrainCheckpoint,
        samples: usize,
        sampling: &Sampling,
        mut done: impl FnMut(usize, usize),
    ) -> Result<AdapterComparison> {
        let all = self.held_out(state);
        if self.train_config.method == TrainMethod::Edit {
            return self.compare_searches(state, &all, done);
        }
        let mut passes = Vec::new();
        for (index, training_tasks) in all.chunks(TASKS_PER_BATCH).enumerate() {
            let plain = self.policy.engine(None)?;
            let mut prepared = Vec::new();
            for training_task in training_tasks {
                let fitting = |it| self.known_answer(&it, &plain).map(|_| it);
                let outcome = self.environment.prepare(training_task, &plain).and_then(fitting);
                prepared.extend(self.unless_left_out(training_task, outcome)?);
            }
            // A GPU has memory for only one engine, so each is dropped before the next is loaded.
            let count = |engine| self.passes(engine, &prepared, samples, sampling);
            let before = count(plain)?;
            let after = count(self.policy.engine(Some(&state.folder))?)?;
            passes.extend(before.into_iter().zip(after).map(<[usize; 2]>::from));
            done(index * TASKS_PER_BATCH + training_tasks.len(), all.len());
        }
        Ok(AdapterComparison::of(&passes, samples))
    }

    fn compare_searches(
        &self,
        state: &TrainCheckpoint,
        tasks: &[TrainingTask],
        mut done: impl FnMut(usize, usize),
    ) -> Result<AdapterComparison> {
        let mut environment = self.environment.clone();
        environment.project_setup.is_fault_known = false;
        let RewardEnvironment { method, prompts, cancel, .. } = environment;
        let conversation = ConversationMode::Off;
        let method = &Method { conversation, budget: Some(SEARCH_BUDGET), ..method.clone() };
        let mut passes = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let fixes = |adapter| {
                let model = &mut self.policy.engine(adapter)?;
                let prepared = environment.prepare(task, model)?;
                let context = RunContext {
                    model,
                    second_model: None,
                    method,
                    prompts,
                    jobs: 1,
                    eager: false,
                };
                prepared.is_fixed_by(context, cancel).map(usize::from)
            };
            let both = fixes(None).and_then(|before| Ok([before, fixes(Some(&state.folder))?]));
            passes.extend(self.unless_left_out(task, both)?);
            done(index + 1, tasks.len());
        }
        Ok(AdapterComparison::of(&passes, 1))
    }

    /// Tells the user of a task that cannot be used, and returns `None` for it.
    fn unless_left_out<T>(&self, task: &TrainingTask, outcome: Result<T>) -> Result<Option<T>> {
        let note = |cause: &String| {
            self.watcher.note(format!("{} is left out of the comparison: {cause}", task.id()))
        };
        Ok(Error::unless_input(outcome)?.inspect_err(note).ok())
    }

    fn held_out(&self, state: &TrainCheckpoint) -> Vec<TrainingTask> {
        let first = match self.curriculum {
            Curriculum::Given { held_out, .. } => return held_out.clone(),
            Curriculum::Sat(first) => *first,
        };
        let levels =
            [(first, 0), (state.progress.level.unwrap_or(first.next()), SAT_TASKS_PER_LEVEL)];
        let tasks = levels.into_iter().flat_map(|(level, from)| {
            (from..from + SAT_TASKS_PER_LEVEL).map(move |it| level.task(FIRST_HELD_OUT + it))
        });
        tasks.map(|task| TrainingTask::Program(task.into())).collect()
    }

    /// Returns how many of the sampled replies pass, for each task.
    fn passes(
        &self,
        mut engine: Engine,
        prepared: &[PreparedTask<'_>],
        samples: usize,
        sampling: &Sampling,
    ) -> Result<Vec<usize>> {
        let requests = prepared.iter().map(|it| self.requests(it, samples, sampling, &engine));
        let requests = requests.collect::<Result<Vec<_>>>()?.concat();
        let replies = complete_all(&mut engine, requests, &self.watcher.cancel)?;
        let count = |(prepared, replies): (&PreparedTask<'_>, _)| {
            Ok(prepared.rewards(replies)?.into_iter().filter(|&reward| reward == 1.0).count())
        };
        prepared.iter().zip(replies.chunks(samples)).map(count).collect()
    }
}
