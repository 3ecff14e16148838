//! `fix`: the loop with a scripted model on real projects, and the command around it.

mod blame;
mod command;
mod confidence;
mod conversation;
mod daily;
mod debug_log;
mod doubts;
mod early_search;
mod edits;
mod fail_fast;
mod flaky;
mod history;
#[cfg(feature = "hub")]
mod line_model;
#[cfg(feature = "hub")]
mod many;
#[cfg(feature = "hub")]
mod mcp;
mod pace;
mod places;
mod progress;
mod ranked;
#[cfg(feature = "hub")]
mod review;
mod right_patches;
mod runners;
mod search;
mod slow_suites;
mod small_models;
mod test_code;
mod verdicts;
mod verify;
mod view;
mod warm;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use restitch::internals::project::{Project, ProjectRequest};
use restitch::internals::run::{Event, Findings, RunContext, repair_one};
use restitch::internals::sandbox::{Layers, Options};
use restitch::internals::search::{Method, Prompts, Strategy};
use restitch::internals::{Location, Patch, Problem, Rewrite, Verdict};
use restitch::{Generator, Request};
use tempfile::TempDir;

use crate::mock_model::mock_model;
use crate::scripted::Scripted;
use crate::support::{exits, sandbox_options, tree};

pub const UNITTEST: [&str; 3] = ["python3", "-m", "unittest"];

/// The flags for a view by overlays, and for one by copying under Landlock alone.
const HOSTS: [&str; 2] = ["", "--assume-no-namespaces --assume-landlock 4"];

fn on_each_host(test: impl Fn(&Options)) {
    for at_most in [None, Some(Layers { landlock: 4, namespaces: false })] {
        println!("at most {at_most:?}");
        test(&Options { at_most, ..sandbox_options() });
    }
}

pub const SHAPES: &str = "\
def area(w, h):
    \"\"\"Width times height.\"\"\"
    return w + h


def perimeter(w, h):
    return 2 * (w + h)
";

pub const SHAPE_TESTS: &str = "\
import unittest
from shapes import *

class Test(unittest.TestCase):
    def test_area(self):
        result = area(3, 4)
        self.assertEqual(result, 12)

    def test_perimeter(self):
        self.assertEqual(perimeter(3, 4), 14)
";

pub fn shapes(source: &str) -> TempDir {
    tree(&[("shapes.py", source.as_bytes()), ("test_shapes.py", SHAPE_TESTS.as_bytes())])
}

/// A project that no patch can fix. What a search tries depends on the machine's pace, so a model that
/// writes noise could come upon a right patch on one machine and not on another.
pub fn unfixable_shapes() -> TempDir {
    let tests = SHAPE_TESTS.replace("result, 12", "result, float('nan')");
    tree(&[("shapes.py", SHAPES), ("test_shapes.py", &tests)])
}

/// With these flags, a model that writes noise has a candidate tested within a small budget. A turn of
/// the conversation would go first, and noise can spend the whole budget on it.
const FEW_EDITS: &str = "--conversation off --pace 50x1 --budget 60";

/// With these flags, a search of [`unfixable_shapes`] goes on until it is stopped.
pub const ENDLESS: &str = "--whole-budget --budget 9999999";

fn options() -> Options {
    Options { timeout: Some(Duration::from_secs(2)), ..sandbox_options() }
}

