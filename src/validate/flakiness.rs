//! Ruling out luck: a test that fails only some of the time will also pass an edit that does
//! nothing.
//!
//! The failing tests are repeated in rounds, once with the patch and once without it. The patch
//! must pass every round. Suppose that it does nothing, and that a run passes with chance p.
//!
//! - The chance that n rounds all pass with it and fail without it is (p(1 - p))^n, which is at
//!   most 4^-n. Six rounds make that 1 in 4,096.
//! - Once a test is known to be flaky, any failure is as likely to come with the patch as without
//!   it. The chance that n failures all come without it is at most 2^-n, so twelve are needed.
//!
//! A search may try its luck with many patches, so each that is caught raises the number for the
//! next. The chances then add up to less than 1 in 1,000.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::Validator;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::sync::{cores, join};
use crate::workspace::view::Files;

/// The usual number of rounds for tests that always fail without the patch, and the number for slow
/// tests.
const ROUNDS: u32 = 6;
const FEWEST_ROUNDS: u32 = 3;
/// Tests count as slow once their rounds have taken this long. Flaky tests get `FLAKY_TIME` times
/// as long.
const SLOW: Duration = Duration::from_secs(20);
const FLAKY_TIME: u32 = 3;
/// The result is inconclusive if a flaky test has not failed often enough after this many rounds,
/// or after `LONGEST`.
const MOST_ROUNDS: u32 = 300;
const LONGEST: Duration = Duration::from_secs(600);
/// The most runs at the same time. It is all the repeats that a test needs if it is not flaky.
const MOST_AT_ONCE: u32 = 2 * (ROUNDS - 1);

/// What is known so far about whether the tests are flaky.
#[derive(Default)]
pub struct Flakiness {
    is_flaky: AtomicBool,
    /// How many patches have passed and then failed.
    caught: AtomicU32,
    /// Some patch was accepted after fewer rounds than quick tests get.
    used_fewer_rounds: AtomicBool,
}

pub enum RepeatOutcome {
    /// The patch is why the tests pass.
    Convincing,
    /// The tests failed with the patch too, so its earlier pass was by chance.
    Flaky,
    /// The tests seldom fail without the patch, so passing with it proves little.
    Inconclusive,
}

impl Flakiness {
    pub fn new(is_flaky: bool) -> Self {
        Self { is_flaky: is_flaky.into(), ..Self::default() }
    }

    pub fn is_flaky(&self) -> bool {
        self.is_flaky.load(Relaxed)
    }

    pub fn used_fewer_rounds(&self) -> bool {
        self.used_fewer_rounds.load(Relaxed)
    }

    /// Notes that a patch has both passed and failed.
    fn note_flaky_pass(&self) -> RepeatOutcome {
        self.is_flaky.store(true, Relaxed);
        self.caught.fetch_add(1, Relaxed);
        RepeatOutcome::Flaky
    }

    /// How often each test must fail without a patch. `rounds` is the number for tests that are not
    /// flaky.
    fn failures_needed(&self, rounds: u32) -> u32 {
        let penalty = (1 + self.caught.load(Relaxed)).pow(2).next_power_of_two().ilog2();
        if self.is_flaky() { 2 * rounds + penalty } else { rounds }
    }
}

/// The runs of one command, on the code with a patch or without it.
#[derive(Default)]
struct FailureCounts {
    runs: u32,
    /// For each test that must be fixed, how often it failed.
    failures: BTreeMap<String, u32>,
}

/// For each test that must be fixed, whether it failed in one run.
type RunFailures = BTreeMap<String, bool>;

impl FailureCounts {
    fn add(&mut self, runs: &[RunFailures]) {
        self.runs += runs.len() as u32;
        for (id, &has_failed) in runs.iter().flatten() {
            *self.failures.entry(id.clone()).or_default() += u32::from(has_failed);
        }
    }

    fn fewest_failures(&self) -> u32 {
        self.failures.values().copied().min().unwrap_or(0)
    }

    fn most_failures(&self) -> u32 {
        self.failures.values().copied().max().unwrap_or(0)
    }
}

impl Validator {
    /// Repeats the failing tests with and without `program`, which has passed once.
    pub(super) fn repeat(&self, program: &Files, cancel: &Cancel) -> Result<RepeatOutcome> {
        // Code that does not compile never passes by luck.
        if self.baseline.did_not_compile() {
            return Ok(RepeatOutcome::Convincing);
        }
        for words in self.oracle.focused.iter().chain([&self.suite.command.words]) {
            if let Some(repeats) = self.repeat_by(words, program, cancel)? {
                return Ok(repeats);
            }
        }
        Ok(RepeatOutcome::Inconclusive)
    }

