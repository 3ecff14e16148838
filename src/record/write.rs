//! Writing a run.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, Params, params};

use super::lock::Lock;
use super::{
    APPLICATION, AttemptRecord, FORMATS, Grades, Run, Settings, VERSION, connect, fault, to_text,
};
use crate::error::{Blame, Error, Result};
use crate::generation::Cost;
use crate::problem::Verdict;
use crate::search::Stage;

/// The shortest interval between commits. A commit waits for the disk, which takes longer than a
/// decoding step on a GPU, so writes are batched.
const COMMIT_EVERY: Duration = Duration::from_millis(200);
/// How often the session's cost and time are saved when there is nothing else to write.
const CLOCK_EVERY: Duration = Duration::from_secs(5);

/// A task that a run is to cover.
#[derive(Default)]
pub struct PlannedTask<'a> {
    pub id: &'a str,
    pub position: usize,
    pub statement: &'a str,
    pub stub: &'a str,
    pub hides_tests: bool,
    /// For a project task, the diff that puts the bug in.
    pub bug: Option<&'a str>,
}

/// The model, device, command line and task file with which a session was started.
#[derive(Default)]
pub struct RunOrigin {
    pub model: String,
    pub device: String,
    pub command: String,
    pub task_file: Option<String>,
}

pub struct Recorder {
    run: Run,
    session_id: Option<i64>,
    committed: Instant,
    _lock: Lock,
}

