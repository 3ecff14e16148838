//! From the attempts so far to the next round's leads, and from each stage of a lead to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::strategy::{self, Arm, Standing};
use super::wording::Target;
use super::{Attempt, Author, Method, Path, Prompts, Stage, Strategy};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator};
use crate::problem::{Candidate, Outcome, Problem, Site};

/// A yes or a no.
pub(super) const REVIEW_TOKENS: usize = 4;
/// The most that an explanation before code is expected to take.
const PREAMBLE_TOKENS: usize = 64;

/// How much likelier an adaptive search takes a rewrite to pass if an explanation comes first, or
/// if it starts afresh, than if it goes straight from the failure.
const EXPLAINED: f64 = 1.0;
const FRESH: f64 = 0.5;

pub struct Planner<'a> {
    pub(super) task: String,
    pub(super) problem: Arc<dyn Problem + 'a>,
    pub(super) method: &'a Method,
    pub(super) prompts: &'a Prompts,
    /// One of each for an arm.
    arms: Vec<Arm>,
    pub(super) targets: Vec<Target>,
    quotas: Vec<usize>,
    /// How many attempts have been considered for arms.
    opened: usize,
    known: HashSet<Candidate>,
    best_share: Option<f64>,
    /// How many leads have started below each path.
    children: HashMap<Path, u32>,
    round: usize,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// One reply of a lead.
#[derive(Debug, Clone)]
pub struct Thread {
    pub path: Path,
    pub stage: Stage,
    pub author: Author,
    /// The words of the feedback before it.
    pub feedback: Option<String>,
    /// The path that it continues, once it has been worded.
    pub parent: Option<Path>,
    pub(super) arm: usize,
    /// The last attempt of the conversation to go on with.
    pub(super) after: Option<usize>,
    /// That conversation holds the feedback.
    pub(super) explained: bool,
    /// The rewrites that it leads to.
    branches: usize,
    /// For it and all that follows it.
    pub(super) tokens: usize,
    /// The fence that its prefix opened.
    pub(super) fence: Option<String>,
}

impl Thread {
    /// The fence that a reply with code stopped short of.
    pub fn closing(&self, reply: &Completion) -> String {
        match (&self.fence, reply.finish) {
            (Some(fence), _) if reply.text.matches(fence).count() % 2 == 1 => format!("\n{fence}"),
            (None, Finish::Stop) if matches!(self.stage, Stage::Program | Stage::Repair) => {
                "```".into()
            }
            _ => String::new(),
        }
    }
}

impl<'a> Planner<'a> {
    pub fn new(
        task: &str,
        problem: Arc<dyn Problem + 'a>,
        method: &'a Method,
        prompts: &'a Prompts,
    ) -> Self {
        let (arms, targets, quotas, opened, known, best_share, round, notes) = Default::default();
        let children = [(vec![], problem.brief().given.len() as u32)].into();
        let task = task.to_owned();
        Self {
            task,
            problem,
            method,
            prompts,
            arms,
            targets,
            quotas,
            opened,
            known,
            best_share,
            children,
            round,
            notes,
        }
    }

    pub fn cheapest_lead(&self) -> Option<usize> {
        self.arms.iter().map(|arm| arm.talk + arm.rewrite).min()
    }

    /// The first replies of the leads that `budget` pays for.
    pub fn next_round(
        &mut self,
        attempts: &[Attempt],
        budget: usize,
        ruler: &dyn Generator,
    ) -> Result<Vec<Thread>> {
        let mut new: Vec<_> =
            (self.opened..attempts.len()).filter(|&it| attempts[it].holds_program()).collect();
        new.sort_by_key(|&index| &attempts[index].path);
        self.opened = attempts.len();
        let best_before = self.best_share;
        for index in new {
            self.open_program(attempts, index, best_before, ruler)?;
        }
        if self.round == 0 {
            self.open_blank(attempts, ruler)?;
        }
        // One program is written before any is mended, so that there is a first to speak of.
        let is_opening = attempts.is_empty() && self.method.strategy == Strategy::Adaptive;
        let width = if is_opening { 1 } else { strategy::width(self.method, self.round) };
        self.round += 1;

        let mut threads = Vec::new();
        for lead in strategy::next_round(&mut self.arms, &mut self.quotas, width, budget) {
            let Target { program, first, .. } = self.targets[lead.arm];
            let author = match first {
                Stage::Feedback if self.method.person => Author::Person,
                Stage::Feedback if self.method.second_model => Author::SecondModel,
                _ => Author::Model,
            };
            let thread = Thread {
                path: program.map_or(vec![], |index| attempts[index].path.clone()),
                stage: first,
                author,
                feedback: None,
                parent: None,
                arm: lead.arm,
                after: program.filter(|&index| attempts[index].written.is_some()),
                explained: false,
                branches: lead.branches,
                tokens: lead.tokens,
                fence: None,
            };
            threads.extend(self.below(thread));
        }
        Ok(threads)
    }

