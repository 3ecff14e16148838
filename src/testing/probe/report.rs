//! The probe's report on pytest, unittest and mocha: a line of JSON for each [`Record`].

use serde::Deserialize;

use crate::testing::results::{Results, Session, Test};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// A runner has begun. Python's say how.
    Begin(Option<Session>),
    Test(Test),
    /// It has come to its end, having imported these from outside the project.
    End {
        #[serde(default)]
        modules: Vec<String>,
        #[serde(default)]
        stopped_early: bool,
    },
}

/// Tests can write here too, so a line that is not ours is passed over.
pub fn read(report: &str, results: &mut Results) {
    let mut running = 0;
    for record in report.lines().flat_map(serde_json::from_str) {
        match record {
            Record::Begin(session) => {
                (running, results.has_runner) = (running + 1, true);
                results.sessions.extend(session);
            }
            Record::Test(test) => results.tests.push(test),
            Record::End { modules, stopped_early } => {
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
