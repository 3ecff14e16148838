//! The training loop for adapters. Each step's task and random numbers are determined by the
//! checkpoint alone, so a run that is killed and resumed gives the same result as one that is not.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::checkpoint::{Step, TrainCheckpoint};
use super::loss::{Objective, TrainMethod, edit_weights};
use super::network::LoraNetwork;
use super::pack::PackedBatch;
use super::policy::Policy;
use super::reward::{PreparedTask, RewardEnvironment};
use super::training_task::{TrainingTask, WorkedAnswer};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Generator, Request, Sampling, complete_all};
use crate::hub::Watcher;
use crate::learn::{Tensors, from_candle};
use crate::task::sat::Level;

/// Training moves to the next SAT level when the mean pass rate over this many of the latest tasks
/// reaches `PROMOTION_RATE`. None of those tasks had been trained on when it was answered. The
/// replies to one task mostly pass or fail together, so a smaller window would let luck clear a
/// level.
const PROMOTION_WINDOW: usize = 24;
const PROMOTION_RATE: f32 = 0.75;
/// SAT tasks with this number or a higher one are reserved for evaluation.
pub(super) const FIRST_HELD_OUT: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct TrainConfig {
    pub method: TrainMethod,
    pub rank: usize,
    pub learning_rate: f64,
    /// The number of replies to each task, including the reference answer if the method uses one.
    pub group: usize,
    pub seed: u64,
    /// The most tokens in one forward pass.
    pub max_length: usize,
    pub steps: usize,
    /// The limit on training time, summed over the original run and all its resumptions.
    pub time_limit: Option<Duration>,
}

/// The source of the training tasks.
pub enum Curriculum {
    Given {
        training: Vec<TrainingTask>,
        held_out: Vec<TrainingTask>,
    },
    /// Generated SAT tasks, which start at this level and get harder.
    Sat(Level),
}

pub struct Trainer<'a> {
    pub policy: &'a Policy,
    pub environment: &'a RewardEnvironment<'a>,
    pub curriculum: &'a Curriculum,
    pub train_config: &'a TrainConfig,
    pub watcher: &'a Watcher,
}

/// The data for one update.
#[derive(Clone)]
struct TrainBatch {
    prompt: Vec<u32>,
    replies: Vec<Vec<u32>>,
    /// The reward of each reply. This is empty for supervised learning.
    rewards: Vec<f32>,
    /// The weight of each token of the one reply, for supervised learning.
    weights: Vec<f32>,
}

