//! Reviewing what `fix` found: `--reject`, `--exit-code`, the question on a terminal, and `report`.

use std::process::Command;

use super::line_model::MockedProject;
use crate::support::{exits, refuses};

pub const CODE: &str = "def fee(count):\n    return count * PRICE\n";
const TESTS: &str = "\
import unittest
from fees import fee

class Test(unittest.TestCase):
    def test_fee(self):
        self.assertEqual(fee(2), 4)
";
const FIX: &str = "--budget 150 -- python3 -m unittest";

pub fn project() -> MockedProject {
    MockedProject::new(&[("fees.py", CODE), ("test_fees.py", TESTS)])
        .answering(&[("PRICE", "count")])
}

#[test]
fn a_rejected_patch_never_returns_and_the_model_hears_why() {
    let project = project();
    refuses(2, &mut project.run(&format!("fix --reject {FIX}")), "left no patch");
    let found =
        exits(4, &mut project.run(&format!("fix --exit-code --json {FIX}"))).json().remove(0);
    assert_eq!(found["review"]["tests"].as_array().unwrap().len(), 1, "{found}");

    project.questions();
    exits(1, &mut project.run(&format!("fix --reject --hint 'It is not a square.' {FIX}")));
    let first = project.questions().remove(0);
    assert!(
        first.contains("count * count") && first.matches("It is not a square.").count() == 1,
        "{first}"
    );
    refuses(
        2,
        &mut project.run(&format!("apply {}", found["ids"][0].as_str().unwrap())),
        "you rejected",
    );

    project.write("fees.py", &format!("import os\n\n\n{CODE}"));
    let project = project.answering(&[("* PRICE", "*count  # Again.")]);
    exits(1, &mut project.run(&format!("fix {FIX}")));
    assert!(project.questions()[0].contains("It is not a square."));

    let project = project.answering(&[("PRICE", "2")]);
    exits(0, &mut project.run(&format!("fix --exit-code --apply {FIX}")));
    refuses(2, &mut project.run(&format!("fix --reject {FIX}")), "has been applied");
}

/// Runs `fix` on a terminal, and types each answer once its question has appeared.
fn typing(project: &MockedProject, flags: &str, answers: &[&str], status: i32) -> String {
    const TERMINAL: &str = r#"
import os, pty, signal, sys
signal.alarm(300)
answers, screen = sys.argv[1].splitlines(), b""
child, terminal = pty.fork()
if child == 0:
    os.execv(sys.argv[2], sys.argv[2:])
try:
    while shown := os.read(terminal, 65536):
        sys.stdout.buffer.write(shown)
        screen += shown
        if screen.endswith((b"[l] ", b"with it? ")):
            os.write(terminal, answers.pop(0).encode() + b"\n")
except OSError:
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) + 100 * len(answers))
"#;
    let fix = project.run(&format!("fix {flags} {FIX}"));
    let mut command = Command::new("python3");
    command.args(["-c", TERMINAL, &answers.join("\n")]).arg(fix.get_program()).args(fix.get_args());
    for (name, value) in fix.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    exits(status, command.current_dir(&project.folder)).out
}

#[test]
fn on_a_terminal_the_user_is_asked_what_to_do_with_the_patch() {
    let project = project();
    assert!(!typing(&project, "--json", &[], 0).contains("[a]pply"));
    assert!(typing(&project, "--exit-code", &["what", "l"], 4).contains("`restitch apply"));
    // A patch that is passed over may be offered by a later run.
    assert!(typing(&project, "", &["n"], 1).contains("writes the patch before"));
    assert_eq!(project.read("fees.py"), CODE);
    typing(&project, "--exit-code", &["a"], 0);
    assert_eq!(project.read("fees.py"), CODE.replace("PRICE", "count"));

    project.write("fees.py", CODE);
    typing(&project, "", &["r", "Too steep."], 1);
    assert!(project.questions().iter().any(|it| it.contains("Too steep.")));
    exits(1, &mut project.run(&format!("fix {FIX}")));
}

#[test]
fn the_report_is_brief_and_numbers_candidates_as_the_verbose_log_does() {
    let body = String::from_iter((0..30).map(|at| format!("    count += {at}\n")));
    let project = project();
    project.write("fees.py", &format!("def fee(count):\n{body}    return -1\n"));
    let verbose = exits(1, &mut project.run(&format!("fix --verbose {FIX}"))).err;
    let [brief, whole] = ["report", "report --all"].map(|it| exits(0, &mut project.run(it)).out);
    assert!(brief.lines().count() < 90 && whole.lines().count() > 200, "{brief}");
    let shown = Vec::from_iter(whole.split("\n\n").filter(|it| it.starts_with("candidate ")));
    let tested = Vec::from_iter(shown.iter().filter(|it| !it.contains(": not tested")));
    assert!(tested.len() > 10 && tested.iter().all(|it| verbose.contains(**it)));
}
