//! The planner for the strategies that rewrite whole functions. It works in rounds. Each round
//! creates arms for the newly tested programs, draws rollouts from the arms, and takes each rollout
//! through feedback, review and repair. `arms` explains those terms, and `plans` holds what differs
//! between the strategies.

mod arms;
mod pending;
mod plans;
mod requests;

use std::collections::{HashMap, HashSet};

use self::arms::Arm;
use self::pending::PendingReply;
use self::plans::{ProgramState, RepairModes, RoundPlan};
use self::requests::ArmTarget;
use super::journal::{Journal, TestMode, Want};
use super::planner::{Planner, SearchContext};
use super::{Attempt, Author, BranchId, Stage, Written, ranking};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator};
use crate::patch::Patch;
use crate::problem::{Location, Rewrite};
use crate::source::extract::without_thinking;

/// A review is only a yes or a no, so it needs few tokens.
const REVIEW_TOKENS: usize = 4;
/// The tokens allowed for an explanation that precedes the code in the same reply.
const PREAMBLE_TOKENS: usize = 64;

pub struct Rounds<'a> {
    context: SearchContext<'a>,
    plan: &'static dyn RoundPlan,
    /// `arms` and `targets` are parallel, with one entry for each arm.
    arms: Vec<Arm>,
    targets: Vec<ArmTarget>,
    quotas: Vec<usize>,
    /// The number of attempts that have already been considered for new arms.
    opened: usize,
    known: HashSet<Patch>,
    best_share: Option<f64>,
    round: usize,
    writing: HashMap<BranchId, PendingReply>,
}

impl Planner for Rounds<'_> {
    fn plan(
        &mut self,
        journal: &mut Journal,
        budget: usize,
        tokenizer: &dyn Generator,
    ) -> Result<bool> {
        let attempts = &journal.attempts;
        let method = self.context.method;
        let mut new: Vec<_> =
            (self.opened..attempts.len()).filter(|&it| attempts[it].holds_program()).collect();
        new.sort_by_key(|&index| &attempts[index].path);
        self.opened = attempts.len();
        let best_before = self.best_share;
        for index in new {
            self.open_program(journal, index, best_before, tokenizer)?;
        }
        if self.round == 0 {
            self.open_blank(attempts, tokenizer)?;
        }
        let is_opening = attempts.is_empty() && self.plan.is_adaptive();
        let width = if is_opening { 1 } else { arms::width(method, self.round) };
        self.round += 1;

        let rollouts = arms::next_round(&mut self.arms, &mut self.quotas, width, budget);
        for rollout in &rollouts {
            let ArmTarget { program, first, .. } = self.targets[rollout.arm];
            let author = match first {
                Stage::Feedback if method.person => Author::Person,
                Stage::Feedback if method.second_model => Author::SecondModel,
                _ => Author::Model,
            };
            let pending = PendingReply {
                path: program.map_or(vec![], |index| journal.attempts[index].path.clone()),
                stage: first,
                author,
                feedback: None,
                parent: None,
                arm: rollout.arm,
                after: program.filter(|&index| journal.attempts[index].written.is_some()),
                explained: false,
                branches: rollout.branches,
                tokens: rollout.tokens,
                fence: None,
            };
            self.request_replies(journal, pending, tokenizer)?;
        }
        Ok(!rollouts.is_empty())
    }

    fn replied(
        &mut self,
        journal: &mut Journal,
        path: &[u32],
        completion: Completion,
        tokenizer: &dyn Generator,
    ) -> Result<usize> {
        let pending = self.writing.remove(path).expect("only wanted replies are written");
        let text = without_thinking(&completion.text);
        let finish = completion.finish;
        let mut attempt = Attempt::new(pending.path.clone(), pending.stage, pending.author);
        let closing = pending.closing(&completion);
        if attempt.holds_program() {
            let ArmTarget { program, location, .. } = &self.targets[pending.arm];
            let program = program.map(|index| journal.code_of(index)).unwrap_or_default();
            let reply = &format!("{text}{closing}");
            let cut_off = finish == Finish::Length;
            let candidate =
                self.context.problem.candidate(&program, Rewrite { location, reply, cut_off });
            attempt.score = ranking::score(0.0, candidate.as_ref().map_or(0, Patch::changed_words));
            attempt.candidate = if finish == Finish::Cancelled { None } else { candidate };
            let preamble = text.split("```").next().unwrap_or_default().trim();
            attempt.explanation = pending.feedback.clone().unwrap_or_else(|| preamble.into());
        } else {
            attempt.explanation = text.trim().into();
        }
        attempt.written = Some(Written { parent: pending.parent.clone(), completion, closing });
        self.add_and_continue(journal, &pending, attempt, tokenizer)
    }

    fn is_final(&self, attempt: &Attempt) -> bool {
        self.plan.is_final(self.context.problem.brief(), attempt)
    }

    fn least_budget(&self) -> Option<usize> {
        self.arms.iter().map(|arm| arm.overhead + arm.rewrite).min()
    }
}

