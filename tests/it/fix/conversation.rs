//! The conversation, in which a model writes whole patches.

use std::sync::Arc;

use restitch::internals::project::{Project, ProjectRequest};
use restitch::internals::run::{Event, Findings, ProjectSetup};
use restitch::internals::search::{ConversationMode, Method, ProposerKind, Stage, Strategy};
use restitch::{Completion, Cost, Finish, Generator, Request, Result, Ticket};

use super::{
    SHAPE_TESTS, SHAPES, UNITTEST, changes, open_files, options, project_request, repair, try_open,
};
use crate::mock_model::mock_model;
use crate::support::tree;

const LINE: &str = "python3 -m unittest";

/// Stands for a server with a model of unknown size. It gives its replies in order, and then empty
/// ones. Four bytes are a token.
struct Chat {
    replies: Vec<String>,
    /// The last turn of each request.
    heard: Vec<String>,
    longest_prompt: usize,
    context: usize,
    done: Vec<Completion>,
    spent: Cost,
}

impl Chat {
    fn new(replies: &[&str]) -> Self {
        Self {
            replies: replies.iter().map(|&it| it.into()).collect(),
            heard: Vec::new(),
            longest_prompt: 0,
            context: 32_000,
            done: Vec::new(),
            spent: Cost::default(),
        }
    }

    fn repair(&mut self, project: &Arc<Project>, conversation: ConversationMode) -> Findings {
        let method = Method { conversation, ..Method::for_project(Strategy::Forks) };
        repair(self, method, project, 1000, &mut |_| Ok(()))
    }
}

impl Generator for Chat {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        let ticket = Ticket(self.heard.len() as u64);
        let reply = self.replies.get(self.heard.len()).map_or("", String::as_str);
        let mut cost = Cost::default();
        cost.generated_tokens = 1 + reply.len() as u64 / 4;
        self.spent += cost;
        self.done.push(Completion::new(ticket, &request, reply, Finish::End, cost));
        self.heard.push(request.prompt.turns().pop().unwrap().text().into());
        self.longest_prompt = self.longest_prompt.max(self.prompt_tokens(&request)?);
        Ok(ticket)
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        Ok(std::mem::take(&mut self.done))
    }

    fn cancel(&mut self, _: Ticket) -> Option<Completion> {
        None
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        request.prompt.turns().iter().map(|it| self.count_tokens(it.text())).sum()
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        Ok(text.len() / 4)
    }

    fn context(&self) -> usize {
        self.context
    }

    fn cost(&self) -> Cost {
        self.spent
    }
}

fn block(path: &str, search: &str, replace: &str) -> String {
    format!("{path}\n<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n")
}

fn area_fix() -> String {
    block("shapes.py", "    return w + h\n", "    return w * h\n")
}

fn talk(files: &[(&str, &str)], line: &str, replies: &[&str]) -> (super::Opened, Chat, Findings) {
    let (project, _folder) = open_files(files, line, &[]);
    let mut chat = Chat::new(replies);
    let findings = chat.repair(&project, ConversationMode::Only);
    (project, chat, findings)
}

#[test]
fn a_model_of_unknown_size_is_asked_first_and_its_whole_explanation_is_kept() {
    let explanation = "The area is a product, and the code adds. ".repeat(12);
    let mut chat = Chat::new(&[&format!("{explanation}\n\n{}", area_fix())]);
    let (project, _folder) =
        open_files(&[("shapes.py", SHAPES), ("test_shapes.py", SHAPE_TESTS)], LINE, &[]);
    let findings = chat.repair(&project, ConversationMode::Auto);
    assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
    let [_, winner] = &findings.attempts[..] else { panic!("{:?}", findings.attempts) };
    assert_eq!(winner.proposer, Some(ProposerKind::Conversation));
    assert_eq!(winner.explanation, explanation.trim());
    for wanted in ["result = area(3, 4)", "7 != 12", "Width times height", "<<<<<<< SEARCH"] {
        assert!(chat.heard[0].contains(wanted), "{}", chat.heard[0]);
    }
}

#[test]
fn a_patch_that_gets_further_is_built_on_and_a_bad_block_is_explained() {
    let source = SHAPES.replace("2 * (w + h)", "3 * (w + h)");
    let mistyped = block("shapes.py", "    return 3 * (w + x)\n", "    return 2 * (w + h)\n");
    let replies = [&area_fix(), &mistyped, &mistyped.replace("+ x", "+ h")].map(String::clone);
    let files = [("shapes.py", &*source), ("test_shapes.py", SHAPE_TESTS)];
    let (project, chat, _) = talk(&files, LINE, &replies.each_ref().map(String::as_str));
    assert_eq!(changes(&project).len(), 4);
    for wanted in ["They help", "21 != 14", "return w * h"] {
        assert!(chat.heard[1].contains(wanted), "{}", chat.heard[1]);
    }
    assert!(
        chat.heard[2].contains("Did you mean these lines?\n    return 3 * (w + h)"),
        "{}",
        chat.heard[2]
    );
}