impl Trainer<'_> {
    /// Trains until the limit on steps or time is reached. `observe` is called after each step has
    /// been saved.
    pub fn train(
        &self,
        state: &mut TrainCheckpoint,
        mut observe: impl FnMut(&TrainCheckpoint) -> Result<()>,
    ) -> Result<()> {
        let TrainConfig { method, rank, seed, steps, time_limit, .. } = *self.train_config;
        let model = &self.policy.options.model;
        if state.adapter.is_empty() {
            state.adapter = from_candle(LoraNetwork::new_adapter(&self.policy.config, rank, seed))?;
        }
        state.save(model)?;
        let is_over = |it: &TrainCheckpoint| {
            it.progress.steps.len() >= steps
                || time_limit.is_some_and(|limit| it.seconds() >= limit.as_secs_f64())
        };
        if is_over(state) {
            return Ok(());
        }
        let network = self.policy.network(self.watcher)?;
        // Supervised learning needs an engine only to tokenize, so one engine is kept and each
        // task's ids are cached.
        let tokenizer =
            (method == TrainMethod::Edit).then(|| self.policy.engine(None)).transpose()?;
        let mut examples = HashMap::new();
        let mut start = Instant::now();
        while !is_over(state) {
            let (training_task, level) = self.draw(state)?;
            let batch = match &tokenizer {
                Some(tokenizer) => examples
                    .entry(training_task.digest())
                    .or_insert_with(|| self.supervised_example(&training_task, tokenizer))
                    .clone(),
                None => self.group(&training_task, state),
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
                    return Err(Error::Input(format!("{}: {cause}", training_task.id())));
                }
                Err(cause) => {
                    self.watcher.note(format!("{} is passed over: {cause}", training_task.id()));
                    state.progress.passed_over.insert(training_task.id().into(), cause);
                }
            }
        }
        Ok(())
    }

    /// Returns the next task, with its level if it is a SAT task. Given tasks are shuffled again
    /// for each epoch.
    fn draw(&self, state: &mut TrainCheckpoint) -> Result<(TrainingTask, Option<Level>)> {
        let progress = &mut state.progress;
        let is_usable =
            |training_task: &TrainingTask| !progress.passed_over.contains_key(training_task.id());
        loop {
            let number = progress.drawn;
            progress.drawn += 1;
            match self.curriculum {
                Curriculum::Sat(first) => {
                    let level = progress.level.unwrap_or(*first);
                    let number =
                        (self.train_config.seed << 20).wrapping_add(number as u64) % FIRST_HELD_OUT;
                    return Ok((TrainingTask::Program(level.task(number).into()), Some(level)));
                }
                Curriculum::Given { training, .. } if training.iter().any(is_usable) => {
                    let mut order = Vec::from_iter(training);
                    fastrand::Rng::with_seed(
                        self.train_config.seed ^ (number / order.len()) as u64,
                    )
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

    /// Returns the ids of the prompt and of the answer, or an error if together they are too long.
    fn encode(&self, request: &Request, engine: &Engine) -> Result<(Vec<u32>, Vec<u32>)> {
        let (prompt, answer) = engine.prompt_tokenizer().ids(request)?;
        let length = prompt.len() + answer.len();
        let most = self.train_config.max_length.min(engine.context() - 1);
        if length > most {
            return Err(Error::Input(format!(
                "it takes {length} tokens, and --max-length allows {most}"
            )));
        }
        Ok((prompt, answer))
    }

    pub(super) fn known_answer(
        &self,
        prepared: &PreparedTask<'_>,
        engine: &Engine,
    ) -> Result<(Vec<u32>, Vec<u32>)> {
        self.encode(&prepared.worked_answer()?.request, engine)
    }

    fn supervised_example(
        &self,
        training_task: &TrainingTask,
        engine: &Engine,
    ) -> Result<TrainBatch> {
        let WorkedAnswer { request, faulty } = match training_task {
            TrainingTask::Recorded(_, worked) => (**worked).clone(),
            _ => self.environment.prepare(training_task, engine)?.worked_answer()?,
        };
        let (prompt, answer) = self.encode(&request, engine)?;
        let (_, faulty) = engine.prompt_tokenizer().ids(&Request { read: faulty, ..request })?;
        let weights = edit_weights(&faulty, &answer);
        Ok(TrainBatch { prompt, replies: vec![answer], rewards: Vec::new(), weights })
    }

    /// Samples and rewards a group of replies. Temperature and top-p are both 1, because the policy
    /// gradient assumes samples from the model's unmodified distribution.
    fn group(&self, training_task: &TrainingTask, state: &TrainCheckpoint) -> Result<TrainBatch> {
        let mut engine = self.policy.engine(Some(&state.folder))?;
        let prepared = self.environment.prepare(training_task, &engine)?;
        let (prompt, answer) = self.known_answer(&prepared, &engine)?;
        let seed = self.train_config.seed ^ state.progress.drawn as u64;
        let has_reference = self.train_config.method == TrainMethod::RlPlus;
        let sampling = Sampling { seed, temperature: 1.0, top_p: 1.0, ..Sampling::default() };
        let count = self.train_config.group - usize::from(has_reference);
        let requests = self.requests(&prepared, count, &sampling, &engine)?;
        let samples = complete_all(&mut engine, requests, &self.watcher.cancel)?;
        let mut rewards = prepared.rewards(&samples)?;
        let mut replies = Vec::from_iter(samples.into_iter().map(|it| it.ids));
        if has_reference {
            rewards.push(1.0);
            replies.push(answer);
        }
        Ok(TrainBatch { prompt, replies, rewards, weights: Vec::new() })
    }

    /// Builds `count` requests, with a token limit that lets each reply fit in one training pass.
    pub(super) fn requests(
        &self,
        prepared: &PreparedTask<'_>,
        count: usize,
        sampling: &Sampling,
        engine: &Engine,
    ) -> Result<Vec<Request>> {
        let request = &prepared.question.request;
        let max_tokens = request
            .max_tokens
            .min(self.train_config.max_length.saturating_sub(engine.prompt_tokens(request)?))
            .max(1);
        let requests = (0..count as u32).map(|it| Request {
            path: vec![it],
            sampling: sampling.clone(),
            max_tokens,
            ..request.clone()
        });
        Ok(requests.collect())
    }

    fn learn(
        &self,
        network: &LoraNetwork,
        batch: &TrainBatch,
        state: &mut TrainCheckpoint,
    ) -> Result<Step> {
        let TrainBatch { prompt, replies, rewards, weights } = batch;
        let is_guided = self.train_config.method == TrainMethod::RlPlus;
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
                PackedBatch::new(prompt, &replies[first..*end]).ids.len()
                    < self.train_config.max_length
            };
            let end = (first + 1..=replies.len()).take_while(fits).last().unwrap_or(first + 1);
            let pack = PackedBatch::new(prompt, &replies[first..end]);
            let has_reference = is_guided && end == replies.len();
            let objective = match advantages.get(first..end) {
                Some(advantages) => Objective::Reinforce { advantages, has_reference },
                None => Objective::Imitate { weights },
            };
            let loss = |logprobs: &_| {
                objective.loss(&pack, logprobs)? * (pack.targets.len() as f64 / tokens as f64)
            };
            let found = network.gradient(&state.adapter, &pack, loss, &self.watcher.cancel);
            let (loss, gradients) = self.watcher.cancel.check().and(from_candle(found))?;
            for (name, gradient) in gradients {
                let total = sum.remove(&name).map_or(Ok(gradient.clone()), |it| it + gradient);
                sum.insert(name, from_candle(total)?);
            }
            step.loss = Some(loss + step.loss.unwrap_or(0.0));
            step.rows += pack.ids.len();
            first = end;
        }
        let number = 1 + state.progress.steps.iter().filter(|it| it.loss.is_some()).count();
        from_candle(state.adam.update(
            &mut state.adapter,
            &sum,
            number,
            self.train_config.learning_rate,
        ))
        .map(|()| step)
    }
}

/// Returns the level for the next step. As in SATURN, training stays at a level until pass@1 on new
/// tasks reaches the threshold.
fn promoted(level: Level, steps: &[Step]) -> Level {
    let recent =
        steps.iter().rev().take(PROMOTION_WINDOW).take_while(|step| step.level == Some(level));
    let rates = Vec::from_iter(recent.filter_map(|step| step.passed));
    let has_passed = rates.len() == PROMOTION_WINDOW
        && rates.iter().sum::<f32>() >= PROMOTION_RATE * PROMOTION_WINDOW as f32;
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
