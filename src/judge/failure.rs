//! Formats a test failure in the same way for every language. The message gives the test, its
//! input, and the expected and actual values, or else the error and its line.

use serde::Deserialize;

use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Finished, Limits};
use crate::source::clip;

const VALUE_CHARS: usize = 400;
const ERROR_CHARS: usize = 1600;

/// What is known of a failure. A part that is not known is left out of the message.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Failure {
    pub test: Option<String>,
    pub input: Option<String>,
    pub expected: Option<String>,
    pub actual: Option<String>,
    pub error: Option<String>,
}

impl Failure {
    pub fn error(error: impl Into<String>) -> Self {
        Self { error: Some(error.into()), ..Self::default() }
    }

    pub fn verdict(&self, outcome: Outcome, share: f64) -> Verdict {
        let parts = [
            ("Failed test:", &self.test),
            ("Input:", &self.input),
            ("Expected:", &self.expected),
            ("Actual:", &self.actual),
        ];
        let parts = parts.iter().filter_map(|(label, value)| {
            let value = clip(value.as_ref()?.trim_end(), VALUE_CHARS);
            Some(format!("{label}{}{value}", if value.contains('\n') { '\n' } else { ' ' }))
        });
        let error = self.error.iter().map(|error| clip(error.trim(), ERROR_CHARS));
        Verdict {
            share,
            ..Verdict::fail(outcome, parts.chain(error).collect::<Vec<_>>().join("\n"))
        }
    }

    /// The verdict on a run that ended before its tests finished. `self` describes the test or step
    /// that was running at the time.
    pub fn cut_short(mut self, finished: &Finished, limits: Limits, share: f64) -> Verdict {
        let (outcome, how) = match finished.end {
            End::Timeout if finished.elapsed > limits.wall => {
                (Outcome::Timeout, format!("was still waiting after {:?}", limits.wall))
            }
            end @ End::Timeout => {
                (Outcome::Timeout, format!("{end} (the limit is {:?})", limits.cpu))
            }
            end @ End::Memory => {
                (Outcome::Memory, format!("{end} (the limit is {} MiB)", limits.memory >> 20))
            }
            end @ (End::OutputLimit | End::DiskLimit) => (Outcome::OutputLimit, end.to_string()),
            End::Exited(0) => (Outcome::Error, "exited before the tests had finished".into()),
            _ if ran_out_of_memory(finished) => (Outcome::Memory, finished.summary()),
            _ => (Outcome::Error, finished.summary()),
        };
        let place = self.error.map(|place| format!("\n{place}")).unwrap_or_default();
        self.error = Some(format!("The program {how}{place}"));
        self.verdict(outcome, share)
    }
}

/// Whether the program's runtime reported a failed allocation before the sandbox's memory limit
/// stopped it.
fn ran_out_of_memory(finished: &Finished) -> bool {
    let said = String::from_utf8_lossy(&finished.stderr);
    ["std::bad_alloc", "OutOfMemoryError", "out of memory", "memory allocation of"]
        .iter()
        .any(|sign| said.contains(sign))
}
