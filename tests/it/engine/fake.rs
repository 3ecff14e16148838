//! A deterministic model that follows plans as a real one would.
//!
//! Its logits are a function of a row's whole context, which it can only learn by reading the slots
//! that the plan names. So a wrong slot, segment or eviction changes its output or trips an assert.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use restitch::internals::engine::{BatchScheduler, DecodeJob, RandomStream, Reply, Techniques};
use restitch::internals::model::{Forward, ModelLimits};
use restitch::internals::ops::cpu::{Cpu, Isa, Rows};
use restitch::internals::ops::{Backend, Logprobs, NOTHING, Plan, Recall, WINDOW};
use restitch::{Finish, Result, Sampling};

pub const VOCABULARY: usize = 6;

/// Returns logits that favour the next higher id, so that branches often agree and drafts are often
/// right.
pub fn logits(context: &[u32]) -> Vec<f32> {
    let logit = |id: usize| {
        let mut hasher = DefaultHasher::new();
        (context, id).hash(&mut hasher);
        let counts_on = (context[context.len() - 1] as usize + 1) % VOCABULARY == id;
        (hasher.finish() % 1000) as f32 / 400.0 + if counts_on { 2.0 } else { 0.0 }
    };
    (0..VOCABULARY).map(logit).collect()
}

fn cpu() -> Cpu {
    thread_local!(static THREADS: Arc<rayon::ThreadPool> =
        Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap()));
    Cpu::new(Isa::best(), THREADS.with(Arc::clone), true)
}

/// Draws as the CPU backend does.
pub fn sample(plan: &Plan, logits: Vec<f32>, vocabulary: usize) -> Vec<u32> {
    cpu().step(plan, |cpu| cpu.sample(plan, &Rows::new(logits, vocabulary))).unwrap()
}

/// Answers queries as the CPU backend does.
pub fn logprobs(plan: &Plan, logits: Vec<f32>, vocabulary: usize) -> Result<Vec<Logprobs>> {
    cpu().logprobs(plan, &Rows::new(logits, vocabulary))
}

/// Computes the logits that follow a context.
type LogitsFn = Box<dyn Fn(&[u32]) -> Vec<f32> + Send>;

pub struct Fake {
    limits: ModelLimits,
    logits_after: LogitsFn,
    /// The context that each slot's token was computed in.
    pool: Vec<Vec<u32>>,
    /// The context that each trace was computed in. `states` holds the same for each state.
    traces: Vec<Vec<u32>>,
    states: Vec<Vec<u32>>,
}

impl Fake {
    pub fn new(slots: usize, rows: usize) -> Self {
        let limits = ModelLimits {
            slots,
            rows,
            cheap_rows: 8,
            context: 4096,
            vocabulary: VOCABULARY,
            ..ModelLimits::default()
        };
        Self {
            limits,
            logits_after: Box::new(logits),
            pool: vec![vec![]; slots],
            traces: vec![],
            states: vec![],
        }
    }

    /// Replaces the model's logits, of which there are `vocabulary`.
    pub fn with_logits(
        self,
        vocabulary: usize,
        logits: impl Fn(&[u32]) -> Vec<f32> + Send + 'static,
    ) -> Self {
        Self {
            limits: ModelLimits { vocabulary, ..self.limits },
            logits_after: Box::new(logits),
            ..self
        }
    }

    pub fn recurrent(self, traces: usize, states: usize) -> Self {
        let limits = ModelLimits { traces, states, ..self.limits };
        Self { limits, traces: vec![vec![]; traces], states: vec![vec![]; states], ..self }
    }

