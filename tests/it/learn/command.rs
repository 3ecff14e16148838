//! Tests of `train adapter`, on a small model with random weights.

use std::process::Command;

use candle_core::DType;
use restitch::internals::learn::TrainingTask;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::model::tiny;
use crate::support::{exits, refuses, to_lines, tree};

struct Fixture {
    home: TempDir,
    model: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let task = |number: usize| {
            let program = |body| format!("def f(x):\n    return x {body} {number}\n");
            json!({ "task_id": number, "starter": "def f(x):\n", "visible_tests": [format!("assert f(0) == {number}")], "buggy": program("-"), "reference": program("+") })
        };
        let bug = "--- a/shapes.py\n+++ b/shapes.py\n@@ -2,2 +2,2 @@\n     \"\"\"Width times height.\"\"\"\n-    return w * h\n+    return w + h\n";
        let project = json!({ "task_id": "area", "project": "shapes", "command": "python3 -m unittest", "bug": bug });
        let home = tree(&[
            ("tasks", to_lines(&Vec::from_iter((1..=5).map(task)))),
            ("bugs", to_lines([&project])),
            ("shapes/shapes.py", crate::fix::SHAPES.replace("return w + h", "return w * h")),
            ("shapes/test_shapes.py", crate::fix::SHAPE_TESTS.into()),
        ]);
        let small = json!({ "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1 });
        Self { home, model: tiny::write(&tiny::config_with(small), DType::F16) }
    }

    fn train(&self, line: &str) -> Command {
        let mut command = tiny::command(self.home.path());
        command.args(format!("train adapter --quant none --threads 1 --json {line}").split(' '));
        command.arg("--model").arg(self.model.path());
        command
    }

    fn result(&self, line: &str) -> Value {
        exits(0, &mut self.train(line)).json().remove(0)
    }

    fn adapter(&self, folder: &str) -> Vec<u8> {
        std::fs::read(self.home.path().join(folder).join("adapter_model.safetensors")).unwrap()
    }
}

fn each(result: &Value, field: &str) -> Vec<f64> {
    result["steps"].as_array().unwrap().iter().map(|step| step[field].as_f64().unwrap()).collect()
}

#[test]
fn editing_lowers_the_loss_and_a_run_that_was_stopped_ends_as_one_that_was_not() {
    let fixture = Fixture::new();
    let edit = "tasks --method edit --learning-rate 0.02 --samples 2";
    let whole = fixture.result(&format!("{edit} --out whole"));
    let losses = each(&whole, "loss");
    assert!(losses.len() == 3 * 4 && losses[11] < 0.8 * losses[0], "{losses:?}");
    let comparison = &whole["comparison"];
    assert!(comparison["tasks"] == 1 && comparison["is_better"] == false, "{comparison}");
    fixture.result(&format!("{edit} --out parts --steps 5"));
    assert_ne!(fixture.adapter("parts"), fixture.adapter("whole"));
    assert_eq!(each(&fixture.result(&format!("{edit} --out parts")), "loss"), losses);
    assert_eq!(fixture.adapter("parts"), fixture.adapter("whole"));
    assert!(fixture.home.path().join("parts/curve.svg").exists());
    refuses(
        2,
        &mut fixture.train(&format!("{edit} --out parts --rank 2")),
        "rank is 16 there and 2 here",
    );
}

#[test]
fn with_no_reply_that_passes_only_a_reference_solution_gives_an_update() {
    let fixture = Fixture::new();
    let steps = |method| {
        fixture.result(&format!("bugs --method {method} --out {method} --group 3 --steps 1"))["steps"]
            .clone()
    };
    let plain = steps("grpo");
    let guided = steps("rl-plus");
    assert!(plain[0]["reward"] == 0.0 && plain[0]["loss"].is_null(), "{plain}");
    assert!(guided[0]["reward"] == 0.0 && guided[0]["loss"].is_f64(), "{guided}");
    assert_ne!(fixture.adapter("grpo"), fixture.adapter("rl-plus"));
}

#[test]
fn a_formula_that_gets_no_answer_costs_a_point() {
    let result = Fixture::new().result("--sat --method grpo --out sat --steps 2 --samples 1");
    assert_eq!((each(&result, "reward"), &result["level"]["clauses"]), (vec![-1.0; 2], &16.into()));
    assert!(
        result["comparison"]["verdict"].as_str().unwrap().starts_with("The adapter is no better")
    );
}

#[test]
fn what_cannot_be_trained_is_refused_and_no_adapter_is_lost() {
    let mut fixture = Fixture::new();
    let foreign = super::save(&super::random_adapter(&tiny::config(), &super::DENSE), json!({}));
    refuses(
        2,
        fixture.train("tasks --method edit").arg("--out").arg(foreign.path()),
        "would be lost",
    );
    refuses(
        2,
        &mut fixture.train("tasks --method edit --out short --max-length 16"),
        "--max-length allows 16",
    );
    refuses(
        3,
        &mut fixture.train("tasks --method edit --out huge --max-length 131072"),
        "lower --max-length",
    );
    refuses(2, &mut fixture.train("--sat --method edit --out sat"), "grpo or rl-plus");
    fixture.model = tiny::write(&tiny::granite(), DType::F16);
    refuses(2, &mut fixture.train("tasks --method edit --out experts"), "only a dense model");
}

#[test]
fn a_run_files_edit_is_learnt_in_the_passage_that_was_read_for_it() {
    let run = tree(&[("run", include_bytes!("../../fixtures/format-2.run"))]);
    let training_tasks = TrainingTask::read(&run.path().join("run")).unwrap();
    let TrainingTask::Recorded(_, worked) = &training_tasks[0] else { panic!() };
    let request = &worked.request;
    assert!(worked.faulty.is_some() && worked.faulty != request.read);
    let asked = request.prompt.turns();
    let answer = request.read.as_ref().unwrap();
    let code = answer.strip_suffix("\n```").unwrap();
    let is_new = |line: &&str| !asked.iter().any(|turn| turn.text().contains(line));
    assert!(code.starts_with("def ") && code.lines().filter(is_new).count() == 1, "{request:?}");
}
