//! Tests that replaying a recorded workload does the work that the recording implies, and that its
//! drafts cannot use tokens from later in the recording.

use restitch::Cost;
use restitch::internals::bench::{Workload, replay};
use restitch::internals::engine::Techniques;

use super::fake::{Fake, NO_DRAFTS, PLAIN};

fn cost(lines: &str, techniques: Techniques) -> Cost {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines).unwrap();
    let workload = Workload::read(file.path()).unwrap();
    replay(Box::new(Fake::new(500, 128)), &workload, techniques, &Default::default(), drop).unwrap()
}

#[test]
fn each_switch_adds_the_rows_that_its_technique_saves() {
    let task = r#"{"prompt": [0, 1, 2], "branches": [[3, 4, 5, 0], [3, 4, 1], [11]]}"#;
    let rows = |techniques| {
        let cost = cost(&format!("\u{feff}{task}\r\n\r\n{task}\r\n"), techniques);
        assert_eq!((cost.generated_tokens, cost.steps), (16, 8));
        cost.computed_tokens / 2
    };
    assert_eq!(rows(NO_DRAFTS), 3 + 3);
    assert_eq!(rows(Techniques { twins: false, ..NO_DRAFTS }), 3 + 5);
    assert_eq!(rows(PLAIN), 9 + 5);
}

#[test]
fn forks_leave_a_prompt_that_was_read_once() {
    let task = r#"{"prompt": [0, 1, 2, 3, 4, 5], "read": 3,
        "forks": [{"at": 3, "token": 9, "ids": [7, 8]}, {"at": 4, "token": 9, "ids": [6]}]}"#;
    let cost = cost(task, NO_DRAFTS);
    // The last token of a scored text needs no row, and nor does the last token of a fork.
    assert_eq!((cost.computed_tokens, cost.generated_tokens, cost.steps), (5 + 2 + 1, 3, 3));
}

#[test]
fn a_later_turn_computes_only_what_it_adds_to_the_conversation() {
    let rows = |continues: bool| {
        let first = r#"{"prompt": [0, 1, 2], "branches": [[3, 4], [5, 6, 7]]}"#;
        let second = r#""prompt": [0, 1, 2, 5, 6, 7, 8], "branches": [[9]]"#;
        cost(&format!(r#"{first} {{{second}, "continues": {continues}}}"#), NO_DRAFTS)
            .computed_tokens
    };
    assert_eq!((rows(true), rows(false)), (6 + 2, 6 + 7));
}

#[test]
fn a_task_that_cannot_be_replayed_is_named() {
    for (task, fault) in [
        (r#"{"prompt": [0], "forks": [{"at": 2, "token": 1, "ids": [1]}]}"#, "beyond the end"),
        (r#"{"prompt": [0], "read": 1}"#, "nothing before"),
        (r#"{"prompt": [0], "branch": [[1]]}"#, r#"no "branches""#),
        (r#"{"prompt": [0], "branches": [[]]}"#, "an empty prompt or branch"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, task).unwrap();
        let error = Workload::read(file.path()).err().unwrap().to_string();
        assert!(error.starts_with("task 1 of") && error.contains(fault), "{error}");
    }
}

#[test]
fn a_draft_copies_the_prompt_but_never_the_future() {
    let drafts = Techniques { draft: Some(8), ..NO_DRAFTS };
    assert_eq!(
        cost(r#"{"prompt": [0, 1, 2, 3, 4, 5, 0], "branches": [[1, 2, 3, 4, 5]]}"#, drafts).steps,
        1
    );
    assert_eq!(
        cost(r#"{"prompt": [0], "branches": [[1, 2, 3, 4, 5], [1, 2, 3, 4, 5]]}"#, drafts).steps,
        5
    );
}
