//! The proposer of hunks. A hunk is a few generated lines that replace one suspect line.
//!
//! A model that is given code tends to copy it. A model that has just named a line as the bug has
//! to change that line, and does so with the failure in mind. So each suspect line is first scored
//! as the answer to where the bug is, and replacements are then sampled for the likeliest lines.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::window::Window;
use super::{Estimate, Proposal, Proposer, ProposerRequest};
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::search::{BranchId, ProposerKind, Stage};

/// Lines with a lower weight than this are not considered.
const MIN_LINE_WEIGHT: f64 = 0.05;
/// The chance that the first few hunks fix the bug if it is in this window, and the chance that the
/// first hunk does if it is on this line.
const READING_PRIOR: f64 = 0.15;
const PRIOR: f64 = 0.3;
/// The model is overconfident about which line is faulty, so its log-probabilities are scaled down.
const LOGPROB_SCALE: f64 = 0.4;
/// How many tokens longer than its line a hunk usually is, and may be at most.
const USUAL_TOKENS: usize = 14;
const MAX_TOKENS: usize = 56;

/// A suspect line. Lines with the same text share one entry, because the prompt names a line by its
/// text.
struct SuspectLine {
    text: String,
    places: Vec<usize>,
    /// How suspect the line is. This starts as the tests' evidence, and the model's score is then
    /// multiplied in.
    weight: f64,
    tokens: usize,
    taken: usize,
}

pub struct HunkProposer {
    window: Rc<Window>,
    sampling: Sampling,
    lines: Vec<SuspectLine>,
    is_read: bool,
    /// The line index and prior of each requested hunk. The keys of hunks start after those of the
    /// lines' readings.
    requested: Vec<(usize, f64)>,
    /// The earlier replies, by key. The sampler avoids them, since a repeat would waste tokens.
    replies: BTreeMap<usize, String>,
}

impl HunkProposer {
    /// If the generator cannot score text, `can_read` is false and only the tests' evidence ranks
    /// the lines.
    pub fn new(window: Rc<Window>, sampling: Sampling, can_read: bool) -> Self {
        let mut lines = Vec::<SuspectLine>::new();
        for (at, (text, &weight)) in window.passage.lines().iter().zip(&window.lines).enumerate() {
            let text = text.trim();
            if weight < MIN_LINE_WEIGHT || !text.contains(char::is_alphanumeric) {
                continue;
            }
            match lines.iter_mut().find(|it| it.text == text) {
                Some(line) => {
                    line.places.push(at);
                    line.weight = line.weight.max(weight);
                }
                None => lines.push(SuspectLine {
                    text: text.into(),
                    places: vec![at],
                    weight,
                    tokens: text.len() / 3,
                    taken: 0,
                }),
            }
        }
        Self {
            window,
            sampling,
            lines,
            is_read: !can_read,
            requested: Vec::new(),
            replies: BTreeMap::new(),
        }
    }

    /// Returns the index of the line whose next hunk has the highest prior, and that prior.
    fn best(&self) -> Option<(usize, f64)> {
        let all: f64 = self.lines.iter().map(|line| line.weight).sum();
        let prior = |line: &SuspectLine| {
            PRIOR * self.window.weight * line.weight / all / (line.taken + 1) as f64
        };
        self.lines.iter().map(prior).enumerate().rev().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Returns the edits that a hunk for line `at` may stand for, likeliest first. There are
    /// several, because the model writes a hunk without indentation and often goes on to copy
    /// existing lines.
    fn edits(&self, at: usize, hunk: &[&str], prior: f64) -> Vec<Proposal> {
        let old = self.window.passage.lines();
        // A hunk may begin by repeating earlier lines as context.
        let above = (at.saturating_sub(3)..at).find(|&it| old[it].trim() == hunk[0].trim());
        let from = above.unwrap_or(at);
        let new = self.window.passage.indented(from, hunk);
        let new = Vec::from_iter(new.iter().map(String::as_str));

        let block = self.window.passage.block(at).end;
        let last = new[new.len() - 1].trim();
        let rejoined = (at + 1..old.len()).find(|&it| old[it].trim() == last).map(|it| it + 1);
        let mut edits: Vec<(f64, Range<usize>, &[&str])> = vec![
            (if rejoined.is_some() { 0.3 } else { 1.0 }, from..at + 1, &new),
            (0.4, from..block, &new),
            (0.2, from..old.len().min((from + new.len()).max(at + 1)), &new),
            (0.2, from..at + 1, &new[..(at - from + 1).min(new.len())]),
            (0.1, from..from, &new),
        ];
        edits.extend(rejoined.map(|end| (1.0, from..end, &new[..])));
        edits.sort_by(|a, b| b.0.total_cmp(&a.0));
        let proposal = |(share, replaced, lines): (f64, Range<usize>, &[&str])| {
            Proposal::of_lines(&self.window, (ProposerKind::Hunk, share * prior), replaced, lines)
        };
        edits.into_iter().map(proposal).collect()
    }
}

impl Proposer for HunkProposer {
    fn location(&self) -> &str {
        &self.window.location.name
    }

