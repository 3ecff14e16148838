//! The edit search plans for the speed of the model and the number of testers.

use std::sync::Arc;

use restitch::Generator;
use restitch::internals::project::Project;
use restitch::internals::search::{Method, Pace, Prompts, Search, Strategy, Want};
use restitch::internals::{Problem, Verdict};

use super::{open, options, tree};
use crate::mock_model::mock_model;

/// A project that has no quick way to test a candidate, and a function with many possible edits.
fn project() -> (super::Opened, tempfile::TempDir) {
    let sum = Vec::from_iter((1..30).map(|it| format!("    n = n + {it}\n"))).concat();
    let source = format!("def total(n):\n{sum}    return n\n");
    let folder =
        tree(&[("lib.py", &*source), ("test_lib.py", "import lib\nassert lib.total(0) == 1\n")]);
    (open(folder.path(), "lib.py", &["python3", "test_lib.py"], &options()), folder)
}

/// Runs a search in which every edit fails. Returns the most tests that it wanted at once, and the
/// tokens that it had generated before its tenth test.
fn plan(project: &Arc<Project>, pace: &str) -> (usize, u64) {
    let pace: Pace = pace.parse().unwrap();
    let method =
        Method { pace: Some(pace), budget: Some(1500), ..Method::for_project(Strategy::Forks) };
    let (prompts, model) = (Prompts::load("default").unwrap(), &mut mock_model(&[]));
    let problem: Arc<dyn Problem> = project.clone();
    let mut search = Search::new("fix", problem, &method, &prompts);
    let (mut widest, mut tested, mut early_tokens, mut paths) = (0, 0, 0, Vec::new());
    while let Some(wants) = search.wants(model).unwrap() {
        widest = widest.max(wants.iter().filter(|it| matches!(it, Want::Judge(..))).count());
        for want in wants {
            match want {
                Want::Write { request, .. } => {
                    paths.push((request.path.clone(), model.submit(*request).unwrap()))
                }
                Want::Judge(attempt, mode) => {
                    let failure = Verdict { is_provisional: false, ..project.failure().clone() };
                    search.judged(attempt, mode, failure);
                    tested += 1;
                }
                _ => {}
            }
        }
        for reply in model.step().unwrap() {
            early_tokens += if tested < 10 { reply.cost.generated_tokens } else { 0 };
            let path = &paths.iter().find(|it| it.1 == reply.ticket).unwrap().0;
            search.replied(path, reply, model).unwrap();
        }
    }
    (widest, early_tokens)
}

#[test]
fn a_batch_has_a_test_for_each_tester() {
    let (project, _folder) = project();
    let [few, many] = ["50x2", "50x16"].map(|pace| plan(&project, pace).0);
    assert!(few <= 8 && many == 16, "{few} {many}");
}

#[test]
fn a_fast_model_writes_more_before_time_is_spent_on_tests() {
    let (project, _folder) = project();
    let [slow, fast] = ["1x2", "3200x2"].map(|pace| plan(&project, pace).1);
    assert!(slow < fast, "{slow} {fast}");
}

#[test]
fn an_engine_is_timed_once() {
    let mut model = mock_model(&[]);
    let (rate, cost) = (model.tokens_per_second().unwrap().unwrap(), model.cost());
    assert!(rate > 0.0 && rate.is_finite() && cost.steps == 2, "{rate} {cost:?}");
    assert_eq!((model.tokens_per_second().unwrap(), model.cost()), (Some(rate), cost));
}