impl Recorder {
    /// Opens a run, which is created if need be, and refused if it was started with other settings.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        let mut options = std::fs::File::options();
        // The file contains the user's code, so only its owner may read it.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options
            .append(true)
            .create(true)
            .open(path)
            .or_input(|| format!("cannot write --run {}", path.display()))?;
        let _lock = Lock::take(path)?;
        let (connection, version) = connect(path)?;
        if version == 0 {
            migrate(&connection, 0, settings).map_err(|error| fault(path, error))?;
        }
        let run = Run::over(PathBuf::from(path), connection, VERSION)?;
        if let Some(difference) = run.difference(settings, &[]) {
            return Err(Error::Input(format!(
                "{} was started with other settings ({difference}); repeat those, or give another --run",
                path.display()
            )));
        }
        if (1..VERSION).contains(&version) {
            migrate(&run.connection, version, &Settings::new()).map_err(|it| fault(path, it))?;
        }
        Ok(Self { run, session_id: None, committed: Instant::now(), _lock })
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        let Run { connection, path, .. } = &self.run;
        let executed = || {
            if connection.is_autocommit() {
                connection.execute_batch("BEGIN IMMEDIATE")?;
            }
            connection.prepare_cached(sql)?.execute(values).map(drop)
        };
        // On an error, roll back the whole transaction. Otherwise a later commit could store half
        // an attempt, or mark a task as finished without its last attempts.
        executed()
            .inspect_err(|_| _ = connection.execute_batch("ROLLBACK"))
            .map_err(|error| fault(path, error))
    }

    pub fn plan(&self, task: &PlannedTask<'_>) -> Result<()> {
        let PlannedTask { id, position, statement, stub, hides_tests, bug } = *task;
        self.execute("INSERT OR IGNORE INTO terms VALUES (?, ?, ?)", (id, hides_tests, bug))?;
        self.execute(
            "INSERT OR IGNORE INTO tasks (id, position, statement, stub) VALUES (?, ?, ?, ?)",
            params![id, position as i64, statement, stub],
        )
    }

    /// Drops all that was tried for an unfinished task.
    pub fn forget(&self, task: &str) -> Result<()> {
        for table in ["omissions", "proposals", "verdicts", "texts", "attempts"] {
            self.execute(&format!("DELETE FROM {table} WHERE task = ?"), [task])?;
        }
        self.execute("UPDATE tasks SET note = NULL WHERE id = ?", [task])
    }

    pub fn sit(&mut self, origin: &RunOrigin) -> Result<()> {
        let RunOrigin { model, device, command, task_file } = origin;
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        self.execute(
            "INSERT INTO sittings (started, version, model, device) VALUES (?, ?, ?, ?)",
            (&now, env!("CARGO_PKG_VERSION"), model, device),
        )?;
        self.session_id = Some(self.run.connection.last_insert_rowid());
        self.execute(
            "INSERT INTO commands VALUES (?, ?, ?)",
            (self.session_id, command, task_file),
        )?;
        self.commit()
    }

    /// Adds an attempt, unless an earlier session has already recorded it.
    pub fn attempt(&self, entry: &AttemptRecord<'_>) -> Result<()> {
        let AttemptRecord { task, attempt, parent, program, content_tokens } = entry;
        let path = to_text(&attempt.path);
        let written = attempt.written.as_ref();
        let reply = written.map(|written| &written.completion);
        let cost = reply.map(|reply| reply.cost).unwrap_or_default();
        let [prompt, cached, generated, computed] =
            [cost.prompt_tokens, cost.cached_tokens, cost.generated_tokens, cost.computed_tokens]
                .map(|it| it as i64);
        let stage = to_text(&attempt.stage);
        let author = to_text(&attempt.author);
        let finish = reply.map(|it| to_text(&it.finish));
        let above = written.and_then(|it| it.parent.as_ref()).map(to_text);
        let content = *content_tokens as i64;
        self.execute(
            "INSERT OR IGNORE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                task,
                &path,
                stage,
                author,
                above,
                finish,
                prompt,
                cached,
                generated,
                computed,
                content,
                cost.model_seconds,
            ),
        )?;

        let stop =
            if attempt.stage == Stage::Fork { reply.and_then(|it| it.stop.as_ref()) } else { None };
        let reading = reply
            .filter(|it| !it.reading.is_empty())
            .map(|it| serde_json::to_string(&it.reading).expect("a reading is JSON"));
        if attempt.proposer.is_some() || stop.is_some() || reading.is_some() {
            let proposer = attempt.proposer.as_ref().map(to_text);
            self.execute(
                "INSERT OR IGNORE INTO proposals VALUES (?, ?, ?, ?, ?)",
                (task, &path, proposer, stop, reading),
            )?;
        }

        let parent = parent.map(|parent| &parent.completion);
        let (prompt_ids, ids) = reply.map_or((&[][..], &[][..]), |it| (&it.prompt_ids, &it.ids));
        let inherited =
            parent.iter().flat_map(|parent| parent.prompt_ids.iter().chain(&parent.ids));
        let shared = inherited.zip(prompt_ids).take_while(|(a, b)| a == b).count();
        let transcript = reply.map(|reply| reply.transcript.clone()).unwrap_or_default();
        let turns = parent.map_or(0, |it| it.transcript.turns.len())
            ..transcript.turns.len().saturating_sub(1);
        let turns = to_text(&transcript.turns.get(turns).unwrap_or_default());
        let (text, closing) = written.map_or(("", ""), |it| (&it.completion.text, &it.closing));
        let kept = transcript.ids.len().saturating_sub(prompt_ids.len()) as i64;
        let [prompt_ids, ids] = [&prompt_ids[shared..], ids]
            .map(|ids| Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes())));
        self.execute(
            "INSERT OR IGNORE INTO texts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                task,
                &path,
                turns,
                text,
                closing,
                &attempt.explanation,
                program,
                shared as i64,
                prompt_ids,
                ids,
                kept,
                transcript.unencoded,
            ),
        )
    }

    /// Records an attempt's verdicts. Existing ones are replaced only if the result of the visible
    /// tests has changed, as when a pass fails its confirmation.
    pub fn verdict(&self, entry: &AttemptRecord<'_>, grades: &Grades) -> Result<()> {
        let Grades { visible, all, seconds } = grades;
        let hidden = (all != visible).then(|| to_text(all));
        self.execute(
            "INSERT INTO verdicts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE \
             SET visible_passed = ?3, passed = ?4, seconds = seconds + ?5, visible = ?6, hidden = ?7 \
             WHERE visible_passed <> ?3",
            (
                entry.task,
                to_text(&entry.attempt.path),
                visible.passed(),
                all.passed(),
                seconds,
                to_text(visible),
                hidden,
            ),
        )
    }

    /// Stores a minimised `diff` as the program of the attempt whose branch id is `path`. If `all` is
    /// given, it becomes that attempt's verdict by the visible and the hidden tests together.
    pub fn amend(&self, task: &str, path: &[u32], diff: &str, all: Option<&Verdict>) -> Result<()> {
        let path = &to_text(&path);
        self.execute(
            "UPDATE texts SET program = ? WHERE task = ? AND path = ?",
            [diff, task, path],
        )?;
        let Some(all) = all else { return Ok(()) };
        self.execute(
            "UPDATE verdicts SET passed = ?, hidden = ? WHERE task = ? AND path = ?",
            (all.passed(), to_text(all), task, path),
        )
    }

    pub fn omit(&self, task: &str, cause: &str) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO omissions VALUES (?, ?)", [task, cause])
    }

    pub fn note(&self, task: &str, text: &str) -> Result<()> {
        self.execute("UPDATE tasks SET note = ? WHERE id = ?", [text, task])
    }

    pub fn finish(&self, task: &str, chosen: Option<&[u32]>) -> Result<()> {
        self.execute(
            "UPDATE tasks SET finished = 1, chosen = ? WHERE id = ?",
            (chosen.map(|path| to_text(&path)), task),
        )
    }

    /// Saves this session's cost so far and commits, if a commit is due or `now` is set. `second`
    /// is the cost of the second model.
    pub fn checkpoint(&mut self, cost: &Cost, second: &Cost, now: bool) -> Result<()> {
        let patience = if self.run.connection.is_autocommit() { CLOCK_EVERY } else { COMMIT_EVERY };
        if !now && self.committed.elapsed() < patience {
            return Ok(());
        }
        self.execute(
            "UPDATE sittings SET cost = ?, second_cost = ? WHERE id = ?",
            (to_text(cost), to_text(second), self.session_id),
        )?;
        self.commit()
    }

    pub fn commit(&mut self) -> Result<()> {
        let Run { connection, path, .. } = &self.run;
        if !connection.is_autocommit() {
            connection.execute_batch("COMMIT").map_err(|error| fault(path, error))?;
        }
        self.committed = Instant::now();
        Ok(())
    }
}

/// Brings a file from format `version` to the newest, and adds `settings`.
fn migrate(connection: &Connection, version: i32, settings: &Settings) -> rusqlite::Result<()> {
    let transaction = connection.unchecked_transaction()?;
    FORMATS[version as usize..].iter().try_for_each(|sql| transaction.execute_batch(sql))?;
    transaction.pragma_update(None, "application_id", APPLICATION)?;
    transaction.pragma_update(None, "user_version", VERSION)?;
    for (name, value) in settings {
        transaction.execute("INSERT INTO settings VALUES (?, ?)", [name, &value.to_string()])?;
    }
    transaction.commit()
}
