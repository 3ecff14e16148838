//! One sequence being decoded, in ids.

use sha2::{Digest, Sha256};

use super::tree::Cursor;
use crate::generation::{Cost, Finish, Sampling, Ticket};

/// Sees the generated ids after each new one, and may end the reply.
pub type Stop = Box<dyn FnMut(&[u32]) -> Option<Finish> + Send>;

/// What to decode.
pub struct Job {
    pub prompt: Vec<u32>,
    pub stream: Stream,
    pub sampling: Sampling,
    pub max_tokens: usize,
    pub stop: Stop,
}

/// A job that has ended.
#[derive(Debug)]
pub struct Reply {
    pub ticket: Ticket,
    pub prompt: Vec<u32>,
    pub ids: Vec<u32>,
    pub finish: Finish,
    pub cost: Cost,
}

/// A branch's randomness. Each token has its own key, so it does not matter in which step the
/// token is drawn, nor how many draws were thrown away with rejected drafts.
#[derive(Debug, Clone, Copy)]
pub struct Stream(u64);

impl Stream {
    pub fn new(seed: u64, task: &str, path: &[u32]) -> Self {
        let mut hash = Sha256::new().chain_update(seed.to_le_bytes());
        hash.update((task.len() as u64).to_le_bytes());
        hash.update(task);
        path.iter().for_each(|step| hash.update(step.to_le_bytes()));
        Self(hash.finalize()[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// The key for the reply's token number `index`: that output of SplitMix64.
    pub fn key(self, index: usize) -> u64 {
        let z = self.0.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }
}

pub(super) struct Branch {
    pub ticket: Ticket,
    /// The prompt, then the reply so far.
    pub ids: Vec<u32>,
    pub prompt_len: usize,
    /// As much of `ids` as the tree holds for this branch.
    pub cursor: Cursor,
    /// The furthest that the cursor has been.
    reached: usize,
    pub stream: Stream,
    pub sampling: Sampling,
    max_len: usize,
    stop: Stop,
    pub finish: Option<Finish>,
    pub cost: Cost,
    /// The rows charged to it in the current step.
    pub rows: usize,
}

impl Branch {
    /// The reply ends, at the latest, when the sequence is `longest` ids long.
    pub fn new(ticket: Ticket, job: Job, longest: usize) -> Self {
        let Job { prompt: ids, stream, sampling, max_tokens, stop } = job;
        let prompt_len = ids.len();
        let max_len = longest.min(prompt_len.saturating_add(max_tokens));
        let cost = Cost { prompt_tokens: prompt_len as u64, ..Cost::default() };
        let (cursor, reached, finish, rows) = Default::default();
        Self {
            ticket,
            ids,
            prompt_len,
            cursor,
            reached,
            stream,
            sampling,
            max_len,
            stop,
            finish,
            cost,
            rows,
        }
    }

    pub fn generated(&self) -> usize {
        self.ids.len() - self.prompt_len
    }

    /// Notes that the cursor has come to id number `index`. Only a first visit to a prompt token
    /// can count as cached: coming back after preemption saves nothing.
    pub fn reach(&mut self, index: usize, cached: bool) {
        if index >= self.reached {
            self.reached = index + 1;
            self.cost.cached_tokens += u64::from(cached && index < self.prompt_len);
        }
    }

    pub fn append(&mut self, id: u32) {
        self.ids.push(id);
        self.cost.generated_tokens += 1;
        let full = self.ids.len() >= self.max_len;
        self.finish = (self.stop)(&self.ids[self.prompt_len..]).or(full.then_some(Finish::Length));
    }

    pub fn into_reply(mut self) -> Reply {
        let (ids, finish) =
            (self.ids.split_off(self.prompt_len), self.finish.unwrap_or(Finish::Cancelled));
        Reply { ticket: self.ticket, prompt: self.ids, ids, finish, cost: self.cost }
    }
}
