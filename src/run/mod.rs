//! Drives the searches of many problems at once: their replies share the model's batch, and their
//! programs a pool of testers. `fix` is a run of one.

mod driver;
mod footprint;
mod ledger;
mod paths;
mod plant;
mod projects;
mod single;
mod syllabus;
mod task_file;
mod testers;

pub use driver::{Crew, Event, Job, drive};
pub use ledger::Ledger;
pub use paths::relative_path;
pub use plant::Sowing;
pub use projects::{Grounds, Projects};
pub use single::{Findings, repair_one};
pub use syllabus::{Sources, Syllabus};
pub use task_file::TaskFile;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::record::{Recorder, Settings};
use crate::repair::{Method, Prompts};

/// The tasks of an `eval`, of one kind.
pub trait Course {
    /// What a run file must have been started with.
    fn settings(&self) -> Settings;
    /// How many tasks are still to do.
    fn len(&self) -> usize;
    /// Enters the tasks in a run, and keeps those that it has not finished.
    fn enrol(&mut self, recorder: &mut Recorder) -> Result<()>;
    /// Runs the tasks. Whatever ends it, all that has finished is in the run file.
    fn teach(
        self,
        crew: Crew<'_>,
        ledger: Ledger<'_>,
        cancel: &Cancel,
        observe: &mut dyn FnMut(&Event<'_>),
    ) -> Result<()>;
}

/// What a run file records of a method.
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