    /// Repeats `words` with and without `program`. Returns `None` if `words` run only the failing
    /// tests, and those behave differently when they run alone.
    fn repeat_by(
        &self,
        words: &[OsString],
        program: &Files,
        cancel: &Cancel,
    ) -> Result<Option<RepeatOutcome>> {
        let flakiness = &self.flakiness;
        let start = Instant::now();
        let is_whole = words == self.suite.command.words;
        let given = &Files::new();
        let mut with = FailureCounts::default();
        let mut without = FailureCounts::default();
        // The second run of the code as given and the patch's last run make up one more round.
        let spare = u32::from(!flakiness.is_flaky() && self.oracle.has_failed_twice);
        loop {
            let has = without.fewest_failures() + if flakiness.is_flaky() { 0 } else { spare };
            let is_slow =
                start.elapsed() > SLOW * if flakiness.is_flaky() { FLAKY_TIME } else { 1 };
            let fewest = flakiness.failures_needed(FEWEST_ROUNDS);
            let enough = flakiness.failures_needed(ROUNDS);
            if has >= enough || is_slow && has >= fewest {
                flakiness.used_fewer_rounds.fetch_or(has < enough, Relaxed);
                return Ok(Some(RepeatOutcome::Convincing));
            } else if without.runs >= MOST_ROUNDS
                || flakiness.is_flaky() && start.elapsed() > LONGEST
            {
                return Ok(Some(RepeatOutcome::Inconclusive));
            }
            let runs_at_once = self.runs_at_once(without.runs == 0);
            // Switching between the two versions costs a build, so several rounds are run together.
            let count = if self.suite.command.builds() {
                if has < fewest { fewest - has } else { enough - has }
            } else {
                (runs_at_once / 2).clamp(1, enough - has)
            };
            let mut runs = vec![program; count as usize];
            runs.resize(2 * count as usize, given);
            let failing = self.run_each(words, &runs, runs_at_once, cancel)?;
            let (patched, unpatched) = failing.split_at(count as usize);
            with.add(patched);
            without.add(unpatched);

            if with.most_failures() > 0 {
                // A test that needs the others to run first fails alone every time.
                while !is_whole && with.most_failures() == with.runs && with.runs < ROUNDS {
                    with.add(&[self.failing_tests(words, program, cancel)?]);
                }
                return Ok((is_whole || with.most_failures() < with.runs)
                    .then(|| flakiness.note_flaky_pass()));
            } else if !is_whole && without.fewest_failures() == 0 {
                // A test that fails only after other tests have run passes alone every time.
                if without.runs >= ROUNDS {
                    return Ok(None);
                }
            } else if without.fewest_failures() < without.runs {
                flakiness.is_flaky.store(true, Relaxed);
            }
        }
    }

    /// How many repeats may run at the same time. A slow suite's last run starts beside the first of
    /// them, and keeps a core for as long as it goes on.
    fn runs_at_once(&self, is_first: bool) -> u32 {
        if !self.suite.can_overlap_runs() {
            return 1;
        }
        let jobs = self.suite.options.jobs.unwrap_or(cores().max(2)) as u32;
        let is_shared = self.oracle.is_slow && (is_first || self.suite.progress.get().is_some());
        jobs.saturating_sub(is_shared.into()).clamp(1, MOST_AT_ONCE)
    }

    /// Runs `words` on each of the `programs`, `at_once` at a time.
    fn run_each(
        &self,
        words: &[OsString],
        programs: &[&Files],
        at_once: u32,
        cancel: &Cancel,
    ) -> Result<Vec<RunFailures>> {
        let mut failures = Vec::new();
        for programs in programs.chunks(at_once as usize) {
            for run in at_the_same_time(programs, |it| self.failing_tests(words, it, cancel)) {
                failures.push(run?);
            }
        }
        Ok(failures)
    }

    fn failing_tests(
        &self,
        words: &[OsString],
        program: &Files,
        cancel: &Cancel,
    ) -> Result<RunFailures> {
        // Where no test is named, the command as a whole is the test.
        let unnamed = BTreeSet::from([String::new()]);
        let wanted = Some(&self.oracle.wanted).filter(|it| !it.is_empty()).unwrap_or(&unnamed);
        let verdict = self.oracle.judge(&self.suite.run(words, program, self.cpu(), cancel)?);
        let fixed = verdict.progress.as_ref().map(|it| &it.fixed);
        let fails = |id| !verdict.passed() && fixed.is_none_or(|it| !it.contains(id));
        Ok(wanted.iter().map(|id| (id.clone(), fails(id))).collect())
    }
}

/// Calls `work` for each item on a thread of its own, and returns the results in order.
fn at_the_same_time<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(join).collect()
    })
}
