//! The replies and verdicts that earlier sessions recorded for a task. A resumed run replays them,
//! and does not generate or test them again.

use std::collections::HashMap;

use super::{Grades, Row, Run, Text};
use crate::error::Result;
use crate::generation::{Completion, Request, Ticket, Transcript, Turn};
use crate::search::BranchId;

#[derive(Default)]
pub struct RecordedHistory {
    replies: HashMap<BranchId, (Row, Text)>,
    /// The recorded verdicts, keyed by the program's text.
    grades: HashMap<String, Grades>,
}

impl RecordedHistory {
    pub fn of(run: &Run, task: &str) -> Result<Self> {
        let mut past = Self::default();
        for (row, text) in run.attempts(task)? {
            past.grades.extend(text.program.clone().zip(text.grades.clone()));
            past.replies.insert(row.path.clone(), (row, text));
        }
        Ok(past)
    }

    pub fn reply(&mut self, request: &Request) -> Option<Completion> {
        let (Row { finish, cost, .. }, text) = self.replies.remove(&request.path)?;
        let Text { mut turns, reply, prompt_ids, ids, kept, unencoded, stop, reading, .. } = text;
        turns.push(Turn::Assistant(reply.clone()));
        let transcript =
            Transcript { turns, ids: [&prompt_ids, ids.get(..kept)?].concat(), unencoded };
        Some(Completion {
            ticket: Ticket(0),
            prompt_ids,
            ids,
            text: reply,
            finish: finish?,
            cost,
            transcript,
            stop,
            reading,
        })
    }

    /// The recorded verdicts for a program, if any. Their time is set to zero, because an earlier
    /// session has already counted it.
    pub fn grades(&self, program: impl FnOnce() -> String) -> Option<Grades> {
        let known = (!self.grades.is_empty()).then(|| self.grades.get(&program()))?;
        known.map(|grades| Grades { seconds: 0.0, ..grades.clone() })
    }
}
