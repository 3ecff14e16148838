//! What a search makes of a ranker's guesses.

use std::sync::Arc;

use restitch::Error;
use restitch::internals::project::ProjectRequest;
use restitch::internals::search::{ProposerKind, Strategy};
use restitch::internals::{Edit, Guess, Listing, Location, Patch, Problem, Rank};

use super::{Opened, UNITTEST, changes, options, project_request, search, shapes, try_open};

/// It is sure that each `-` is to be a `*`, and that each `+` is right. It fails on code with `?` in it.
#[derive(Debug)]
struct Multiplier;

impl Rank for Multiplier {
    fn guesses(&self, Listing { code, .. }: &Listing) -> restitch::Result<Vec<Guess>> {
        let guess = |(at, sign)| Guess {
            edit: Edit { span: at..at + 1, replacement: "*".into() },
            evidence: if sign == "-" { 30.0 } else { 0.01 },
        };
        match code.contains('?') {
            true => Err(Error::Environment("the ranker failed".into())),
            false => Ok(code.match_indices(['-', '+']).map(guess).collect()),
        }
    }

    fn digest(&self) -> String {
        "multiplier".into()
    }
}

/// Both tests go through `times`, and only the failing one through ten other functions.
fn source() -> String {
    let helper = |it| format!("def step{it}(x):\n    y = x + 0\n    return y\n\n");
    let calls = String::from_iter((0..10).map(|it| format!("    step{it}(w)\n")));
    String::from_iter((0..10).map(helper))
        + "def times(a, b):\n    b = b + 0\n    return a - b\n\n"
        + &format!("def area(w, h):\n{calls}    return times(w, h)\n\n")
        + "def perimeter(w, h):\n    return 14 + times(0, 0)\n"
}

fn open(folder: &std::path::Path, ranker: Option<Arc<dyn Rank>>) -> restitch::Result<Opened> {
    try_open(ProjectRequest { ranker, ..project_request(folder, &[], &UNITTEST) }, &options())
}

#[test]
fn a_function_that_coverage_passes_over_becomes_a_suspect_and_is_mended_with_no_token() {
    let folder = shapes(&source());
    let (plain, ranked) = (
        open(folder.path(), None).unwrap(),
        open(folder.path(), Some(Arc::new(Multiplier))).unwrap(),
    );
    let [before, after] = [&plain, &ranked].map(|it| it.locations(&Patch::default(), it.failure()));
    assert!(before.iter().all(|it| it.function.as_deref() != Some("times")));
    let times = after.iter().find(|it| it.function.as_deref() == Some("times")).unwrap();
    let is_likelier = |it: &&Location| it.weight > times.weight;
    assert!(after.iter().filter(is_likelier).all(|it| it.function.as_deref() == Some("area")));
    assert!(times.lines[2] == 1.0 && times.lines[1] < 0.1, "{:?}", times.lines);

    let findings = search(Strategy::Forks, &ranked, 2000, &["???"]);
    assert_eq!(changes(&ranked), ["-    return a - b", "+    return a * b"]);
    let winner = findings.attempts.iter().find(|it| it.is_confirmed).unwrap();
    assert_eq!((winner.proposer, findings.cost.computed_tokens), (Some(ProposerKind::Ranker), 0));
}

#[test]
fn a_ranker_that_fails_is_not_passed_over() {
    let folder = shapes(&source().replace("a - b", "a - b  # ?"));
    let refusal = open(folder.path(), Some(Arc::new(Multiplier))).map(drop);
    assert_eq!(refusal, Err(Error::Environment("the ranker failed".into())));
}

#[test]
fn where_the_fix_is_known_no_function_is_passed_over() {
    let folder = shapes(&source());
    let project_request =
        ProjectRequest { is_fault_known: true, ..project_request(folder.path(), &[], &UNITTEST) };
    let project = try_open(project_request, &options()).unwrap();
    let locations = project.locations(&Patch::default(), project.failure());
    let functions =
        std::collections::HashSet::<_>::from_iter(locations.iter().flat_map(|it| &it.function));
    assert_eq!(functions.len(), 13);
}
