//! Each published method asks what its paper asks.

use restitch::internals::run::Visible;
use restitch::internals::search::{Feedback, Method, Strategy};
use restitch::{Prompt, Request};
use serde_json::json;

use super::{Lab, RIGHT, WRONG, coder, doubling, tree_of};
use crate::scripted::prompt;
use crate::support::to_lines;

fn right_if(rule: impl Fn(&[u32]) -> bool) -> impl Fn(&Request) -> String {
    coder(move |request| if rule(&request.path) { RIGHT } else { WRONG }.into())
}

#[test]
fn a_tree_grows_below_failing_programs_only_and_never_steers_its_samples() {
    let lab = Lab::new(&doubling(1));
    let made =
        lab.run("run", &tree_of(2, 2, 2), &right_if(|path| path == [1] || path == [0, 1, 0]));
    let wanted: [&[u32]; 8] =
        [&[0], &[0, 0], &[0, 0, 0], &[0, 0, 1], &[0, 1], &[0, 1, 0], &[0, 1, 1], &[1]];
    assert_eq!(made.paths(), wanted);
    assert!(made.requests.iter().all(|request| request.avoid.is_none()));
    let repair = prompt(made.at(&[0, 1, 0]));
    assert!(repair.contains("double(2) == 4") && repair.contains("It adds, [0, 1]"), "{repair}");

    let (report, attempts) = (lab.report("run"), lab.attempts("run"));
    let tokens = |count: usize| {
        attempts[..count].iter().map(|it| it["generated_tokens"].as_f64().unwrap()).sum::<f64>()
    };
    assert_eq!((&report["solved"], &report["repaired"]), (&json!(1), &json!(1)));
    assert_eq!(
        (&report["tokens_per_repair"], &report["sequential_per_repair"]),
        (&json!(tokens(8)), &json!(tokens(6)))
    );
    assert_eq!(report["repair_success_rate"], 0.25);
}

#[test]
fn a_joint_reply_holds_explanation_and_repair() {
    let lab = Lab::new(&doubling(1));
    let script = |request: &Request| match request.path.len() {
        1 => WRONG.into(),
        _ => format!("It adds.\n```python\ndef double(x):{RIGHT}\n\nDone."),
    };
    let made = lab.run("run", &Method { joint: true, ..tree_of(1, 2, 1) }, &script);
    assert_eq!(made.requests.len(), 3);
    let repair =
        &lab.ask("export run --format self-repair").json()[0]["completions"][0]["repairs"][1];
    assert_eq!((&repair["explanation"], &repair["binary"]), (&json!("It adds."), &json!(true)));
}

#[test]
fn a_second_model_writes_the_feedback_and_is_counted_apart() {
    let lab = Lab::new(&doubling(1));
    let made = lab.run(
        "run",
        &Method { second_model: true, ..tree_of(1, 1, 1) },
        &right_if(|path| path.len() > 1),
    );
    assert!(prompt(&made.second_requests[0]).contains("return x + 1"));
    assert!(prompt(made.at(&[0, 0, 0])).contains("Look again."));
    let report = lab.report("run");
    assert_eq!(report["second_model_cost"]["generated_tokens"], "Look again.".len() + 1);
    assert_eq!(report["cost"]["generated_tokens"], made.cost.generated_tokens);
}

#[test]
fn a_person_writes_on_the_exported_failures() {
    let mut lab = Lab::new(&doubling(2));
    lab.run(
        "first",
        &Method { programs: 2, ..Method::new(Strategy::Resample) },
        &right_if(|_| false),
    );
    let mut failures = lab.ask("export first --format failures").json();
    assert_eq!(failures.len(), 2, "equal programs are listed once");
    failures[1]["feedback"] = "Multiply instead.".into();
    std::fs::write(lab.path("notes.jsonl"), to_lines(&failures)).unwrap();
    lab.sources.feedback = Some(lab.path("notes.jsonl"));
    let made = lab.run("second", &Method { person: true, ..tree_of(1, 1, 2) }, &right_if(|_| true));
    assert_eq!(made.requests.len(), 2);
    assert!(
        made.requests.iter().all(|it| it.task == "T/1" && prompt(it).contains("Multiply instead."))
    );
    assert_eq!(lab.report("second")["repaired"], 1);
}