/// A project, and the folder that keeps its workspaces.
struct Opened(Arc<Project>, #[expect(dead_code, reason = "it is removed when dropped")] TempDir);

impl std::ops::Deref for Opened {
    type Target = Arc<Project>;

    fn deref(&self) -> &Arc<Project> {
        &self.0
    }
}

fn project_request(folder: &Path, files: &[&str], command: &[&str]) -> ProjectRequest {
    ProjectRequest {
        dir: folder.into(),
        files: files.iter().map(Into::into).collect(),
        command: command.iter().map(Into::into).collect(),
        ..ProjectRequest::default()
    }
}

fn try_open(project_request: ProjectRequest, options: &Options) -> restitch::Result<Opened> {
    let home = tempfile::tempdir().unwrap();
    let project = Project::open(
        ProjectRequest { home: home.path().into(), ..project_request }.resolve()?,
        options,
        &Default::default(),
    )?;
    Ok(Opened(Arc::new(project), home))
}

/// With an empty `file`, the project finds its own suspects.
fn open(folder: &Path, file: &str, command: &[&str], options: &Options) -> Opened {
    try_open(
        project_request(folder, &Vec::from_iter(Some(file).filter(|it| !it.is_empty())), command),
        options,
    )
    .unwrap()
}

/// The project with `body` after the head of its first suspect.
fn with_body(project: &Project, body: &str) -> Option<Patch> {
    let location = &project.locations(&Patch::default(), project.failure())[0];
    let reply = &format!("```\n{}\n    {body}\n```", location.head);
    project.candidate(&Patch::default(), Rewrite { location, reply, cut_off: false })
}

fn check(project: &Project, body: &str) -> Verdict {
    project.check(&with_body(project, body).unwrap(), &Default::default()).unwrap()
}

/// A folder of `files`, opened with the words of `line` as its command and the tests of `only` chosen.
fn open_files(files: &[(&str, &str)], line: &str, only: &[&str]) -> (Opened, TempDir) {
    let (folder, words) = (tree(files), shlex::split(line).unwrap());
    let command = Vec::from_iter(words.iter().map(String::as_str));
    let only = only.iter().map(|&it| it.into()).collect();
    let allow_read = Vec::from_iter(runners::tools().filter(|it| it.exists()));
    let options = Options { allow_read, ..sandbox_options() };
    (
        try_open(
            ProjectRequest { only, ..project_request(folder.path(), &[], &command) },
            &options,
        )
        .unwrap(),
        folder,
    )
}

/// The project with `new` in place of `old`. `None` if no location has `old`, or the edit is refused.
fn replacing(project: &Project, old: &str, new: &str) -> Option<Patch> {
    let locations = project.locations(&Patch::default(), project.failure());
    let edit = |location: &Location| {
        project.edited(&Patch::default(), location, &location.listing.code.replacen(old, new, 1))
    };
    locations.iter().filter(|location| location.listing.code.contains(old)).find_map(edit)
}

/// The last word on that edit.
#[track_caller]
fn check_replacing(project: &Project, old: &str, new: &str) -> Verdict {
    let candidate = replacing(project, old, new).expect("the edit is refused");
    project.check(&candidate, &Default::default()).unwrap()
}

/// Applies the first verified patch with `git apply`, and returns it.
fn git_apply(folder: &Path, project: &Project) -> String {
    let (file, diff) = (
        tempfile::NamedTempFile::new().unwrap(),
        project.patches().first().expect("nothing passed").1.diff(),
    );
    std::fs::write(&file, &diff).unwrap();
    exits(0, std::process::Command::new("git").arg("apply").arg(file.path()).current_dir(folder));
    String::from_utf8_lossy(&diff).into()
}

struct Played {
    findings: Findings,
    requests: Vec<Request>,
    /// How many rewrites were tested, or refused untested.
    judged: usize,
}

/// Repairs `project` with `script` writing what follows each rewrite's prefix.
fn play(project: &Arc<Project>, budget: usize, script: &dyn Fn(&Request) -> String) -> Played {
    play_for(1, project, budget, script)
}

fn play_for(
    patches: usize,
    project: &Arc<Project>,
    budget: usize,
    script: &dyn Fn(&Request) -> String,
) -> Played {
    let script = |request: &Request| {
        if request.reply_prefix.is_empty() { "A slip.".into() } else { script(request) }
    };
    let mut model = Scripted::new(&script);
    let method = Method { stop_at_pass: Some(patches), ..Method::for_project(Strategy::Adaptive) };
    let mut judged = 0;
    let findings = repair(&mut model, method, project, budget, &mut |event| {
        if let Event::Settled { entry, repeat: false, grades: Some(_) } = event {
            judged += usize::from(entry.attempt.written.is_some());
        }
        Ok(())
    });
    assert_eq!(findings.cost.computed_tokens, model.cost().computed_tokens);
    Played { findings, requests: model.requests, judged }
}

/// Repairs `project` with a model that `beliefs` lead. No edit is too unlikely to be tried or handed in.
fn search(strategy: Strategy, project: &Arc<Project>, budget: usize, beliefs: &[&str]) -> Findings {
    let method = Method { stop_early: false, min_confidence: 0.0, ..Method::for_project(strategy) };
    repair(&mut mock_model(beliefs), method, project, budget, &mut |_| Ok(()))
}

fn repair(
    model: &mut dyn Generator,
    method: Method,
    project: &Arc<Project>,
    budget: usize,
    observe: &mut dyn FnMut(&Event<'_>) -> restitch::Result<()>,
) -> Findings {
    let (method, prompts) =
        (&Method { budget: Some(budget), ..method }, &Prompts::load("default").unwrap());
    let context = RunContext { model, second_model: None, method, prompts, jobs: 2, eager: true };
    repair_one(context, "fix", project.clone(), &Default::default(), observe).unwrap()
}

/// The lines that the first verified patch removes and adds.
fn changes(project: &Project) -> Vec<String> {
    let diff = project.patches().first().expect("nothing passed").1.diff();
    let lines = str::from_utf8(&diff).unwrap().lines();
    let is_change = |line: &&str| {
        line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---")
    };
    lines.filter(is_change).map(Into::into).collect()
}