#[test]
fn the_model_may_see_any_source_and_no_secret() {
    let filler =
        String::from_iter((0..300).map(|it| format!("def f{it}():\n    return {it}\n\n\n")));
    let far = format!("{filler}class Far:\n    def away(self):\n        return 'found'\n");
    let files = [
        ("shapes.py", SHAPES),
        ("test_shapes.py", SHAPE_TESTS),
        ("other/far.py", &far),
        (".env", "KEY=hunter1"),
        ("config.yaml", "key: hunter2"),
        (".gitignore", "local.py"),
        ("local.py", "KEY = 'hunter3'"),
    ];
    let asks = "SHOW Far.away\nSHOW far.py::f7\nSHOW far.py::return 250\nSHOW .env\nSHOW config.yaml\nSHOW local.py\nSHOW KEY\nSHOW ../x";
    let (project, chat, _) = talk(&files, LINE, &[asks, &area_fix()]);
    assert!(!chat.heard[0].contains("'found'") && project.patches().len() == 1);
    for wanted in [
        "class Far:\n    def away(self):\n        return 'found'",
        "def f7():\n    return 7",
        "return 250",
        "no `.env`",
    ] {
        assert!(chat.heard[1].contains(wanted), "{}", chat.heard[1]);
    }
    assert!(!chat.heard.concat().contains("hunter") && !chat.heard[1].contains("f200"));
}

#[test]
fn a_prompt_is_fitted_to_a_small_context_and_keeps_the_suspect() {
    let filler =
        String::from_iter((0..400).map(|it| format!("def f{it}():\n    return {it}\n\n\n")));
    let source = format!("{filler}{SHAPES}");
    let (project, _folder) =
        open_files(&[("shapes.py", &source), ("test_shapes.py", SHAPE_TESTS)], LINE, &[]);
    let mut chat = Chat { context: 1200, ..Chat::new(&["SHOW shapes.py", &area_fix()]) };
    chat.repair(&project, ConversationMode::Only);
    assert!(chat.heard[0].contains("return w + h") && project.patches().len() == 1);
    assert!(chat.longest_prompt < 1100, "{}", chat.longest_prompt);

    let findings = Chat { context: 100, ..Chat::new(&[]) }.repair(&project, ConversationMode::Only);
    assert!(findings.notes[0].contains("needs a context of"), "{:?}", findings.notes);
}

#[test]
fn a_new_function_keeps_its_layout_and_an_idle_edit_is_dropped() {
    let tests = SHAPE_TESTS.replace("area(3, 4)", "volume(3, 4, 1)");
    let new =
        "def volume(w, h, d):\n    \"\"\"Doc.\"\"\"\n    assert d > 0\n\n    return w * h * d\n";
    let reply = block("shapes.py", "", new) + &area_fix() + &block("idle.py", "", "X = 1\n");
    let (project, ..) = talk(&[("shapes.py", SHAPES), ("test_shapes.py", &tests)], LINE, &[&reply]);
    let files = Vec::from_iter(project.patches()[0].1.files().into_values().flatten());
    assert_eq!(files, [format!("{SHAPES}\n\n{new}").into_bytes()]);
}

#[test]
fn a_data_file_that_the_failure_names_is_editable_unless_the_tests_name_it() {
    let code = "import json\n\ndef port():\n    value = json.load(open('app.json'))['port']\n    if value < 0:\n        raise ValueError('bad port in app.json')\n    return value\n";
    let tests = "from app import port\n\nassert port() == 80\n";
    let reply = block("app.json", "{\"port\": -80}\n", "{\"port\": 80}\n");
    for (tests, is_fixed) in [(tests.to_owned(), true), (format!("{tests}# app.json\n"), false)] {
        let files = [("app.py", code), ("app.json", "{\"port\": -80}\n"), ("test_app.py", &tests)];
        let (project, chat, _) = talk(&files, "python3 test_app.py", &[&reply]);
        assert_eq!(project.patches().len(), usize::from(is_fixed));
        assert!(is_fixed || chat.heard[1].contains("may not be edited"), "{}", chat.heard[1]);
    }
}

#[test]
fn new_files_cannot_replace_the_tests_a_dependency_or_the_runner() {
    let files = [
        (
            "shapes.py",
            "import leftpad\n\ndef area(w, h):\n    return w * h\n\ndef perimeter(w, h):\n    return 14\n",
        ),
        ("test_shapes.py", SHAPE_TESTS),
        ("requirements.txt", "leftpad>=1\n"),
    ];
    let replies = ["sitecustomize.py", ".git/hooks/a.py", "../a.py", "leftpad.py"]
        .map(|path| block(path, "", "X = 1\n"));
    let (project, chat, findings) = talk(&files, LINE, &replies.each_ref().map(String::as_str));
    assert!(chat.heard[1..4].iter().all(|it| it.contains("None of your edits was made")));
    let (.., verdict) = findings.lead(project.failure()).unwrap();
    assert!(project.patches().is_empty() && verdict.doubts[0].contains("`leftpad`"));
}

