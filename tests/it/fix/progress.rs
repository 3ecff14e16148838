//! Patches that mend only some failures: leads, and `--only`.

use restitch::internals::project::ProjectRequest;
use restitch::internals::search::Strategy;
use restitch::internals::workspace::Store;

use super::{
    SHAPES, UNITTEST, changes, check, open, options, project_request, search, shapes, try_open,
};
use crate::model::tiny;
use crate::support::{exits, refuses};

const BELIEF: &str = "height.\"\"\"\n    return w * h\n```";

fn two_bugs() -> tempfile::TempDir {
    shapes(&SHAPES.replace("2 * (w + h)", "0"))
}

#[test]
fn a_lead_names_the_tests_that_it_mends_and_apply_writes_it() {
    let (folder, home) = (two_bugs(), tempfile::tempdir().unwrap());
    let apply = || {
        let mut command = tiny::command(home.path());
        command.args(["apply", "--lead", "-C"]).arg(folder.path());
        command
    };
    refuses(2, &mut apply(), "no lead");
    let project = open(folder.path(), "", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 400, &[BELIEF]);
    let (_, program, verdict) = findings.lead(project.failure()).unwrap();
    let tests = verdict.progress.as_ref().unwrap();
    assert!(project.patches().is_empty() && tests.broken.is_empty());
    assert!(tests.fixed.iter().eq(["test_shapes.Test.test_area"]), "{tests:?}");
    assert!(tests.still_failing.iter().eq(["test_shapes.Test.test_perimeter"]));

    let root = folder.path().canonicalize().unwrap();
    let store = Store::open(&home.path().join("restitch/projects"), &root).unwrap();
    store.save(&[], Some(program), None).unwrap();
    exits(0, &mut apply());
    assert!(std::fs::read_to_string(root.join("shapes.py")).unwrap().contains("w * h"));
}

#[test]
fn mending_one_test_and_breaking_another_is_no_progress() {
    let source = "def area(w, h):\n    return 14\n\nperimeter = area\n";
    let folder = shapes(source);
    let project = open(folder.path(), "", &UNITTEST, &options());
    assert!(!check(&project, "return 12").improves_on(project.failure()));
}

#[test]
fn only_the_chosen_failures_must_be_mended() {
    let folder = two_bugs();
    let only = |part: &str| {
        let project_request = ProjectRequest {
            only: vec![part.into()],
            ..project_request(folder.path(), &[], &UNITTEST)
        };
        try_open(project_request, &options())
    };
    let project = only("test_area").unwrap();
    search(Strategy::Forks, &project, 400, &[BELIEF]);
    assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
    let error = only("test_volume").err().unwrap().to_string();
    assert!(error.contains("test_volume") && error.contains("test_perimeter"), "{error}");
}
