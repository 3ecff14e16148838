//! Reading a run, finished or not. Each call is one short query, so a writer is never kept waiting
//! by a slow consumer.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Params};
use serde::Serialize;

use super::{FORMATS, Grades, Settings, connect, fault, parsed};
use crate::error::{Error, Result};
use crate::generation::{Choice, Cost, Finish, Turn};
use crate::problem::Verdict;
use crate::search::{self, Author, Method, ProposerKind, Stage};

pub struct Run {
    pub path: PathBuf,
    pub settings: Settings,
    pub(super) connection: Connection,
}

#[derive(Debug, Clone, Serialize)]
pub struct RunSession {
    pub started: String,
    pub version: String,
    pub model: String,
    pub device: String,
    /// This and `task_file` are `None` for a session that was recorded before format 3.
    pub command: Option<String>,
    pub task_file: Option<String>,
    #[serde(skip)]
    pub cost: Cost,
    #[serde(skip)]
    pub second_cost: Cost,
}

#[derive(Debug, Clone)]
pub struct RecordedTask {
    pub id: String,
    pub position: i64,
    pub statement: String,
    pub stub: String,
    pub finished: bool,
    pub chosen: Option<search::BranchId>,
    pub note: Option<String>,
    pub hides_tests: bool,
    /// For a project task, the diff that introduced the bug, which may be empty. The programs of
    /// such a task are diffs too.
    pub bug: Option<String>,
    /// Why the task cannot be judged, if it cannot.
    pub flaw: Option<String>,
}

/// The metadata, costs and results of an attempt, without its text.
#[derive(Debug, Clone)]
pub struct Row {
    pub path: search::BranchId,
    pub stage: Stage,
    pub author: Author,
    pub parent: Option<search::BranchId>,
    /// `None` unless a model wrote it.
    pub finish: Option<Finish>,
    /// The cost of generating it, plus the time that its tests took.
    pub cost: Cost,
    pub content_tokens: u64,
    /// `None` for feedback, and for a program that has no verdict yet.
    pub visible_passed: Option<bool>,
    /// Whether it passed all the tests, including the hidden ones.
    pub passed: Option<bool>,
}

/// The text and token ids of an attempt.
#[derive(Debug, Clone)]
pub struct Text {
    /// The turns of its whole prompt, without the prefilled start of the reply.
    pub turns: Vec<Turn>,
    pub reply: String,
    pub closing: String,
    pub explanation: String,
    pub program: Option<String>,
    pub prompt_ids: Vec<u32>,
    pub ids: Vec<u32>,
    pub(super) kept: usize,
    pub(super) unencoded: String,
    pub(super) stop: Option<String>,
    pub reading: Vec<Choice>,
    pub proposer: Option<ProposerKind>,
    pub grades: Option<Grades>,
}

impl Row {
    pub fn holds_program(&self) -> bool {
        matches!(self.stage, Stage::Program | Stage::Repair)
    }

    pub fn passes(&self) -> bool {
        self.passed == Some(true)
    }
}

const FIGURES: &str = "a.path, stage, author, parent, finish, prompt_tokens, cached_tokens, \
    generated_tokens, computed_tokens, content_tokens, model_seconds, seconds, visible_passed, passed";

fn figures(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let count = |column| row.get::<_, u32>(column).map(u64::from);
    let cost = Cost {
        prompt_tokens: count(5)?,
        cached_tokens: count(6)?,
        generated_tokens: count(7)?,
        computed_tokens: count(8)?,
        model_seconds: row.get(10)?,
        test_seconds: row.get::<_, Option<f64>>(11)?.unwrap_or_default(),
        ..Cost::default()
    };
    let path: search::BranchId = parsed(row, 0)?;
    if path.is_empty() {
        return Err(rusqlite::Error::InvalidColumnName("path".into()));
    }
    Ok(Row {
        path,
        stage: parsed(row, 1)?,
        author: parsed(row, 2)?,
        parent: parsed(row, 3)?,
        finish: parsed(row, 4)?,
        cost,
        content_tokens: count(9)?,
        visible_passed: row.get(12)?,
        passed: row.get(13)?,
    })
}

