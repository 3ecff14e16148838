//! What a project's tests make of a candidate.

use restitch::Error;
use restitch::internals::project::Project;
use restitch::internals::sandbox::{Layers, Options};
use restitch::internals::{Candidate, Outcome, Problem, Rewrite, Verdict};

use super::{SHAPE_TESTS, SHAPES, UNITTEST, open, options, shapes, tree};

fn with_area(project: &Project, body: &str) -> Candidate {
    let site = project.sites(&Candidate::default(), project.failure()).remove(0);
    let reply = &format!("```python\ndef area(w, h):\n    {body}\n```");
    project
        .candidate(&Candidate::default(), Rewrite { site: &site, reply, cut_off: false })
        .unwrap()
}

fn check(project: &Project, body: &str) -> Verdict {
    project.check(&with_area(project, body), &Default::default()).unwrap()
}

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
        ("import os; os._exit(0)", Outcome::Error),
        ("import unittest; raise unittest.SkipTest()", Outcome::Error),
    ] {
        assert_eq!(check(&project, body).outcome, outcome, "{body}");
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
        assert!(
            !check(&project, "open('node_modules/x/x.js', 'w').write('no'); return w * h").passed()
        );
    }
    assert_eq!(std::fs::read(folder.path().join("node_modules/x/x.js")).unwrap(), b"");
}

#[test]
fn applying_is_refused_if_the_file_changed_meanwhile() {
    let folder = shapes(SHAPES);
    let (project, path) =
        (open(folder.path(), "shapes.py", &UNITTEST, &options()), folder.path().join("shapes.py"));
    let candidate = with_area(&project, "return w * h");
    std::fs::write(&path, "edited").unwrap();
    assert!(
        matches!(project.editable().apply(&candidate), Err(Error::Input(why)) if why.contains("changed"))
    );
    assert_eq!(std::fs::read(&path).unwrap(), b"edited");
    std::fs::write(&path, SHAPES).unwrap();
    project.editable().apply(&candidate).unwrap();
    assert!(std::fs::read_to_string(&path).unwrap().contains("w * h"));
}
