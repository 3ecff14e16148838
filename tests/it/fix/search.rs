//! What the loop asks for, and what it makes of the replies.

use std::path::Path;
use std::process::Command;

use restitch::internals::project::Project;
use restitch::{Prompt, Request};

use super::{Played, SHAPES, UNITTEST, open, options, play, shapes, tree};
use crate::scripted::prompt;

/// Applies the verified patch with `git apply`, to a tree that must be untouched until then.
fn git_apply(folder: &Path, project: &Project, played: &Played) {
    let winner = played.findings.winners()[0];
    let patch = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&patch, project.editable().diff(winner.candidate.as_ref().unwrap())).unwrap();
    assert!(
        Command::new("git")
            .arg("apply")
            .arg(patch.path())
            .current_dir(folder)
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn the_suspect_function_alone_is_rewritten_and_the_diff_applies() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    let played =
        play(&project, 4000, &|_| "\n    return w * h\n\narea(1, 2)\n```\nThat fixes it.".into());
    assert!(
        prompt(&played.requests[0]).contains("result = area(3, 4)"),
        "the failing test is shown"
    );
    let repair = played.requests.iter().find(|request| request.path.len() == 3).unwrap();
    assert_eq!(
        repair.reply_prefix,
        "```python\ndef area(w, h):\n    \"\"\"Width times height.\"\"\""
    );
    assert!(matches!(repair.prompt, Prompt::After(..)));
    assert_eq!(played.judged, 1, "equal repairs are tested once");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    git_apply(folder.path(), &project, &played);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("shapes.py")).unwrap(),
        SHAPES.replace("w + h\n", "w * h\n")
    );
}

#[test]
fn any_other_text_file_is_rewritten_whole_and_keeps_its_habits() {
    let folder = tree(&[("my conf/app.ini", b"\xef\xbb\xbf; caf\xe9\r\nport = 80\r\nhost = a")]);
    let project = open(
        folder.path(),
        "my conf/app.ini",
        &["grep", "-q", "8080", "my conf/app.ini"],
        &options(),
    );
    assert!(!project.counts_tests());
    let played = play(&project, 4000, &|_| "; caf\u{fffd}\nport = 8080\nhost = a\n```".into());
    git_apply(folder.path(), &project, &played);
    assert_eq!(
        std::fs::read(folder.path().join("my conf/app.ini")).unwrap(),
        b"\xef\xbb\xbf; caf\xe9\r\nport = 8080\r\nhost = a"
    );
}

#[test]
fn it_goes_deeper_from_partial_progress_and_mends_two_functions() {
    let folder = shapes(&SHAPES.replace("2 * (w + h)", "w - h"));
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    let script = |request: &Request| {
        let body = if request.reply_prefix.contains("def area") { "w * h" } else { "2 * (w + h)" };
        format!("\n    return {body}\n```")
    };
    let played = play(&project, 4000, &script);
    assert!(played.findings.winners()[0].path.len() > 2);
    git_apply(folder.path(), &project, &played);
}

#[test]
fn the_budget_is_never_overrun_even_by_replies_that_never_end() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    for budget in [0, 50, 130, 700] {
        let report = play(&project, budget, &|_| "\n    w += 1".repeat(500)).findings;
        assert!(report.cost.generated_tokens as usize <= budget && report.winners().is_empty());
        assert_eq!(report.rewrites() == 0, Some(budget) < report.least_budget);
    }
}

#[test]
fn an_unchanged_program_is_not_tested_and_the_best_failure_is_the_lead() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    let script = |request: &Request| {
        format!("\n    return {}\n```", if request.path == [0, 0] { "w - h" } else { "w + h" })
    };
    let played = play(&project, 800, &script);
    let lead = played.findings.lead().unwrap().verdict.as_ref().unwrap();
    assert!(lead.message.contains("-1 != 12") && lead.share == 0.5);
}

#[test]
fn a_file_too_long_to_rewrite_is_refused_not_cut() {
    let folder = tree(&[("data.txt", "line\n".repeat(1000).as_bytes())]);
    let played = play(
        &open(folder.path(), "data.txt", &["false"], &options()),
        100_000,
        &|_| unreachable!(),
    );
    assert!(played.findings.notes[0].contains("`data.txt` needs a context of"));
}
