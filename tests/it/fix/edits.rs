//! The edit search, with the real engine over a model that believes in the right code.

use restitch::Prompt;
use restitch::internals::run::Findings;
use restitch::internals::search::{ConversationMode, Method, ProposerKind, Stage, Strategy};

use super::{SHAPE_TESTS, SHAPES, UNITTEST, changes, open, options, repair, search, shapes, tree};
use crate::mock_model::mock_model;

pub fn winner(findings: &Findings) -> Option<ProposerKind> {
    findings.attempts.iter().find(|it| it.is_confirmed).unwrap().proposer
}

fn fenced(code: &str) -> String {
    format!("```python\n{}\n```", code.trim_end())
}

/// All that the longest reading was told, and what it read.
fn longest_reading(findings: &Findings) -> (String, String) {
    let replies = findings.attempts.iter().filter_map(|it| Some(&it.written.as_ref()?.completion));
    let reply = replies.max_by_key(|it| it.reading.len()).unwrap();
    let read = reply.reading.iter().map(|choice| choice.given.text.as_str()).collect();
    (reply.transcript.turns[0].text().into(), read)
}

const AREA: &str = "def area(w, h):\n    \"\"\"Width times height.\"\"\"\n    return w * h";

#[test]
fn one_wrong_token_is_mended_by_reading_alone() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 2000, &[&fenced(AREA)]);
    assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
    assert_eq!(winner(&findings), Some(ProposerKind::Swap));
    let reading = findings.attempts.iter().find(|it| it.stage == Stage::Reading).unwrap();
    assert_eq!(reading.written.as_ref().unwrap().completion.cost.generated_tokens, 0);
}

#[test]
fn a_thought_is_paid_from_the_budget_once_and_its_forks_share_it() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "", &UNITTEST, &options());
    let belief = format!("<think>\nIt adds.\n</think>\n\n{}", fenced(&AREA.replace('*', "-")));
    for strategy in [Strategy::Forks, Strategy::Adaptive] {
        let method = Method {
            think: Some(100),
            conversation: ConversationMode::Off,
            ..Method::for_project(strategy)
        };
        let findings = repair(&mut mock_model(&[&belief]), method, &project, 400, &mut |_| Ok(()));
        let replies = findings
            .attempts
            .iter()
            .filter_map(|it| Some((it.stage, &it.written.as_ref()?.completion)));
        let thought = |(stage, it): (_, &restitch::Completion)| {
            (stage, it.cost.generated_tokens as usize - it.ids.len())
        };
        let thoughts = Vec::from_iter(replies.map(thought));
        assert_eq!(thoughts[0].1, "It adds.\n</think>".len());
        assert!(!thoughts.iter().any(|&(stage, tokens)| stage == Stage::Fork && tokens > 0));
        assert_eq!(thoughts.contains(&(Stage::Fork, 0)), strategy == Strategy::Forks);
        assert!(findings.cost.generated_tokens <= 400);
    }
}

#[test]
fn one_operator_for_another_is_tried_early_however_faint_its_odds() {
    let steps = String::from_iter(('a'..='z').map(|it| format!("    str(['{it}', w, h])\n")));
    let source = format!("def area(w, h):\n{steps}    return w + h");
    let folder = shapes(&format!("{source}\n\n\ndef perimeter(w, h):\n    return 14\n"));
    let project = open(folder.path(), "", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 16, &[&fenced(&source), "w * "]);
    assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
    assert_eq!(winner(&findings), Some(ProposerKind::Swap));
}

#[test]
fn a_fork_adds_lines_and_reads_only_its_own_token_again() {
    let head = "def area(w, h):\n    size = w\n";
    let tail = "    return size\n\n\ndef perimeter(w, h):\n    return 2 * (w + h)\n";
    let folder = shapes(&format!("{head}{tail}"));
    let project = open(folder.path(), "", &UNITTEST, &options());
    let right = format!("{head}    if h:\n        size *= h\n    return size");
    let findings = search(Strategy::Forks, &project, 2000, &[&fenced(&right)]);
    assert_eq!(changes(&project), ["+    if h:", "+        size *= h"]);
    assert_eq!(winner(&findings), Some(ProposerKind::Fork));
    let forks = findings.attempts.iter().filter(|it| it.stage == Stage::Fork);
    let costs = Vec::from_iter(forks.map(|it| it.written.as_ref().unwrap().completion.cost));
    assert!(costs.len() > 1 && costs.iter().all(|it| it.prompt_tokens - it.cached_tokens <= 1));
}