#[test]
fn a_chain_is_one_conversation_in_each_style_and_ends_at_a_pass() {
    for (feedback, said, unsaid) in [
        (Feedback::Simple, "The code is wrong.", "double(2)"),
        (Feedback::Tests, "double(2) == 4", "line by line"),
        (Feedback::Explain, "Explain the function `double` line by line", "Trace"),
        (Feedback::Trace, "Trace the code", "Explain"),
        (Feedback::Values, "y = -5", "line by line"),
    ] {
        let mut lab = Lab::new(&doubling(1));
        (lab.sources.buggy, lab.setup.values) = (true, feedback == Feedback::Values);
        let script =
            coder(|request| if prompt(request).contains("x + 1") { RIGHT } else { WRONG }.into());
        let made =
            lab.run("run", &Method { feedback, turns: 5, ..Method::new(Strategy::Chain) }, &script);
        let last = made.requests.last().unwrap();
        let heard = prompt(last);
        assert!(
            heard.contains("def middle") && heard.contains(said) && !heard.contains(unsaid),
            "{feedback:?}: {heard}"
        );
        assert!(matches!(last.prompt, Prompt::After(..)) && made.requests.len() <= 4);
        assert_eq!(lab.report("run")["repaired"], 1, "{feedback:?}");
    }
}

#[test]
fn queries_are_reviewed_without_tests_and_the_most_frequent_result_is_kept() {
    let task = json!({ "id": "q", "language": "sql", "database": "pets.db", "statement": "Oldest pet?", "visible_tests": "SELECT 'Rex' AS gold" });
    let lab = Lab::new(&[task]);
    let pets =
        "CREATE TABLE pet (name TEXT, age INT); INSERT INTO pet VALUES ('Rex', 9), ('Tom', 2)";
    rusqlite::Connection::open(lab.path("pets.db")).unwrap().execute_batch(pets).unwrap();
    let script = |request: &Request| match (&request.path[..], request.reply_prefix.is_empty()) {
        ([1, 0], true) => "No.".into(),
        (_, true) => "Yes.".into(),
        ([0] | [1], _) => "SELECT name FROM pet WHERE age = 2\n```".into(),
        (path, _) => format!("SELECT name FROM pet WHERE age > {}\n```", 2 + path[0]),
    };
    let made = lab.run("run", &Method { programs: 3, ..Method::new(Strategy::Chain) }, &script);
    assert!(
        prompt(made.at(&[1, 0])).contains("Tom")
            && made.requests.iter().all(|it| !prompt(it).contains("gold"))
    );
    assert_eq!(lab.report("run")["repaired"], 1, "two of three chains end with Rex");
}

#[test]
fn hidden_tests_reach_neither_a_prompt_nor_the_choice() {
    let mut tasks = doubling(1);
    tasks[0]["hidden_tests"] = "assert double(12345) == 24690".into();
    let lab = Lab::new(&tasks);
    let script = coder(|request| match request.path[..] {
        [0] => WRONG.into(),
        [0, 0, 0] => "\n    return {2: 4, 3: 6}.get(x)\n```".into(),
        _ => RIGHT.into(),
    });
    let made = lab.run("run", &tree_of(1, 1, 2), &script);
    assert!(made.requests.iter().all(|request| !prompt(request).contains("12345")));
    let report = lab.report("run");
    assert_eq!((&report["solved"], &report["tokens_per_repair"]), (&json!(0), &json!(null)));
}

#[test]
fn an_edit_is_made_once_from_the_first_test_even_of_a_program_that_passes_it() {
    let mut lab = Lab::new(&doubling(1));
    lab.setup.visible = Visible::First(1);
    let script =
        coder(|request| if request.path == [0] { "\n    return x + 2\n```" } else { RIGHT }.into());
    let made = lab.run("run", &Method::new(Strategy::Edit), &script);
    let heard = prompt(made.at(&[0, 0]));
    assert!(
        made.requests.len() == 2
            && heard.contains("passes the example")
            && !heard.contains("double(3)")
    );
    assert_eq!(lab.report("run")["repaired"], 1);
}

