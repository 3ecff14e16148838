//! Prints the report of a `fix`.

use std::io::IsTerminal;

use crate::cli::output::{self, counted, listed};
use crate::cli::review_notes;
use crate::error::{Error, Result};
use crate::report::outcome;
use crate::session::{
    EventRecord, FixReport, FixRequest, FixStatus, LeadPatch, NotFixed, Verification, VerifiedPatch,
};

/// How the result is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Diff,
    Json,
    Event,
}

/// Prints the result on stdout, and the notes about it on stderr. If nothing could even be tried,
/// this prints nothing and returns the reason as an error.
pub fn print(report: &FixReport, request: &FixRequest, form: Form) -> Result<()> {
    note_status(report, request)?;
    note_cautions(report);
    if form != Form::Diff && report.patches.iter().any(|it| str::from_utf8(&it.diff).is_err()) {
        output::note(
            "the diff is not UTF-8, so the JSON's copy will not apply; use `restitch apply`, or drop --json",
        );
    }
    match form {
        Form::Diff => print_diffs(report),
        Form::Json => output::sorted_json(report),
        Form::Event => output::sorted_json(&EventRecord::Result(report)),
    }?;
    if report.status != FixStatus::NotFixed(NotFixed::TimeLimitBeforeSearch) {
        output::cost(&report.cost);
    }
    Ok(())
}

/// Tells the user what they can run next. `dir_flag` is the `-C` that those commands need, if any.
pub fn note_next_steps(report: &FixReport, is_applied: bool, dir_flag: &str) {
    let ids = Vec::from_iter(report.patches.iter().map(|it| it.patch.id()));
    if is_applied && let Some(id) = ids.first() {
        return output::note(format!("applied {id}"));
    }
    for (number, id) in (1..).zip(&ids) {
        let which = if ids.len() == 1 { "it".into() } else { format!("candidate {number}") };
        output::note(format!("`restitch apply {id}{dir_flag}` writes {which}"));
    }
    if let Some(lead) = &report.lead {
        let again = if lead.verdict.doubts.is_empty() {
            ", and the same command goes on from it"
        } else {
            ""
        };
        output::note(format!(
            "`restitch apply --lead {}{dir_flag}` writes it{again}",
            lead.patch.id()
        ));
    }
    if matches!(report.status, FixStatus::NotFixed(_)) && report.attempts > 0 {
        output::note(format!(
            "`restitch report{dir_flag}` shows what was tried, and why it failed"
        ));
    }
}

fn note_status(report: &FixReport, request: &FixRequest) -> Result<()> {
    match &report.status {
        FixStatus::AlreadyPassing if request.hint.is_empty() => {
            output::note("the tests pass already; nothing to fix")
        }
        FixStatus::AlreadyPassing => output::note(
            "the tests pass already, so none of them shows the bug that --hint describes. `fix` needs a test that fails. \
             Any command that exits with an error until the bug is mended will do, such as:\n  \
             restitch fix --hint ... -- python3 -c 'from stats import median; assert median([1, 3]) == 2'",
        ),
        FixStatus::NotFixed(reason) => {
            output::note(describe_failure(reason, report.attempts, report.budget)?)
        }
        FixStatus::Fixed => {
            if report.patches.len() < request.candidates {
                output::note(format!(
                    "found {} of {} candidates; a higher --budget may find more",
                    report.patches.len(),
                    request.candidates
                ));
            }
            if let Some(verification) = report.verification {
                output::note(format!(
                    "fixed: {}, from a clean start too",
                    describe_verification(verification)
                ));
            }
        }
    }
    Ok(())
}

fn describe_failure(reason: &NotFixed, attempts: usize, budget: usize) -> Result<String> {
    let attempts = counted(attempts, "attempt");
    Ok(match reason {
        NotFixed::Interrupted => format!("stopped after {attempts}; your files are unchanged"),
        NotFixed::TimeLimit => format!("not fixed after {attempts}; try a higher --time-limit"),
        NotFixed::TimeLimitBeforeSearch => {
            "not fixed: --time-limit ran out before the model had loaded and the tests had run"
                .into()
        }
        NotFixed::BudgetTooSmall { needed } => format!(
            "not fixed: one repair needs about {needed} tokens; raise --budget from {budget}"
        ),
        NotFixed::NothingTried(why) => return Err(Error::Input(why.clone())),
        NotFixed::StoppedEarly => format!(
            "not fixed after {attempts}, and stopped early since more are unlikely to help; try a --hint, --whole-budget or a larger --model"
        ),
        NotFixed::Exhausted => format!(
            "not fixed after {attempts}; try a --hint, a higher --budget, another --seed or a larger --model"
        ),
    })
}