#[test]
fn a_line_that_should_not_be_there_is_left_out_whatever_the_model_thinks() {
    let source = SHAPES.replace("    return w + h", "    if h:\n        w += 1\n    return w * h");
    let folder = shapes(&source);
    let project = open(folder.path(), "", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 600, &["???"]);
    assert_eq!(changes(&project), ["-    if h:", "-        w += 1"]);
    assert_eq!(winner(&findings), Some(ProposerKind::Deletion));
}

#[test]
fn the_line_that_the_model_blames_is_replaced_at_its_own_depth() {
    let source = "def area(w, h):\n    if w:\n        size = 7\n    return size\n";
    let folder = shapes(&format!("{source}\n\ndef perimeter(w, h):\n    return 14\n"));
    let project = open(folder.path(), "", &UNITTEST, &options());
    let blame = "line:\n\n```python\nsize = 7\n```\n\nReplace it with:\n\n";
    let belief = format!("{blame}{}", fenced("size = 0\nfor _ in range(h):\n    size += w"));
    let findings = search(Strategy::Forks, &project, 2000, &[&belief]);
    let added = ["+        size = 0", "+        for _ in range(h):", "+            size += w"];
    assert_eq!(changes(&project)[1..], added);
    assert_eq!(winner(&findings), Some(ProposerKind::Hunk));
}

#[test]
fn a_constant_is_mended_with_its_user_in_view() {
    let source = SHAPES.replace("w + h\n", "w * h * SCALE\n");
    let folder = shapes(&format!("SCALE = 5\n\n\n{source}"));
    let project = open(folder.path(), "shapes.py::SCALE", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 2000, &[&fenced("SCALE = 1")]);
    assert_eq!(changes(&project), ["-SCALE = 5", "+SCALE = 1"]);
    assert!(longest_reading(&findings).0.contains("return w * h * SCALE"));
}

#[test]
fn a_function_too_long_for_the_context_is_read_in_the_window_that_ran() {
    let unrun = String::from_iter((0..400).map(|at| format!("        w = w + {at} - {at}\n")));
    let body = format!("    if w < 0:\n{unrun}    return w + h\n");
    let folder = shapes(&SHAPES.replace("    return w + h\n", &body));
    let project = open(folder.path(), "", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 2000, &["399\n    return w * h\n```"]);
    assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
    assert!(longest_reading(&findings).1.lines().count() < 45);
}

#[test]
fn of_the_edits_that_pass_the_likeliest_wins_and_the_others_are_kept() {
    let folder = shapes(&SHAPES.replace("w + h\n", "w * 2\n"));
    for (first, second) in [("w * h", "w * 4"), ("w * 4", "w * h")] {
        let project = open(folder.path(), "", &UNITTEST, &options());
        let beliefs = [first, second].map(|it| fenced(&AREA.replace("w * h", it)));
        let findings = search(Strategy::Forks, &project, 2000, &[&beliefs[0], &beliefs[1]]);
        assert_eq!(changes(&project)[1], format!("+    return {first}"));
        let mut others = findings.other_plausible().into_iter().map(|it| it.diff());
        assert!(others.any(|diff| String::from_utf8(diff).unwrap().contains(second)));
    }
}

#[test]
fn a_second_edit_goes_on_top_of_one_that_made_progress() {
    let folder = shapes(&SHAPES.replace("2 * (w + h)", "3 * (w + h)"));
    let perimeter = fenced("def perimeter(w, h):\n    return 2 * (w + h)");
    // The rewrites of the older strategy are vetoed only on the program that they were tried on.
    for strategy in [Strategy::Forks, Strategy::Adaptive] {
        let project = open(folder.path(), "", &UNITTEST, &options());
        search(strategy, &project, 4000, &[&fenced(AREA), &perimeter]);
        let added = changes(&project).into_iter().filter(|line| line.starts_with('+'));
        assert!(added.eq(["+    return w * h", "+    return 2 * (w + h)"]), "{strategy:?}");
    }
}

#[test]
fn the_budget_holds_and_the_same_search_comes_out_again() {
    let folder = shapes(SHAPES);
    let project = open(folder.path(), "", &UNITTEST, &options());
    let endless = "def area(w, h):\n    return w - h - h - h - h - h - h - h - h - h - h - h";
    for budget in [0, 20, 500] {
        let [first, second] = [(); 2].map(|()| {
            let findings = search(Strategy::Forks, &project, budget, &[endless]);
            assert!(findings.cost.generated_tokens as usize <= budget);
            let mut tree = Vec::from_iter(findings.attempts.into_iter().map(|it| {
                (it.path, it.candidate, it.written.map(|written| written.completion.ids))
            }));
            tree.sort_by(|a, b| a.0.cmp(&b.0));
            tree
        });
        assert!(first == second && (first.len() > 1) == (budget > 0), "{budget}");
    }
}