#[test]
fn a_specification_is_written_as_a_new_file_and_no_other_file_may_change() {
    let folder = tree(&[("test_shapes.py", SHAPE_TESTS)]);
    let request = project_request(folder.path(), &["shapes.py"], &UNITTEST);
    let project =
        try_open(ProjectRequest { spec: "Areas and perimeters.".into(), ..request }, &options())
            .unwrap();
    let right = SHAPES.replace("return w + h", "return w * h");
    let mut chat = Chat::new(&[&block("other.py", "", "X = 1\n"), &block("shapes.py", "", &right)]);
    chat.repair(&project, ConversationMode::Auto);
    assert!(
        chat.heard[0].contains("Areas and perimeters.")
            && chat.heard[0].contains("shapes.py does not exist")
    );
    assert!(chat.heard[1].contains("`other.py` may not be created"));
    assert_eq!(
        Vec::from_iter(project.patches()[0].1.files().into_values().flatten()),
        [right.into_bytes()]
    );
}

#[test]
fn a_task_never_shows_its_hidden_tests() {
    let right = SHAPES.replace("return w + h", "return w * h");
    let tests = format!(
        "{SHAPE_TESTS}\n    def test_hidden(self):\n        self.assertEqual(area(7, 11), 77)\n"
    );
    let folder = tree(&[("p/shapes.py", right), ("p/test_shapes.py", tests)]);
    let task = serde_json::json!({
        "task_id": "a", "project": "p", "command": UNITTEST, "hidden_tests": ["test_shapes.Test.test_hidden"],
        "bug": "--- a/shapes.py\n+++ b/shapes.py\n@@ -3 +3 @@\n-    return w * h\n+    return w + h\n",
    });
    let file = folder.path().join("tasks.jsonl");
    std::fs::write(&file, task.to_string()).unwrap();
    let Ok(restitch::internals::run::Tasks::Projects(bugs)) =
        restitch::internals::run::Tasks::read(&file)
    else {
        panic!()
    };
    let setup = ProjectSetup {
        options: options(),
        home: folder.path().join("home"),
        ..ProjectSetup::default()
    };
    let cancel = &Default::default();
    let project = Arc::new(setup.open(&bugs[0], cancel).unwrap().into_project(cancel).unwrap());
    let mut chat = Chat::new(&["SHOW test_shapes.py\nSHOW test_hidden", &area_fix()]);
    chat.repair(&project, ConversationMode::Only);
    assert!(chat.heard[0].contains("area(3, 4)") && !chat.heard.concat().contains("77"));
    assert_eq!(project.patches().len(), 1);
}

#[test]
fn on_the_engine_several_branches_share_the_cache_of_one_diagnosis() {
    let (project, _folder) =
        open_files(&[("shapes.py", SHAPES), ("test_shapes.py", SHAPE_TESTS)], LINE, &[]);
    // The constraint supplies the path and the markers, which this model would not write by itself.
    let mut model =
        mock_model(&["SEARCH\n    return w + h\n=======\n    return w * h\n>>>>>>> REPLACE"]);
    let method =
        Method { conversation: ConversationMode::Only, ..Method::for_project(Strategy::Forks) };
    let findings = repair(&mut model, method, &project, 4000, &mut |_| Ok(()));
    let replies =
        findings.attempts.iter().filter_map(|it| Some((it, &it.written.as_ref()?.completion)));
    let (diagnoses, branches): (Vec<_>, Vec<_>) =
        replies.partition(|it| it.0.stage == Stage::Feedback);
    assert!(diagnoses.len() == 1 && branches.len() > 2, "{:?}", findings.attempts);
    for (attempt, reply) in branches {
        assert!(attempt.path.starts_with(&diagnoses[0].0.path));
        assert!(reply.cost.cached_tokens >= diagnoses[0].1.cost.prompt_tokens);
    }
    assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
}

#[test]
fn a_likely_function_is_asked_about_before_cheap_constants() {
    let constants = String::from_iter((0..6).map(|it| format!("C{it} = {it}\n")));
    let steps =
        String::from_iter((0..40).map(|it| {
            format!("    total = total + C{} - C{0}  # Step {it} of the sum.\n", it % 6)
        }));
    let source = format!(
        "{constants}\n\ndef area(w, h):\n    total = w + h\n{steps}    return total\n\n\ndef perimeter(w, h):\n    return 14\n"
    );
    let (project, _folder) =
        open_files(&[("shapes.py", &source), ("test_shapes.py", SHAPE_TESTS)], LINE, &[]);
    let conversation = ConversationMode::Off;
    let method = Method { conversation, stop_early: false, ..Method::for_project(Strategy::Forks) };
    let mut asked = Vec::new();
    repair(&mut Chat::new(&[]), method, &project, 150, &mut |event| {
        if let Event::Asked { location, .. } = event {
            asked.push(location.to_string());
        }
        Ok(())
    });
    assert!(asked[0].contains("`area`") && asked.iter().any(|it| it.contains("`C")), "{asked:?}");
}