fn describe_verification(verification: Verification) -> &'static str {
    match verification {
        Verification::AllTests => "every test passes",
        Verification::ChosenTests => "the chosen tests pass and no other breaks",
        Verification::ChosenAndEarlierTests => {
            "the chosen tests pass, and so does each that the command ran and passed before"
        }
        Verification::ExitStatus => "the test command exits with 0",
    }
}

/// Says what the user should know before they accept a patch.
fn note_cautions(report: &FixReport) {
    let count = report.patches.len();
    if let Some(root) = &report.diff_root {
        output::note(format!("the diff's paths start at {}", root.display()));
    }
    for (number, warnings) in (1..).zip(report.warnings()) {
        let which = if count > 1 { format!("candidate {number}: ") } else { String::new() };
        warnings.iter().for_each(|warning| output::note(format!("{which}{warning}")));
    }
    if report.free_lines > 0 {
        let changed = counted(report.changed_lines, "line");
        output::note(format!("the patch changes {changed}, {} for no tokens", report.free_lines));
    }
}

fn print_diffs(report: &FixReport) -> Result<()> {
    if let Some(lead) = &report.lead {
        let what = describe_lead(lead, report);
        output::note(format!("{what}:\n{}", lead.diff.replace("\r\n", "\n").trim_end()));
    }
    if let Some(tests) = report.tests.as_ref().filter(|it| !it.still_failing.is_empty()) {
        output::note(format!("still failing: {}", listed(&tests.still_failing)));
    }
    for (number, patch) in (1..).zip(&report.patches) {
        if report.patches.len() > 1 {
            output::note(format!("candidate {number}:"));
        }
        print_patch(patch, number == 1)?;
    }
    Ok(())
}

/// Prints a patch with the notes for its reviewer. A pipe gets only the first patch, because the
/// program that reads it could not apply several.
pub fn print_patch(patch: &VerifiedPatch, is_first: bool) -> Result<()> {
    if let Some(words) = &patch.explanation {
        output::note(format!("the model says: {words}"));
    }
    let diff = &patch.diff;
    match std::io::stdout().is_terminal() {
        true => coloured(diff)?,
        false if is_first => output::result(diff)?,
        false => output::note(String::from_utf8_lossy(diff).replace("\r\n", "\n").trim_end()),
    }
    review_notes::print(&patch.review);
    Ok(())
}

fn describe_lead(LeadPatch { verdict, .. }: &LeadPatch, report: &FixReport) -> String {
    let before = report.baseline.as_ref().unwrap_or(verdict);
    let counts = format!(
        "going from {} to {}",
        counted(before.failures(), "failing test"),
        verdict.failures()
    );
    match &verdict.progress {
        _ if verdict.passed() => {
            "this passed the tests once, and there was no time to verify it".into()
        }
        _ if !verdict.doubts.is_empty() => format!(
            "this passes the tests, but is only a lead. {}",
            verdict.doubts.join(" ").trim_end_matches('.')
        ),
        _ if before.diagnostics > 0 => {
            format!(
                "progress: before this patch, {}; with it, {}",
                outcome(before),
                outcome(verdict)
            )
        }
        tests
            if verdict.mends_errors_of(before)
                && tests.as_ref().is_none_or(|it| it.fixed.is_empty()) =>
        {
            "progress: this mends errors that hid others, and the tests now fail further on".into()
        }
        Some(tests) if tests.breaks_nothing() && report.runs_every_test => {
            format!("progress: this mends {} and breaks nothing, {counts}", listed(&tests.fixed))
        }
        Some(tests) => format!(
            "progress: this mends {}, but it may break tests that did not run",
            listed(&tests.fixed)
        ),
        None => format!("the best lead, which still fails ({})", outcome(verdict)),
    }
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