    /// Asserts that the plan's recalls lead to the contexts that attention found.
    fn recur(&mut self, plan: &Plan) {
        let context = |row: usize| &self.pool[plan.slots[row] as usize];
        let mut unfinished = std::collections::HashSet::new();
        for (row, window) in plan.windows.iter().enumerate() {
            let trace = &mut self.traces[window[WINDOW - 1] as usize];
            unfinished.extend((trace != context(row)).then_some(window[WINDOW - 1]));
            trace.clone_from(context(row));
        }
        let mut rows = Vec::new();
        for recall in &plan.recalls {
            let mut past = self.states.get(recall.state as usize).map_or(&[][..], |state| state);
            for trace in &plan.trails[recall.trail()] {
                let next = &self.traces[*trace as usize];
                assert!(next[..next.len() - 1] == *past && !unfinished.contains(trace));
                past = next;
            }
            if recall.row == NOTHING {
                self.states[recall.into as usize] = past.to_vec();
                continue;
            }
            let context = context(recall.row as usize);
            let window = plan.windows[recall.row as usize];
            assert!(
                context[..context.len() - 1] == *past
                    && recall.trail().len() <= Recall::LONGEST_TRAIL
            );
            for (back, &trace) in window.iter().rev().enumerate() {
                let held = self.traces.get(trace as usize).map_or(&[][..], |trace| trace);
                assert_eq!(held, &context[..context.len().saturating_sub(back)]);
            }
            unfinished.remove(&window[WINDOW - 1]);
            rows.push(recall.row as usize);
        }
        rows.sort();
        assert!(rows.into_iter().eq(0..plan.rows()));
    }

    fn logits(&self, plan: &Plan) -> Vec<f32> {
        let context = |row: &u32| &self.pool[plan.slots[*row as usize] as usize];
        plan.outputs.iter().flat_map(|row| (self.logits_after)(context(row))).collect()
    }

    pub fn scheduler(slots: usize, rows: usize, techniques: Techniques) -> BatchScheduler {
        BatchScheduler::new(Box::new(Self::new(slots, rows)), techniques)
    }
}

impl Forward for Fake {
    fn limits(&self) -> ModelLimits {
        self.limits
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        assert!((1..=self.limits.rows).contains(&plan.rows()));
        for row in 0..plan.rows() {
            let position = plan.positions[row];
            let segments = plan.segments.iter().filter(|segment| segment.rows().contains(&row));
            let keys = segments.flat_map(|s| plan.keys[s.keys()].iter().zip(s.position..));
            let mut read: Vec<_> = keys.filter(|&(_, at)| at <= position).collect();
            assert_eq!(read.pop(), Some((&plan.slots[row], position)), "a row reads itself last");
            let mut context: &[u32] = &[];
            for (&slot, at) in read {
                let held = &self.pool[slot as usize];
                assert_eq!((&held[..held.len() - 1], at as usize), (context, context.len()));
                context = held;
            }
            self.pool[plan.slots[row] as usize] = [context, &[plan.tokens[row]]].concat();
        }
        if !self.traces.is_empty() {
            self.recur(plan);
        }
        Ok(sample(plan, self.logits(plan), self.limits.vocabulary))
    }

    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<Logprobs>> {
        logprobs(plan, self.logits(plan), self.limits.vocabulary)
    }
}

pub const PLAIN: Techniques = Techniques { sharing: false, twins: false, draft: Some(0) };
pub const NO_DRAFTS: Techniques = Techniques { sharing: true, twins: true, draft: Some(0) };

/// Returns a job that never stops before `max_tokens`.
pub fn job(prompt: &[u32], branch: u32, temperature: f32, max_tokens: usize) -> DecodeJob {
    let mut sampling = Sampling::default();
    sampling.temperature = temperature;
    sampling.top_p = 1.0;
    let stream = RandomStream::new(7, "task", &[branch]);
    DecodeJob {
        prompt: prompt.to_vec(),
        read: 0,
        stream,
        sampling,
        max_tokens,
        stop: Box::new(|_| None),
        reject: None,
        constraint: None,
    }
}

/// Makes a job stop at its third zero, so that replies have different lengths.
pub fn ragged(job: DecodeJob) -> DecodeJob {
    let third_zero = |ids: &[u32]| ids.iter().filter(|&&id| id == 0).nth(2).map(|_| Finish::End);
    DecodeJob { stop: Box::new(third_zero), ..job }
}

/// Runs all the jobs, and returns their replies in the same order.
pub fn run(
    scheduler: &mut BatchScheduler,
    jobs: impl IntoIterator<Item = DecodeJob>,
) -> Vec<Reply> {
    jobs.into_iter().for_each(|job| _ = scheduler.submit(job).unwrap());
    restitch::internals::bench::drain(scheduler, &Default::default()).unwrap()
}

pub fn ids(replies: Vec<Reply>) -> Vec<Vec<u32>> {
    replies.into_iter().map(|reply| reply.ids).collect()
}
