//! The training loop. Which task a step takes, and which replies it draws, follow from the
//! checkpoint alone, so a run that was killed goes on as it would have.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::checkpoint::{Checkpoint, Step};
use super::drill::Drill;
use super::loss::{Objective, Way};
use super::network::Network;
use super::pack::Pack;
use super::pupil::Pupil;
use super::reward::{Examiner, Posed};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Generator, Request, Sampling, complete_all};
use crate::hub::Watcher;
use crate::learn::{Tensors, computed};
use crate::task::sat::Level;

/// A level is passed when the model's replies to its last so many tasks pass this often. Each task
/// is new when it is answered. A task's replies mostly pass or fail together, so with few tasks
/// luck would clear a level.
const FRESH_TASKS: usize = 24;
const THRESHOLD: f32 = 0.75;
/// SAT tasks with numbers from here on are kept for the comparison.
pub(super) const HELD_FROM: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct Regimen {
    pub way: Way,
    pub rank: usize,
    pub learning_rate: f64,
    /// The replies to one task, with any outside one.
    pub group: usize,
    pub seed: u64,
    /// The most rows of one pass.
    pub max_length: usize,
    pub steps: usize,
    /// For all sittings together.
    pub time_limit: Option<Duration>,
}

pub enum Curriculum {
    Given {
        training: Vec<Drill>,
        held_out: Vec<Drill>,
    },
    /// From this level up.
    Sat(Level),
}

pub struct School<'a> {
    pub pupil: &'a Pupil,
    pub examiner: &'a Examiner<'a>,
    pub curriculum: &'a Curriculum,
    pub regimen: &'a Regimen,
    pub watcher: &'a Watcher,
}

/// What one update learns from.
#[derive(Clone)]
struct Batch {
    prompt: Vec<u32>,
    replies: Vec<Vec<u32>>,
    /// Empty for an answer to imitate.
    rewards: Vec<f32>,
}

