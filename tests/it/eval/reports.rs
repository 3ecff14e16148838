//! What `report` and `export` make of a run.

use std::process::Command;

use restitch::Request;
use restitch::internals::search::{Method, Strategy};
use serde_json::{Value, json};

use super::{Lab, RIGHT, WRONG, by_luck, doubling, tree_of};
use crate::support::{exits, refuses, restitch, to_lines};

#[test]
fn the_verdict_follows_the_evidence() {
    for (tasks, first, repair, verdict) in [
        (12, 0.1, 0.95, "Repair wins"),
        (12, 0.4, 0.0, "Repair loses"),
        (3, 0.1, 0.95, "too small"),
    ] {
        let lab = Lab::new(&doubling(tasks));
        lab.run("run", &tree_of(6, 1, 1), &by_luck(first, repair));
        let table = lab.ask("report run").out;
        assert!(table.contains(verdict), "{table}");
    }
}

#[test]
fn a_second_sample_is_no_repair_in_words_though_the_json_counts_it() {
    let lab = Lab::new(&doubling(2));
    let second = |request: &Request| if request.path == [1] { RIGHT } else { WRONG }.into();
    lab.run("run", &Method { programs: 2, ..Method::new(Strategy::Resample) }, &second);
    let (report, table) = (lab.report("run"), lab.ask("report run").out);
    assert_eq!((&report["repaired"], &report["resampled"]), (&2.into(), &2.into()));
    let headline = table.lines().next().unwrap();
    assert!(
        headline.contains("solved 2 by another sample") && !headline.contains("repair"),
        "{table}"
    );
    lab.ask("report run --html page");
    let page = std::fs::read_to_string(lab.path("page")).unwrap();
    assert!(page.contains(">solved by another sample</span>") && !page.contains(">repaired<"));
    assert!(!page.contains("0.80000") && page.find("solved 2 of 2") < page.find("<table"));
}

#[test]
fn feedback_that_was_cut_off_is_counted_and_dashes_are_explained() {
    let lab = Lab::new(&doubling(2));
    let wordy =
        |request: &Request| if request.path.len() == 2 { "why ".repeat(50) } else { WRONG.into() };
    lab.run("run", &tree_of(2, 1, 1), &wordy);
    let table = lab.ask("report run").out;
    assert!(
        table.contains("4 of 4 feedbacks reached") && table.contains("It is a dash where"),
        "{table}"
    );
}

#[test]
fn a_flawed_task_ends_only_its_own_search() {
    let mut tasks = doubling(3);
    tasks[1]["visible_tests"] = json!(["assert double(007) == 14"]);
    let lab = Lab::new(&tasks);
    lab.run("run", &tree_of(2, 1, 1), &by_luck(1.0, 1.0));
    let report = lab.report("run");
    assert_eq!(
        (&report["tasks"], &report["solved"], &report["unfinished"]),
        (&2.into(), &2.into(), &0.into())
    );
    assert_eq!(report["left_out"][0]["task_id"], "T/1");
    assert!(lab.run("run", &tree_of(2, 1, 1), &by_luck(1.0, 1.0)).requests.is_empty());
}

#[test]
fn a_later_run_is_compared_with_the_first_task_by_task() {
    let lab = Lab::new(&doubling(12));
    lab.run(
        "plain",
        &Method { programs: 1, ..Method::new(Strategy::Resample) },
        &by_luck(0.2, 0.0),
    );
    lab.run("tree", &tree_of(1, 1, 1), &by_luck(0.2, 1.0));
    let reports = lab.ask("report plain tree --json").json();
    let gain = &reports[1]["versus_first_run"]["solved_share_difference"];
    assert_eq!(reports[1]["solved"], 12);
    assert!(
        (gain["value"].as_f64().unwrap() - reports[1]["repaired"].as_f64().unwrap() / 12.0).abs()
            < 1e-9
    );
    assert!(gain["low"].as_f64() > Some(0.0) && reports[0]["versus_first_run"].is_null());
}

#[test]
fn exports_are_read_back_by_score_and_bench() {
    let lab = Lab::new(&doubling(3));
    lab.run("run", &tree_of(4, 1, 2), &by_luck(0.4, 0.5));
    let rewards = |stage: &str| {
        let attempts = lab
            .attempts("run")
            .into_iter()
            .filter(|it| !it["reward"].is_null() && (stage.is_empty() || it["stage"] == stage));
        Vec::from_iter(attempts.map(|it| it["reward"] == 1.0))
    };
    let scored = |samples: &str| {
        Vec::from_iter(
            lab.ask(&format!("score tasks.jsonl {samples} --json"))
                .json()
                .iter()
                .map(|it| it["passed"] == true),
        )
    };
    std::fs::write(lab.path("samples.jsonl"), lab.ask("export run --format human-eval").out)
        .unwrap();
    assert_eq!((scored("samples.jsonl"), scored("run")), (rewards("program"), rewards("")));
    assert_eq!(lab.ask("export run --format human-eval --chosen").json().len(), 3);

    std::fs::write(lab.path("replay.jsonl"), lab.ask("export run --format replay").out).unwrap();
    std::fs::write(lab.path("config.json"), crate::model::tiny::config().to_string()).unwrap();
    let replayed = lab
        .ask("bench --model . --device cpu --random-weights --replay replay.jsonl --json")
        .json();
    assert_eq!(
        replayed[0]["cost"]["generated_tokens"],
        lab.report("run")["cost"]["generated_tokens"]
    );
}

