//! The state of one repair, and the loop that moves it on.
//!
//! Within a round nothing waits: repairs start as their feedback ends, and are tested as they end.
//! The next round is planned only when all verdicts are in, so the tree that grows does not depend
//! on how fast the tests ran.

use std::collections::HashMap;
use std::time::Duration;

use super::strategy::{self, Arm, FEEDBACK_TOKENS, Lead};
use super::testers::{Tested, Testers};
use super::{Attempt, Event, Report, Settings, prompts};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::{Completion, Cost, Finish, Generator, Request, Ticket, Transcript};
use crate::problem::{Candidate, Outcome, Problem, Site, Verdict};

/// Room for the turn between feedback and repair.
const INSTRUCTION_TOKENS: usize = 48;

pub struct Search<'a> {
    generator: &'a mut dyn Generator,
    problem: &'a dyn Problem,
    settings: &'a Settings,
    testers: Testers,
    observe: &'a mut dyn FnMut(Event),
    /// Every distinct version of the code. The first is the one given.
    programs: Vec<Program>,
    targets: Vec<Target>,
    decoding: HashMap<Ticket, Stage>,
    attempts: usize,
    cost: Cost,
}

struct Program {
    candidate: Candidate,
    /// `None` while it is being tested.
    verdict: Option<Verdict>,
    /// The reply that first wrote it.
    path: Vec<u32>,
    transcript: Option<Transcript>,
    explanation: String,
    /// Later replies that wrote it again before its verdict was in.
    repeats: Vec<Vec<u32>>,
    /// The leads that have started from it.
    leads: u32,
    /// Whether its sites are among the targets.
    opened: bool,
}

/// A site of a failing program.
struct Target {
    program: usize,
    site: Site,
    arm: Arm,
    question: Request,
}

enum Stage {
    Feedback { path: Vec<u32>, lead: Lead },
    Repair { path: Vec<u32>, target: usize, explanation: String },
}

impl Program {
    fn new(candidate: Candidate) -> Self {
        let (verdict, path, transcript, explanation, repeats, leads, opened) = Default::default();
        Self { candidate, verdict, path, transcript, explanation, repeats, leads, opened }
    }
}

impl<'a> Search<'a> {
    pub fn new(
        generator: &'a mut dyn Generator,
        problem: &'a dyn Problem,
        settings: &'a Settings,
        testers: Testers,
        observe: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let given = Program {
            verdict: Some(problem.failure().clone()),
            ..Program::new(Candidate::default())
        };
        let (targets, decoding, attempts, cost) = Default::default();
        let programs = vec![given];
        let mut search = Self {
            generator,
            problem,
            settings,
            testers,
            observe,
            programs,
            targets,
            decoding,
            attempts,
            cost,
        };
        match search.open(0)? {
            Some(why) if search.targets.is_empty() => Err(Error::Input(why)),
            _ => Ok(search),
        }
    }

    pub fn run(mut self, cancel: &Cancel) -> Result<Report> {
        let searched = self.search(cancel);
        for ticket in self.decoding.keys() {
            self.cost += self.generator.cancel(*ticket).map(|reply| reply.cost).unwrap_or_default();
        }
        self.cost.test_seconds += self.testers.finish();
        let rank = |attempt: &Attempt| (attempt.verdict.passed(), attempt.verdict.share);
        let tested = self.programs.into_iter().skip(1).filter_map(|program| {
            let Program { candidate, verdict, explanation, .. } = program;
            Some(Attempt { candidate, verdict: verdict?, explanation })
        });
        let best = tested.reduce(|best, next| if rank(&next) > rank(&best) { next } else { best });
        let least = self.targets.iter().map(|target| target.arm.repair_tokens).min().unwrap_or(0);
        searched.map(|()| Report {
            best,
            attempts: self.attempts,
            least_budget: FEEDBACK_TOKENS + least,
            cost: self.cost,
        })
    }

    fn search(&mut self, cancel: &Cancel) -> Result<()> {
        let before = self.generator.cost().generated_tokens;
        while cancel.check().is_ok() {
            let idle = self.decoding.is_empty();
            if idle && self.programs.iter().all(|program| program.verdict.is_some()) {
                if !self.start_round()? {
                    break;
                }
            } else if let Some(tested) =
                self.testers.next(Duration::from_millis(if idle { 20 } else { 0 }))
            {
                if self.record(tested)? {
                    break;
                }
            } else if !idle {
                self.step()?;
                (self.observe)(Event::Spent(
                    (self.generator.cost().generated_tokens - before) as usize,
                ));
            }
        }
        Ok(())
    }

