//! The main loop of a run. It admits problems while the model has room, submits the requests and
//! tests that their searches ask for, and steps the model.
//!
//! A run is resumed by replaying it. A search makes the same requests again, with the same branch
//! ids, and those that the run file holds are answered from the file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::footprint::Footprint;
use super::testers::Testers;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::{Completion, Cost, Generator, Request, Ticket};
use crate::patch::Patch;
use crate::problem::{Problem, SourceLine, Verdict};
use crate::record::{AttemptRecord, Grades, RecordedHistory};
use crate::search::{
    Attempt, Author, BranchId, Method, Prompts, Search, Stage, TestMode, Want, choose,
};

/// Given a program and its verdict by the visible tests, returns its verdict by all tests.
type Grader<'a> = Arc<dyn Fn(&Patch, &Verdict) -> Result<Verdict> + Send + Sync + 'a>;

/// One problem to search.
pub struct SearchJob<'a> {
    pub id: String,
    pub problem: Arc<dyn Problem + 'a>,
    /// This is `None` if no test is hidden.
    pub grader: Option<Grader<'a>>,
    /// The replies and verdicts that the run file holds already.
    pub past: RecordedHistory,
}

/// The models and settings that all searches of a run share.
pub struct RunContext<'a> {
    pub model: &'a mut dyn Generator,
    /// The model that writes feedback, if `model` does not.
    pub second_model: Option<&'a mut dyn Generator>,
    pub method: &'a Method,
    pub prompts: &'a Prompts,
    /// How many candidates are tested at once.
    pub jobs: usize,
    /// Whether to cancel the rest of a round once the search has enough patches. That is faster, but
    /// the tokens that are spent then depend on how long the tests took.
    pub eager: bool,
}

impl RunContext<'_> {
    fn generator(&mut self, second: bool) -> &mut dyn Generator {
        match &mut self.second_model {
            Some(model) if second => *model,
            _ => self.model,
        }
    }
}

/// What a run reports to its observer.
pub enum Event<'a> {
    /// The model is asked for a reply about the location with this name. `start` is set if that is a
    /// single piece of code.
    Asked { request: &'a Request, stage: Stage, location: &'a str, start: Option<&'a SourceLine> },
    /// A program is to be tested.
    Testing { attempt: &'a Attempt, mode: TestMode },
    /// A reply has ended. A program's verdict is still to come.
    Replied(AttemptRecord<'a>),
    /// An attempt is complete. `repeat` is set if its program had been tested before.
    Settled { entry: AttemptRecord<'a>, grades: Option<&'a Grades>, repeat: bool },
    /// Something could not be tried.
    Note { task: &'a str, text: &'a str },
    /// A task cannot be judged, whatever the program. Any search of it ends next.
    Flawed { task: &'a str, cause: &'a str },
    /// A search has ended. It ran to its end if `whole` is set, and was interrupted otherwise.
    /// `least_budget` is the smallest budget that would have allowed one more reply.
    Ended {
        task: &'a str,
        attempts: &'a [Attempt],
        chosen: Option<&'a Attempt>,
        least_budget: Option<usize>,
        has_stopped_early: bool,
        whole: bool,
    },
    /// The loop has completed an iteration. The fields are what the two models have spent so far.
    Tick { model: Cost, second_model: Cost },
}

struct Active<'a> {
    job: SearchJob<'a>,
    search: Search<'a>,
    grades: HashMap<Patch, Grades>,
    footprint: Footprint,
    /// Requests that have yet to be submitted, and whether each is for the second model.
    waiting: Vec<(bool, Request)>,
}

struct Tested {
    task: usize,
    attempt: usize,
    mode: TestMode,
    seconds: f64,
    grades: Result<Grades>,
}

struct SearchDriver<'a, 'c> {
    context: RunContext<'c>,
    observe: &'a mut dyn FnMut(Event<'_>) -> Result<()>,
    testers: Testers<'a, Tested>,
    /// The searches under way, keyed by the order in which they were admitted.
    active: BTreeMap<usize, Active<'a>>,
    /// The task and branch of each reply under way. The key's flag is set for the second model.
    writing: HashMap<(bool, Ticket), (usize, BranchId)>,
    test_seconds: f64,
}

