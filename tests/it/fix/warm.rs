//! Verdicts from a fork of a warm interpreter.

use restitch::internals::sandbox::Options;
use restitch::internals::{Outcome, Problem};

use super::{SHAPE_TESTS, SHAPES, UNITTEST, open, tree, with_body};

fn agrees_with_the_command(command: &[&str]) {
    super::on_each_host(|options| agrees_on(options, command));
}

fn agrees_on(options: &Options, command: &[&str]) {
    let folder = tree(&[("shapes.py", SHAPES), ("test_shapes.py", SHAPE_TESTS), ("data", "12")]);
    let project = open(folder.path(), "", command, options);
    assert!(project.is_warm());
    // Each leaves something behind that would change the next verdict, if it outlived its fork.
    for (body, passes) in [
        ("import math; math.left = 12; return 0", false),
        ("import math; return getattr(math, 'left', 1)", false),
        ("return w * h", true),
        ("open('made', 'x').close(); open('data', 'w').close(); return 0", false),
        ("open('made', 'x').close(); return int(open('data').read())", true),
        ("import os; os.remove('data'); return 0", false),
        ("return int(open('data').read())", true),
        ("return w - h", false),
        ("import os; os._exit(0)", false),
        ("return h * w", true),
    ] {
        let candidate = with_body(&project, body).unwrap();
        let warm = project.test(&candidate, &Default::default()).unwrap();
        let cold = project.test_cold(&candidate, &Default::default()).unwrap();
        assert_eq!((warm.passed(), warm.outcome), (passes, cold.outcome), "{body}");
    }
    let test = |body| project.test(&with_body(&project, body).unwrap(), &Default::default());
    assert_eq!(test("while True: pass").unwrap().outcome, Outcome::Timeout);
    assert!(test("return w * h").unwrap().passed(), "a hang leaves the interpreter fit for use");
}

#[test]
fn unittest() {
    agrees_with_the_command(&UNITTEST);
}

#[test]
#[ignore = "needs pytest"]
fn pytest() {
    agrees_with_the_command(&["pytest", "-q"]);
}
