//! The state of one sequence that is being decoded, which is called a branch. Everything here works
//! on token ids and not on text.

use std::iter::{repeat, successors};

use sha2::{Digest, Sha256};

use super::constraint::{Constraint, Ruling};
use super::tree::Cursor;
use crate::generation::{Cost, Finish, Sampling, Ticket};
use crate::ops::Logprobs;

/// A callback that sees the generated ids after each new token, and may end the reply.
pub type Stop = Box<dyn FnMut(&[u32]) -> Option<Finish> + Send>;

/// A callback that sees a reply which has ended naturally. It returns true to reject the reply, so
/// that another is sampled in its place.
pub type RejectFn = Box<dyn FnMut(&[u32]) -> bool + Send>;

/// The most replies that a job with a [`RejectFn`] may sample.
const MAX_ATTEMPTS: usize = 32;
/// A reply may have this many more forced tokens than it may generate.
const SPARE_FORCED_TOKENS: usize = 128;

/// A request to the scheduler, in token ids.
pub struct DecodeJob {
    pub prompt: Vec<u32>,
    /// The number of tokens at the end of the prompt whose log-probabilities are wanted. If it is
    /// not zero, nothing is generated.
    pub read: usize,
    pub stream: RandomStream,
    pub sampling: Sampling,
    pub max_tokens: usize,
    pub stop: Stop,
    pub reject: Option<RejectFn>,
    /// The form that the reply must have. A job that has one has no `reject`.
    pub constraint: Option<Constraint>,
}

/// The result of a job that has ended.
#[derive(Debug)]
pub struct Reply {
    pub ticket: Ticket,
    pub prompt: Vec<u32>,
    pub ids: Vec<u32>,
    /// One entry for each token that the job asked to have scored.
    pub logprobs: Vec<Logprobs>,
    pub finish: Finish,
    pub cost: Cost,
}

/// The source of a branch's randomness. Each position of the reply has its own key, so the sampled
/// token does not depend on the step in which it is drawn, or on how many draws were discarded with
/// rejected drafts.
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

    /// Returns an independent stream for each attempt of rejection sampling. Attempt 0 uses this
    /// stream.
    fn attempt(self, attempt: usize) -> Self {
        if attempt == 0 { self } else { Self(Self(!self.0).key(attempt)) }
    }

    /// Returns the key for the reply's token at `index`, which is the output of SplitMix64 at that
    /// index.
    pub fn key(self, index: usize) -> u64 {
        let z = self.0.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }
}

/// What a draw did to a reply.
pub(super) enum Appended {
    /// This token was appended. Forced tokens may follow it.
    Token(u32),
    /// Forced tokens were appended in place of the one that was drawn.
    Substitute,
    /// The reply was cut back, so the branch's cursor is no longer valid.
    Rewound,
}

pub(super) struct Branch {
    pub ticket: Ticket,
    /// The prompt, then the reply so far.
    pub ids: Vec<u32>,
    pub prompt_len: usize,
    read: usize,
    logprobs: Vec<Logprobs>,
    /// Points at the end of the prefix of `ids` that the KV tree holds for this branch.
    pub cursor: Cursor,
    /// The greatest depth that the cursor has reached.
    reached: usize,
    stream: RandomStream,
    pub sampling: Sampling,
    max_len: usize,
    max_tokens: usize,
    stop: Stop,
    reject: Option<RejectFn>,
    /// The current attempt of rejection sampling.
    attempt: usize,
    /// The token that every attempt drew at every position of the reply, as `[position][attempt]`.
    draws: Vec<u32>,
    constraint: Option<Constraint>,
    /// The indices into `ids` of the tokens that the constraint forced, in ascending order.
    forced: Vec<usize>,
    pub finish: Option<Finish>,
    pub cost: Cost,
    /// The number of rows that are charged to this branch in the current step.
    pub rows: usize,
}

impl Branch {
    /// Creates a branch whose prompt and reply together may have at most `longest` tokens.
    pub fn new(ticket: Ticket, job: DecodeJob, longest: usize) -> Self {
        let DecodeJob { prompt: ids, read, stream, sampling, max_tokens, stop, reject, constraint } =
            job;
        let prompt_len = ids.len();
        let cost = Cost { prompt_tokens: prompt_len as u64, ..Cost::default() };
        // Greedy decoding gives the same reply every time, so rejecting it would be pointless.
        let reject = if sampling.temperature > 0.0 { reject } else { None };

        let mut branch = Self {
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
            constraint,
            forced: Vec::new(),
            finish: None,
            cost,
            rows: 0,
        };
        branch.force();
        branch
    }

    /// Returns whether this branch scores a given text instead of generating one.
    pub fn is_reading(&self) -> bool {
        self.read > 0
    }

    /// Returns the index of the first token whose logits this branch still needs.
    pub fn first_unseen(&self) -> usize {
        self.ids.len() - 1 - (self.read - self.logprobs.len())
    }

    /// Returns how many of its tokens need nodes in the tree. The last token of a scored text needs
    /// none, because nothing is predicted from it.
    pub fn extent(&self) -> usize {
        self.ids.len() - usize::from(self.is_reading())
    }