#[test]
fn decorators_and_comments_above_a_function_are_shown_and_left_alone() {
    let source = format!("import functools\n\n\n# In square metres.\n@functools.cache\n{SHAPES}");
    let folder = tree(&[("shapes.py", &source[..]), ("test_shapes.py", SHAPE_TESTS)]);
    let project = open(folder.path(), "", &UNITTEST, &options());
    let findings = search(Strategy::Forks, &project, 2000, &[&fenced(AREA)]);
    assert!(
        longest_reading(&findings).0.contains("# In square metres.\n@functools.cache\ndef area")
    );
    assert_eq!(changes(&project).len(), 2);
}

#[test]
fn a_reading_is_prompt_and_gives_each_token_its_odds() {
    use restitch::{Generator, Request, Turn};
    let mut model = crate::mock_model::mock_model(&["let café = 1;"]);
    let mut request = Request::new(Prompt::Chat(vec![Turn::User("Go.".into())]));
    (request.reply_prefix, request.read) = ("let ".into(), Some("café = 2;".into()));
    model.submit(request).unwrap();
    let reply = std::iter::repeat_with(|| model.step().unwrap()).flatten().next().unwrap();
    let text = String::from_iter(reply.reading.iter().map(|it| it.given.text.as_str()));
    assert_eq!((&text[..], reply.cost.generated_tokens), ("café = 2;", 0));
    let doubted = reply.reading.iter().find(|it| it.given.logprob < -5.0).unwrap();
    assert_eq!((&doubted.given.text[..], &doubted.others[0].text[..]), ("2", "1"));
}

/// `source` has a function `area` that adds where it should multiply.
fn mends(files: &[(&str, &str)], command: &str) {
    let (folder, options) = (tree(files), crate::support::sandbox_options());
    let project = open(folder.path(), files[0].0, &["sh", "-c", command], &options);
    let right = files[0].1.replace("w + h", "w * h");
    search(Strategy::Forks, &project, 600, &[&right]);
    super::git_apply(folder.path(), &project);
    assert_eq!(std::fs::read_to_string(folder.path().join(files[0].0)).unwrap(), right);
}

#[test]
fn rust_and_c_are_mended_with_their_tabs_and_line_ends() {
    let rust = "fn area(w: i32, h: i32) -> i32 {\r\n    w + h\r\n}\r\nfn main() { assert!(area(3, 4) == 12) }\r\n";
    mends(&[("a.rs", rust)], "rustc a.rs && ./a");
    let c = "int area(int w, int h)\n{\n\treturn w + h;\n}\n";
    let main = "#include \"a.c\"\nint main(void) { return area(3, 4) != 12; }\n";
    mends(&[("a.c", c), ("test.c", main)], "cc test.c && ./a.out");
}

#[test]
#[ignore = "needs g++, Go, Java and Node"]
fn the_other_languages_are_mended() {
    let cpp = "struct S {\n    int area(int w, int h) const {\n        return w + h;\n    }\n};\n";
    let main = "#include \"a.cpp\"\nint main() { return S().area(3, 4) != 12; }\n";
    mends(&[("a.cpp", cpp), ("test.cpp", main)], "g++ test.cpp && ./a.out");
    let go = "package a\n\nfunc area(w, h int) int {\n\treturn w + h\n}\n";
    let test = "package a\nimport \"testing\"\nfunc TestArea(t *testing.T) { if area(3, 4) != 12 { t.Fail() } }\n";
    mends(&[("a.go", go), ("a_test.go", test), ("go.mod", "module a\n")], "go test");
    let java = "class A {\n    static int area(int w, int h) {\n        return w + h;\n    }\n}\n";
    let main =
        "class ATest { public static void main(String[] a) { System.exit(A.area(3, 4) - 12); } }\n";
    mends(&[("A.java", java), ("ATest.java", main)], "javac *.java && java ATest");
    let script =
        "function area(w, h) {\n  return w + h;\n}\nprocess.exitCode = +(area(3, 4) != 12);\n";
    mends(&[("a.js", script)], "node a.js");
    // Older versions of Node cannot strip types.
    let typed = script.replace("(w, h)", "(w: number, h: number)");
    mends(&[("a.ts", &typed)], "sed 's/: number//g' a.ts | node");
}
