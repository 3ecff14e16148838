//! `eval`, `report` and `export`: the methods with a scripted model, and the commands around them.

mod command;
mod estimates;
mod ledger;
mod methods;
mod projects;
mod reports;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use restitch::internals::run::{
    Benchmark, Judge, ProgramTasks, Recorder, RunContext, RunOrigin, RunWriter, Setup, Sources,
    read_tasks,
};
use restitch::internals::sandbox::Sandbox;
use restitch::internals::search::{Method, Prompts, Strategy};
use restitch::{Cancel, Cost, Generator, Request};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scripted::{AMPLE_SLOTS, Scripted};
use crate::support::{Said, exits, restitch, sandbox_options, to_lines, tree};

const RIGHT: &str = "\n    return x * 2\n```";
const WRONG: &str = "\n    return x + 1\n```";

/// `count` tasks of doubling a number.
fn doubling(count: usize) -> Vec<Value> {
    let task = |number| {
        json!({
            "task_id": format!("T/{number}"),
            "starter": format!("def double(x):\n    \"\"\"Twice x ({number}).\"\"\"\n"),
            "visible_tests": ["assert double(2) == 4", "assert double(3) == 6"],
            "buggy": "def double(x):\n    y = x - 7\n    return y\n",
        })
    };
    (0..count).map(task).collect()
}

fn tree_of(programs: usize, feedbacks: usize, repairs: usize) -> Method {
    Method { programs, feedbacks, repairs, ..Method::new(Strategy::Tree) }
}

/// Code where a reply has been started for it, and otherwise words.
fn coder(code: impl Fn(&Request) -> String) -> impl Fn(&Request) -> String {
    move |request| {
        if request.reply_prefix.contains("```") {
            code(request)
        } else {
            format!("It adds, {:?}.", request.path)
        }
    }
}

/// Right in this share of first programs, and in that of repairs, by a rule that looks random.
fn by_luck(first: f64, repair: f64) -> impl Fn(&Request) -> String {
    coder(move |request| {
        let mut hasher = DefaultHasher::new();
        (&request.task, &request.path).hash(&mut hasher);
        let luck = hasher.finish() % 1000;
        let is_right =
            (luck as f64) < 1000.0 * if request.path.len() == 1 { first } else { repair };
        if is_right { RIGHT.into() } else { format!("\n    return x + {}\n```", luck % 3) }
    })
}

/// A folder with a task file, in which scripted runs are made.
struct Lab {
    folder: TempDir,
    setup: Setup,
    sources: Sources,
    prompts: String,
    jobs: usize,
    slots: usize,
    /// Settings beyond the method's.
    more: Vec<(&'static str, Value)>,
}

struct Made {
    requests: Vec<Request>,
    second_requests: Vec<Request>,
    cost: Cost,
}

impl Lab {
    fn new(tasks: &[Value]) -> Self {
        let folder = tree(&[("tasks.jsonl", to_lines(tasks))]);
        Self {
            folder,
            setup: Setup::default(),
            sources: Sources::default(),
            prompts: "default".into(),
            jobs: 2,
            slots: AMPLE_SLOTS,
            more: vec![],
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A second model, where the method has one, says "Look again.".
    fn run(&self, name: &str, method: &Method, script: &dyn Fn(&Request) -> String) -> Made {
        let (tasks, options, cancel) =
            (read_tasks(&self.path("tasks.jsonl")).unwrap(), sandbox_options(), Cancel::default());
        let sandbox = Sandbox::start(&options).unwrap();
        let judge = Judge::new(&sandbox, &options, &cancel);
        let mut settings = json!(method);
        self.more.iter().for_each(|(name, value)| settings[name] = value.clone());
        let mut recorder =
            Recorder::open(&self.path(name), &serde_json::from_value(settings).unwrap()).unwrap();
        let mut program_tasks =
            ProgramTasks::new(&judge, &tasks, &self.setup, &self.sources).unwrap();
        program_tasks.register(&mut recorder).unwrap();
        let (mut model, mut second) =
            (Scripted::with_slots(script, self.slots), Scripted::new(&|_| "Look again.".into()));
        let (prompts, second_model) = (
            &Prompts::load(&self.prompts).unwrap(),
            method.second_model.then_some(&mut second as _),
        );
        let context = RunContext {
            model: &mut model,
            second_model,
            method,
            prompts,
            jobs: self.jobs,
            eager: false,
        };
        let origin = RunOrigin { model: "scripted".into(), ..RunOrigin::default() };
        let writer = RunWriter::open(&mut recorder, &origin).unwrap();
        program_tasks.run(context, writer, &cancel, &mut |_| {}).unwrap();
        Made { cost: model.cost(), requests: model.requests, second_requests: second.requests }
    }

    #[track_caller]
    fn ask(&self, line: &str) -> Said {
        exits(0, &mut restitch(self.folder.path(), line))
    }

    fn report(&self, name: &str) -> Value {
        self.ask(&format!("report {name} --json")).json().remove(0)
    }

    fn attempts(&self, name: &str) -> Vec<Value> {
        self.ask(&format!("export {name} --format attempts")).json()
    }
}

impl Made {
    fn paths(&self) -> Vec<&[u32]> {
        let mut paths: Vec<_> = self.requests.iter().map(|request| &request.path[..]).collect();
        paths.sort();
        paths
    }

    fn at(&self, path: &[u32]) -> &Request {
        self.requests.iter().find(|request| request.path == path).unwrap()
    }
}
