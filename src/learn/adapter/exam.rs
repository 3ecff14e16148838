//! Samples the tasks that were held out, from the model with and without its adapter.

use super::checkpoint::Checkpoint;
use super::comparison::Comparison;
use super::drill::Drill;
use super::reward::Posed;
use super::school::{Curriculum, HELD_FROM, School};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Sampling, complete_all};

/// The SAT tasks of each level.
const FORMULAS: u64 = 24;
/// The tasks that are open at once, and that decode as one batch.
const TOGETHER: usize = 6;

impl School<'_> {
    /// Both models get the same random streams. `done` hears how many tasks are done, of how many.
    pub fn compare(
        &self,
        state: &Checkpoint,
        samples: usize,
        sampling: &Sampling,
        mut done: impl FnMut(usize, usize),
    ) -> Result<Comparison> {
        let all = self.held_out(state);
        let mut passes = Vec::new();
        for (index, drills) in all.chunks(TOGETHER).enumerate() {
            let plain = self.pupil.engine(None)?;
            let mut posed = Vec::new();
            for drill in drills {
                let fitting = |it| self.known_answer(&it, &plain).map(|_| it);
                match Error::unless_input(self.examiner.pose(drill, &plain).and_then(fitting))? {
                    Ok(it) => posed.push(it),
                    Err(cause) => self
                        .watcher
                        .note(format!("{} is left out of the comparison: {cause}", drill.id())),
                }
            }
            // A card holds one engine at a time, so each is used up before the next is loaded.
            let count = |engine| self.passes(engine, &posed, samples, sampling);
            let before = count(plain)?;
            let after = count(self.pupil.engine(Some(&state.folder))?)?;
            passes.extend(before.into_iter().zip(after).map(<[usize; 2]>::from));
            done(index * TOGETHER + drills.len(), all.len());
        }
        Ok(Comparison::of(&passes, samples))
    }

    fn held_out(&self, state: &Checkpoint) -> Vec<Drill> {
        let first = match self.curriculum {
            Curriculum::Given { held_out, .. } => return held_out.clone(),
            Curriculum::Sat(first) => *first,
        };
        let levels = [(first, 0), (state.progress.level.unwrap_or(first.next()), FORMULAS)];
        let tasks = levels.into_iter().flat_map(|(level, from)| {
            (from..from + FORMULAS).map(move |it| level.task(HELD_FROM + it))
        });
        tasks.map(|task| Drill::Program(task.into())).collect()
    }

    /// How many of each task's replies pass.
    fn passes(
        &self,
        mut engine: Engine,
        posed: &[Posed<'_>],
        samples: usize,
        sampling: &Sampling,
    ) -> Result<Vec<usize>> {
        let requests = posed.iter().map(|it| self.requests(it, samples, sampling, &engine));
        let requests = requests.collect::<Result<Vec<_>>>()?.concat();
        let replies = complete_all(&mut engine, requests, &self.watcher.cancel)?;
        let count = |(posed, replies): (&Posed<'_>, _)| {
            Ok(posed.rewards(replies)?.into_iter().filter(|&reward| reward == 1.0).count())
        };
        posed.iter().zip(replies.chunks(samples)).map(count).collect()
    }
}
