//! The probe's own reports, which have a line of JSON for each [`ProbeRecord`].

use std::collections::{HashMap, VecDeque};

use serde::Deserialize;

use crate::testing::objects::LiveFrame;
use crate::testing::results::{CoveredLines, PythonSession, Results, TestOutcome, TestResult};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ProbeRecord {
    /// A runner has started. A Python runner also says how it was started.
    Begin(Option<PythonSession>),
    Test(TestResult),
    /// The lines that a test ran, from a process that does not report the test's result.
    Trace {
        id: String,
        lines: CoveredLines,
    },
    /// The members of a kind of object, which frames refer to by its id.
    Kind {
        id: String,
        members: Vec<String>,
    },
    Frame(LiveFrame),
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
            ProbeRecord::Trace { id, lines } => results.traces.push((id, lines)),
            ProbeRecord::Kind { id, members } => _ = results.objects.kinds.insert(id, members),
            ProbeRecord::Frame(frame) => results.objects.frames.push(frame),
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

/// Moves the lines that workers have reported to the tests that ran them. Tests that share an id
/// take the traces with that id in turn.
pub fn attach_traces(results: &mut Results) {
    let mut traces = HashMap::<_, VecDeque<_>>::new();
    for (id, lines) in results.traces.drain(..) {
        traces.entry(id).or_default().push_back(lines);
    }
    for test in results.tests.iter_mut().filter(|it| it.outcome != TestOutcome::Skipped) {
        if let Some(lines) = traces.get_mut(&test.id).and_then(VecDeque::pop_front) {
            test.lines = lines;
        }
    }
}
