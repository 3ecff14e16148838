//! One sequence being decoded, in ids.

use sha2::{Digest, Sha256};

use super::tree::Cursor;
use crate::generation::{Cost, Finish, Sampling, Ticket};
use crate::ops::Odds;

/// Sees the generated ids after each new one, and may end the reply.
pub type Stop = Box<dyn FnMut(&[u32]) -> Option<Finish> + Send>;

/// Sees a reply that has ended by itself, and says whether another must be drawn in its place.
pub type RejectFn = Box<dyn FnMut(&[u32]) -> bool + Send>;

/// How many replies a job with a [`Veto`] may draw.
const MAX_ATTEMPTS: usize = 32;

/// What to decode.
pub struct DecodeJob {
    pub prompt: Vec<u32>,
    /// How many of the prompt's last ids to give the odds of. If any, nothing is generated.
    pub read: usize,
    pub stream: RandomStream,
    pub sampling: Sampling,
    pub max_tokens: usize,
    pub stop: Stop,
    pub reject: Option<RejectFn>,
}

/// A job that has ended.
#[derive(Debug)]
pub struct Reply {
    pub ticket: Ticket,
    pub prompt: Vec<u32>,
    pub ids: Vec<u32>,
    /// For each id that the job asked to have read.
    pub logprobs: Vec<Odds>,
    pub finish: Finish,
    pub cost: Cost,
}

/// A branch's randomness. Each token has its own key, so it does not matter in which step the
/// token is drawn, nor how many draws were thrown away with rejected drafts.
#[derive(Debug, Clone, Copy)]
pub struct RandomStream(u64);

impl RandomStream {
    pub fn new(seed: u64, task: &str, path: &[u32]) -> Self {
        let mut hash = Sha256::new().chain_update(seed.to_le_bytes());
        hash.update((task.len() as u64).to_le_bytes());
        hash.update(task);
        path.iter().for_each(|step| hash.update(step.to_le_bytes()));
        Self(hash.finalize()[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// An unrelated stream for each chance after the first.
    fn attempt(self, attempt: usize) -> Self {
        if attempt == 0 { self } else { Self(Self(!self.0).key(attempt)) }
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
    read: usize,
    logprobs: Vec<Odds>,
    /// As much of `ids` as the tree holds for this branch.
    pub cursor: Cursor,
    /// The furthest that the cursor has been.
    reached: usize,
    stream: RandomStream,
    pub sampling: Sampling,
    max_len: usize,
    max_tokens: usize,
    stop: Stop,
    reject: Option<RejectFn>,
    /// Which of its chances it is on.
    attempt: usize,
    /// For each token of the reply, what every chance drew there: `[token][chance]`.
    draws: Vec<u32>,
    pub finish: Option<Finish>,
    pub cost: Cost,
    /// The rows charged to it in the current step.
    pub rows: usize,
}

impl Branch {
    /// The reply ends, at the latest, when the sequence is `longest` ids long.
    pub fn new(ticket: Ticket, job: DecodeJob, longest: usize) -> Self {
        let DecodeJob { prompt: ids, read, stream, sampling, max_tokens, stop, reject } = job;
        let prompt_len = ids.len();
        let cost = Cost { prompt_tokens: prompt_len as u64, ..Cost::default() };
        // Greedy decoding would draw the same reply every time.
        let reject = if sampling.temperature > 0.0 { reject } else { None };

        Self {
            ticket,
            ids,
            prompt_len,
            read,
            logprobs: Vec::new(),
            cursor: Cursor::default(),
            reached: 0,
            stream,
            sampling,
            max_len: longest,
            max_tokens,
            stop,
            reject,
            attempt: 0,
            draws: Vec::new(),
            finish: None,
            cost,
            rows: 0,
        }
    }

    pub fn is_reading(&self) -> bool {
        self.read > 0
    }

    /// The index of the first id whose logits it has yet to see.
    pub fn first_unseen(&self) -> usize {
        self.ids.len() - 1 - (self.read - self.logprobs.len())
    }

    /// How many of its ids need nodes. No logits are wanted after the last id of a reading.
    pub fn extent(&self) -> usize {
        self.ids.len() - usize::from(self.is_reading())
    }

    /// Takes the odds of its next id to be read.
    pub fn push_logprobs(&mut self, logprobs: Odds) {
        self.logprobs.push(logprobs);
        self.finish = (self.logprobs.len() == self.read).then_some(Finish::End);
    }

    /// The draws that it makes from each row.
    pub fn attempts(&self) -> usize {
        if self.reject.is_some() { MAX_ATTEMPTS } else { 1 }
    }

    /// Their keys, for the row `ahead` of its next.
    pub fn keys(&self, ahead: usize) -> impl Iterator<Item = u64> {
        (0..self.attempts())
            .map(move |attempt| self.stream.attempt(attempt).key(self.generated() + ahead))
    }

    fn generated(&self) -> usize {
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

    /// Takes its own among one row's draws. Returns that id, unless the reply was vetoed and has
    /// gone back.
    pub fn append(&mut self, draws: &[u32]) -> Option<u32> {
        if self.reject.is_some() {
            self.draws.extend(draws);
        }
        let id = draws[self.attempt];
        self.push(id);
        let mut is_kept = true;
        while matches!(self.finish, Some(Finish::End | Finish::Stop)) && self.redraw() {
            is_kept = false;
        }
        is_kept.then_some(id)
    }

    fn push(&mut self, id: u32) {
        self.ids.push(id);
        self.cost.generated_tokens += 1;
        let full = self.ids.len() >= self.max_len || self.is_spent();
        self.finish = (self.stop)(&self.ids[self.prompt_len..]).or(full.then_some(Finish::Length));
    }

    fn is_spent(&self) -> bool {
        self.cost.generated_tokens as usize >= self.max_tokens
    }

    /// Rejection sampling, without the cost of starting again. Each chance is an independent reply.
    /// One that drew the same as this reply all along is rejected with it, for nothing; the next is
    /// taken up at the token where it first differed. Tokens thrown away still count as generated.
    fn redraw(&mut self) -> bool {
        let spent = self.is_spent();
        let reply = &self.ids[self.prompt_len..];
        if !self.reject.as_mut().is_some_and(|reject| reject(reply)) || spent {
            return false;
        }
        let divergence = |attempt: usize| {
            let mut drawn = self.draws.iter().skip(attempt).step_by(MAX_ATTEMPTS).zip(reply);
            drawn.position(|(drawn, id)| drawn != id).map(|at| (attempt, at))
        };
        let Some((attempt, at)) = (self.attempt + 1..MAX_ATTEMPTS).find_map(divergence) else {
            return false;
        };
        self.attempt = attempt;
        self.ids.truncate(self.prompt_len + at);
        self.draws.truncate((at + 1) * MAX_ATTEMPTS);
        self.push(self.draws[at * MAX_ATTEMPTS + attempt]);
        true
    }

    pub fn into_reply(mut self) -> Reply {
        let ids = self.ids.split_off(self.prompt_len);
        let finish = self.finish.unwrap_or(Finish::Cancelled);
        Reply {
            ticket: self.ticket,
            prompt: self.ids,
            ids,
            logprobs: self.logprobs,
            finish,
            cost: self.cost,
        }
    }
}
