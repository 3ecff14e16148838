//! What a project's tests make of a candidate.

use restitch::Error;
use restitch::internals::sandbox::{Layers, Options};
use restitch::internals::{Outcome, Patch, Problem, Rewrite};

use super::{SHAPE_TESTS, SHAPES, UNITTEST, check, open, options, shapes, tree, with_body};
use crate::support::{exits, sandbox_options};

#[test]
fn each_way_to_fail_gets_its_verdict() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    for (body, outcome) in [
        ("return w - h", Outcome::WrongAnswer),
        ("return w * h", Outcome::Passed),
        ("return w *", Outcome::SyntaxError),
        ("return w / 0", Outcome::Error),
        ("while True: pass", Outcome::Timeout),
        ("open('test_shapes.py', 'w'); return 12", Outcome::Error),
        ("import os; os._exit(0)", Outcome::Error),
        ("raise __import__('unit' + 'test').SkipTest()", Outcome::Error),
    ] {
        assert_eq!(check(&project, body).outcome, outcome, "{body}");
    }
}

#[test]
#[ignore = "needs pytest"]
fn a_test_that_pytest_counts_twice_when_it_fails_has_to_pass_only_once() {
    let subtests = "    def test_more(self):\n        for h in [3, 4, 5]:\n            with self.subTest(h):\n                self.assertEqual(area(1, h), h)\n";
    let teardown = "import pytest\n@pytest.fixture\ndef late():\n    yield\n    assert area(1, 3) == 3\ndef test_more(late): pass\n";
    for more in [subtests, teardown] {
        let folder =
            tree(&[("shapes.py", SHAPES), ("test_shapes.py", &format!("{SHAPE_TESTS}{more}"))]);
        let project = open(folder.path(), "shapes.py", &["pytest", "-q"], &sandbox_options());
        assert!(check(&project, "return w * h").passed(), "{more}");
        let skips = "if w == 3: raise __import__('unit' + 'test').SkipTest()\n    return w * h";
        assert!(check(&project, skips).message.contains("skipped"), "{more}");
    }
}

#[test]
fn a_pass_that_needs_what_an_earlier_candidate_left_behind_is_no_pass() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    assert!(!check(&project, "open('answer', 'x').write('12'); return 0").passed());
    assert!(
        check(&project, "return int(open('answer').read())").message.contains("FileNotFoundError")
    );
    assert!(!folder.path().join("answer").exists());
}

#[test]
fn a_link_left_in_the_copy_does_not_lead_the_next_candidate_outside() {
    let (folder, outside) = (shapes(SHAPES), tree(&[("kept.txt", b"kept")]));
    let project = open(folder.path(), "shapes.py", &UNITTEST, &options());
    let kept = outside.path().join("kept.txt");
    check(
        &project,
        &format!("import os; os.remove('shapes.py'); os.symlink({kept:?}, 'shapes.py')"),
    );
    assert!(check(&project, "return w * h").passed());
    assert_eq!(std::fs::read(kept).unwrap(), b"kept");
}

#[test]
fn tests_see_ignored_files_and_dependencies_with_namespaces_or_without() {
    let tests = format!(
        "open('made/table.txt').close()\nopen('node_modules/x/x.js').close()\n{SHAPE_TESTS}"
    );
    let folder = tree::<&[u8]>(&[
        (".gitignore", b"made\nnode_modules\n"),
        ("made/table.txt", b""),
        ("node_modules/x/x.js", b""),
        ("shapes.py", SHAPES.as_bytes()),
        ("test_shapes.py", tests.as_bytes()),
    ]);
    for namespaces in [true, false] {
        let options =
            Options { at_most: Some(Layers { landlock: u32::MAX, namespaces }), ..options() };
        let project = open(folder.path(), "shapes.py", &UNITTEST, &options);
        assert!(check(&project, "return w * h").passed());
        assert!(check(&project, "open('node_modules/x/x.js', 'w').write('x'); return 12").passed());
    }
    assert_eq!(std::fs::read(folder.path().join("node_modules/x/x.js")).unwrap(), b"");
}

