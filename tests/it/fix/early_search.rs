//! On a slow suite, the search starts while the baseline is running. Its patch meets the same rules.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::line_model::MockedProject;
use super::{SHAPE_TESTS, SHAPES};
use crate::support::json_lines;

/// What one `fix --apply` did.
struct Repair {
    events: Vec<Value>,
    notes: String,
    source: String,
}

impl Repair {
    /// The baseline fails `test_area`, and then waits until the whole command has run on a patch. Only
    /// then does it run a last test, whose body is `later`.
    fn of(source: &str, later: &str) -> Self {
        Self::unless_interrupted(source, later, false)
    }

    /// If `is_interrupted`, `fix` gets Ctrl-C in place of the signal to go on.
    fn unless_interrupted(source: &str, later: &str, is_interrupted: bool) -> Self {
        let signals = tempfile::tempdir().unwrap();
        let signal = signals.path().join("go-on");
        let tests = format!(
            "import os, time\n{SHAPE_TESTS}
    def test_waits(self):
        while area(3, 4) != 12 and not os.path.exists({signal:?}):
            time.sleep(0.1)

    def test_written_last(self):
        {later}
"
        );
        let files = [("shapes.py", source), ("test_shapes.py", &tests), ("log.txt", "")];
        let project = MockedProject::new(&files).answering(&[
            ("w + h", "w * h"),
            ("n + 2", "n * 2"),
            ("extra = 0", "extra = 5"),
        ]);
        let flags =
            format!("--apply --events --jobs 2 --time-limit 120 --allow-read {:?}", signals.path());
        let mut command = project.run(&format!("fix {flags} -- python3 -m unittest"));
        let events = tempfile::NamedTempFile::new().unwrap();
        command.env("RESTITCH_LOG", "restitch::testing=debug");
        let mut fix =
            command.stdout(events.reopen().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = String::new();
        for line in BufReader::new(fix.stderr.take().unwrap()).lines().map(Result::unwrap) {
            if line.contains(WHOLE_RUN) && is_interrupted {
                kill_process(Pid::from_child(&fix), Signal::INT).unwrap();
            } else if line.contains(WHOLE_RUN) {
                std::fs::write(&signal, "").unwrap();
            }
            notes += &(line + "\n");
        }
        fix.wait().unwrap();
        assert!(notes.contains("searching while the other tests run"), "{notes}");
        let events = json_lines(&std::fs::read_to_string(events).unwrap());
        Self { events, notes, source: project.read("shapes.py") }
    }

    fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|it| it["kind"] == kind).collect()
    }
}

/// What the debug log says when a run of the whole command has ended.
const WHOLE_RUN: &str = "is_whole=true";

#[test]
fn the_last_run_may_end_before_the_baseline_does_and_is_not_repeated() {
    let repair = Repair::of(SHAPES, "open('log.txt', 'w').write('this file is not a test')");
    assert_eq!(repair.source, SHAPES.replacen("w + h", "w * h", 1), "{}", repair.notes);
    assert_eq!(repair.notes.matches(WHOLE_RUN).count(), 2, "{}", repair.notes);
    let kinds = Vec::from_iter(repair.events.iter().map(|it| &it["kind"]));
    assert_eq!(kinds[..3], ["first_failure", "baseline", "model"]);
    assert!(repair.of_kind("baseline").iter().map(|it| &it["passing"]).eq([3]));
}

#[test]
fn a_patch_that_breaks_a_test_which_had_not_run_yet_is_not_verified() {
    let repair = Repair::of(SHAPES, "self.assertEqual(area(1, 2), 3)");
    assert!(!repair.source.contains("w * h"), "{}", repair.notes);
    let is_break = |it: &&Value| it["message"].as_str().unwrap().contains("2 != 3");
    assert!(repair.of_kind("verdict").iter().any(is_break), "{}", repair.notes);
}

#[test]
fn a_later_failure_gets_a_second_search_and_the_tokens_of_both_are_counted() {
    let source = format!("{SHAPES}\n\ndef double(n):\n    return n + 2\n");
    let repair = Repair::of(&source, "self.assertEqual([double(5), double(7)], [10, 14])");
    let right = source.replacen("w + h", "w * h", 1).replace("n + 2", "n * 2");
    assert_eq!(repair.source, right, "{}", repair.notes);
    let tokens = |it: &Value| it["cost"]["generated_tokens"].as_u64().unwrap();
    let of_replies: u64 = repair.of_kind("reply").into_iter().map(tokens).sum();
    let of_explanation = 10;
    assert_eq!(tokens(repair.of_kind("result")[0]), of_replies + of_explanation);
}

#[test]
fn a_rival_must_pass_the_later_failures_too() {
    let source = SHAPES.replacen("return w + h", "extra = 0\n    return w + h + extra", 1);
    // The early search cannot tell these two apart, so it chooses the right one in one of the cases.
    for (square, right, wrong) in [(25, "w * h", "extra = 5"), (15, "extra = 5", "w * h")] {
        let later = format!("self.assertEqual(area(5, 5), {square})");
        let repair = Repair::of(&source, &later);
        assert!(repair.source.contains(right), "{}", repair.notes);
        let has_passed =
            |it: &&Value| it["outcome"] == "passed" && it["diff"].to_string().contains(wrong);
        assert!(repair.of_kind("verdict").iter().any(has_passed), "{}", repair.notes);
        assert!(!repair.of_kind("result")[0]["also_passing"].to_string().contains(wrong));
    }
}

#[test]
fn a_patch_whose_baseline_never_ends_is_only_a_lead() {
    let repair = Repair::unless_interrupted(SHAPES, "pass", true);
    assert_eq!(repair.source, SHAPES);
    let result = repair.events.last().unwrap();
    assert!(result["lead"].to_string().contains("w * h"), "{result}");
    assert!(repair.notes.contains("not the whole suite"), "{}", repair.notes);
    assert!(repair.of_kind("baseline").is_empty() && !repair.of_kind("verdict").is_empty());
}