#[test]
#[ignore = "needs the human-eval package"]
fn human_eval_reads_the_export_and_finds_the_same_pass_at_k() {
    let shaped = |task: &Value| json!({ "task_id": task["task_id"], "prompt": task["starter"], "entry_point": "double", "test": "def check(f):\n    assert f(3) == 6\n" });
    let lab = Lab::new(&Vec::from_iter(doubling(4).iter().map(shaped)));
    lab.run("run", &Method { programs: 6, ..Method::new(Strategy::Resample) }, &by_luck(0.3, 0.0));
    std::fs::write(lab.path("samples.jsonl"), lab.ask("export run --format human-eval").out)
        .unwrap();
    let script = "import json; from human_eval.evaluation import evaluate_functional_correctness as run\n\
                  print(json.dumps(run('samples.jsonl', [1, 2, 5], 2, 30, 'tasks.jsonl')))";
    let said = exits(0, Command::new("python3").args(["-c", script]).current_dir(&lab.folder)).out;
    let (theirs, ours): (Value, _) =
        (serde_json::from_str(said.lines().last().unwrap()).unwrap(), lab.report("run"));
    for k in [1, 2, 5] {
        let [theirs, ours] =
            [&theirs[format!("pass@{k}")], &ours["pass_at_k"][k - 1]["unbiased"]["value"]]
                .map(|it| it.as_f64().unwrap());
        assert!(0.0 < ours && (theirs - ours).abs() < 1e-9, "pass@{k}: {theirs} against {ours}");
    }
}

const FORMULA: &str =
    "=1+1, \"and\" </script><script>document.title='taken'</script><b id=planted>\u{1b}[2J";

fn awkward_run() -> Lab {
    let mut tasks = doubling(2);
    tasks[1]["task_id"] = "<b id=planted>".into();
    let lab = Lab::new(&tasks);
    let script = |request: &Request| match request.path.len() {
        1 => WRONG.into(),
        2 => FORMULA.into(),
        _ => "\n    return x * 2  # </pre><b id=planted>\n```".into(),
    };
    lab.run("run", &tree_of(2, 1, 1), &script);
    lab
}

#[test]
fn a_reply_that_starts_like_a_formula_stays_text_in_csv() {
    let text = awkward_run().ask("report run --csv").out;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), reader.headers().unwrap().iter().next_back()), (12, Some("reply")));
    assert_eq!(rows[1].iter().next_back().unwrap(), format!("'{FORMULA}"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_replies_as_text_in_a_browser_with_no_network() {
    let lab = awkward_run();
    lab.ask("report run --html page.html");
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    browser
        .args(["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let page = exits(
        0,
        browser
            .arg(format!("--user-data-dir={}", lab.path("profile").display()))
            .arg(lab.path("page.html")),
    )
    .out;
    assert!(
        page.contains("<title>Restitch report</title>")
            && page.contains("<svg")
            && page.contains("<ins>+    return x * 2"),
        "{page}"
    );
    assert!(
        page.contains("&lt;/script&gt;&lt;script&gt;")
            && !page.contains("<script")
            && !page.contains("<b id")
    );
    assert!(!page.contains(" src=") && !page.contains(" href="));
}

#[test]
fn what_is_not_a_run_is_refused_and_a_run_is_never_overwritten() {
    let lab = awkward_run();
    std::fs::write(lab.path("cut"), &std::fs::read(lab.path("run")).unwrap()[..6000]).unwrap();
    std::fs::write(lab.path("empty"), to_lines([])).unwrap();
    std::fs::copy(lab.path("run"), lab.path("newer")).unwrap();
    rusqlite::Connection::open(lab.path("newer"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    for (line, why) in [
        ("report tasks.jsonl", "not a run file"),
        ("report absent", "cannot open absent"),
        ("report cut", "cut off or damaged"),
        ("report empty", "is empty"),
        ("report newer", "format 99"),
        ("report run --html run", "would be lost"),
    ] {
        refuses(2, &mut restitch(lab.folder.path(), line), why);
    }
}
