//! What the loop asks for, and what it makes of the replies.

use restitch::internals::project::ProjectRequest;
use restitch::{Prompt, Request};

use super::{
    SHAPE_TESTS, SHAPES, UNITTEST, git_apply, open, options, play, play_for, project_request,
    shapes, tree, try_open,
};
use crate::scripted::{Scripted, prompt};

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
    let repair = played.requests.iter().find(|request| request.path == [0, 0]).unwrap();
    assert_eq!(
        repair.reply_prefix,
        "```python\ndef area(w, h):\n    \"\"\"Width times height.\"\"\""
    );
    let (mut model, mut findings) =
        (Scripted::new(&|_| "It added.\n\nAnd".into()), played.findings);
    let (before, winner) = (findings.cost.generated_tokens, project.patches().remove(0).0);
    findings.explain(&winner, ("", ""), &mut model, 4000, &Default::default()).unwrap();
    assert!(
        matches!(model.requests[0].prompt, Prompt::After(..))
            && findings.cost.generated_tokens == before + 11
    );
    assert!(findings.attempts.iter().any(|attempt| attempt.explanation == "It added."));
    assert_eq!(played.judged, 1, "equal repairs are tested once");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    git_apply(folder.path(), &project);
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
    play(&project, 4000, &|_| "; caf\u{fffd}\nport = 8080\nhost = a\n```".into());
    git_apply(folder.path(), &project);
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
    assert!(played.findings.attempts.iter().find(|it| it.passed()).unwrap().path.len() > 2);
    git_apply(folder.path(), &project);
}

#[test]
fn the_budget_is_never_overrun_even_by_replies_that_never_end() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    for budget in [0, 50, 130, 700] {
        let report = play(&project, budget, &|_| "\n    w += 1".repeat(500)).findings;
        assert!(report.cost.generated_tokens as usize <= budget && project.patches().is_empty());
        assert_eq!(report.rewrites() == 0, Some(budget) < report.least_budget);
    }
}

#[test]
fn an_attempt_that_is_no_better_than_the_users_code_is_no_lead() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    let script = |request: &Request| {
        format!("\n    return {}\n```", if request.path == [0, 0] { "w - h" } else { "w + h" })
    };
    let played = play(&project, 800, &script);
    let mut verdicts = played.findings.attempts.iter().filter_map(|it| it.verdict.as_ref());
    assert!(verdicts.any(|it| it.message.contains("-1 != 12") && it.share == 0.5));
    assert!(played.findings.lead(project.failure()).is_none());
}

#[test]
fn a_file_too_long_to_rewrite_is_refused_not_cut() {
    let folder = tree(&[("data.txt", "line ".repeat(1000).as_bytes())]);
    let played = play(
        &open(folder.path(), "data.txt", &["false"], &options()),
        100_000,
        &|_| unreachable!(),
    );
    assert!(played.findings.notes[0].contains("`data.txt` needs a context of"));
}

#[test]
fn two_bugs_in_two_files_are_found_and_fixed_in_one_run() {
    let (area, perimeter) =
        ("def area(w, h):\n    return w + h\n", "def perimeter(w, h):\n    return w - h\n");
    let folder = tree(&[
        ("shapes/__init__.py", "from .a import *\nfrom .p import *\n"),
        ("shapes/a.py", area),
        ("shapes/p.py", perimeter),
        ("test_shapes.py", SHAPE_TESTS),
    ]);
    let project = open(folder.path(), "", &UNITTEST, &options());
    play(&project, 4000, &|it| {
        format!(
            "\n    return {}\n```",
            if it.reply_prefix.contains("def area") { "math.prod([w, h])" } else { "2 * (w + h)" }
        )
    });
    let diff = git_apply(folder.path(), &project);
    assert!(
        diff.contains("+++ b/shapes/a.py\n@@ -1,2 +1,5 @@\n+import math\n+\n+\n")
            && diff.contains("+++ b/shapes/p.py"),
        "{diff}"
    );
}

#[test]
fn the_patch_keeps_only_what_the_tests_need() {
    let folder = shapes(&SHAPES.replace(
        "    return w + h",
        "    # Both are metres.\n    w = abs(w)\n    h = abs(h)\n    return w + h",
    ));
    let project = open(folder.path(), "", &UNITTEST, &options());
    play(&project, 4000, &|_| "\n    w = max(w, -w)\n    h = abs(h)\n    return w * h\n```".into());
    let diff = git_apply(folder.path(), &project);
    assert!(
        diff.lines()
            .skip(2)
            .filter(|line| line.starts_with(['+', '-']))
            .eq(["-    return w + h", "+    return w * h"]),
        "{diff}"
    );
}

#[test]
fn a_long_file_with_no_grammar_is_edited_in_a_window() {
    let script = format!(
        "{}exit_code=1\n{}echo \"run.sh:101: failed\"; exit $exit_code\n",
        ": before\n".repeat(100),
        ": after\n".repeat(100)
    );
    let folder = tree(&[("run.sh", &script)]);
    let project = open(folder.path(), "", &["sh", "run.sh"], &options());
    let played = play(&project, 4000, &|_| {
        format!("{}exit_code=0\n{}```", ": before\n".repeat(12), ": after\n".repeat(12))
    });
    assert!(prompt(&played.requests[0]).matches(": before").count() < 20);
    git_apply(folder.path(), &project);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("run.sh")).unwrap(),
        script.replace("=1", "=0")
    );
}

#[test]
fn with_a_spec_a_missing_file_is_written_and_then_repaired() {
    let folder = tree(&[("test_shapes.py", SHAPE_TESTS)]);
    let project_request = ProjectRequest {
        spec: "Rectangles.".into(),
        hint: "Mind the units.".into(),
        ..project_request(folder.path(), &["shapes.py"], &UNITTEST)
    };
    let project = try_open(project_request, &options()).unwrap();
    let played = play(&project, 4000, &|it| {
        if it.reply_prefix.contains("def area") {
            "\n    return w * h\n```".into()
        } else {
            format!("{SHAPES}```")
        }
    });
    assert!(
        ["Rectangles.", "Mind the units.", "area(3, 4)"]
            .iter()
            .all(|it| prompt(&played.requests[0]).contains(it))
    );
    assert!(git_apply(folder.path(), &project).starts_with("--- /dev/null"));
    assert_eq!(
        std::fs::read_to_string(folder.path().join("shapes.py")).unwrap(),
        SHAPES.replace("w + h\n", "w * h\n")
    );
}

#[test]
fn candidates_differ_and_each_passes_the_check_which_the_model_never_sees() {
    let folder = shapes(SHAPES);
    let check = Some("python3 -c 'from shapes import *; assert area(77, 2) == 154'".into());
    let project = try_open(
        ProjectRequest { check, ..project_request(folder.path(), &[], &UNITTEST) },
        &options(),
    )
    .unwrap();
    let bodies = ["return 12", "return w * h", "# Multiply.\n    return w * h", "return h * w"];
    let count = std::cell::Cell::new(0);
    let played = play_for(2, &project, 4000, &|_| {
        format!("\n    {}\n```", bodies[count.replace(count.get() + 1) % 4])
    });
    let mut added: Vec<_> = project
        .patches()
        .iter()
        .map(|(_, patch)| {
            String::from_utf8(patch.diff())
                .unwrap()
                .lines()
                .rfind(|line| line.starts_with('+'))
                .unwrap()
                .to_owned()
        })
        .collect();
    added.sort();
    assert_eq!(added, ["+    return h * w", "+    return w * h"]);
    assert!(played.requests.iter().all(|request| !prompt(request).contains("77")));
}