    /// Gives a thread a path below its present one; for rewrites, one to each of its branches.
    fn below(&mut self, thread: Thread) -> Vec<Thread> {
        let count = if matches!(thread.stage, Stage::Program | Stage::Repair) {
            thread.branches
        } else {
            1
        };
        let next = self.children.entry(thread.path.clone()).or_default();
        let first = std::mem::replace(next, *next + count as u32);
        let child = |index| Thread {
            path: [&thread.path[..], &[index]].concat(),
            tokens: thread.tokens / count,
            ..thread.clone()
        };
        (first..*next).map(child).collect()
    }

    /// What comes after `attempt`, which answered `thread` and will be number `index`.
    pub fn after(&mut self, thread: &Thread, attempt: &Attempt, index: usize) -> Vec<Thread> {
        let reply = attempt.written.as_ref().map(|written| &written.completion);
        let says_no = || {
            let answer =
                attempt.explanation.split(|c: char| !c.is_alphabetic()).find(|it| !it.is_empty());
            answer.is_some_and(|word| word.eq_ignore_ascii_case("no"))
        };
        let stage = match thread.stage {
            _ if reply.is_some_and(|reply| reply.finish == Finish::Cancelled) => return vec![],
            Stage::Feedback if self.targets[thread.arm].reviewed => Stage::Review,
            Stage::Feedback => Stage::Repair,
            Stage::Review if says_no() => Stage::Repair,
            _ => return vec![],
        };
        let mut next = Thread { stage, author: Author::Model, ..thread.clone() };
        if thread.stage == Stage::Feedback {
            next.feedback = Some(attempt.explanation.clone());
        }
        if let Some(reply) = reply.filter(|_| thread.author == Author::Model) {
            next.tokens = next.tokens.saturating_sub(reply.cost.generated_tokens as usize);
            (next.after, next.explained) = (Some(index), true);
        }
        self.below(next)
    }

    /// The program that a thread rewrites part of, and that part.
    pub fn subject(&self, thread: &Thread, attempts: &[Attempt]) -> (Candidate, &Site) {
        let target = &self.targets[thread.arm];
        (target.program.map(|index| code_of(attempts, index)).unwrap_or_default(), &target.site)
    }

    /// A person's feedback: the one with the thread's number, on its program.
    pub fn note_for(&self, thread: &Thread) -> String {
        self.problem.brief().given[thread.path[0] as usize].notes[thread.path[1] as usize].clone()
    }

    pub(super) fn likely_tokens(&self, thread: &Thread) -> usize {
        self.arms[thread.arm].rewrite
    }

    fn open_blank(&mut self, attempts: &[Attempt], ruler: &dyn Generator) -> Result<()> {
        let problem = self.problem.clone();
        let brief = problem.brief();
        let Some(site) = brief.blank.clone() else { return Ok(()) };
        let solved = attempts.iter().any(Attempt::passed);
        self.quotas.push(if solved {
            0
        } else {
            strategy::fresh_quota(self.method, !brief.given.is_empty())
        });
        // A given program shows how long a new one will be.
        let given =
            attempts.first().and_then(|it| Some((it.candidate.as_ref()?, it.verdict.as_ref()?)));
        let model =
            given.and_then(|(code, verdict)| self.problem.sites(code, verdict).into_iter().next());
        let rewrite = self.rewrite_tokens(model.as_ref().unwrap_or(&site), ruler)?;
        let weight = if self.method.strategy == Strategy::Adaptive { FRESH } else { 1.0 };
        self.arms.push(Arm {
            group: self.quotas.len() - 1,
            weight,
            talk: 0,
            rewrite,
            branches: 1,
            pulls: 0,
        });
        self.targets.push(Target::new(None, site, Stage::Program));
        Ok(())
    }

