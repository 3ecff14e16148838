//! The runs that a candidate must get through to become a patch, cheapest first.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Validator;
use super::flakiness::Repeats;
use super::oracle::candidate_cpu;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::patch::Patch;
use crate::problem::{Candidate, Outcome, Verdict};
use crate::sandbox::End;
use crate::source::clip;
use crate::sync::lock;
use crate::testing::suite::{Errand, Run};
use crate::workspace::view::Files;

/// How many times the CPU time of an earlier focused run a later one may take, and the least.
const SLOWER: u32 = 6;
const LEAST_CPU: Duration = Duration::from_secs(5);
/// The CPU time for a last try of a candidate that has run out of time.
const PATIENT_CPU: Duration = Duration::from_secs(30);

impl Validator {
    /// The failing tests first, and the whole suite only for a program that mends one of them.
    pub fn try_out(&self, program: &Files, cancel: &Cancel) -> Result<Verdict> {
        if let Some(verdict) = self.turn_down(program, cancel)? {
            return Ok(verdict);
        }
        let verdict = self.try_whole(program, cancel)?;
        if let (Some(warm), Some(progress)) = (&self.warm, &verdict.progress) {
            warm.learn(&self.suite, &progress.broken, cancel)?;
        }
        Ok(verdict)
    }

    /// The whole suite, for a program that a shortcut or the time limit has turned down.
    pub fn try_again(&self, program: &Files, is_patient: bool, cancel: &Cancel) -> Result<Verdict> {
        let cpu = if is_patient { PATIENT_CPU.max(self.cpu()) } else { self.cpu() };
        let run = self.suite.run(&self.suite.command.words, program, cpu, None, cancel)?;
        let verdict = self.judge(&run);
        if verdict.passed() || verdict.progress.is_some() && verdict.improves_on(&self.failure) {
            self.shortcuts_mislead.store(true, Ordering::Relaxed);
            let mut cpu = lock(&self.cpu);
            *cpu = candidate_cpu(&self.suite, run.elapsed).max(*cpu);
        }
        Ok(Verdict { is_provisional: !is_patient && self.may_need_more_time(&run), ..verdict })
    }

    pub(super) fn cpu(&self) -> Duration {
        *lock(&self.cpu)
    }

    /// The limit comes from tests that failed, perhaps long before their end. The user's own limit is final.
    fn may_need_more_time(&self, run: &Run) -> bool {
        run.end == End::Timeout
            && self.baseline.end != End::Timeout
            && self.suite.options.timeout.is_none()
    }

    pub(super) fn run_whole(&self, program: &Files, cancel: &Cancel) -> Result<Run> {
        self.suite.run(&self.suite.command.words, program, self.cpu(), None, cancel)
    }

    pub fn try_whole(&self, program: &Files, cancel: &Cancel) -> Result<Verdict> {
        let run = self.run_whole(program, cancel)?;
        let is_provisional = self.may_need_more_time(&run) && self.cpu() < PATIENT_CPU;
        Ok(Verdict { is_provisional, ..self.judge(&run) })
    }

    /// The verdict on a program that a run of a few tests shows to be no better. It is provisional,
    /// since those tests may need what the others do first.
    fn turn_down(&self, program: &Files, cancel: &Cancel) -> Result<Option<Verdict>> {
        if self.shortcuts_mislead.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let warm = self.warm.as_ref().map(|warm| warm.run(&self.suite, program, cancel));
        let (run, tried) =
            match (warm.transpose()?.flatten().zip(self.warm.as_ref()), &self.standard.focused) {
                (Some((run, warm)), _) => (run, &warm.failing),
                (None, Some(words)) => {
                    (self.run_focused(words, program, cancel)?, &self.standard.wanted)
                }
                (None, None) => return Ok(None),
            };
        let failed = run.results.failed();
        let broken: BTreeSet<_> = &failed - &self.baseline.results.failed();
        let is_lost = run.end == End::Timeout || run.is_syntax_error();
        if run.is_green() || !(is_lost || failed.is_superset(tried) || !broken.is_empty()) {
            return Ok(None);
        }
        // The tests that were left out are taken to go as they did.
        let lost = broken.len() as f64 / self.standard.before.required.len().max(1) as f64;
        let share = if is_lost { 0.0 } else { (self.failure.share - lost).max(0.0) };
        let is_provisional = match run.end {
            End::Timeout => self.may_need_more_time(&run),
            _ => {
                !run.is_syntax_error()
                    && run.results.tests.len() < self.baseline.results.tests.len()
            }
        };
        Ok(Some(self.localizer.with_test(Verdict {
            share,
            is_provisional,
            ..self.standard.judge_part(&run)
        })))
    }

