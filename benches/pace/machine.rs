//! A card and some testers that run on a simulated clock.

use std::collections::HashMap;
use std::sync::Arc;

use restitch::internals::search::{Method, Prompts, Search, TestMode, Want};
use restitch::internals::{Patch, Problem, Verdict};
use restitch::{Cancel, Completion, Engine, Generator, Request, Result};

/// The time to read CodeLlama-13b's 7.4 GB of 4-bit weights at an RTX 4090's 1,008 GB a second, and the
/// time to multiply one row by them at its 165 TFLOPS.
const READ_SECONDS: f64 = 7.4 / 1008.0;
const ROW_SECONDS: f64 = 26e9 / 165e12;
/// A step is assumed to take this many times as long as those limits allow.
const OVERHEAD: f64 = 1.3;

pub fn step_seconds(rows: usize) -> f64 {
    OVERHEAD * READ_SECONDS.max(rows as f64 * ROW_SECONDS)
}

pub struct Machine {
    pub test_seconds: f64,
    pub testers: usize,
}

#[derive(Default)]
pub struct Totals {
    pub fixed: usize,
    pub seconds: f64,
    pub card_seconds: f64,
    pub generated: u64,
    pub tests: usize,
}

/// The replies and verdicts of one task. Each is computed once, so that all paces get the same ones.
#[derive(Default)]
pub struct Memory {
    replies: HashMap<String, Completion>,
    verdicts: HashMap<Patch, Verdict>,
}

/// A reply that the simulated card is writing.
struct Writing {
    path: Vec<u32>,
    reply: Completion,
    /// The rows of its next step, which at first are the prompt tokens that are not cached.
    rows: u64,
    steps_left: u64,
}

struct Testing {
    end: f64,
    attempt: usize,
    mode: TestMode,
    verdict: Verdict,
}

impl Memory {
    fn replies(&mut self, engine: &mut Engine, requests: &[Request]) -> Result<Vec<Writing>> {
        // Equal requests of one batch are different samples.
        let mut copies: HashMap<String, usize> = HashMap::new();
        let keys = Vec::from_iter(requests.iter().map(|request| {
            let key = format!("{:?}", {
                let mut request = request.clone();
                request.path.clear();
                request
            });
            format!("{key} {}", copies.entry(key.clone()).and_modify(|it| *it += 1).or_default())
        }));
        let mut tickets = HashMap::new();
        for (request, key) in requests.iter().zip(&keys) {
            if !self.replies.contains_key(key) {
                tickets.insert(engine.submit(request.clone())?, key);
            }
        }
        while !tickets.is_empty() {
            for reply in engine.step()? {
                let key = tickets.remove(&reply.ticket).expect("it was submitted");
                self.replies.insert(key.clone(), reply);
            }
        }
        let writing = |(request, key): (&Request, &String)| {
            let reply = self.replies[key].clone();
            let rows = (reply.cost.prompt_tokens - reply.cost.cached_tokens).max(1);
            let steps_left = reply.cost.generated_tokens.max(1);
            Writing { path: request.path.clone(), reply, rows, steps_left }
        };
        Ok(requests.iter().zip(&keys).map(writing).collect())
    }

    fn verdict(&mut self, problem: &dyn Problem, candidate: &Patch) -> Result<Verdict> {
        if !self.verdicts.contains_key(candidate) {
            self.verdicts.insert(candidate.clone(), problem.test(candidate, &Cancel::default())?);
        }
        Ok(self.verdicts[candidate].clone())
    }
}

impl Machine {
    /// Runs one search as `fix` would, and adds its result and its simulated time to `totals`.
    pub fn search(
        &self,
        (task, problem): (&str, Arc<dyn Problem + '_>),
        (method, prompts): (&Method, &Prompts),
        (engine, memory): (&mut Engine, &mut Memory),
        totals: &mut Totals,
    ) -> Result<()> {
        let mut search = Search::new(task, problem.clone(), method, prompts);
        let (mut writing, mut testing) = (Vec::new(), Vec::new());
        let mut now: f64 = 0.0;
        // The time at which each tester has finished the tests that it was given.
        let mut free_at = vec![now; self.testers];
        while let Some(wants) = search.wants(engine)?.filter(|_| !search.is_satisfied()) {
            let is_waiting = wants.is_empty();
            let mut requests = Vec::new();
            for want in wants {
                match want {
                    Want::Write { request, .. } => requests.push(*request),
                    Want::Judge(attempt, mode) => {
                        let candidate = search.attempts()[attempt].candidate.as_ref();
                        let verdict =
                            memory.verdict(&*problem, candidate.expect("it is a program"))?;
                        free_at.sort_by(f64::total_cmp);
                        free_at[0] = free_at[0].max(now) + self.test_seconds;
                        testing.push(Testing { end: free_at[0], attempt, mode, verdict });
                        totals.tests += 1;
                    }
                    Want::Overrule(attempt, verdict) => {
                        search.judged(attempt, TestMode::Confirm, *verdict)
                    }
                    Want::Settled { .. } | Want::Note(_) => {}
                }
            }
            writing.extend(memory.replies(engine, &requests)?);
            if !is_waiting {
                continue;
            }
            if writing.is_empty() {
                now = testing.iter().map(|it| it.end).fold(f64::INFINITY, f64::min);
            } else {
                let seconds = step(&mut writing);
                now += seconds;
                totals.card_seconds += seconds;
            }
            for Writing { path, reply, .. } in writing.extract_if(.., |it| it.steps_left == 0) {
                totals.generated += reply.cost.generated_tokens;
                search.replied(&path, reply, engine)?;
            }
            for done in testing.extract_if(.., |it| it.end <= now) {
                search.judged(done.attempt, done.mode, done.verdict);
            }
        }
        totals.fixed += usize::from(search.is_satisfied());
        totals.seconds += now;
        Ok(())
    }
}

/// Advances every reply by one token, and returns the time that this takes.
fn step(writing: &mut [Writing]) -> f64 {
    let mut rows = 0;
    for it in writing {
        rows += std::mem::replace(&mut it.rows, 1);
        it.steps_left -= 1;
    }
    step_seconds(rows as usize)
}