    fn open_program(
        &mut self,
        attempts: &[Attempt],
        index: usize,
        best: Option<f64>,
        ruler: &dyn Generator,
    ) -> Result<()> {
        let problem = self.problem.clone();
        let (attempt, method, brief) = (&attempts[index], self.method, problem.brief());
        let verdict = attempt.verdict.as_ref().expect("rounds start when all verdicts are in");
        let is_new = attempt.candidate.as_ref().is_some_and(|it| self.known.insert(it.clone()));
        let ancestors = attempts
            .iter()
            .filter(|it| it.stage == Stage::Repair && attempt.path.starts_with(&it.path));
        let given = brief.given.get(attempt.path[0] as usize);
        let standing = Standing {
            depth: ancestors.count(),
            passed: verdict.passed() && !brief.untested,
            unproven: verdict.passed() && brief.untested,
            redundant: !is_new,
            gain: best.map_or(f64::MIN_POSITIVE, |best| verdict.share - best),
            notes: given.map_or(0, |given| given.notes.len()),
        };
        self.best_share = Some(self.best_share.unwrap_or(0.0).max(verdict.share));
        let quota = match method.strategy {
            // With no statement to write from, a fresh sample is a rewrite of the code as given.
            Strategy::Resample if brief.blank.is_none() && standing.depth == 0 => method.programs,
            _ => strategy::quota(method, standing),
        };
        if quota == 0 {
            return Ok(());
        }
        self.quotas.push(quota);
        let group = self.quotas.len() - 1;

        let is_adaptive = method.strategy == Strategy::Adaptive;
        let reviewed = standing.unproven && method.strategy == Strategy::Chain;
        let can_explain = method.has_feedback_stage() && method.strategy != Strategy::Resample;
        // A syntax error explains itself.
        let worth_it =
            !is_adaptive || !matches!(verdict.outcome, Outcome::SyntaxError | Outcome::NoCode);
        let explains = can_explain && worth_it;
        for site in self.problem.sites(&code_of(attempts, index), verdict) {
            let weight = site.weight * strategy::promise(method, standing);
            let rewrite = self.rewrite_tokens(&site, ruler)?;
            let talk = if reviewed { REVIEW_TOKENS } else { 0 };
            let direct = Arm { group, weight, talk, rewrite, branches: method.repairs, pulls: 0 };
            if !explains || is_adaptive {
                let first = if reviewed { Stage::Review } else { Stage::Repair };
                self.arms.push(direct);
                self.targets
                    .push(Target { reviewed, ..Target::new(Some(index), site.clone(), first) });
            }
            if explains {
                let pays = !method.person && !method.second_model;
                let talk = talk + if pays { method.feedback_tokens() } else { 0 };
                self.arms.push(Arm { weight: weight * EXPLAINED, talk, ..direct });
                self.targets
                    .push(Target { reviewed, ..Target::new(Some(index), site, Stage::Feedback) });
            }
        }
        Ok(())
    }

    /// What writing a site again is likely to take, with some to spare.
    fn rewrite_tokens(&self, site: &Site, ruler: &dyn Generator) -> Result<usize> {
        /// For a program that is not there yet.
        const UNSEEN: usize = 128;
        let code = ruler.count_tokens(&site.listing.code)?;
        let to_write = match code.saturating_sub(ruler.count_tokens(&site.head)?) {
            0 => UNSEEN,
            tokens => tokens,
        };
        let preamble = if self.method.joint { PREAMBLE_TOKENS } else { 0 };
        Ok((preamble + to_write + to_write / 4 + 24)
            .min(self.method.max_tokens.unwrap_or(usize::MAX)))
    }

    /// Stops drawing on a thread's arm, which cannot be pursued, and says why once.
    pub(super) fn abandon(&mut self, thread: &Thread, why: String) {
        let arm = &mut self.arms[thread.arm];
        self.quotas.push(0);
        arm.group = self.quotas.len() - 1;
        if std::mem::replace(&mut arm.weight, 0.0) > 0.0 {
            self.notes.push(why);
        }
    }
}

/// An attempt's code. For one that holds none, that of the nearest program above it.
pub(super) fn code_of(attempts: &[Attempt], index: usize) -> Candidate {
    let above = attempts
        .iter()
        .filter(|it| it.candidate.is_some() && attempts[index].path.starts_with(&it.path));
    above.max_by_key(|it| it.path.len()).and_then(|it| it.candidate.clone()).unwrap_or_default()
}
