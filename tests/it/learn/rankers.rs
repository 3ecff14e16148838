//! `train ranker`, and its files.

use std::io::Read;
use std::path::Path;

use candle_core::DType;
use restitch::internals::learn::ranker::{Example, Ranker};
use restitch::internals::{Language, Listing, Rank, Syntax};
use restitch::{ModelOptions, Watcher};
use tempfile::TempDir;

use crate::model::tiny;
use crate::support::{exits, refuses, tree};

/// Writes thirty files whose functions differ only in their names.
fn corpus() -> TempDir {
    let names = ["w", "h", "side", "depth", "x", "y", "left", "top", "size", "span"];
    let file = |number: usize| {
        let function = |at: usize| {
            let a = names[number % 10];
            let b = names[(number + 1 + at) % 10];
            format!("def area{number}({a}, {b}):\n    return {a} * {b}\n")
        };
        String::from_iter((0..4).map(function))
    };
    let paths = Vec::from_iter((0..30).map(|it| format!("src/m{it}.py")));
    let mut files = Vec::from_iter((0..30).map(|it| (paths[it].as_str(), file(it))));
    files.extend([("src/test_m.py", file(77)), ("notes/a.txt", "No code.".into())]);
    tree(&files)
}

fn command(home: &Path, line: &str) -> std::process::Command {
    let mut command = tiny::command(home);
    command.args(line.split(' '));
    command
}

fn open(path: &Path) -> restitch::Result<Ranker> {
    Ranker::open(path, &ModelOptions::new(""), &Watcher::default())
}

#[test]
fn each_encoder_learns_to_find_swaps_in_files_that_it_did_not_see_and_fix_uses_it() {
    let home = corpus();
    let model =
        tiny::write(&tiny::config_with(serde_json::json!({ "num_hidden_layers": 1 })), DType::F16);
    let project = crate::fix::shapes(&crate::fix::SHAPES.replace("return w + h", "return w / h"));
    for encoder in ["sequence", "hit --fan", "tree", "graph"] {
        let mut train = command(
            home.path(),
            &format!("train ranker src --out r --steps 30 --json --encoder {encoder}"),
        );
        let said = exits(0, train.arg("--model").arg(model.path()));
        assert!(said.err.contains("108 functions to train on, and 12 held out"), "{}", said.err);
        let marks = &said.json()[0]["marks"];
        assert!(marks["ranker"]["repair"]["value"].as_f64() > Some(0.7), "{encoder}: {marks}");

        let mut fix = command(home.path(), "fix --suspects --ranker r -C");
        let said = exits(0, fix.arg(project.path()).arg("--").args(crate::fix::UNITTEST)).out;
        assert!(said.contains("the ranker would put `*` for `/` on line 3"), "{encoder}: {said}");
    }
}

