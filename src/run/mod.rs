//! Runs the searches of many problems at once. Their requests share the model's batch, and their
//! candidates share a pool of threads that run tests. A `fix` is a run with one problem.

mod driver;
mod footprint;
mod grading;
mod mutants;
mod paths;
mod planter;
mod programs;
mod projects;
mod single;
mod task_file;
mod testers;
mod writer;

pub use driver::{Event, RunContext, SearchJob, drive};
pub use grading::{OpenTask, grade_patch};
pub use mutants::Mutator;
pub use paths::relative_path;
pub use planter::{KillingTests, Planter};
pub use programs::{ProgramTasks, Sources};
pub use projects::{ProjectSetup, ProjectTasks};
pub use single::{Findings, repair_one};
pub use task_file::TaskFile;
pub use writer::RunWriter;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::record::{Recorder, Settings};
use crate::repair::{Method, Prompts};

/// The tasks of an `eval`, of one kind.
pub trait Benchmark {
    /// The settings that a run file must have been started with, if this benchmark is to resume it.
    fn settings(&self) -> Settings;
    /// How many tasks are still to do.
    fn len(&self) -> usize;
    /// Adds the tasks to a run file, and drops from this benchmark those that the file has finished.
    fn register(&mut self, recorder: &mut Recorder) -> Result<()>;
    /// Runs the tasks. However this ends, all finished work is in the run file.
    fn run(
        self,
        context: RunContext<'_>,
        writer: RunWriter<'_>,
        cancel: &Cancel,
        observe: &mut dyn FnMut(&Event<'_>),
    ) -> Result<()>;
}

/// Returns the settings that a run file records for a method and its prompts.
pub fn method_settings(method: &Method, prompts: &Prompts) -> Settings {
    let mut settings: Settings =
        serde_json::from_value(serde_json::json!(method)).expect("a method is an object");
    settings.insert("prompts".into(), prompts.digest(method.strategy).into());
    settings
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
