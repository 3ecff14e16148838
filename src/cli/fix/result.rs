//! What `fix` prints at the end.

use std::io::IsTerminal;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::events;
use super::live::listed;
use crate::cli::output::{self, counted};
use crate::error::{Error, Result};
use crate::problem::{Candidate, Problem};
use crate::project::{Patch, Project};
use crate::report::outcome;
use crate::run::Findings;

/// How the result is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Diff,
    Json,
    Event,
}

impl Form {
    fn emit(self, object: Value) -> Result<()> {
        match self {
            Self::Diff => Ok(()),
            Self::Json => output::json(&object),
            Self::Event => events::emit("result", object),
        }
    }
}

/// Says why there is no patch. That nothing could even be tried is an error.
pub fn apology(
    findings: &Findings,
    budget: usize,
    is_interrupted: bool,
    is_late: bool,
) -> Result<String> {
    let attempts = counted(findings.rewrites(), "attempt");
    Ok(match (findings.least_budget, findings.notes.first()) {
        _ if is_interrupted => format!(
            "stopped after {attempts}; your files are unchanged. Run the command again to start over"
        ),
        _ if is_late => format!("not fixed after {attempts}; try a higher --time-limit"),
        (Some(least), _) if budget < least => format!(
            "not fixed: one repair needs about {least} tokens; raise --budget from {budget}"
        ),
        (_, Some(why)) if findings.rewrites() == 0 => return Err(Error::Input(why.clone())),
        _ => format!(
            "not fixed after {attempts}; try a --hint, a higher --budget, another --seed or a larger --model"
        ),
    })
}

/// The time ran out before the search could start.
pub fn too_late(form: Form) -> Result<ExitCode> {
    output::note(
        "not fixed: --time-limit ran out before the model had loaded and the tests had run",
    );
    form.emit(object("not_fixed", &[], &Findings::default())).map(|()| ExitCode::FAILURE)
}

fn object(status: &str, diffs: &[Vec<u8>], findings: &Findings) -> Value {
    let diffs: Vec<_> = diffs.iter().map(|diff| String::from_utf8_lossy(diff)).collect();
    json!({ "status": status, "diff": diffs.first(), "patches": diffs, "ids": [], "explanation": null, "lead": null, "tests": null, "also_passing": [], "warnings": [], "verified_by": null, "resident": false, "attempts": findings.rewrites(), "cost": findings.cost })
}

