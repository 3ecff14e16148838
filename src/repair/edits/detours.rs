//! Forks of a fork. A fork often has the right shape and one wrong word, such as a guard on the
//! wrong variable. So its own text is read, and forked where the model hesitated.

use super::cuts::{self, Fork, PROMPT_TOKENS, USUAL_TOKENS};
use super::forks::Fan;
use super::proposer::{Offer, Order, Proposal, Propose, code_lines};
use super::reading::is_change;
use crate::generation::{Choice, Completion, Request};
use crate::repair::{Path, Stage};

/// The promise of a fork's first three detours together, beside its own.
const PROMISE: f64 = 0.5;
/// What is left of that for a fork that only copied old lines.
const COPIED: f64 = 0.3;
const LEAST_LOGPROB: f32 = -4.5;
const MOST_DETOURS: usize = 6;

pub struct Detours {
    stem: Fork,
    path: Path,
    /// What the stem wrote after its opening, and its length in tokens.
    text: String,
    tokens: usize,
    /// `None` until the reading has been ordered.
    fan: Option<Fan>,
}

impl Detours {
    /// From the `reply` to a fork at `path`. `None` if it wrote nothing of its own.
    pub fn new(stem: &Fork, path: &Path, reply: &Completion) -> Option<Self> {
        let text = reply.text.strip_prefix(&stem.opening_text).filter(|it| it.trim().len() > 2)?;
        let (old, new) = (stem.subject.passage.lines(), stem.text(reply));
        let is_old = |line: &&str| old.iter().any(|it| it.trim() == line.trim());
        let share = if code_lines(&new).iter().all(is_old) { COPIED } else { 1.0 };
        let promise = super::knob("DETOUR", PROMISE) * share * stem.promise;
        Some(Self {
            stem: Fork { promise, ..stem.clone() },
            path: path.clone(),
            // The end of the last line is a choice too.
            text: format!("{text}\n"),
            tokens: reply.ids.len(),
            fan: None,
        })
    }

    /// Likeliest first.
    fn forks(&self, choices: &[Choice]) -> Vec<Fork> {
        let (mut forks, mut stem) = (Vec::new(), self.stem.clone());
        for Choice { given, others } in choices {
            for other in others.iter().filter(|it| it.logprob > LEAST_LOGPROB) {
                if is_change(&stem.subject.syntax, &given.text, &other.text) {
                    let mut fork = stem.clone();
                    fork.push(other);
                    let boost = stem.subject.clue(&other.text);
                    forks.push((f64::from(other.logprob) + boost, fork));
                }
            }
            stem.push(given);
        }
        forks.sort_by(|a, b| b.0.total_cmp(&a.0));
        let weigh = |(rank, (score, fork)): (usize, (f64, Fork))| {
            let share = (0.3 * (score + 1.5)).exp().min(1.2) / (rank + 2) as f64;
            Fork { promise: share * fork.promise, ..fork }
        };
        forks.into_iter().take(MOST_DETOURS).enumerate().map(weigh).collect()
    }
}

impl Propose for Detours {
    fn site(&self) -> &str {
        &self.stem.subject.site.name
    }

    fn offer(&self) -> Option<Offer> {
        let price = self.tokens as f64 / PROMPT_TOKENS + 2.0 * USUAL_TOKENS;
        let fork = cuts::offer(self.stem.promise);
        self.fan.as_ref().map_or(Some(Offer { price, most: fork.least, ..fork }), Fan::offer)
    }

    fn order(&mut self) -> Order {
        if let Some(fan) = &mut self.fan {
            return fan.order();
        }
        self.fan = Some(Fan::default());
        let prompt = self.stem.reading().fork(self.stem.at, self.stem.opening.clone());
        let request = Request { read: Some(self.text.clone()), ..Request::new(prompt) };
        let below = self.path.clone();
        Order { request, stage: Stage::Reading, below, continues: true, key: Order::READING }
    }

    fn proposals(&mut self, key: usize, path: &Path, reply: &Completion) -> Vec<Proposal> {
        if let Some(fan) = self.fan.as_mut().filter(|_| key != Order::READING) {
            return fan.proposals(key, path, reply);
        }
        self.fan = Some(Fan::new(self.forks(&reply.reading), path));
        Vec::new()
    }

    fn offspring(&mut self) -> Vec<Box<dyn Propose>> {
        self.fan.iter_mut().flat_map(Fan::offspring).collect()
    }
}
