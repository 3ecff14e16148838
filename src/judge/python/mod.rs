//! Python tasks. The tests run in the harness beside this file, inside the sandbox; this side sends
//! it a request and turns its report, or its silence, into a verdict.

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::{Judge, Program, nonce, streams};
use crate::error::{Blame, Error, Result};
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{End, Finished, Python};
use crate::task::{Task, Tests};

const HARNESS: [(&str, &str); 4] = [
    ("restitch_values", include_str!("restitch_values.py")),
    ("restitch_tally", include_str!("restitch_tally.py")),
    ("restitch_asserts", include_str!("restitch_asserts.py")),
    ("restitch_harness", include_str!("restitch_harness.py")),
];

#[derive(Serialize)]
struct Request<'a> {
    nonce: &'a str,
    code: &'a str,
    stub: &'a str,
    after_stub: bool,
    entry: Option<&'a str>,
    /// None for a program that runs as `__main__`.
    tests: Option<&'a Tests>,
    seconds: f64,
}

/// The harness's latest word on a run.
#[derive(Default, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Report {
    Passed,
    Failed {
        outcome: Outcome,
        failure: Failure,
        share: f64,
    },
    /// Where a slow program was, in case it never gets further.
    Running {
        failure: Failure,
        share: f64,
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

pub fn check(judge: &Judge<'_>, task: &Task, program: &Program, tests: &Tests) -> Result<Verdict> {
    let limits = judge.limits;
    if let Tests::Streams(cases) = tests {
        return streams::check(cases, limits, |input| {
            match run(judge, task, program, None, input)? {
                (finished, Report::Failed { outcome, failure, .. }) => {
                    Ok((finished, Some((outcome, failure))))
                }
                (finished, _) => Ok((finished, None)),
            }
        });
    }
    let (finished, report) = run(judge, task, program, Some(tests), "")?;
    match report {
        Report::Passed if finished.end == End::Exited(0) => Ok(Verdict::pass()),
        Report::Failed { outcome, failure, share } => Ok(failure.verdict(outcome, share)),
        Report::Running { failure, share } => Ok(failure.cut_short(&finished, limits, share)),
        Report::Passed | Report::Silent => Ok(Failure::default().cut_short(&finished, limits, 0.0)),
        Report::BadTask { cause } => Err(Error::Input(format!("task {}: {cause}", task.id))),
        Report::MissingModule { name } => Err(Error::Environment(format!(
            "task {} needs the Python module {name}; install it for the python3 on PATH",
            task.id
        ))),
    }
}

fn run(
    judge: &Judge<'_>,
    task: &Task,
    program: &Program,
    tests: Option<&Tests>,
    stdin: &str,
) -> Result<(Finished, Report)> {
    let find = || Python::find(judge.sandbox, &HARNESS, judge.limits, &judge.cancel);
    let python = judge.python.get_or_init(find).as_ref().map_err(Error::clone)?;
    let nonce = &nonce();
    let request = Request {
        nonce,
        code: &program.code,
        stub: &task.stub,
        after_stub: program.after_stub,
        entry: task.entry.as_deref(),
        tests,
        seconds: judge.limits.cpu.as_secs_f64(),
    };
    let request =
        serde_json::to_vec(&request).or_environment(|| "cannot describe a task to Python")?;
    let (finished, channel) = python.run(&request, stdin.as_bytes(), &judge.cancel)?;
    let read = |line: &[u8]| serde_json::from_slice(line.strip_prefix(nonce.as_bytes())?).ok();
    Ok((finished, channel.rsplit(|byte| *byte == b'\n').find_map(read).unwrap_or_default()))
}
