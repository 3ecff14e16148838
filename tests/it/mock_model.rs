//! A mock language model that is given a few texts, and continues whichever of them best matches
//! the end of its context. Each character is a token. Unlike a scripted model, it has real logits,
//! so it can score a text, and rejection sampling can make it give another reply.

use restitch::internals::engine::BatchScheduler;
use restitch::internals::model::{Chat, Forward, ModelLimits, read_chat};
use restitch::internals::ops::{Logprobs, Plan};
use restitch::{Engine, Result};

use crate::engine::fake::{self, NO_DRAFTS};
use crate::model::tiny;

const SLOTS: usize = 1 << 16;
/// How many tokens back it looks.
const MEMORY: usize = 40;

struct MockModel {
    vocabulary: usize,
    continuations: Vec<Vec<u32>>,
    /// For each slot, its token and the slot before it.
    pool: Vec<(u32, Option<u32>)>,
}

/// Builds an engine over the mock model. If several texts match equally well, the earliest is
/// preferred.
pub fn mock_model(continuations: &[&str]) -> Engine {
    let folder = tiny::write(&tiny::config(), candle_core::DType::F16);
    mock_model_with(read_chat(folder.path()).unwrap(), 258, continuations)
}

pub fn mock_model_with(chat: Chat, vocabulary: usize, continuations: &[&str]) -> Engine {
    let encode = |text: &&str| {
        chat.tokenizer
            .encode(&chat.tokenizer.enable_controls(&format!("{text}</s>")), false)
            .unwrap()
    };
    let continuations = continuations.iter().map(encode).collect();
    let model = Box::new(MockModel { vocabulary, continuations, pool: vec![(0, None); SLOTS] });
    Engine::new(BatchScheduler::new(model, NO_DRAFTS), chat)
}

impl MockModel {
    fn logits(&self, plan: &Plan) -> Vec<f32> {
        let of_row = |row: &u32| {
            let slots = std::iter::successors(Some(plan.slots[*row as usize]), |&slot| {
                self.pool[slot as usize].1
            });
            let past = Vec::from_iter(slots.take(MEMORY).map(|slot| self.pool[slot as usize].0));
            let mut logits = vec![0.0_f32; self.vocabulary];
            for (rank, continuation) in self.continuations.iter().enumerate() {
                for (at, &next) in continuation.iter().enumerate() {
                    let same =
                        continuation[..at].iter().rev().zip(&past).take_while(|(a, b)| a == b);
                    let logit = 4.0 * (same.count() as f32 - rank as f32);
                    logits[next as usize] = logits[next as usize].max(logit);
                }
            }
            logits
        };
        plan.outputs.iter().flat_map(of_row).collect()
    }
}

impl Forward for MockModel {
    fn limits(&self) -> ModelLimits {
        ModelLimits {
            slots: SLOTS,
            rows: 4096,
            cheap_rows: 8,
            context: 8192,
            vocabulary: self.vocabulary,
            ..ModelLimits::default()
        }
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        for row in 0..plan.rows() {
            let mut segments = plan.segments.iter().filter(|it| it.rows().contains(&row));
            let before = segments.find_map(|it| {
                let at = plan.positions[row].checked_sub(1 + it.position)?;
                plan.keys[it.keys()].get(at as usize).copied()
            });
            self.pool[plan.slots[row] as usize] = (plan.tokens[row], before);
        }
        Ok(fake::sample(plan, self.logits(plan), self.vocabulary))
    }

    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<Logprobs>> {
        fake::logprobs(plan, self.logits(plan), self.vocabulary)
    }
}