/// Searches every job to its end, or until `cancel` is set. At most `at_once` searches are under way
/// at a time. Returns the seconds spent in tests.
pub fn drive<'j>(
    context: RunContext<'_>,
    jobs: impl Iterator<Item = Result<SearchJob<'j>>>,
    at_once: usize,
    cancel: &Cancel,
    observe: &mut dyn FnMut(Event<'_>) -> Result<()>,
) -> Result<f64> {
    std::thread::scope(|scope| {
        let testers = Testers::start(scope, context.jobs);
        let mut driver = SearchDriver {
            context,
            observe,
            testers,
            active: BTreeMap::new(),
            writing: HashMap::new(),
            test_seconds: 0.0,
        };
        let driven = driver.run(jobs, at_once, cancel);
        let unfinished: Vec<_> = driver.active.keys().copied().collect();
        let ended = unfinished.into_iter().try_for_each(|task| driver.end(task, false));
        let ended = ended.and_then(|()| driver.tick());
        let cut_short: f64 = driver.testers.finish().iter().map(|tested| tested.seconds).sum();
        driven.and(ended).map(|()| driver.test_seconds + cut_short)
    })
}

impl<'a, 'c: 'a> SearchDriver<'a, 'c> {
    fn run<'j: 'a>(
        &mut self,
        jobs: impl Iterator<Item = Result<SearchJob<'j>>>,
        at_once: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut jobs = jobs.enumerate().fuse();
        loop {
            cancel.check()?;
            // The last bound keeps searches from piling up when the tests are slower than the model.
            let concurrency = self.context.model.appetite();
            while self.submit_while_room()?
                && self.writing.len() < concurrency
                && self.active.len() < at_once.min(2 * concurrency + self.context.jobs)
            {
                let Some((task, job)) = jobs.next() else { break };
                let job: SearchJob<'a> = job?;
                let search = Search::new(
                    &job.id,
                    job.problem.clone(),
                    self.context.method,
                    self.context.prompts,
                );
                let active = Active {
                    job,
                    search,
                    grades: HashMap::new(),
                    footprint: Footprint::default(),
                    waiting: Vec::new(),
                };
                self.active.insert(task, active);
                self.serve(task)?;
            }
            if self.active.is_empty() {
                return Ok(());
            }
            let timeout = Duration::from_millis(if self.writing.is_empty() { 20 } else { 0 });
            for tested in self.testers.results(timeout) {
                self.test_seconds += tested.seconds;
                let Some(active) = self.active.get_mut(&tested.task) else { continue };
                match Error::unless_input(tested.grades)? {
                    Ok(grades) => {
                        active.judge(tested.attempt, tested.mode, grades);
                        self.serve(tested.task)?;
                    }
                    Err(cause) => {
                        (self.observe)(Event::Flawed { task: &active.job.id, cause: &cause })?;
                        self.end(tested.task, false)?;
                    }
                }
            }
            self.submit_while_room()?;
            self.tick()?;
            self.step()?;
        }
    }

    /// Submits the requests of the oldest problem, and of as many more as fit the cache with it.
    /// Returns whether that was all of them.
    fn submit_while_room(&mut self) -> Result<bool> {
        let mut needed = 0;
        for (older, (&task, active)) in self.active.iter_mut().enumerate() {
            needed += active.footprint.tokens();
            if older > 0 && needed > self.context.model.cache_tokens() {
                return Ok(false);
            }
            for (second, request) in active.waiting.drain(..) {
                let path = request.path.clone();
                let ticket = self.context.generator(second).submit(request)?;
                self.writing.insert((second, ticket), (task, path));
            }
        }
        Ok(true)
    }

    fn tick(&mut self) -> Result<()> {
        let second_model =
            self.context.second_model.as_ref().map(|model| model.cost()).unwrap_or_default();
        (self.observe)(Event::Tick { model: self.context.model.cost(), second_model })
    }

    fn step(&mut self) -> Result<()> {
        let mut moved = Vec::new();
        for second in [false, true] {
            for reply in self.context.generator(second).step()? {
                let (task, path) =
                    self.writing.remove(&(second, reply.ticket)).expect("it is ours");
                self.deliver(task, &path, second, reply)?;
                moved.push(task);
            }
            if self.context.second_model.is_none() {
                break;
            }
        }
        moved.into_iter().try_for_each(|task| self.serve(task))
    }

    fn deliver(
        &mut self,
        task: usize,
        path: &[u32],
        second: bool,
        reply: Completion,
    ) -> Result<()> {
        let active = self.active.get_mut(&task).expect("a search outlives its replies");
        if !second {
            active.footprint.add(&reply);
        }
        let attempt = active.search.replied(path, reply, self.context.model)?;
        (self.observe)(Event::Replied(active.entry(attempt, self.context.model)?))
    }

    /// Carries out what a search asks for, until it has to wait or is over.
    fn serve(&mut self, task: usize) -> Result<()> {
        while let Some(active) = self.active.get_mut(&task) {
            match active.search.wants(self.context.model)? {
                None => return self.end(task, true),
                Some(wants) if !wants.is_empty() => {
                    wants.into_iter().try_for_each(|want| self.grant(task, want))?
                }
                Some(_) if self.context.eager && active.search.is_satisfied() => {
                    return self.end(task, true);
                }
                Some(_) => break,
            }
        }
        Ok(())
    }

    fn grant(&mut self, task: usize, want: Want) -> Result<()> {
        let active = self.active.get_mut(&task).expect("it is being served");
        match want {
            Want::Write { author, request, stage, location, start } => {
                (self.observe)(Event::Asked {
                    request: &request,
                    stage,
                    location: &location,
                    start: start.as_ref(),
                })?;
                let second = author == Author::SecondModel;
                match active.job.past.reply(&request) {
                    Some(reply) => return self.deliver(task, &request.path, second, reply),
                    None => active.waiting.push((second, *request)),
                }
            }
            Want::Judge(attempt, mode) => {
                let candidate =
                    active.search.attempts()[attempt].candidate.clone().expect("it is a program");
                let problem = active.job.problem.clone();
                let grader = active.job.grader.clone();
                if let Some(grades) = active.job.past.grades(|| problem.show(&candidate)) {
                    active.judge(attempt, mode, grades);
                    return Ok(());
                }
                (self.observe)(Event::Testing {
                    attempt: &active.search.attempts()[attempt],
                    mode,
                })?;
                self.testers.test(move |cancel| {
                    let start = Instant::now();
                    let visible = match mode {
                        TestMode::Test => problem.test(&candidate, cancel),
                        TestMode::Confirm => problem.confirm(&candidate, cancel),
                        TestMode::Check => problem.check(&candidate, cancel),
                        TestMode::Retest { is_patient } => {
                            problem.retest(&candidate, is_patient, cancel)
                        }
                    };
                    let grades = visible.and_then(|visible| {
                        let all = match grader {
                            Some(grade) if mode != TestMode::Confirm => {
                                grade(&candidate, &visible)?
                            }
                            _ => visible.clone(),
                        };
                        Ok(Grades { visible, all, seconds: start.elapsed().as_secs_f64() })
                    });
                    Tested { task, attempt, mode, seconds: start.elapsed().as_secs_f64(), grades }
                });
            }
            Want::Overrule(attempt, verdict) => {
                let grades = Grades { all: (*verdict).clone(), visible: *verdict, seconds: 0.0 };
                active.judge(attempt, TestMode::Confirm, grades);
            }
            Want::Settled { attempt, repeat } => {
                let grades = active.grades_of(attempt, repeat);
                let entry = active.entry(attempt, self.context.model)?;
                (self.observe)(Event::Settled { entry, grades: grades.as_ref(), repeat })?;
            }
            Want::Note(text) => (self.observe)(Event::Note { task: &active.job.id, text: &text })?,
        }
        Ok(())
    }

    /// Ends a search, and cancels its unfinished replies. Only an eager run delivers those to the
    /// search. Any other run drops them, so that resuming generates them again in full.
    fn end(&mut self, task: usize, whole: bool) -> Result<()> {
        let mut cut: Vec<_> = self.writing.extract_if(|_, (owner, _)| *owner == task).collect();
        cut.sort_by(|a, b| a.1.cmp(&b.1));
        for ((second, ticket), (_, path)) in cut {
            if let Some(reply) = self.context.generator(second).cancel(ticket)
                && self.context.eager
            {
                self.deliver(task, &path, second, reply)?;
            }
        }
        let Active { job, search, .. } = &self.active.remove(&task).expect("it ends once");
        let attempts = search.attempts();
        let least_budget = search.least_budget();
        let has_stopped_early = search.has_stopped_early();
        let chosen = choose(self.context.method, attempts);
        (self.observe)(Event::Ended {
            task: &job.id,
            attempts,
            chosen,
            least_budget,
            has_stopped_early,
            whole,
        })
    }
}