pub fn print(
    project: &Project,
    patches: &[(Candidate, Patch)],
    findings: &Findings,
    is_resident: bool,
    form: Form,
) -> Result<()> {
    let explanation = |program: &Candidate| {
        let written = findings.attempts.iter().filter(|it| it.candidate.as_ref() == Some(program));
        written.map(|it| it.explanation.as_str()).find(|words| !words.is_empty())
    };
    let diffs: Vec<_> = patches.iter().map(|(_, patch)| project.diff(patch)).collect();
    let lead = findings.lead(project.failure()).filter(|_| patches.is_empty());
    let winner = patches.first().and_then(|(program, _)| {
        findings.attempts.iter().find(|it| it.candidate.as_ref() == Some(program))
    });
    let tests =
        winner.or(lead.map(|it| it.0)).and_then(|it| it.verdict.as_ref()?.progress.as_ref());
    let offered = patches.iter().map(|(_, patch)| patch.clone());
    let offered = offered.chain(lead.map(|(_, program, _)| project.patch(program)));
    let warnings = Vec::from_iter(offered.map(|patch| project.warnings(&patch)));
    let lead = lead
        .map(|(attempt, program, verdict)| (project.show(program), verdict, &attempt.explanation));
    let rivals =
        findings.rivals().into_iter().filter(|_| !patches.is_empty()).map(|it| project.patch(it));
    let rivals: Vec<_> = rivals
        .filter(|rival| patches.iter().all(|(_, patch)| patch != rival))
        .map(|it| String::from_utf8_lossy(&project.diff(&it)).into_owned())
        .collect();
    let (verified_by, proof) = match (project.is_partial(), project.counts_tests()) {
        (true, _) if project.runs_every_test() => {
            ("tests", "the chosen tests pass and no other breaks")
        }
        (true, _) => (
            "tests",
            "the chosen tests pass, and so does each that the command ran and passed before",
        ),
        (_, true) => ("tests", "every test passes"),
        _ => ("exit_status", "the test command exits with 0"),
    };
    let status = if project.failure().passed() {
        output::note("the tests pass already; nothing to fix");
        "already_passing"
    } else if patches.is_empty() {
        "not_fixed"
    } else {
        output::note(format!("fixed: {proof}, from a clean start too"));
        "fixed"
    };
    if patches.iter().any(|(_, patch)| patch.within(project.subfolder()).is_none()) {
        output::note(format!("the diff's paths start at {}", project.root().display()));
    }
    for (number, warnings) in (1..).zip(&warnings) {
        let which = if patches.len() > 1 { format!("candidate {number}: ") } else { String::new() };
        warnings.iter().for_each(|warning| output::note(format!("{which}{warning}")));
    }
    if !rivals.is_empty() {
        let others = if rivals.len() == 1 {
            "1 other patch passes".into()
        } else {
            format!("{} other patches pass", rivals.len())
        };
        output::note(format!(
            "{others} too, with different code, so the tests do not settle what is right; --candidates {} shows them",
            rivals.len() + patches.len()
        ));
    }
    if form != Form::Diff {
        if diffs.iter().any(|diff| str::from_utf8(diff).is_err()) {
            output::note(
                "the diff is not UTF-8, so the JSON's copy will not apply; use `restitch apply`, or drop --json",
            );
        }
        let mut object = object(status, &diffs, findings);
        (object["verified_by"], object["explanation"]) = (
            verified_by.into(),
            patches.first().and_then(|(program, _)| explanation(program)).into(),
        );
        object["lead"] = lead.map(|(diff, verdict, words)| json!({ "diff": diff, "explanation": words, "outcome": verdict.outcome, "message": verdict.message, "share": verdict.share, "reasons": verdict.doubts })).into();
        object["tests"] =
            tests.map(|it| json!({ "fixed": it.fixed, "still_failing": it.still_failing })).into();
        object["ids"] = patches.iter().map(|(_, patch)| patch.id()).collect();
        object["also_passing"] = rivals.into();
        object["warnings"] = json!(warnings.first().unwrap_or(&Vec::new()));
        object["resident"] = is_resident.into();
        return form.emit(object);
    }
    if let Some((diff, verdict, _)) = lead {
        let what = match tests {
            _ if verdict.passed() => {
                "this passed the tests once, and there was no time to verify it".into()
            }
            _ if !verdict.doubts.is_empty() => {
                format!(
                    "this passes the tests, but is only a lead. {}",
                    verdict.doubts.join(" ").trim_end_matches('.')
                )
            }
            Some(tests) if tests.breaks_nothing() && project.runs_every_test() => {
                format!("progress: this mends {} and breaks nothing", listed(&tests.fixed))
            }
            Some(tests) => format!(
                "progress: this mends {}, but it may break tests that a failure kept from running",
                listed(&tests.fixed)
            ),
            None => format!("the best lead, which still fails ({})", outcome(verdict)),
        };
        output::note(format!("{what}:\n{}", diff.replace("\r\n", "\n").trim_end()));
    }
    if let Some(tests) = tests.filter(|it| !it.still_failing.is_empty()) {
        output::note(format!("still failing: {}", listed(&tests.still_failing)));
    }
    for (number, ((program, _), diff)) in (1..).zip(patches.iter().zip(&diffs)) {
        let heading = (patches.len() > 1).then(|| format!("candidate {number}:"));
        heading
            .into_iter()
            .chain(explanation(program).map(|words| format!("the model says: {words}")))
            .for_each(output::note);
        // A pipe gets one patch, since it could not apply several.
        match std::io::stdout().is_terminal() {
            true => coloured(diff)?,
            false if number == 1 => output::result(diff)?,
            false => output::note(String::from_utf8_lossy(diff).replace("\r\n", "\n").trim_end()),
        }
    }
    Ok(())
}

fn coloured(diff: &[u8]) -> Result<()> {
    String::from_utf8_lossy(diff).lines().try_for_each(|line| {
        let styled = console::style(output::printable(line));
        let styled = match line.as_bytes() {
            [b'+', ..] => styled.green(),
            [b'-', ..] => styled.red(),
            [b'@', ..] => styled.cyan(),
            _ => styled,
        };
        output::result(format!("{styled}\n"))
    })
}
