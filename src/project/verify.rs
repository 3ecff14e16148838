//! The runs that a candidate must get through to become a patch, cheapest first.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::suite::{Errand, Run};
use super::view::Files;
use super::{Project, lock};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Candidate, Outcome, Verdict};
use crate::sandbox::End;
use crate::source::clip;

/// How many times the CPU time of an earlier focused run a later one may take, and the least.
const SLOWER: u32 = 6;
const LEAST_CPU: Duration = Duration::from_secs(5);

impl Project {
    /// The failing tests first, and the whole suite only for a program that mends one of them.
    pub(super) fn try_out(&self, program: &Files, cancel: &Cancel) -> Result<Verdict> {
        if let Some(verdict) = self.turn_down(program, cancel)? {
            return Ok(verdict);
        }
        let verdict = self.try_whole(program, cancel)?;
        if let (Some(warm), Some(progress)) = (&self.warm, &verdict.progress) {
            warm.learn(&self.suite, &progress.broken, cancel)?;
        }
        Ok(verdict)
    }

    fn try_whole(&self, program: &Files, cancel: &Cancel) -> Result<Verdict> {
        let words = &self.suite.command.words;
        Ok(self.judge(&self.suite.run(words, program, self.standard.cpu, None, cancel)?))
    }

    /// The verdict on a program that a run of a few tests shows to be no better.
    fn turn_down(&self, program: &Files, cancel: &Cancel) -> Result<Option<Verdict>> {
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
        let lost = broken.len() as f64 / self.standard.required.len().max(1) as f64;
        let share = if is_lost { 0.0 } else { (self.failure.share - lost).max(0.0) };
        Ok(Some(self.with_test(Verdict { share, ..self.standard.judge_part(&run) })))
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
        match self.suite.run(check, program, 20 * self.standard.cpu, None, cancel)? {
            Run { end: End::Exited(126 | 127), output, .. } => Err(Error::Environment(format!(
                "--check cannot run; check its spelling and PATH. It said:\n{}",
                clip(&output, 600)
            ))),
            run => Ok(run.end == End::Exited(0)),
        }
    }

    /// For a program that has passed once: the user's check, then its shrunken patch from a clean start.
    pub(super) fn verify(&self, program: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        let patch = self.patch(program);
        if !self.passes_check(&patch.files(), cancel)? {
            return Ok(Verdict {
                share: 0.99,
                ..Verdict::fail(
                    Outcome::WrongAnswer,
                    "The tests pass, but a further check fails. Make the code right for every input.",
                )
            });
        }
        let patch = patch.shrink(|smaller| {
            Ok(self.try_out(smaller, cancel)?.passed() && self.passes_check(smaller, cancel)?)
        })?;
        let is_known = || lock(&self.patches).iter().any(|(_, known)| *known == patch);
        let (words, files, cpu) = (&self.suite.command.words, &patch.files(), self.standard.cpu);
        let errand = Errand { words, program: files, cpu, trace: None, is_clean: true };
        for _ in 0..if is_known() { 0 } else { self.standard.passes } {
            let run = self.suite.run_with(&errand, |_| {}, cancel)?;
            let verdict = self.judge(&run);
            if !verdict.passed() {
                return Ok(Verdict { progress: None, ..verdict });
            }
            self.has_counted.store(!run.results.tests.is_empty(), Ordering::Relaxed);
        }
        let mut patches = lock(&self.patches);
        if patches.iter().any(|(_, known)| *known == patch) {
            return Ok(Verdict::fail(
                Outcome::NoCode,
                "It comes to a patch that has been found already.",
            ));
        }
        patches.push((program.clone(), patch));
        Ok(Verdict::pass())
    }

    /// The verdict of the user's command alone, for measuring the shortcuts against.
    #[cfg(feature = "internals")]
    pub fn test_cold(&self, program: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        self.try_whole(&self.patch(program).files(), cancel)
    }
}