#[test]
fn a_translation_shows_the_original() {
    let mut lab = Lab::new(&doubling(1));
    let original = json!({ "task_id": "CPP/0", "language": "cpp", "reference": "int twice(int x) { return 2 * x; }", "visible_tests": "int main() {}" });
    std::fs::write(lab.path("cpp.jsonl"), to_lines([&original])).unwrap();
    lab.sources.originals = Some(lab.path("cpp.jsonl"));
    let made = lab.run("run", &Method::new(Strategy::Chain), &right_if(|_| true));
    assert!(prompt(made.at(&[0])).contains("```cpp\nint twice"));
}

#[test]
fn the_papers_prompts_start_afresh_and_a_folder_replaces_a_template() {
    let mut lab = Lab::new(&doubling(1));
    lab.prompts = "paper".into();
    let made = lab.run("paper", &tree_of(1, 1, 1), &coder(|_| format!("def double(x):{WRONG}")));
    assert!(
        made.requests.len() == 3
            && made.requests.iter().all(|it| matches!(it.prompt, Prompt::Chat(_)))
    );
    assert!(prompt(made.at(&[0, 0, 0])).ends_with("### Diagnosis\nIt adds, [0, 0].\n"));

    std::fs::write(
        lab.path("feedback.jinja"),
        "\u{feff}{{ user() }}\r\nWhy {{ verdict.outcome }}?",
    )
    .unwrap();
    lab.prompts = lab.folder.path().display().to_string();
    let made = lab.run("own", &tree_of(1, 1, 1), &right_if(|_| false));
    assert!(prompt(made.at(&[0, 0])).ends_with("Why wrong_answer?\n"));
}

#[test]
fn an_adaptive_search_avoids_known_failures_and_keeps_to_its_budget() {
    let mut lab = Lab::new(&doubling(1));
    lab.sources.buggy = true;
    let made = lab.run(
        "run",
        &Method { budget: Some(600), ..Method::new(Strategy::Adaptive) },
        &right_if(|_| false),
    );
    let last = made.requests.iter().rfind(|request| request.avoid.is_some()).unwrap();
    let avoided = last.avoid.as_ref().unwrap().concat();
    assert!(avoided.contains("x + 1") && (400..=600).contains(&made.cost.generated_tokens));
    assert!(made.requests.iter().any(|request| request.path.len() == 1), "it also starts afresh");
    assert_eq!(lab.report("run")["pass_at_k"], json!([]));
}

#[test]
fn long_chains_that_outgrow_the_cache_together_do_not_read_their_history_each_turn() {
    let mut lab = Lab::new(&doubling(12));
    let method = Method { turns: 12, feedback: Feedback::Tests, ..Method::new(Strategy::Chain) };
    let script = coder(|request| format!("\n    return x + {}\n```", 10 + request.path.len()));
    let ample = lab.run("ample", &method, &script);
    lab.slots = ample.cost.computed_tokens as usize / 4;
    let tight = lab.run("tight", &method, &script);
    assert_eq!(tight.paths(), ample.paths());
    let [ample, tight] = [ample, tight].map(|made| made.cost.computed_tokens);
    assert!(ample < tight && 2 * tight < 3 * ample, "{tight} rows, against {ample}");
}

#[test]
fn long_chains_that_are_resumed_together_read_their_history_once() {
    let mut lab = Lab::new(&doubling(12));
    let script = coder(|request| format!("\n    return x + {}\n```", 10 + request.path.len()));
    let chain = |turns| Method { turns, feedback: Feedback::Tests, ..Method::new(Strategy::Chain) };
    // Ten turns of twelve, as if the run had been killed there.
    lab.more = vec![("turns", json!(12))];
    let history = lab.run("ample", &chain(10), &script).cost.computed_tokens;
    let file = rusqlite::Connection::open(lab.path("ample")).unwrap();
    file.execute("UPDATE tasks SET finished = 0, chosen = NULL", []).unwrap();
    drop(file);
    std::fs::copy(lab.path("ample"), lab.path("tight")).unwrap();

    let ample = lab.run("ample", &chain(12), &script);
    lab.slots = history as usize / 3;
    let tight = lab.run("tight", &chain(12), &script);
    assert_eq!((tight.paths(), tight.requests.len()), (ample.paths(), 12 * 2));
    let [ample, tight] = [ample, tight].map(|made| made.cost.computed_tokens);
    assert!(4 * tight < 5 * ample, "{tight} rows, against {ample}");
}