impl Active<'_> {
    fn judge(&mut self, attempt: usize, mode: TestMode, grades: Grades) {
        self.search.judged(attempt, mode, grades.visible.clone());
        let is_news = mode != TestMode::Confirm || !grades.visible.passed();
        if is_news && let Some(candidate) = &self.search.attempts()[attempt].candidate {
            self.grades.insert(candidate.clone(), grades);
        }
    }

    /// The time of a test is charged to the attempt that it was run for.
    fn grades_of(&self, attempt: usize, repeat: bool) -> Option<Grades> {
        let Attempt { candidate, verdict, .. } = &self.search.attempts()[attempt];
        match candidate.as_ref().and_then(|candidate| self.grades.get(candidate)) {
            Some(grades) => Some(Grades {
                seconds: if repeat { 0.0 } else { grades.seconds },
                ..grades.clone()
            }),
            None => verdict.clone().map(|visible| Grades {
                all: visible.clone(),
                visible,
                // The given programs are the first attempts.
                seconds: self.job.problem.brief().given.get(attempt).map_or(0.0, |it| it.seconds),
            }),
        }
    }

    fn entry(&self, attempt: usize, tokenizer: &dyn Generator) -> Result<AttemptRecord<'_>> {
        let attempt = &self.search.attempts()[attempt];
        let program = attempt.candidate.as_ref().map(|candidate| self.job.problem.show(candidate));
        let parent = attempt.written.as_ref().and_then(|written| written.parent.as_ref());
        let parent = parent.and_then(|path| self.search.attempt_at(path)?.written.as_ref());
        // An explanation is counted for the reply that wrote it, and not for the repairs that use it.
        let own_words = attempt
            .written
            .as_ref()
            .is_some_and(|it| it.completion.text.contains(&attempt.explanation));
        let words = if own_words { attempt.explanation.as_str() } else { "" };
        // An edit that was extracted from a reply has had its tokens counted with that reply.
        let is_cut = attempt.proposer.is_some() && attempt.written.is_none();
        let code = match (attempt.stage, &attempt.written) {
            (Stage::Fork | Stage::Hunk, Some(written)) => &written.completion.text,
            _ if is_cut => "",
            _ => program.as_deref().unwrap_or(""),
        };
        let content_tokens = tokenizer.count_tokens(words)? + tokenizer.count_tokens(code)?;
        Ok(AttemptRecord { task: &self.job.id, attempt, parent, program, content_tokens })
    }
}
