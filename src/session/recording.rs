//! Records the search of one `fix` in run files: the one that the request names, and the one that
//! the project's store keeps for `restitch report`.

use crate::error::Result;
use crate::project::Project;
use crate::record::{self, PlannedTask, Recorder, RunOrigin, Settings};
use crate::run::{Event, RunWriter};
use crate::workspace::store::Store;

/// Starts a new run file in the project's store, and deletes those that no `fix` is still writing.
pub fn replace_last_run(store: &Store, settings: &Settings) -> Result<Recorder> {
    store.runs().iter().for_each(|path| record::discard(path));
    Recorder::open(&store.new_run(), settings)
}

/// Writes each event of a search to all of its run files.
pub struct RunFiles<'a> {
    writers: Vec<RunWriter<'a>>,
}

impl<'a> RunFiles<'a> {
    /// Adds the task to each run file.
    pub fn start(
        recorders: &'a mut [Recorder],
        task: &PlannedTask<'_>,
        origin: &RunOrigin,
    ) -> Result<Self> {
        let mut writers = Vec::new();
        for recorder in recorders {
            recorder.plan(task)?;
            writers.push(RunWriter::open(recorder, origin)?);
        }
        Ok(Self { writers })
    }

    pub fn record(&mut self, project: &Project, event: &Event<'_>) -> Result<()> {
        if let Event::Ended { task, chosen: Some(chosen), .. } = event
            && let Some(patch) = project.verified_patch(chosen.candidate.as_ref())
        {
            let diff = project.diff(&patch);
            self.writers
                .iter_mut()
                .try_for_each(|it| it.record_patch(task, chosen, &diff, None))?;
        }
        self.writers.iter_mut().try_for_each(|writer| match event {
            // A project's search is never resumed, so one that was cut short counts as finished.
            Event::Ended { task, chosen, whole: false, .. } => writer.abandon(task, *chosen),
            event => writer.record(event),
        })
    }

    pub fn close(self) -> Result<()> {
        self.writers.into_iter().try_for_each(RunWriter::close)
    }
}
