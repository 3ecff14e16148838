//! The runs that a candidate must get through to become a patch.

use super::suite::Run;
use super::{Project, lock, runner};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Candidate, Outcome, Verdict};
use crate::sandbox::End;
use crate::source::clip;

impl Project {
    /// The failing tests first, and the whole suite only for a program that mends one of them.
    pub(super) fn test(&self, program: &Candidate, cancel: &Cancel) -> Result<Run> {
        let run = |words| self.suite.run(words, program, self.standard.cpu, cancel);
        if let Some(focused) = &self.standard.focused {
            let mut run = run(focused)?;
            let fails_as_before = run.report.failed.is_superset(&self.baseline.report.failed)
                && run.report.tally.is_some_and(|it| {
                    Some(it.failed) >= self.baseline.report.tally.map(|it| it.failed)
                });
            if fails_as_before {
                run.report.tally = self.baseline.report.tally;
            }
            if run.end != End::Exited(0)
                && (fails_as_before
                    || run.end == End::Timeout
                    || runner::is_syntax_error(&run.output))
            {
                return Ok(run);
            }
        }
        run(&self.suite.command.words)
    }

    fn passes_check(&self, program: &Candidate, cancel: &Cancel) -> Result<bool> {
        let Some(check) = &self.check else { return Ok(true) };
        match self.suite.run(check, program, 10 * self.standard.cpu, cancel)? {
            Run { end: End::Exited(126 | 127), output, .. } => Err(Error::Environment(format!(
                "--check cannot run; check its spelling and PATH. It said:\n{}",
                clip(&output, 600)
            ))),
            run => Ok(run.end == End::Exited(0)),
        }
    }

    /// For a program that has passed once: the user's check, then its shrunken patch in clean copies.
    pub(super) fn verify(&self, program: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        if !self.passes_check(program, cancel)? {
            return Ok(Verdict {
                share: 0.99,
                ..Verdict::fail(
                    Outcome::WrongAnswer,
                    "The tests pass, but a further check fails. Make the code right for every input.",
                )
            });
        }
        let works = |smaller: &Candidate| {
            Ok(self.standard.judge(&self.test(smaller, cancel)?).passed()
                && self.passes_check(smaller, cancel)?)
        };
        let patch = self.patch(program).shrink(works)?;
        let is_known = || lock(&self.patches).iter().any(|(_, known)| *known == patch);
        for _ in 0..if is_known() { 0 } else { self.standard.passes } {
            let verdict = self.study(
                program,
                &self.suite.run_clean(&patch.candidate(), self.standard.cpu, cancel)?,
            );
            if !verdict.passed() {
                return Ok(verdict);
            }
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
}