impl Run {
    pub fn open(path: &Path) -> Result<Self> {
        match connect(path)? {
            (_, 0) => Err(Error::Input(format!(
                "{} is empty; `eval --run` has not started it",
                path.display()
            ))),
            (connection, version) => Self::over(path.into(), connection, version),
        }
    }

    /// Reads a run through an open connection. A file in an older format is not modified: the
    /// tables that it lacks are created as empty temporary tables in memory.
    pub(super) fn over(path: PathBuf, connection: Connection, version: i32) -> Result<Self> {
        for addition in &FORMATS[version as usize..] {
            let stand_in =
                addition.replace("CREATE TABLE", "PRAGMA temp_store = MEMORY; CREATE TEMP TABLE");
            connection.execute_batch(&stand_in).map_err(|error| fault(&path, error))?;
        }
        let mut run = Self { path, settings: Settings::new(), connection };
        let settings = run.query("SELECT name, value FROM settings", [], |row| {
            Ok((row.get(0)?, parsed(row, 1)?))
        })?;
        run.settings = settings.into_iter().collect();
        Ok(run)
    }

    fn query<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self
            .connection
            .prepare_cached(sql)
            .and_then(|mut it| it.query_map(values, read)?.collect());
        rows.map_err(|error| fault(&self.path, error))
    }

    pub fn method(&self) -> Result<Method> {
        let settings = serde_json::Value::Object(self.settings.clone().into_iter().collect());
        serde_json::from_value(settings).map_err(|error| {
            Error::Input(format!("{} has damaged settings: {error}", self.path.display()))
        })
    }

    /// Says how `other` differs from this run's settings, apart from the `ignored` ones.
    pub fn difference(&self, other: &Settings, ignored: &[&str]) -> Option<String> {
        super::difference(&self.settings, other, ignored)
    }

    pub fn sessions(&self) -> Result<Vec<RunSession>> {
        self.query(
            "SELECT started, version, model, device, cost, second_cost, line, task_file \
             FROM sittings LEFT JOIN commands ON sitting = id ORDER BY id",
            [],
            |row| {
                let started = row.get(0)?;
                let version = row.get(1)?;
                let model = row.get(2)?;
                let device = row.get(3)?;
                Ok(RunSession {
                    started,
                    version,
                    model,
                    device,
                    command: row.get(6)?,
                    task_file: row.get(7)?,
                    cost: parsed(row, 4)?,
                    second_cost: parsed(row, 5)?,
                })
            },
        )
    }

    /// In the task file's order.
    pub fn tasks(&self) -> Result<Vec<RecordedTask>> {
        let sql = "SELECT id, position, statement, stub, finished, chosen, note, hides_tests, bug, cause \
                   FROM tasks LEFT JOIN terms t ON t.task = id LEFT JOIN omissions o ON o.task = id \
                   ORDER BY position";
        self.query(sql, [], |row| {
            let id: String = row.get(0)?;
            let position = row.get(1)?;
            let statement = row.get(2)?;
            let stub = row.get(3)?;
            let finished = row.get(4)?;
            let is_fix = id.starts_with("fix/") && !self.settings.contains_key("tasks");
            Ok(RecordedTask {
                id,
                position,
                statement,
                stub,
                finished,
                chosen: parsed(row, 5)?,
                note: row.get(6)?,
                hides_tests: row.get::<_, Option<bool>>(7)?.unwrap_or_default(),
                bug: row.get::<_, Option<String>>(8)?.or(is_fix.then(String::new)),
                flaw: row.get(9)?,
            })
        })
    }

    /// A task's attempts, in path order.
    pub fn rows(&self, task: &str) -> Result<Vec<Row>> {
        let sql = format!(
            "SELECT {FIGURES} FROM attempts a LEFT JOIN verdicts USING (task, path) WHERE a.task = ?"
        );
        let mut rows = self.query(&sql, [task], figures)?;
        rows.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(rows)
    }

    /// A task's attempts, in path order, with their texts.
    pub fn attempts(&self, task: &str) -> Result<Vec<(Row, Text)>> {
        let sql = format!(
            "SELECT {FIGURES}, turns, reply, closing, explanation, program, shared, prompt_ids, ids, kept, \
             unencoded, visible, hidden, proposer, stop, reading FROM attempts a JOIN texts USING (task, path) \
             LEFT JOIN verdicts USING (task, path) LEFT JOIN proposals USING (task, path) WHERE a.task = ?"
        );
        let mut stored = self.query(&sql, [task], |row| {
            let ids = |column| -> rusqlite::Result<Vec<u32>> {
                Ok(row
                    .get_ref(column)?
                    .as_blob()?
                    .as_chunks()
                    .0
                    .iter()
                    .map(|id| u32::from_le_bytes(*id))
                    .collect())
            };
            let figures = figures(row)?;
            let visible: Option<Verdict> = parsed(row, 24)?;
            let hidden: Option<Verdict> = parsed(row, 25)?;
            let seconds = figures.cost.test_seconds;
            let text = Text {
                turns: parsed(row, 14)?,
                reply: row.get(15)?,
                closing: row.get(16)?,
                explanation: row.get(17)?,
                program: row.get(18)?,
                prompt_ids: ids(20)?,
                ids: ids(21)?,
                kept: row.get::<_, u32>(22)? as usize,
                unencoded: row.get(23)?,
                proposer: parsed(row, 26)?,
                stop: row.get(27)?,
                reading: parsed::<Option<_>>(row, 28)?.unwrap_or_default(),
                grades: visible.map(|visible| Grades {
                    all: hidden.unwrap_or(visible.clone()),
                    visible,
                    seconds,
                }),
            };
            Ok((figures, text, row.get::<_, u32>(19)? as usize))
        })?;
        // A parent's path is a prefix of its child's, so it comes first.
        stored.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        let mut attempts = Vec::<(Row, Text)>::new();
        let mut places = HashMap::new();
        for (row, mut text, shared) in stored {
            if let Some(&place) = row.parent.as_ref().and_then(|path| places.get(path)) {
                let (_, parent): &(Row, Text) = &attempts[place];
                let inherited = parent.prompt_ids.iter().chain(&parent.ids).take(shared);
                text.prompt_ids.splice(..0, inherited.copied());
                // A reading or a fork does not follow its parent's complete reply, so that reply is
                // not a turn of its prompt.
                let is_after = !matches!(row.stage, Stage::Reading | Stage::Fork);
                let reply = is_after
                    .then(|| Turn::Assistant(format!("{}{}", parent.reply, parent.closing)));
                text.turns.splice(..0, parent.turns.iter().cloned().chain(reply));
            }
            places.insert(row.path.clone(), attempts.len());
            attempts.push((row, text));
        }
        Ok(attempts)
    }

    /// The distinct programs of a task, in the order that they first got a verdict.
    pub fn tested_programs(&self, task: &str) -> Result<Vec<String>> {
        let sql = "SELECT program FROM texts JOIN verdicts v USING (task, path) \
                   WHERE task = ? AND program <> '' GROUP BY program ORDER BY min(v.rowid)";
        self.query(sql, [task], |row| row.get(0))
    }

    /// The attempt that the repair method chose as its final answer.
    pub fn handed_in(&self, task: &RecordedTask) -> Result<Option<(Row, Text)>> {
        let Some(path) = &task.chosen else { return Ok(None) };
        Ok(self.attempts(&task.id)?.into_iter().find(|(row, _)| row.path == *path))
    }

    /// The text of a task's programs, in path order. With `first_only`, repairs are left out.
    pub fn programs(&self, task: &str, first_only: bool) -> Result<Vec<String>> {
        let wanted =
            |row: &Row| if first_only { row.stage == Stage::Program } else { row.holds_program() };
        let attempts = self.attempts(task)?.into_iter().filter(|(row, _)| wanted(row));
        Ok(attempts.map(|(_, text)| text.program.unwrap_or_default()).collect())
    }
}