#[test]
fn so_many_steps_give_the_same_ranker_and_nothing_else_is_written_over() {
    let home = corpus();
    let train = |line: &str| command(home.path(), &format!("train ranker {line} --steps 2"));
    let [first, again, other] = ["0", "0", "1"].map(|seed| {
        exits(0, &mut train(&format!("src --out r --seed {seed}")));
        open(&home.path().join("r")).unwrap().digest()
    });
    assert!(first == again && first != other);
    refuses(2, &mut train("src --out notes/a.txt"), "would be lost");
    refuses(2, &mut train("src --out no/such"), "cannot write --out");
    refuses(2, &mut train("notes --out r"), "no function to learn from");
    refuses(2, &mut train("nowhere --out r"), "cannot read nowhere");
    refuses(2, &mut train("src --out r --encoder graph"), "give --model");

    let whole = std::fs::read(home.path().join("r")).unwrap();
    let changed = |old: &str, new: &str| bstr::ByteSlice::replacen(&whole[..], old, new, 1);
    for (bytes, why) in [
        (whole[..whole.len() / 2].to_vec(), "not a whole ranker"),
        (Vec::new(), "not a whole ranker"),
        (changed("format\\\":1", "format\\\":2"), "upgrade restitch"),
        (changed("head.keys", "head.kays"), "damaged"),
        ([&whole[..whole.len() - 4], &f32::NAN.to_le_bytes()].concat(), "damaged"),
    ] {
        std::fs::write(home.path().join("bad"), bytes).unwrap();
        let refusal = open(&home.path().join("bad")).unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn deep_nesting_is_left_out_and_a_signal_ends_the_reading_of_it() {
    use std::time::{Duration, Instant};
    let ends_with = |code: i32, child: &mut std::process::Child, patience: u64| {
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed().as_secs() < patience {
            std::thread::sleep(Duration::from_millis(20));
        }
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(code));
    };
    let home = corpus();
    let train = || command(home.path(), "train ranker src --out r --steps 1").spawn().unwrap();
    let open = "(a + ".repeat(4000);
    let close = ")".repeat(4000);
    let brackets = format!("def f(a, b):\n    return {open}b{close}\n");
    std::fs::write(home.path().join("src/brackets.py"), brackets.repeat(10)).unwrap();
    ends_with(0, &mut train(), 60);

    // Each of these functions is parsed together with all those nested in it, which would take
    // minutes.
    let functions = "function f(a) {\n".repeat(25_000) + &"}\n".repeat(25_000);
    std::fs::write(home.path().join("src/functions.js"), functions).unwrap();
    let mut child = train();
    std::thread::sleep(Duration::from_secs(3));
    let pid = rustix::process::Pid::from_child(&child);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    ends_with(130, &mut child, 10);
}

#[test]
fn in_each_language_every_swap_can_be_undone_by_its_label() {
    use Language::*;
    let random = &mut fastrand::Rng::with_seed(0);
    for (language, code) in [
        (Python, "def f(a, bb):\n    c = a + 1\n    return c is not bb and a < 9"),
        (Rust, "fn f(a: u8, bb: u8) -> bool {\n    let c = a + 1;\n    c < bb\n}"),
        (JavaScript, "f(a, bb) {\n    const c = a + 1;\n    return c < bb;\n}"),
        (TypeScript, "function f(a: number, bb: number) {\n    return a + 1 < bb;\n}"),
        (Go, "func f(a int, bb int) bool {\n    c := a + 1\n    return c < bb\n}"),
        (C, "int f(int a, int bb) {\n    int c = a + 1;\n    return c < bb;\n}"),
        (Cpp, "int S::f(int a, int bb) {\n    int c = a + 1;\n    return c < bb;\n}"),
        (Java, "boolean f(int a, int bb) {\n    int c = a + 1;\n    return c < bb;\n}"),
    ] {
        let syntax = Syntax::of(Some(language), code);
        let right = Example::new(&syntax, code.into());
        let versions = Vec::from_iter((0..20).filter_map(|_| right.mutated(&syntax, 3, random)));
        assert!(versions.len() >= 15, "{code}");
        for mutated in versions {
            let mut mended = mutated.code.clone();
            for place in mutated.places.iter().rev() {
                place.right.inspect(|&it| {
                    mended.replace_range(mutated.span(place.token), &place.others[it])
                });
            }
            assert!(mended == code && mutated.code != code, "{}", mutated.code);
        }
    }
}

/// The fixtures' weights are repetitive, so that the files compress well.
#[test]
fn files_of_format_1_give_the_guesses_that_they_gave() {
    let code = "def mean(items, usual):\n    if len(items) > 0:\n        return sum(items) / len(usual)\n    return usual";
    let listing = Listing { file: "a.py".into(), tag: "python".into(), code: code.into() };
    let read = |name: &str| {
        std::fs::read(format!("{}/tests/fixtures/ranker-1{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let found = ["-hit.gz", "-tree.gz"].map(|name| {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&read(name)[..]).read_to_end(&mut bytes).unwrap();
        let guesses = open(&tree(&[("r", bytes)]).path().join("r")).unwrap().guesses(&listing);
        Vec::from_iter(guesses.unwrap().iter().map(|it| it.evidence.ln() as f32))
    });
    let expected: [Vec<f32>; 2] = serde_json::from_slice(&read(".json")).unwrap();
    assert!(tiny::distance(&found.concat(), &expected.concat()) < 2e-3, "{found:.3?}");
}
