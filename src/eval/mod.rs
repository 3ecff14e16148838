//! Benchmarks: running their tasks, grading patches against hidden tests, and planting bugs to make
//! new tasks.

mod grading;
mod mutants;
mod planter;
mod programs;
mod projects;
mod task_file;

pub use grading::{OpenTask, grade_patch};
pub use mutants::Mutator;
pub use planter::{KillingTests, Planter};
pub use programs::{ProgramTasks, Sources};
pub use projects::{ProjectSetup, ProjectTasks};
pub use task_file::TaskFile;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::record::{Recorder, Settings};
use crate::run::{Event, RunContext, RunWriter};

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
