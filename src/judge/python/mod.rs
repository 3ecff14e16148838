//! Judges Python tasks. The tests run inside the sandbox, in the Python harness beside this file.
//! This module sends the harness a request, and turns its report, or the lack of one, into a
//! verdict.

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::outputs::OutputRule;
use super::{Judge, Program, flaw, nonce, streams};
use crate::error::{Blame, Error, Result};
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Finished, Python};
use crate::task::{Dialect, Task, TaskTests};

const HARNESS: [(&str, &str); 6] = [
    ("restitch_values", include_str!("restitch_values.py")),
    ("restitch_trace", include_str!("restitch_trace.py")),
    ("restitch_tally", include_str!("restitch_tally.py")),
    ("restitch_unittest", include_str!("restitch_unittest.py")),
    ("restitch_asserts", include_str!("restitch_asserts.py")),
    ("restitch_harness", include_str!("restitch_harness.py")),
];

#[derive(Serialize)]
struct HarnessRequest<'a> {
    nonce: &'a str,
    code: &'a str,
    stub: &'a str,
    after_stub: bool,
    entry: Option<&'a str>,
    dialect: Dialect,
    /// None for a program that runs as `__main__`.
    tests: Option<&'a TaskTests>,
    seconds: f64,
    #[serde(flatten)]
    scope: HarnessScope,
}

#[derive(Clone, Copy, Default, Serialize)]
struct HarnessScope {
    /// How many tests to run, if not all.
    first: Option<usize>,
    /// The index of a test to trace line by line. The harness then reports values, not a verdict.
    traced: Option<usize>,
}

/// The last report that the harness wrote during a run.
#[derive(Default, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum HarnessReport {
    Passed {
        tests: String,
    },
    Failed {
        outcome: Outcome,
        failure: Failure,
        share: f64,
        tests: String,
    },
    Traced {
        values: String,
    },
    /// A progress report from a slow program, which shows where it was if it never finishes.
    Running {
        failure: Failure,
        share: f64,
        tests: String,
    },
    BadTask {
        cause: String,
    },
    MissingModule {
        name: String,
    },
    #[default]
    Silent,
}

pub fn check(
    judge: &Judge<'_>,
    task: &Task,
    program: &Program,
    tests: &TaskTests,
    first: Option<usize>,
) -> Result<Verdict> {
    let limits = judge.limits;
    if let TaskTests::Streams(cases) = tests {
        return streams::check(cases, OutputRule::of(task.dialect), limits, |input| {
            match run(judge, task, program, None, input, HarnessScope::default())? {
                (finished, HarnessReport::Failed { outcome, failure, .. }) => {
                    Ok((finished, Some((outcome, failure))))
                }
                (finished, _) => Ok((finished, None)),
            }
        });
    }
    let (finished, report) =
        run(judge, task, program, Some(tests), "", HarnessScope { first, traced: None })?;
    match report {
        HarnessReport::Passed { tests } if finished.end == End::Exited(0) => {
            Ok(Verdict { tests, ..Verdict::pass() })
        }
        HarnessReport::Failed { outcome, failure, share, tests } => {
            Ok(Verdict { tests, ..failure.verdict(outcome, share) })
        }
        HarnessReport::Running { failure, share, tests } => {
            Ok(Verdict { tests: tests + "F", ..failure.cut_short(&finished, limits, share) })
        }
        HarnessReport::Passed { .. } | HarnessReport::Traced { .. } | HarnessReport::Silent => {
            Ok(Failure::default().cut_short(&finished, limits, 0.0))
        }
        HarnessReport::BadTask { cause } => Err(flaw(task, cause)),
        HarnessReport::MissingModule { name } => Err(Error::Environment(format!(
            "task {} needs the Python module {name}; install it for the python3 on PATH",
            task.id
        ))),
    }
}

/// Traces the values of variables during the first test that failed. This is a separate run,
/// because tracing is slow enough to change a verdict.
pub fn trace(
    judge: &Judge<'_>,
    task: &Task,
    program: &Program,
    tests: &TaskTests,
    verdict: &Verdict,
) -> Result<Option<String>> {
    let Some(failed) = verdict.tests.find('F') else { return Ok(None) };
    let (tests, stdin) = match tests {
        TaskTests::Streams(cases) => (None, cases.get(failed).map_or("", |case| &case.input)),
        tests => (Some(tests), ""),
    };
    Ok(
        match run(
            judge,
            task,
            program,
            tests,
            stdin,
            HarnessScope { first: None, traced: Some(failed) },
        )? {
            (_, HarnessReport::Traced { values }) if !values.is_empty() => Some(values),
            _ => None,
        },
    )
}

fn run(
    judge: &Judge<'_>,
    task: &Task,
    program: &Program,
    tests: Option<&TaskTests>,
    stdin: &str,
    scope: HarnessScope,
) -> Result<(Finished, HarnessReport)> {
    let find = || Python::find(judge.sandbox, &HARNESS, judge.limits, &judge.cancel);
    let python = judge.python.get_or_init(find).as_ref().map_err(Error::clone)?;
    let nonce = &nonce();
    let request = HarnessRequest {
        nonce,
        code: &program.code,
        stub: &task.stub,
        after_stub: program.after_stub,
        entry: task.entry.as_deref(),
        dialect: task.dialect,
        tests,
        seconds: judge.limits.cpu.as_secs_f64(),
        scope,
    };
    let request =
        serde_json::to_vec(&request).or_environment(|| "cannot describe a task to Python")?;
    let (finished, channel) = python.run(&request, stdin.as_bytes(), &judge.cancel)?;
    let read = |line: &[u8]| serde_json::from_slice(line.strip_prefix(nonce.as_bytes())?).ok();
    Ok((finished, channel.rsplit(|byte| *byte == b'\n').find_map(read).unwrap_or_default()))
}
