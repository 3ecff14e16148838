//! Evaluates an adapter by sampling replies to the held-out tasks, once without the adapter and
//! once with it.

use super::checkpoint::TrainCheckpoint;
use super::comparison::AdapterComparison;
use super::reward::PreparedTask;
use super::trainer::{Curriculum, FIRST_HELD_OUT, Trainer};
use super::training_task::TrainingTask;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Sampling, complete_all};

/// The number of SAT tasks that are evaluated at each level.
const SAT_TASKS_PER_LEVEL: u64 = 24;
/// The number of tasks that are prepared at once and decoded as one batch.
const TASKS_PER_BATCH: usize = 6;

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
        let mut passes = Vec::new();
        for (index, training_tasks) in all.chunks(TASKS_PER_BATCH).enumerate() {
            let plain = self.policy.engine(None)?;
            let mut prepared = Vec::new();
            for training_task in training_tasks {
                let fitting = |it| self.known_answer(&it, &plain).map(|_| it);
                match Error::unless_input(
                    self.environment.prepare(training_task, &plain).and_then(fitting),
                )? {
                    Ok(it) => prepared.push(it),
                    Err(cause) => self.watcher.note(format!(
                        "{} is left out of the comparison: {cause}",
                        training_task.id()
                    )),
                }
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