impl<'a> Rounds<'a> {
    pub fn new(context: SearchContext<'a>) -> Self {
        let plan = plans::of(context.method.strategy);
        Self {
            context,
            plan,
            arms: Vec::new(),
            targets: Vec::new(),
            quotas: Vec::new(),
            opened: 0,
            known: HashSet::new(),
            best_share: None,
            round: 0,
            writing: HashMap::new(),
        }
    }

    /// Requests a rollout's next reply, or one for each branch if the replies are rewrites. A
    /// person's feedback comes with the problem, so it is added without a request.
    fn request_replies(
        &mut self,
        journal: &mut Journal,
        rollout: PendingReply,
        tokenizer: &dyn Generator,
    ) -> Result<()> {
        let count = if rollout.writes_code() { rollout.branches } else { 1 };
        for _ in 0..count {
            let mut pending = PendingReply {
                path: journal.below(&rollout.path),
                tokens: rollout.tokens / count,
                ..rollout.clone()
            };
            if pending.author == Author::Person {
                let notes = &self.context.problem.brief().given[pending.path[0] as usize].notes;
                let explanation = notes[pending.path[1] as usize].clone();
                let note = Attempt::new(pending.path.clone(), Stage::Feedback, Author::Person);
                self.add_and_continue(
                    journal,
                    &pending,
                    Attempt { explanation, ..note },
                    tokenizer,
                )?;
            } else if let Some(request) = self.request(&mut pending, journal, tokenizer)? {
                let location = &self.targets[pending.arm].location;
                journal.write(
                    pending.author,
                    request,
                    pending.stage,
                    (&location.name, Some(location.start())),
                );
                self.writing.insert(pending.path.clone(), pending);
            }
        }
        Ok(())
    }

    /// Adds the attempt that answers `pending`, and starts the next stage of its rollout.
    fn add_and_continue(
        &mut self,
        journal: &mut Journal,
        pending: &PendingReply,
        attempt: Attempt,
        tokenizer: &dyn Generator,
    ) -> Result<usize> {
        let target = &self.targets[pending.arm].location;
        let (location, start) = (target.name.clone(), Some(target.start()));
        let index = journal.add(Attempt { location, start, ..attempt }, TestMode::Check);
        let Attempt { written, explanation, .. } = &journal.attempts[index];
        let reply = written.as_ref().map(|written| &written.completion);
        let says_no = || {
            let answer = explanation.split(|c: char| !c.is_alphabetic()).find(|it| !it.is_empty());
            answer.is_some_and(|word| word.eq_ignore_ascii_case("no"))
        };
        let stage = match pending.stage {
            _ if reply.is_some_and(|reply| reply.finish == Finish::Cancelled) => return Ok(index),
            Stage::Feedback if self.targets[pending.arm].reviewed => Stage::Review,
            Stage::Feedback => Stage::Repair,
            Stage::Review if says_no() => Stage::Repair,
            _ => return Ok(index),
        };
        let mut next = PendingReply { stage, author: Author::Model, ..pending.clone() };
        if pending.stage == Stage::Feedback {
            next.feedback = Some(explanation.clone());
        }
        if pending.author == Author::Model
            && let Some(reply) = reply
        {
            next.tokens = next.tokens.saturating_sub(reply.cost.generated_tokens as usize);
            next.after = Some(index);
            next.explained = true;
        }
        self.request_replies(journal, next, tokenizer).map(|()| index)
    }

