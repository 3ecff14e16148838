//! Prints the lines of `fix --events`.

use serde_json::Value;

use crate::cli::output;
use crate::cli::progress::ProgressDisplay;
use crate::error::{Blame, Result};
use crate::session::FixEvent;

pub struct EventPrinter<'a> {
    progress: &'a ProgressDisplay,
    /// The events of an early search, until the baseline has ended. A reader needs the root, which
    /// is in the baseline's event, to find the files that they name.
    held_back: Option<Vec<Value>>,
}

impl<'a> EventPrinter<'a> {
    pub fn new(progress: &'a ProgressDisplay) -> Self {
        Self { progress, held_back: Some(Vec::new()) }
    }

    pub fn print(&mut self, event: FixEvent<'_>) -> Result<()> {
        let Some(record) = event.record() else { return Ok(()) };
        let line = || serde_json::to_value(record).or_environment(|| "cannot write JSON");
        let lines = match (event, &mut self.held_back) {
            (FixEvent::Baseline(_), held_back) => {
                [vec![line()?], held_back.take().unwrap_or_default()].concat()
            }
            // The result is printed elsewhere. It may come without a baseline, if that was stopped.
            (FixEvent::Finished(_), held_back) => held_back.take().unwrap_or_default(),
            (FixEvent::FirstFailure(_), _) | (_, None) => vec![line()?],
            (_, Some(held_back)) => return line().map(|it| held_back.push(it)),
        };
        lines.iter().try_for_each(|line| self.progress.suspend(|| output::json(line)))
    }
}