    fn window(&self) -> Option<&Window> {
        Some(&self.window)
    }

    fn estimate(&self) -> Option<Estimate> {
        let (index, prior) = self.best()?;
        let tokens = self.lines[index].tokens;
        let window = &self.window;
        let hunk = Estimate {
            prior,
            cost: (tokens + USUAL_TOKENS) as f64,
            min_tokens: tokens + 2 * USUAL_TOKENS,
            max_tokens: tokens + MAX_TOKENS,
            is_exclusive: false,
        };
        // The estimate for the reading includes the first few hunks, since it yields no edit by
        // itself.
        let cost = window.reading_cost(window.tokens / 2) + 8.0 * USUAL_TOKENS as f64;
        let prior = READING_PRIOR * window.weight;
        Some(if self.is_read { hunk } else { Estimate { prior, cost, is_exclusive: true, ..hunk } })
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        let wrap = |request, stage, key| ProposerRequest {
            request,
            stage,
            below: self.window.parent.clone(),
            continues: false,
            key,
        };
        if !std::mem::replace(&mut self.is_read, true) {
            self.window.is_cached.set(true);
            let read = |(key, line): (usize, &SuspectLine)| {
                wrap(self.window.line_request(&line.text), Stage::Reading, key)
            };
            return self.lines.iter().enumerate().map(read).collect();
        }
        let (index, prior) = self.best().expect("it has given an estimate");
        let key = self.lines.len() + self.requested.len();
        let line = &self.lines[index];
        let request = self.window.hunk_request(&line.text);
        let is_same_line =
            |(key, _): &(&usize, _)| self.requested[*key - self.lines.len()].0 == index;
        let earlier = self.replies.iter().filter(is_same_line).map(|(_, text)| text.clone());
        // The first hunk is sampled at a low temperature to get the model's best guess. Later ones
        // vary more.
        let temperature = self.sampling.temperature * if line.taken == 0 { 0.4 } else { 1.0 };
        let request = Request {
            stops: vec![self.window.fence.clone()],
            avoid: Some(earlier.chain([request.reply_prefix.clone() + &line.text]).collect()),
            sampling: Sampling { temperature, ..self.sampling.clone() },
            ..request
        };
        let wrap = wrap(request, Stage::Hunk, key);
        self.lines[index].taken += 1;
        self.requested.push((index, prior));
        vec![wrap]
    }

    fn proposals(&mut self, key: usize, _: &BranchId, reply: &Completion) -> Vec<Proposal> {
        if let Some(line) = self.lines.get_mut(key) {
            let logprob: f32 = reply.reading.iter().map(|it| it.given.logprob).sum();
            line.weight *= (LOGPROB_SCALE * f64::from(logprob.max(-30.0))).exp();
            line.tokens = reply.reading.len();
            return Vec::new();
        }
        self.replies.insert(key, reply.text.clone());
        let (index, prior) = self.requested[key - self.lines.len()];
        let line = &self.lines[index];
        let prefix = self.window.hunk_request(&self.lines[index].text).reply_prefix;
        let text = reply.text.strip_prefix(&prefix).unwrap_or_default();
        let edits = |&at: &usize| {
            let mut hunk = self.window.passage.lines_of(at, text);
            hunk.truncate(hunk.len().saturating_sub(usize::from(reply.finish == Finish::Length)));
            if hunk.is_empty() { Vec::new() } else { self.edits(at, &hunk, prior) }
        };
        line.places.iter().take(3).flat_map(edits).collect()
    }
}