    fn open_blank(&mut self, attempts: &[Attempt], tokenizer: &dyn Generator) -> Result<()> {
        let problem = self.context.problem.clone();
        let brief = problem.brief();
        let Some(location) = brief.blank.clone() else { return Ok(()) };
        let (quota, weight) = self.plan.fresh(self.context.method, brief);
        self.quotas.push(if attempts.iter().any(Attempt::passed) { 0 } else { quota });
        // The length of a given program is the estimate for a new one.
        let given =
            attempts.first().and_then(|it| Some((it.candidate.as_ref()?, it.verdict.as_ref()?)));
        let model =
            given.and_then(|(code, verdict)| problem.locations(code, verdict).into_iter().next());
        let rewrite = self.rewrite_tokens(model.as_ref().unwrap_or(&location), tokenizer)?;
        let group = self.quotas.len() - 1;
        self.arms.push(Arm { group, weight, overhead: 0, rewrite, branches: 1, pulls: 0 });
        self.targets.push(ArmTarget::new(None, location, Stage::Program));
        Ok(())
    }

    fn open_program(
        &mut self,
        journal: &Journal,
        index: usize,
        best: Option<f64>,
        tokenizer: &dyn Generator,
    ) -> Result<()> {
        let problem = self.context.problem.clone();
        let method = self.context.method;
        let attempt = &journal.attempts[index];
        let brief = problem.brief();
        let verdict = attempt.verdict.as_ref().expect("rounds start when all verdicts are in");
        let is_new = attempt.candidate.as_ref().is_some_and(|it| self.known.insert(it.clone()));
        let given = brief.given.get(attempt.path[0] as usize);
        let state = ProgramState {
            depth: journal.lineage(&attempt.path).filter(|it| it.stage == Stage::Repair).count(),
            passed: verdict.passed() && !brief.untested,
            unproven: verdict.passed() && brief.untested,
            redundant: !is_new,
            gain: best.map_or(f64::MIN_POSITIVE, |best| verdict.share - best),
            notes: given.map_or(0, |given| given.notes.len()),
            outcome: verdict.outcome,
        };
        self.best_share = Some(self.best_share.unwrap_or(0.0).max(verdict.share));
        let quota = self.plan.quota(method, brief, state);
        if quota == 0 {
            return Ok(());
        }
        self.quotas.push(quota);
        let group = self.quotas.len() - 1;

        let RepairModes { direct, explained, reviewed } = self.plan.repair_modes(method, state);
        for location in problem.locations(&journal.code_of(index), verdict) {
            let weight = location.weight * self.plan.prior(state);
            let rewrite = self.rewrite_tokens(&location, tokenizer)?;
            let overhead = if reviewed { REVIEW_TOKENS } else { 0 };
            let arm = Arm { group, weight, overhead, rewrite, branches: method.repairs, pulls: 0 };
            let target = |first| ArmTarget {
                reviewed,
                ..ArmTarget::new(Some(index), location.clone(), first)
            };
            if direct {
                self.arms.push(arm);
                self.targets.push(target(if reviewed { Stage::Review } else { Stage::Repair }));
            }
            if explained {
                let pays = !method.person && !method.second_model;
                self.arms.push(Arm {
                    overhead: overhead + if pays { method.feedback_tokens() } else { 0 },
                    ..arm
                });
                self.targets.push(target(Stage::Feedback));
            }
        }
        Ok(())
    }

    /// Returns the expected tokens for rewriting a location, including thinking and a margin.
    fn rewrite_tokens(&self, location: &Location, tokenizer: &dyn Generator) -> Result<usize> {
        /// The assumed length, in tokens, of a program that has not been written yet.
        const UNSEEN: usize = 128;
        let code = tokenizer.count_tokens(&location.listing.code)?;
        let method = self.context.method;
        let to_write = match code.saturating_sub(tokenizer.count_tokens(&location.head)?) {
            0 => UNSEEN,
            tokens => tokens,
        };
        let preamble = if method.joint { PREAMBLE_TOKENS } else { 0 };
        let reply = preamble + to_write + to_write / 4 + 24;
        Ok(method.think.unwrap_or(0) + reply.min(method.max_tokens.unwrap_or(usize::MAX)))
    }

    /// Disables the arm of a reply that cannot be requested, and tells the user why, once for each
    /// arm.
    fn abandon(&mut self, journal: &mut Journal, pending: &PendingReply, why: String) {
        let arm = &mut self.arms[pending.arm];
        self.quotas.push(0);
        arm.group = self.quotas.len() - 1;
        if std::mem::replace(&mut arm.weight, 0.0) > 0.0 {
            journal.wants.push(Want::Note(why));
        }
    }
}
