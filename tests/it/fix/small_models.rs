//! What helps a small model: names in scope, holes to fill, and stopping early.

use restitch::Prompt;
use restitch::internals::run::Event;
use restitch::internals::search::{ConversationMode, Method, ProposerKind, Strategy};
use restitch::internals::{Patch, Problem};

use super::edits::winner;
use super::{
    SHAPES, UNITTEST, changes, open, options, project_request, repair, search, shapes, try_open,
};
use crate::mock_model::{mock_model, mock_model_with};
use crate::model::infill::infilling_chat;

const SIDES: &str = "import math
from operator import add, mul

from sides import Sides


def _halved(size):
    'As in _halved(4).'
    return size // 2


def area(*lengths):
    sides = Sides(*lengths)
    return sides.wide * sides.wide_again


def perimeter(w, h):
    return 2 * add(w, h) * math.floor(1)
";

fn with_sides(source: &str) -> tempfile::TempDir {
    let folder = shapes(source);
    let class = "class Sides:\n    def __init__(self, w, h):\n        vars(self).update(wide=w, wide_again=w, wide_across=h)\n";
    std::fs::write(folder.path().join("sides.py"), class).unwrap();
    folder
}

#[test]
fn the_scope_has_the_files_names_and_the_members_of_live_objects() {
    let folder = with_sides(SIDES);
    let project = open(folder.path(), "shapes.py::area", &UNITTEST, &options());
    let given = &Patch::default();
    let scope = project.scope(given, &project.locations(given, project.failure())[0]);
    let values = ["Sides", "_halved", "add", "area", "math", "mul", "perimeter"];
    assert_eq!(Vec::from_iter(&scope.values), values);
    assert_eq!(Vec::from_iter(scope.unused.keys()), ["_halved", "mul"]);
    assert!(scope.members["sides"].contains("wide_across") && scope.inspected.contains("sides"));
}

#[test]
fn a_name_that_the_model_never_thinks_of_is_tried_because_it_is_in_scope() {
    let unused =
        SIDES.replace("sides.wide * sides.wide_again", "add(sides.wide, sides.wide_across)");
    for (source, right) in [(SIDES, "sides.wide_across"), (&unused, "mul(")] {
        let folder = with_sides(source);
        let project = open(folder.path(), "shapes.py::area", &UNITTEST, &options());
        let findings = search(Strategy::Forks, &project, 32, &["???"]);
        assert!(changes(&project)[1].contains(right), "{:?}", changes(&project));
        assert_eq!(winner(&findings), Some(ProposerKind::Name));
    }
}

#[test]
fn a_handler_gains_the_exception_that_the_failure_names() {
    let body = "    try:\n        return 1 // (w - 3)\n    except (KeyError, OSError):\n        return w * h\n";
    let folder = shapes(&SHAPES.replace("    return w + h\n", body));
    let project = open(folder.path(), "shapes.py::area", &UNITTEST, &options());
    let method = Method { min_confidence: 0.0, ..Method::for_project(Strategy::Forks) };
    let mut diffs = Vec::new();
    repair(&mut mock_model(&["???"]), method, &project, 32, &mut |event| {
        if let Event::Testing { attempt, .. } = event {
            diffs.extend(attempt.candidate.as_ref().map(|it| project.show(it)));
        }
        Ok(())
    });
    assert!(diffs.iter().any(|it| it.contains("(KeyError, OSError, ZeroDivisionError):")));
}

#[test]
fn a_missing_line_is_written_into_a_gap() {
    let folder = shapes(&SHAPES.replace("    return w + h\n", "    size = w\n    return size\n"));
    let project = open(folder.path(), "shapes.py::area", &UNITTEST, &options());
    let mut model = mock_model_with(
        infilling_chat(),
        262,
        &["\n    return size\n<|fim_middle|> size = size * h"],
    );
    let mut prefixes = Vec::new();
    let method = Method { stop_early: false, ..Method::for_project(Strategy::Forks) };
    let findings = repair(&mut model, method, &project, 4000, &mut |event| {
        if let Event::Asked { request, .. } = event
            && let Prompt::Infill { prefix, .. } = &request.prompt
        {
            prefixes.push(prefix.clone());
        }
        Ok(())
    });
    assert_eq!(changes(&project), ["+    size = size * h"]);
    assert_eq!(winner(&findings), Some(ProposerKind::Infill));
    let has_failure = |it: &String| it.contains("\n# AssertionError");
    assert!(prefixes.iter().all(has_failure) && prefixes.iter().any(|it| it.ends_with("= w\n   ")));
}

#[test]
fn a_hopeless_search_stops_early_unless_it_is_told_to_spend_its_budget() {
    const BUDGET: usize = 8000;
    let folder = shapes(&SHAPES.replace("return w + h", "raise SystemError"));
    for stop_early in [true, false] {
        let project = open(folder.path(), "", &UNITTEST, &options());
        let conversation = ConversationMode::Off;
        let method = Method { stop_early, conversation, ..Method::for_project(Strategy::Forks) };
        let findings =
            repair(&mut mock_model(&["(((("]), method, &project, BUDGET, &mut |_| Ok(()));
        let spent = findings.cost.generated_tokens as usize;
        assert_eq!(
            (findings.has_stopped_early, spent < BUDGET * 3 / 4),
            (stop_early, stop_early),
            "{spent}"
        );
    }
}

#[test]
fn a_search_with_many_equal_suspects_does_not_stop_before_it_has_tried_one() {
    let steps = Vec::from_iter((0..12).map(|at| format!("step{at}")));
    let body = String::from_iter((0..50).map(|at| format!("    w = w + {at} - {at}\n")));
    let functions = String::from_iter(
        steps.iter().flat_map(|it| ["def ", it, "(w):\n", &body, "    return w\n\n"]),
    );
    let calls = format!("return {}(w) + h", steps.join("(0) + "));
    let folder = shapes(
        &(functions
            + &SHAPES.replace("return w + h", "return whole(w, h)")
            + &format!("\ndef whole(w, h):\n    {calls}\n")),
    );
    let steps = Vec::from_iter(steps.iter().map(|it| format!("shapes.py::{it}")));
    let places = Vec::from_iter(steps.iter().map(String::as_str));
    let project = try_open(project_request(folder.path(), &places, &UNITTEST), &options()).unwrap();
    let conversation = ConversationMode::Off;
    let method = Method { conversation, ..Method::for_project(Strategy::Forks) };
    let mut windows_read = 0;
    repair(&mut mock_model(&["???"]), method, &project, 16, &mut |event| {
        let is_long = |it: &str| it.contains("step");
        windows_read +=
            usize::from(matches!(event, Event::Asked { location, .. } if is_long(location)));
        Ok(())
    });
    assert!(windows_read > 0);
}