    /// Only a candidate's own build shows how long one takes. From then on a hang is cut short.
    fn run_focused(
        &self,
        words: &[std::ffi::OsString],
        program: &Files,
        cancel: &Cancel,
    ) -> Result<Run> {
        let usual = *lock(&self.focused_time);
        let cpu = usual.map_or(self.standard.cpu, |usual| {
            LEAST_CPU.max(SLOWER * usual).min(self.standard.cpu)
        });
        let run = self.suite.run(words, program, cpu, None, cancel)?;
        if run.results.has_runner && !run.results.is_unfinished {
            *lock(&self.focused_time) = usual.max(Some(run.elapsed));
        }
        Ok(run)
    }

    fn passes_check(&self, program: &Files, cancel: &Cancel) -> Result<bool> {
        let Some(check) = &self.check else { return Ok(true) };
        match self.suite.run(check, program, 20 * self.cpu(), None, cancel)? {
            Run { end: End::Exited(126 | 127), output, .. } => Err(Error::Environment(format!(
                "--check cannot run; check its spelling and PATH. It said:\n{}",
                clip(&output, 600)
            ))),
            run => Ok(run.end == End::Exited(0)),
        }
    }

    /// For a program that has passed once: the user's check, and then every rule on its shrunken patch.
    pub fn verify(&self, program: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        let patch = self.localizer.index.patch(program);
        if !self.passes_check(&patch.files(), cancel)? {
            return Ok(Verdict {
                share: 0.99,
                ..Verdict::fail(
                    Outcome::WrongAnswer,
                    "The tests pass, but a further check fails. Make the code right for every input.",
                )
            });
        }
        let removed = self.removed_statements(&patch.files());
        let shrunken = patch.shrink(|smaller| {
            // Leaving out a new line must not turn a replacement into a removal.
            Ok(self.removed_statements(smaller).is_subset(&removed)
                && self.try_out(smaller, cancel)?.passed()
                && self.passes_check(smaller, cancel)?)
        })?;
        let verdict = self.accept(program, &shrunken, cancel)?;
        // A flaky test may have let the shrinking take out a line that is needed.
        if verdict.outcome == Outcome::WrongAnswer && self.luck.is_flaky() && shrunken != patch {
            return self.accept(program, &patch, cancel);
        }
        Ok(verdict)
    }

    /// Keeps `patch` as what `program` came to, unless it is known, doubtful, lucky or fails from a clean start.
    fn accept(&self, program: &Candidate, patch: &Patch, cancel: &Cancel) -> Result<Verdict> {
        let is_among = |patches: &[(Candidate, Patch)]| patches.iter().any(|(_, it)| it == patch);
        let repeated =
            || Verdict::fail(Outcome::NoCode, "It comes to a patch that has been found already.");
        if is_among(&lock(&self.patches)) {
            return Ok(repeated());
        }
        let files = &patch.files();
        if let Some(doubt) = self.doubt(files, cancel)? {
            return Ok(self.doubtful(doubt));
        }
        match self.repeat(files, cancel)? {
            Repeats::Convincing => {}
            Repeats::Lucky => {
                let message = "The tests passed only by luck: they are flaky, and still fail some of the time.";
                return Ok(Verdict {
                    message: message.into(),
                    outcome: Outcome::WrongAnswer,
                    progress: None,
                    ..self.failure.clone()
                });
            }
            Repeats::Inconclusive => {
                return Ok(self.doubtful(
                    "The tests seldom fail without it, so they may pass by luck.".into(),
                ));
            }
        }
        let words = &self.suite.command.words;
        let errand = Errand { words, program: files, cpu: self.cpu(), trace: None, is_clean: true };
        let run = self.suite.run_with(&errand, |_| {}, cancel)?;
        let verdict = self.judge(&run);
        if !verdict.passed() {
            return Ok(Verdict { progress: None, ..verdict });
        } else if let Some(doubt) = self.doubtful_skip(files, &run) {
            return Ok(self.doubtful(doubt));
        }
        self.has_counted.store(!run.results.tests.is_empty(), Ordering::Relaxed);
        let mut patches = lock(&self.patches);
        if is_among(&patches) {
            return Ok(repeated());
        }
        patches.push((program.clone(), patch.clone()));
        Ok(verdict)
    }

    fn doubtful(&self, doubt: String) -> Verdict {
        let message = format!("The tests pass, but the patch cannot be trusted. {doubt}");
        Verdict { share: 0.99, doubts: vec![doubt], ..Verdict::fail(Outcome::Error, message) }
    }
}