#[test]
fn applying_is_refused_if_the_file_changed_meanwhile() {
    let folder = shapes(SHAPES);
    let (project, path) =
        (open(folder.path(), "shapes.py", &UNITTEST, &options()), folder.path().join("shapes.py"));
    let patch = with_body(&project, "return w * h").unwrap();
    std::fs::write(&path, "edited").unwrap();
    assert!(
        matches!(patch.apply(folder.path()), Err(Error::Input(why)) if why.contains("changed"))
    );
    assert_eq!(std::fs::read(&path).unwrap(), b"edited");
    std::fs::write(&path, SHAPES).unwrap();
    patch.apply(folder.path()).unwrap();
    assert!(std::fs::read_to_string(&path).unwrap().contains("w * h"));
}

#[test]
fn a_flaky_baseline_is_noticed() {
    // The cache is the one thing that the second run finds changed.
    let test = "import os, unittest\nfrom shapes import *\nclass Test(unittest.TestCase):\n    def test_area(self):\n        self.fail()\n    def test_then(self):\n        os.mkdir(os.environ['GOCACHE'])";
    let folder = tree(&[("shapes.py", SHAPES), ("test_shapes.py", test)]);
    let is_flaky = |folder: &tempfile::TempDir| {
        open(folder.path(), "", &UNITTEST, &options()).notes().iter().any(|it| it.contains("flaky"))
    };
    assert!(is_flaky(&folder) && !is_flaky(&shapes(SHAPES)));
}

#[test]
fn a_slow_suite_runs_whole_only_for_a_program_that_mends_a_failing_test() {
    let slow = "    def test_slow(self):\n        import time; time.sleep(1.1)\n        self.assertEqual(area(0, 0), 0, 'the whole suite')\n";
    let folder =
        tree(&[("shapes.py", SHAPES), ("test_shapes.py", &format!("{SHAPE_TESTS}{slow}"))]);
    let project = open(folder.path(), "", &UNITTEST, &options());
    assert!(!check(&project, "return 11").message.contains("the whole suite"));
    assert!(check(&project, "return 12").message.contains("the whole suite"));
}

#[test]
fn a_helper_that_only_failing_tests_reach_is_suspected_and_an_uncommitted_change_first() {
    let source = "def area(w, h):\n    return times(tidy(w), h)\ndef perimeter(w, h):\n    return 2 * (tidy(w) + h)\ndef tidy(x):\n    return x\ndef times(a, b):\n    return a + b\n";
    let folder = shapes(&source.replace("a + b", "a * b"));
    let suspects = || {
        let project = open(folder.path(), "", &UNITTEST, &options());
        let mut names: Vec<_> = project
            .locations(&Patch::default(), project.failure())
            .into_iter()
            .filter_map(|location| location.function)
            .collect();
        names.dedup();
        names
    };
    let git = |line: &str| {
        exits(0, std::process::Command::new("git").args(line.split(' ')).current_dir(&folder))
    };
    for line in ["init", "add .", "-c user.name=t -c user.email=t@example.com commit -m start"] {
        git(line);
    }
    std::fs::write(folder.path().join("shapes.py"), source).unwrap();
    assert_eq!(suspects()[0], "times");
    git("-c user.name=t -c user.email=t@example.com commit -am bug");
    assert_eq!(suspects()[0], "times");
    std::fs::remove_dir_all(folder.path().join(".git")).unwrap();
    assert_eq!(suspects(), ["area", "times", "tidy", "perimeter"]);
}

#[test]
fn a_rewrite_that_touches_a_test_in_the_same_file_is_no_candidate() {
    let source = "for LIMIT in [undefined]: pass\n\ndef test_limit():\n    assert LIMIT == 3\n\ntest_limit()\n";
    let folder = tree(&[("limit.py", source)]);
    let project = open(folder.path(), "", &["python3", "limit.py"], &options());
    let location = &project.locations(&Patch::default(), project.failure())[0];
    let rewritten = |code: String| {
        project.candidate(
            &Patch::default(),
            Rewrite { location, reply: &format!("```\n{code}```"), cut_off: false },
        )
    };
    assert!(rewritten(source.replace("undefined", "3")).is_some());
    assert!(rewritten(source.replace("undefined", "4").replace("== 3", "== 4")).is_none());
}