    /// Makes targets of a failing program's sites. Says why, if one had to be left out.
    fn open(&mut self, index: usize) -> Result<Option<String>> {
        let program = &mut self.programs[index];
        program.opened = true;
        let failure = program.verdict.as_ref().expect("rounds start when all verdicts are in");
        let (news, promise) = match program.transcript {
            None => (prompts::opening(&self.problem.listings(), failure, self.generator)?, 1.0),
            Some(_) => (
                prompts::setback(failure),
                strategy::promise(failure.share, self.problem.failure().share),
            ),
        };
        let mut left_out = None;
        for site in self.problem.sites(&program.candidate, failure) {
            let question = prompts::feedback(program.transcript.as_ref(), &news, &site);
            let [code, head] =
                [&site.listing.code, &site.head].map(|text| self.generator.count_tokens(text));
            let (code, head) = (code?, head?);
            let to_write = code.saturating_sub(head);
            let repair_tokens = to_write + to_write / 4 + 24;
            let needed = self.generator.prompt_tokens(&question)?
                + FEEDBACK_TOKENS
                + INSTRUCTION_TOKENS
                + head
                + repair_tokens;
            let context = self.generator.context();
            if needed > context {
                left_out.get_or_insert(format!(
                    "rewriting {site} needs a context of {needed} tokens, and there are {context}; \
                     split it, raise --kv-memory or choose a --model with a longer context"
                ));
            } else if let Some(limit) =
                self.settings.max_tokens.filter(|&limit| limit < to_write / 2)
            {
                left_out.get_or_insert(format!(
                    "{site} has {to_write} tokens to rewrite; raise --max-tokens from {limit}"
                ));
            } else {
                let repair_tokens =
                    repair_tokens.min(self.settings.max_tokens.unwrap_or(usize::MAX));
                let arm = Arm { weight: promise * site.weight, repair_tokens, pulls: 0 };
                self.targets.push(Target { program: index, site, arm, question });
            }
        }
        Ok(left_out
            .or_else(|| Some("the named files hold only tests; name the code under test".into())))
    }

    /// Returns whether the budget allowed one.
    fn start_round(&mut self) -> Result<bool> {
        let mut unopened: Vec<_> =
            (0..self.programs.len()).filter(|&i| !self.programs[i].opened).collect();
        unopened.sort_by_key(|&index| &self.programs[index].path);
        for index in unopened {
            self.open(index)?;
        }
        let left = self.settings.budget.saturating_sub(self.cost.generated_tokens as usize);
        for lead in
            strategy::next_round(self.targets.iter().map(|target| target.arm).collect(), left)
        {
            let target = &mut self.targets[lead.arm];
            let program = &mut self.programs[target.program];
            let path = [&program.path[..], &[program.leads]].concat();
            program.leads += 1;
            target.arm.pulls += 1;
            let (question, limit) =
                (target.question.clone(), self.settings.max_tokens.unwrap_or(usize::MAX));
            let ticket = self.submit(question, &path, FEEDBACK_TOKENS.min(limit))?;
            self.decoding.insert(ticket, Stage::Feedback { path, lead });
        }
        Ok(!self.decoding.is_empty())
    }

    fn submit(&mut self, request: Request, path: &[u32], max_tokens: usize) -> Result<Ticket> {
        let sampling = self.settings.sampling.clone();
        self.generator.submit(Request { path: path.to_vec(), max_tokens, sampling, ..request })
    }

    fn step(&mut self) -> Result<()> {
        for reply in self.generator.step()? {
            self.cost += reply.cost;
            match self.decoding.remove(&reply.ticket) {
                Some(Stage::Feedback { path, lead }) => self.branch(&path, lead, reply)?,
                Some(Stage::Repair { path, target, explanation }) => {
                    self.propose(path, target, explanation, reply)
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Starts the repairs that follow from a feedback.
    fn branch(&mut self, path: &[u32], lead: Lead, feedback: Completion) -> Result<()> {
        let Target { site, arm, .. } = &self.targets[lead.arm];
        let explanation = feedback.text.trim();
        (self.observe)(Event::Feedback { path, site, text: explanation });
        let (count, each) = strategy::repairs(arm, lead.tokens.saturating_sub(feedback.ids.len()));
        let limit = each.min(self.settings.max_tokens.unwrap_or(2 * arm.repair_tokens));
        let request = prompts::repair(feedback.transcript, site);
        for index in 0..count as u32 {
            let path = [path, &[index]].concat();
            let ticket = self.submit(request.clone(), &path, limit)?;
            self.decoding.insert(
                ticket,
                Stage::Repair { path, target: lead.arm, explanation: explanation.into() },
            );
        }
        Ok(())
    }

    /// Sends a repair to be tested, unless its program has been seen before.
    fn propose(
        &mut self,
        path: Vec<u32>,
        target: usize,
        explanation: String,
        mut reply: Completion,
    ) {
        self.attempts += 1;
        let Target { program, site, .. } = &self.targets[target];
        let code = prompts::close(&reply.text, &mut reply.transcript, site);
        let candidate = self.problem.candidate(&self.programs[*program].candidate, site, code);
        let Some(candidate) = candidate.filter(|_| reply.finish != Finish::Length) else {
            let verdict = &Verdict::fail(Outcome::NoCode, "The reply holds no whole rewrite.");
            return (self.observe)(Event::Judged { path: &path, verdict, repeat: false });
        };
        let transcript = Some(reply.transcript);
        match self.programs.iter_mut().find(|seen| seen.candidate == candidate) {
            Some(Program { verdict: Some(verdict), .. }) => {
                (self.observe)(Event::Judged { path: &path, verdict, repeat: true });
            }
            Some(untested) => untested.repeats.push(path),
            None => {
                self.testers.test(self.programs.len(), candidate.clone());
                self.programs.push(Program {
                    path,
                    transcript,
                    explanation,
                    ..Program::new(candidate)
                });
            }
        }
    }

    /// Returns whether the program passed.
    fn record(&mut self, tested: Tested) -> Result<bool> {
        self.cost.test_seconds += tested.seconds;
        let program = &mut self.programs[tested.program];
        let verdict = &*program.verdict.insert(tested.verdict?);
        (self.observe)(Event::Judged { path: &program.path, verdict, repeat: false });
        for path in std::mem::take(&mut program.repeats) {
            (self.observe)(Event::Judged { path: &path, verdict, repeat: true });
        }
        Ok(verdict.passed())
    }
}
