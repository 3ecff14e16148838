//! Ruling out luck: a test that fails only some of the time will also pass an edit that does nothing.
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
use crate::workspace::view::Files;

/// The rounds for tests that always fail without the patch, and the fewest if they are slow.
const ROUNDS: u32 = 6;
const FEWEST_ROUNDS: u32 = 3;
/// Tests are slow if their rounds have taken this long. Flaky ones get several times as long.
const SLOW: Duration = Duration::from_secs(20);
const FLAKY_TIME: u32 = 3;
/// A flaky test that has still not failed often enough after this many rounds, or this long, proves nothing.
const MOST_ROUNDS: u32 = 300;
const LONGEST: Duration = Duration::from_secs(600);

/// What is known so far of how far the tests can be trusted.
#[derive(Default)]
pub struct Luck {
    is_flaky: AtomicBool,
    /// How many patches have passed and then failed.
    caught: AtomicU32,
    /// Some patch was accepted after fewer rounds than quick tests get.
    was_hurried: AtomicBool,
}

pub enum Repeats {
    /// The patch is why the tests pass.
    Convincing,
    /// They failed with the patch too.
    Lucky,
    /// They seldom fail without it.
    Inconclusive,
}

impl Luck {
    pub fn new(is_flaky: bool) -> Self {
        Self { is_flaky: is_flaky.into(), ..Self::default() }
    }

    pub fn is_flaky(&self) -> bool {
        self.is_flaky.load(Relaxed)
    }

    pub fn was_hurried(&self) -> bool {
        self.was_hurried.load(Relaxed)
    }

    /// Notes that a patch has both passed and failed.
    fn catch(&self) -> Repeats {
        self.is_flaky.store(true, Relaxed);
        self.caught.fetch_add(1, Relaxed);
        Repeats::Lucky
    }

    /// How often each test must fail without a patch, where that many `rounds` would do for steady tests.
    fn failures_needed(&self, rounds: u32) -> u32 {
        let penalty = (1 + self.caught.load(Relaxed)).pow(2).next_power_of_two().ilog2();
        if self.is_flaky() { 2 * rounds + penalty } else { rounds }
    }
}

/// The runs of one command, on the code with a patch or without it.
#[derive(Default)]
struct Tally {
    runs: u32,
    /// For each test that has to be mended, how often it failed.
    failures: BTreeMap<String, u32>,
}

impl Tally {
    fn fewest_failures(&self) -> u32 {
        self.failures.values().copied().min().unwrap_or(0)
    }

    fn most_failures(&self) -> u32 {
        self.failures.values().copied().max().unwrap_or(0)
    }
}

impl Validator {
    /// Repeats the failing tests with and without `program`, which has passed once.
    pub(super) fn repeat(&self, program: &Files, cancel: &Cancel) -> Result<Repeats> {
        // Code that does not compile never passes by luck.
        if self.baseline.did_not_compile() {
            return Ok(Repeats::Convincing);
        }
        for words in self.standard.focused.iter().chain([&self.suite.command.words]) {
            if let Some(repeats) = self.repeat_by(words, program, cancel)? {
                return Ok(repeats);
            }
        }
        Ok(Repeats::Inconclusive)
    }

    /// `None` if `words` run the tests alone, and they then do not behave as they do among the others.
    fn repeat_by(
        &self,
        words: &[OsString],
        program: &Files,
        cancel: &Cancel,
    ) -> Result<Option<Repeats>> {
        let (luck, start, is_whole) =
            (&self.luck, Instant::now(), words == self.suite.command.words);
        let (mut with, mut without) = (Tally::default(), Tally::default());
        // The second run of the code as given and the patch's last run make up one more round.
        let spare = u32::from(!luck.is_flaky() && self.standard.has_failed_twice);
        loop {
            let has = without.fewest_failures() + if luck.is_flaky() { 0 } else { spare };
            let is_slow = start.elapsed() > SLOW * if luck.is_flaky() { FLAKY_TIME } else { 1 };
            let (fewest, enough) =
                (luck.failures_needed(FEWEST_ROUNDS), luck.failures_needed(ROUNDS));
            if has >= enough || is_slow && has >= fewest {
                luck.was_hurried.fetch_or(has < enough, Relaxed);
                return Ok(Some(Repeats::Convincing));
            } else if without.runs >= MOST_ROUNDS || luck.is_flaky() && start.elapsed() > LONGEST {
                return Ok(Some(Repeats::Inconclusive));
            }
            // Going from one version to the other costs a build, so then several rounds go together.
            let count = if self.suite.command.builds() {
                if has < fewest { fewest - has } else { enough - has }
            } else {
                1
            };
            self.run_rounds(words, program, count, [&mut with, &mut without], cancel)?;

            if with.most_failures() > 0 {
                // A test that needs the others to run first fails alone every time.
                while !is_whole && with.most_failures() == with.runs && with.runs < ROUNDS {
                    self.run_and_count(words, program, 1, &mut with, cancel)?;
                }
                return Ok((is_whole || with.most_failures() < with.runs).then(|| luck.catch()));
            } else if !is_whole && without.fewest_failures() == 0 {
                // A test that only the others upset passes alone every time.
                if without.runs >= ROUNDS {
                    return Ok(None);
                }
            } else if without.fewest_failures() < without.runs {
                luck.is_flaky.store(true, Relaxed);
            }
        }
    }

    /// Both versions run at once where they cannot meet, since each then has its own files and ports.
    fn run_rounds(
        &self,
        words: &[OsString],
        program: &Files,
        count: u32,
        [with, without]: [&mut Tally; 2],
        cancel: &Cancel,
    ) -> Result<()> {
        let suite = &self.suite;
        let mut run_given = || self.run_and_count(words, &Files::new(), count, without, cancel);
        if suite.view.is_copy()
            || suite.options.allow_network
            || suite.options.jobs == Some(1)
            || suite.command.builds()
        {
            self.run_and_count(words, program, count, with, cancel)?;
            return run_given();
        }
        std::thread::scope(|scope| {
            let given = scope.spawn(run_given);
            let patched = self.run_and_count(words, program, count, with, cancel);
            given.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(patched)
        })
    }

    fn run_and_count(
        &self,
        words: &[OsString],
        program: &Files,
        count: u32,
        tally: &mut Tally,
        cancel: &Cancel,
    ) -> Result<()> {
        // Where no test is named, the command as a whole is the test.
        let unnamed = BTreeSet::from([String::new()]);
        let wanted = Some(&self.standard.wanted).filter(|it| !it.is_empty()).unwrap_or(&unnamed);
        for _ in 0..count {
            let run = self.suite.run(words, program, self.cpu(), None, cancel)?;
            let verdict = self.standard.judge(&run);
            let fixed = verdict.progress.as_ref().map(|it| &it.fixed);
            for id in wanted {
                let is_mended = verdict.passed() || fixed.is_some_and(|it| it.contains(id));
                *tally.failures.entry(id.clone()).or_default() += u32::from(!is_mended);
            }
            tally.runs += 1;
        }
        Ok(())
    }
}
