//! Runs a program against the tests of a benchmark task, and returns its verdict.
//!
//! A pass needs proof that the tests ran to their end. That proof is a nonce: a random string,
//! chosen for each run, that only the test harness prints.
//!
//! A wrong answer, a crash or a timeout is a verdict. A missing toolchain is an
//! [`Error::Environment`], which ends the whole run. A defective task is an [`Error::Input`], which
//! excludes only that task. Neither error counts as a failure of the program.

mod batch;
mod exercise;
mod failure;
mod native;
mod needs;
mod outputs;
mod program;
mod python;
mod sat;
mod sql;
mod streams;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

pub use exercise::{Exercise, Setup, Visible};
pub use needs::{NEEDS, Need};
pub use program::Program;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Outcome, Verdict};
use crate::sandbox::{Limits, Options, Python, Sandbox};
use crate::source::Language;
use crate::task::{Answer, Task, TaskTests, unpack};

/// Judges programs, from many threads at once. Toolchains are found when first needed.
pub struct Judge<'a> {
    sandbox: &'a Sandbox,
    limits: Limits,
    cancel: Cancel,
    python: OnceLock<Result<Python<'a>>>,
    native: native::Toolchains,
    /// The result of each [`Need`] that has been checked, by name.
    tried: Mutex<HashMap<&'static str, Result<()>>>,
}

impl<'a> Judge<'a> {
    pub fn new(sandbox: &'a Sandbox, options: &Options, cancel: &Cancel) -> Self {
        let limits = Limits::new(
            options.timeout.unwrap_or(Duration::from_secs(10)),
            options.memory.unwrap_or(2 << 30),
            options.max_output.unwrap_or(16 << 20),
        );
        Self {
            sandbox,
            limits,
            cancel: cancel.clone(),
            python: OnceLock::new(),
            native: native::Toolchains::default(),
            tried: Mutex::default(),
        }
    }

    /// The limits that can affect a verdict, each under the name of its command-line flag.
    pub fn limits(&self) -> [(&'static str, f64); 3] {
        let Limits { cpu, memory, output, .. } = self.limits;
        [("timeout", cpu.as_secs_f64()), ("memory", memory as f64), ("max-output", output as f64)]
    }

    /// Fails unless this host has all that these tasks are known to need.
    pub fn prepare_all<'t>(&self, tasks: impl Iterator<Item = &'t Task> + Clone) -> Result<()> {
        tasks.clone().try_for_each(|task| self.prepare(task))?;
        needs::require_modules(self, tasks)
    }

    /// Checks the host for what `task` needs. Results are cached, so each need is checked only
    /// once.
    fn prepare(&self, task: &Task) -> Result<()> {
        NEEDS.iter().filter(|need| need.applies_to(task)).try_for_each(|need| self.require(need))
    }

    /// Checks that `need` is met, by judging a correct program that depends on it.
    pub fn require(&self, need: &Need) -> Result<()> {
        let mut tried = self.tried.lock().expect("no holder panics");
        tried.entry(need.name).or_insert_with(|| need.try_with(self)).clone()
    }

    /// The verdict on `answer` by all of the task's tests, the hidden ones too.
    pub fn score(&self, task: &Task, answer: &Answer) -> Result<Verdict> {
        let Some(program) = Program::assemble(task, answer) else {
            return Ok(Verdict::fail(Outcome::NoCode, "There is no code in the answer."));
        };
        let mut last = None;
        for tests in [&task.tests].into_iter().chain(&task.hidden).filter(|tests| !tests.is_empty())
        {
            if !last.insert(self.check(task, &program, tests, None)?).passed() {
                break;
            }
        }
        last.ok_or_else(|| flaw(task, "it has no tests"))
    }

    /// The verdict on `program` by `tests`, which are some of the task's tests. For Python, `first`
    /// limits how many of them the harness runs.
    fn check(
        &self,
        task: &Task,
        program: &Program,
        tests: &TaskTests,
        first: Option<usize>,
    ) -> Result<Verdict> {
        self.prepare(task)?;
        self.run(task, program, tests, first)
    }

    fn run(
        &self,
        task: &Task,
        program: &Program,
        tests: &TaskTests,
        first: Option<usize>,
    ) -> Result<Verdict> {
        match (task.language, tests) {
            (_, TaskTests::Formula(formula)) => Ok(sat::check(formula, &program.code)),
            (_, TaskTests::Flawed(cause)) => Err(flaw(task, cause)),
            (_, TaskTests::Packed { text, are_calls }) => {
                let tests = unpack(text, *are_calls).map_err(|cause| flaw(task, cause))?;
                self.run(task, program, &tests, first)
            }
            (_, TaskTests::Query { database, gold }) => {
                sql::check(self, task, database, gold, &program.code)
            }
            (Language::Python, _) => python::check(self, task, program, tests, first),
            _ => native::check(self, task, program, tests),
        }
    }
}

/// The error for a task that cannot be judged, whichever program is given.
fn flaw(task: &Task, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("task {}: {cause}", task.id))
}

/// Trivial tests, which pass for any program that compiles and loads.
fn no_tests(language: Language) -> TaskTests {
    TaskTests::Script(match language {
        Language::Cpp => "int main() {}".into(),
        Language::Java => "class Main { public static void main(String[] arguments) {} }".into(),
        Language::Python => "assert True".into(),
        _ => String::new(),
    })
}

/// A random string that marks the harness's output. A program will not print it by accident.
fn nonce() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
