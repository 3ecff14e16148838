//! The probe's report on pytest, unittest and mocha: a line of JSON for each [`ProbeRecord`].

use serde::Deserialize;

use crate::testing::results::{PythonSession, Results, TestResult};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ProbeRecord {
    /// A runner has started. A Python runner also says how it was started.
    Begin(Option<PythonSession>),
    Test(TestResult),
    /// A runner has ended. `modules` are those that it imported from outside the project.
    End {
        #[serde(default)]
        modules: Vec<String>,
        #[serde(default)]
        stopped_early: bool,
    },
}

/// Reads one report. Tests can write to the file too, so a line that is not a record is ignored.
pub fn read(report: &str, results: &mut Results) {
    let mut running = 0;
    for record in report.lines().flat_map(serde_json::from_str) {
        match record {
            ProbeRecord::Begin(session) => {
                running += 1;
                results.has_runner = true;
                results.sessions.extend(session);
            }
            ProbeRecord::Test(test) => results.tests.push(test),
            ProbeRecord::End { modules, stopped_early } => {
                results.stopped_early |= stopped_early;
                running -= 1;
                results
                    .sessions
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.modules.clone_from(&modules));
            }
        }
    }
    results.is_unfinished |= running > 0;
}
