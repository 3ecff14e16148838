//! Writes a run's events to its file.

use std::time::Instant;

use super::Event;
use crate::error::Result;
use crate::generation::Cost;
use crate::problem::Verdict;
use crate::record::{Recorder, Run, RunOrigin};
use crate::search::Attempt;

pub struct RunWriter<'a> {
    recorder: &'a mut Recorder,
    start: Instant,
    model: Cost,
    second_model: Cost,
}

impl<'a> RunWriter<'a> {
    /// Starts a new session in the run file, and starts timing it.
    pub fn open(recorder: &'a mut Recorder, origin: &RunOrigin) -> Result<Self> {
        recorder.sit(origin)?;
        Ok(Self {
            recorder,
            start: Instant::now(),
            model: Cost::default(),
            second_model: Cost::default(),
        })
    }

    pub fn run(&self) -> &Run {
        self.recorder.run()
    }

    pub fn record(&mut self, event: &Event<'_>) -> Result<()> {
        let recorder = &*self.recorder;
        match event {
            Event::Replied(entry) => recorder.attempt(entry),
            Event::Settled { entry, grades, .. } => {
                if entry.attempt.written.is_none() {
                    recorder.attempt(entry)?;
                }
                grades.map_or(Ok(()), |grades| recorder.verdict(entry, grades))
            }
            Event::Note { task, text } => recorder.note(task, text),
            Event::Flawed { task, cause } => recorder.omit(task, cause),
            Event::Ended { task, chosen, whole: true, .. } => {
                recorder.finish(task, chosen.map(|attempt| &attempt.path[..]))
            }
            Event::Ended { .. } | Event::Asked { .. } | Event::Testing { .. } => Ok(()),
            Event::Tick { model, second_model, .. } => {
                self.model = *model;
                self.second_model = *second_model;
                self.checkpoint(false)
            }
        }
    }

    /// Records the minimised patch of a project's `chosen` attempt, and its verdict by all tests.
    pub fn record_patch(
        &mut self,
        task: &str,
        chosen: &Attempt,
        diff: &[u8],
        verdict: Option<&Verdict>,
    ) -> Result<()> {
        self.recorder.amend(task, &chosen.path, &String::from_utf8_lossy(diff), verdict)
    }

    /// Counts a task that was cut short, and will not be resumed, as finished.
    pub fn abandon(&mut self, task: &str, chosen: Option<&Attempt>) -> Result<()> {
        self.recorder
            .note(task, "the search was cut short, by its time limit, Ctrl-C or an error")?;
        self.recorder.finish(task, chosen.filter(|it| it.is_confirmed).map(|it| &it.path[..]))
    }

    pub fn close(mut self) -> Result<()> {
        self.checkpoint(true)
    }

    fn checkpoint(&mut self, now: bool) -> Result<()> {
        let cost = Cost { seconds: self.start.elapsed().as_secs_f64(), ..self.model };
        self.recorder.checkpoint(&cost, &self.second_model, now)
    }
}
