//! The train/test split of an adapter's tasks.

use std::path::PathBuf;

use super::loss::TrainMethod;
use super::training_task::TrainingTask;
use crate::digest::of_json;
use crate::error::{Error, Result};

/// If no test tasks are given, one family of tasks in this many is held out.
const HELD_OUT: usize = 5;

/// No task in `training` has the id or the [family](TrainingTask::family) of one in `held_out`.
pub struct TaskSplit {
    pub training: Vec<TrainingTask>,
    pub held_out: Vec<TrainingTask>,
}

impl TaskSplit {
    /// Reads both sets of files. With no `test_files`, a part of the training tasks is held out.
    pub fn read(
        training_files: &[PathBuf],
        test_files: &[PathBuf],
        method: TrainMethod,
    ) -> Result<Self> {
        let mut training = read_all(training_files)?;
        let mut held_out = read_all(test_files)?;
        let have_tests = |tasks: &[TrainingTask]| tasks.iter().all(TrainingTask::has_tests);
        // Only supervised training does without tests. The other methods take their reward from them.
        if !have_tests(&held_out) || (method != TrainMethod::Edit && !have_tests(&training)) {
            return Err(Error::Input(
                "a run file holds no tests, so it serves only as TASKS for --method edit".into(),
            ));
        }
        if held_out.is_empty() {
            held_out = choose_held_out(&training);
        }
        training.retain(|task| {
            held_out.iter().all(|it| it.family() != task.family() && it.id() != task.id())
        });
        if training.is_empty() {
            return Err(Error::Input(
                "every task has a --test task's id or function, so none is left to train on".into(),
            ));
        }
        Ok(Self { training, held_out })
    }
}

fn read_all(files: &[PathBuf]) -> Result<Vec<TrainingTask>> {
    let mut tasks = Vec::new();
    for file in files {
        tasks.extend(TrainingTask::read(file)?);
    }
    Ok(tasks)
}

/// Chooses whole families by their digests, so the choice does not depend on the order of the tasks.
fn choose_held_out(tasks: &[TrainingTask]) -> Vec<TrainingTask> {
    let testable = || tasks.iter().filter(|task| task.has_tests());
    let mut families = Vec::from_iter(testable().map(TrainingTask::family));
    families.sort_by_cached_key(of_json);
    families.dedup();
    families.truncate(families.len() / HELD_OUT);
    testable().filter(|task| families.contains(&task.family())).cloned().collect()
}
