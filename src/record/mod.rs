//! Reads and writes the run file, an SQLite database that records a run's settings, attempts and
//! verdicts as the work finishes. No other module has SQL about runs. Each process that works on a
//! run is one session, which the schema calls a *sitting*.
//!
//! The database uses a rollback journal and not a write-ahead log. That way the one file holds the
//! whole run between transactions, and it works on the network file systems of clusters.

mod lock;
mod past;
mod read;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

pub use past::RecordedHistory;
pub use read::{RecordedTask, Row, Run, RunSession, Text};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use write::{PlannedTask, Recorder, RunOrigin};

use crate::error::{Error, Result};
use crate::problem::Verdict;
use crate::search::{Attempt, Written};

/// The SQLite `application_id` of a run file, which is "Rstc" in ASCII.
const APPLICATION: i32 = 0x5273_7463;
/// The format that this release writes.
const VERSION: i32 = FORMATS.len() as i32;
/// The schema of each format version. Each only adds tables to the one before it.
const FORMATS: [&str; 3] =
    [include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];

/// A run's settings, keyed by the names of their command-line flags.
pub type Settings = BTreeMap<String, serde_json::Value>;

/// An attempt, with the other data that is needed to store it.
pub struct AttemptRecord<'a> {
    pub task: &'a str,
    pub attempt: &'a Attempt,
    /// The reply that it continues.
    pub parent: Option<&'a Written>,
    pub program: Option<String>,
    pub content_tokens: usize,
}

/// A program's verdicts by the visible tests and by all, and the time that they took.
#[derive(Debug, Clone)]
pub struct Grades {
    pub visible: Verdict,
    pub all: Verdict,
    pub seconds: f64,
}

/// Whether a file starts with the SQLite header.
pub fn is_run(path: &Path) -> bool {
    let mut head = [0; 16];
    let read = |mut file: std::fs::File| std::io::Read::read_exact(&mut file, &mut head);
    path.is_file()
        && std::fs::File::open(path).and_then(read).is_ok()
        && &head == b"SQLite format 3\0"
}

/// Deletes a run file, unless it is being written.
pub fn discard(path: &Path) {
    if let Ok(_lock) = lock::Lock::take(path) {
        let mut journal = path.as_os_str().to_owned();
        journal.push("-journal");
        _ = (std::fs::remove_file(path), std::fs::remove_file(journal));
    }
}

/// Opens a run file and returns its format version, or 0 if it holds no run yet. Even a reader
/// opens it for writing where permissions allow, so that SQLite can roll back the unfinished
/// transaction of a writer that was killed.
fn connect(path: &Path) -> Result<(Connection, i32)> {
    let opened = || {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(Duration::from_secs(600))?;
        let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                      FROM pragma_application_id, pragma_user_version";
        let header: (i32, i32, i32) = connection.query_row(header, [], |row| row.try_into())?;
        Ok((connection, header))
    };
    match opened().map_err(|error| fault(path, error))? {
        (connection, (0, 0, 0)) => Ok((connection, 0)),
        (connection, (APPLICATION, version @ 1..=VERSION, _)) => Ok((connection, version)),
        (_, (APPLICATION, version, _)) => Err(Error::Input(format!(
            "{} has format {version}, and this release reads up to {VERSION}; use a newer restitch",
            path.display()
        ))),
        _ => Err(Error::Input(format!(
            "{} is another program's database, not a run file",
            path.display()
        ))),
    }
}

fn fault(path: &Path, error: rusqlite::Error) -> Error {
    let name = path.display();
    match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen) => {
            Error::Input(format!("cannot open {name}; give a run file that `eval --run` wrote"))
        }
        Some(ErrorCode::NotADatabase) => {
            Error::Input(format!("{name} is not a run file; `eval --run` writes one"))
        }
        Some(
            ErrorCode::DiskFull
            | ErrorCode::SystemIoFailure
            | ErrorCode::ReadOnly
            | ErrorCode::DatabaseBusy,
        ) => Error::Environment(format!(
            "cannot write {name}: {error}. What is in it is safe; make room or allow writing, \
                 and the same command resumes"
        )),
        _ => {
            Error::Input(format!("{name} is cut off or damaged ({error}); restore it from a copy"))
        }
    }
}

/// Serialises a value as JSON, except that a string or an enum variant's name has no quotes.
pub fn to_text(value: &impl Serialize) -> String {
    match serde_json::to_value(value).expect("our own types are JSON") {
        serde_json::Value::String(name) => name,
        other => other.to_string(),
    }
}

/// Says how settings differ from `earlier` ones, apart from the `ignored`.
pub fn difference(earlier: &Settings, now: &Settings, ignored: &[&str]) -> Option<String> {
    let names: BTreeSet<_> = earlier.keys().chain(now.keys()).collect();
    let differences =
        names.into_iter().filter(|name| !ignored.contains(&name.as_str())).filter_map(|name| {
            let [was, is] = [earlier, now].map(|settings| match settings.get(name) {
                None | Some(serde_json::Value::Null) => "unset".into(),
                Some(value) => as_typed(value),
            });
            (was != is).then(|| format!("{name} is {was} there and {is} here"))
        });
    Some(differences.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}

/// Formats a setting as a user would type it. A number that fits an `f32` exactly is printed as
/// one, because its further digits as an `f64` would be noise.
pub fn as_typed(value: &serde_json::Value) -> String {
    match value.as_f64().filter(|&it| value.is_f64() && f64::from(it as f32) == it) {
        Some(number) if number.fract() != 0.0 => (number as f32).to_string(),
        Some(number) => number.to_string(),
        None => to_text(value),
    }
}

/// Reads a column that [`to_text`] wrote.
fn parsed<T: DeserializeOwned>(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    let value = serde_json::from_str(text).or_else(|_| serde_json::from_value(text.into()));
    value.map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