impl School<'_> {
    /// Takes steps until the regimen has no more. `observe` hears of each once it is saved.
    pub fn train(
        &self,
        state: &mut Checkpoint,
        mut observe: impl FnMut(&Checkpoint) -> Result<()>,
    ) -> Result<()> {
        let Regimen { way, rank, seed, steps, time_limit, .. } = *self.regimen;
        let model = &self.pupil.options.model;
        if state.adapter.is_empty() {
            state.adapter = computed(Network::new_adapter(&self.pupil.config, rank, seed))?;
        }
        state.save(model)?;
        let is_over = |it: &Checkpoint| {
            it.progress.steps.len() >= steps
                || time_limit.is_some_and(|limit| it.seconds() >= limit.as_secs_f64())
        };
        if is_over(state) {
            return Ok(());
        }
        let network = self.pupil.network(self.watcher)?;
        // Imitation needs the engine only to count tokens, and each task's ids only once.
        let ruler = (way == Way::Edit).then(|| self.pupil.engine(None)).transpose()?;
        let mut lessons = HashMap::new();
        let mut start = Instant::now();
        while !is_over(state) {
            let (drill, level) = self.draw(state)?;
            let batch = match &ruler {
                Some(ruler) => lessons
                    .entry(drill.digest())
                    .or_insert_with(|| self.lesson(&drill, ruler))
                    .clone(),
                None => self.group(&drill, state),
            };
            match Error::unless_input(batch)? {
                Ok(batch) => {
                    let step = Step { level, ..self.learn(&network, &batch, state)? };
                    state.progress.steps.push(Step {
                        seconds: std::mem::replace(&mut start, Instant::now())
                            .elapsed()
                            .as_secs_f64(),
                        ..step
                    });
                    state.progress.level =
                        level.map(|level| promoted(level, &state.progress.steps));
                    state.save(model)?;
                    observe(state)?;
                }
                Err(cause) if level.is_some() => {
                    return Err(Error::Input(format!("{}: {cause}", drill.id())));
                }
                Err(cause) => {
                    self.watcher.note(format!("{} is passed over: {cause}", drill.id()));
                    state.progress.passed_over.insert(drill.id().into(), cause);
                }
            }
        }
        Ok(())
    }

    /// Given tasks come in a new order for each epoch.
    fn draw(&self, state: &mut Checkpoint) -> Result<(Drill, Option<Level>)> {
        let progress = &mut state.progress;
        let is_usable = |drill: &Drill| !progress.passed_over.contains_key(drill.id());
        loop {
            let number = progress.drawn;
            progress.drawn += 1;
            match self.curriculum {
                Curriculum::Sat(first) => {
                    let level = progress.level.unwrap_or(*first);
                    let number = (self.regimen.seed << 20).wrapping_add(number as u64) % HELD_FROM;
                    return Ok((Drill::Program(level.task(number).into()), Some(level)));
                }
                Curriculum::Given { training, .. } if training.iter().any(is_usable) => {
                    let mut order = Vec::from_iter(training);
                    fastrand::Rng::with_seed(self.regimen.seed ^ (number / order.len()) as u64)
                        .shuffle(&mut order);
                    if is_usable(order[number % order.len()]) {
                        return Ok((order[number % order.len()].clone(), None));
                    }
                }
                Curriculum::Given { .. } => {
                    return Err(Error::Input(
                        "no task can be trained on, for the reasons above".into(),
                    ));
                }
            }
        }
    }

    /// The prompt's ids and the answer's, if they fit.
    fn encode(&self, request: &Request, engine: &Engine) -> Result<(Vec<u32>, Vec<u32>)> {
        let (prompt, answer) = engine.ruler().ids(request)?;
        let length = prompt.len() + answer.len();
        let most = self.regimen.max_length.min(engine.context() - 1);
        if length > most {
            return Err(Error::Input(format!(
                "it takes {length} tokens, and --max-length allows {most}"
            )));
        }
        Ok((prompt, answer))
    }

    pub(super) fn known_answer(
        &self,
        posed: &Posed<'_>,
        engine: &Engine,
    ) -> Result<(Vec<u32>, Vec<u32>)> {
        self.encode(
            &posed.lesson().ok_or_else(|| Error::Input("it has no known fix".into()))?,
            engine,
        )
    }

    fn lesson(&self, drill: &Drill, engine: &Engine) -> Result<Batch> {
        let (prompt, answer) = match drill {
            Drill::Recorded(_, request) => self.encode(request, engine)?,
            _ => self.known_answer(&self.examiner.pose(drill, engine)?, engine)?,
        };
        Ok(Batch { prompt, replies: vec![answer], rewards: Vec::new() })
    }

    /// The gradient is that of the model's own distribution, so nothing may reshape it.
    fn group(&self, drill: &Drill, state: &Checkpoint) -> Result<Batch> {
        let mut engine = self.pupil.engine(Some(&state.folder))?;
        let posed = self.examiner.pose(drill, &engine)?;
        let (prompt, answer) = self.known_answer(&posed, &engine)?;
        let seed = self.regimen.seed ^ state.progress.drawn as u64;
        let has_outsider = self.regimen.way == Way::RlPlus;
        let sampling = Sampling { seed, temperature: 1.0, top_p: 1.0, ..Sampling::default() };
        let count = self.regimen.group - usize::from(has_outsider);
        let requests = self.requests(&posed, count, &sampling, &engine)?;
        let samples = complete_all(&mut engine, requests, &self.watcher.cancel)?;
        let mut rewards = posed.rewards(&samples)?;
        let mut replies = Vec::from_iter(samples.into_iter().map(|it| it.ids));
        if has_outsider {
            rewards.push(1.0);
            replies.push(answer);
        }
        Ok(Batch { prompt, replies, rewards })
    }

    /// For `count` replies that fit in a pass.
    pub(super) fn requests(
        &self,
        posed: &Posed<'_>,
        count: usize,
        sampling: &Sampling,
        engine: &Engine,
    ) -> Result<Vec<Request>> {
        let request = &posed.question.request;
        let max_tokens = request
            .max_tokens
            .min(self.regimen.max_length.saturating_sub(engine.prompt_tokens(request)?))
            .max(1);
        let requests = (0..count as u32).map(|it| Request {
            path: vec![it],
            sampling: sampling.clone(),
            max_tokens,
            ..request.clone()
        });
        Ok(requests.collect())
    }

    fn learn(&self, network: &Network, batch: &Batch, state: &mut Checkpoint) -> Result<Step> {
        let Batch { prompt, replies, rewards } = batch;
        let is_guided = self.regimen.way == Way::RlPlus;
        let own = &rewards[..rewards.len() - usize::from(is_guided)];
        let mean = |values: &[f32]| values.iter().sum::<f32>() / values.len() as f32;
        let passed = Vec::from_iter(own.iter().map(|reward| reward.max(0.0)));
        let mut step = Step {
            reward: (!own.is_empty()).then(|| mean(own)),
            passed: (!own.is_empty()).then(|| mean(&passed)),
            ..Step::default()
        };
        if !rewards.is_empty() && rewards.iter().all(|reward| *reward == rewards[0]) {
            return Ok(step);
        }
        let advantages = Vec::from_iter(rewards.iter().map(|reward| reward - mean(rewards)));
        let tokens = replies.iter().map(Vec::len).sum::<usize>();
        let mut sum = Tensors::new();
        let mut first = 0;
        while first < replies.len() {
            // As many replies as fit share one pass over the prompt.
            let fits = |end: &usize| {
                Pack::new(prompt, &replies[first..*end]).ids.len() < self.regimen.max_length
            };
            let end = (first + 1..=replies.len()).take_while(fits).last().unwrap_or(first + 1);
            let pack = Pack::new(prompt, &replies[first..end]);
            let has_outsider = is_guided && end == replies.len();
            let objective = advantages.get(first..end).map_or(Objective::Imitate, |advantages| {
                Objective::Reinforce { advantages, has_outsider }
            });
            let loss = |logprobs: &_| {
                objective.loss(&pack, logprobs)? * (pack.targets.len() as f64 / tokens as f64)
            };
            let found = network.gradient(&state.adapter, &pack, loss, &self.watcher.cancel);
            let (loss, gradients) = self.watcher.cancel.check().and(computed(found))?;
            for (name, gradient) in gradients {
                let total = sum.remove(&name).map_or(Ok(gradient.clone()), |it| it + gradient);
                sum.insert(name, computed(total)?);
            }
            step.loss = Some(loss + step.loss.unwrap_or(0.0));
            step.rows = step.rows + pack.ids.len();
            first = end;
        }
        let number = 1 + state.progress.steps.iter().filter(|it| it.loss.is_some()).count();
        computed(state.adam.update(&mut state.adapter, &sum, number, self.regimen.learning_rate))
            .map(|()| step)
    }
}

/// SATURN's rule: stay at a level until pass@1 on fresh tasks clears the threshold.
fn promoted(level: Level, steps: &[Step]) -> Level {
    let recent = steps.iter().rev().take(FRESH_TASKS).take_while(|step| step.level == Some(level));
    let rates = Vec::from_iter(recent.filter_map(|step| step.passed));
    let has_passed =
        rates.len() == FRESH_TASKS && rates.iter().sum::<f32>() >= THRESHOLD * FRESH_TASKS as f32;
    if has_passed { level.next() } else { level }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_left_only_after_enough_of_its_own_tasks_have_passed() {
        let level: Level = "3-3-2".parse().unwrap();
        let steps = |level, passed, count| {
            vec![Step { level: Some(level), passed: Some(passed), ..Step::default() }; count]
        };
        assert_eq!(promoted(level, &steps(level, 0.75, 24)), level.next());
        assert_eq!(promoted(level, &steps(level, 0.7, 60)), level);
        assert_eq!(
            promoted(level.next(), &[steps(level, 1.0, 24), steps(level.next(), 1.0, 23)].concat()),
            level.next()
        );
        assert!(level.next().difficulty() > level.difficulty());
    }
}