    /// Records the log-probabilities for the next token of the text that is being scored.
    pub fn push_logprobs(&mut self, logprobs: Logprobs) {
        self.logprobs.push(logprobs);
        self.finish = (self.logprobs.len() == self.read).then_some(Finish::End);
    }

    /// Returns the number of draws that this branch makes from each row: one for each possible
    /// attempt.
    pub fn attempts(&self) -> usize {
        if self.reject.is_some() { MAX_ATTEMPTS } else { 1 }
    }

    /// Returns the random keys of those draws, for the position that is `ahead` tokens after the
    /// next one.
    pub fn keys(&self, ahead: usize) -> impl Iterator<Item = u64> {
        (0..self.attempts())
            .map(move |attempt| self.stream.attempt(attempt).key(self.generated() + ahead))
    }

    /// Returns how many tokens of a draft the branch could accept one after another.
    pub fn draftable(&self, draft: impl ExactSizeIterator<Item = u32>) -> usize {
        match &self.constraint {
            Some(constraint) => constraint.draftable(draft),
            None => draft.len(),
        }
    }

    /// Returns the ids that the next token must be sampled from, and then the same after each token
    /// of a [draftable](Self::draftable) draft. An empty list allows every id.
    pub fn allowed(&self, mut draft: impl Iterator<Item = u32>) -> impl Iterator<Item = Vec<u32>> {
        let states = successors(self.constraint.clone(), move |state| state.after(draft.next()?));
        states.map(|state| state.allowed()).chain(repeat(Vec::new()))
    }

    fn generated(&self) -> usize {
        self.ids.len() - self.prompt_len
    }

    /// Records that the cursor has reached the token at `index`. Only the first visit to a prompt
    /// token can count as a cache hit, because finding it again after preemption saves the request
    /// nothing. Forced tokens count as prompt tokens.
    pub fn reach(&mut self, index: usize, cached: bool) {
        if index >= self.reached {
            self.reached = index + 1;
            let is_prompt = index < self.prompt_len || self.forced.binary_search(&index).is_ok();
            self.cost.cached_tokens += u64::from(cached && is_prompt);
        }
    }

    /// Appends the token that the current attempt drew, out of one row's `draws`.
    pub fn append(&mut self, draws: &[u32]) -> Appended {
        if let Some(constraint) = &mut self.constraint {
            let ruling = constraint.accept(&self.ids[self.prompt_len..], draws[0]);
            return self.obey(ruling);
        }
        if self.reject.is_some() {
            self.draws.extend(draws);
        }
        let id = draws[self.attempt];
        self.push(id);
        let mut is_kept = true;
        while matches!(self.finish, Some(Finish::End | Finish::Stop)) && self.redraw() {
            is_kept = false;
        }
        if is_kept { Appended::Token(id) } else { Appended::Rewound }
    }

    /// Changes the reply as the constraint has ruled, and appends any tokens that are then forced.
    fn obey(&mut self, ruling: Ruling) -> Appended {
        let before = self.ids.len();
        let kept = match ruling {
            Ruling::Append(id) => {
                self.push(id);
                self.force();
                return Appended::Token(id);
            }
            Ruling::Close { kept } => self.prompt_len + kept,
            Ruling::Stuck => {
                self.finish = Some(Finish::Length);
                before
            }
        };
        self.cost.generated_tokens += 1;
        self.finish = self.finish.or(self.is_spent().then_some(Finish::Length));
        self.ids.truncate(kept);
        self.forced.retain(|&index| index < kept);
        self.reached = self.reached.min(kept);
        self.force();
        let has_grown = kept == before && self.ids.len() > before;
        if has_grown { Appended::Substitute } else { Appended::Rewound }
    }

    /// Appends the tokens that the constraint leaves no choice about. They leave space in the
    /// context for one more, so that only a sampled token can fill it.
    fn force(&mut self) {
        let Some(constraint) = &mut self.constraint else { return };
        let ids = constraint.force(self.max_len.saturating_sub(self.ids.len() + 1));
        self.cost.prompt_tokens += ids.len() as u64;
        self.forced.extend(self.ids.len()..self.ids.len() + ids.len());
        self.ids.extend(ids);
        if constraint.must_end() {
            self.finish = Some(Finish::End);
        }
    }

    fn push(&mut self, id: u32) {
        self.ids.push(id);
        self.cost.generated_tokens += 1;
        let full = self.ids.len() >= self.max_len || self.is_spent();
        self.finish = (self.stop)(&self.ids[self.prompt_len..]).or(full.then_some(Finish::Length));
    }

    /// Forced tokens are not generated, but they are computed. They have a limit of their own, because
    /// a small model may copy a whole file into a SEARCH for one generated token a line.
    fn is_spent(&self) -> bool {
        self.cost.generated_tokens as usize >= self.max_tokens
            || self.forced.len() >= self.max_tokens.saturating_add(SPARE_FORCED_TOKENS)
    }

    /// Does rejection sampling without starting the reply again. Returns whether the reply was
    /// rejected and rewound.
    ///
    /// Each attempt is an independent sample of the whole reply. An attempt that drew the same
    /// tokens as the rejected reply is rejected too, at no cost. The next attempt that differs is
    /// resumed at the first token where it differed. Discarded tokens still count as generated.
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
