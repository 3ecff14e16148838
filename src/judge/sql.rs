//! Execution match: a query is right if it gives the gold query's rows. As in Spider's own
//! evaluation, rows may come in any order unless the gold query sorts, and columns in any order.
//!
//! SQL runs in this process. The database is opened read-only, an authorizer allows nothing but
//! reading, and a progress handler enforces the limits.

use std::path::Path;
use std::time::Duration;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::Judge;
use super::failure::Failure;
use crate::error::{Blame, Result};
use crate::problem::{Outcome, Verdict};
use crate::source::clip;
use crate::source::extract::words;
use crate::task::Task;

/// The rows of a result. Each value is normalised text, so that 1 and 1.0, for example, are equal.
type ResultRows = Vec<Vec<String>>;

/// How many more rows than the gold query's are read, so that a failure can show the actual result.
const EXTRA_ROWS: usize = 20;

pub fn check(
    judge: &Judge<'_>,
    task: &Task,
    database: &Path,
    gold: &str,
    query: &str,
) -> Result<Verdict> {
    let mut connection = open(database)
        .or_input(|| format!("task {}: cannot read {}", task.id, database.display()))?;
    let expected = select(judge, &mut connection, gold, usize::MAX);
    judge.cancel.check()?;
    let expected = expected.or_input(|| format!("task {}: its own query fails", task.id))?;
    Ok(match attempt(judge, &mut connection, query, expected.len() + EXTRA_ROWS)? {
        Ok(actual) if same_rows(&expected, &actual, sorts(gold)) => {
            Verdict { tests: ".".into(), ..Verdict::pass() }
        }
        Ok(actual) => {
            let more = if actual.len() == expected.len() + EXTRA_ROWS { " or more" } else { "" };
            let expected = Some(show(&expected, ""));
            let actual = Some(show(&actual, more));
            let failure = Failure { expected, actual, ..Failure::default() };
            Verdict { tests: "F".into(), ..failure.verdict(Outcome::WrongAnswer, 0.0) }
        }
        Err(verdict) => verdict,
    })
}

/// Runs a query without comparing it to the gold query. It passes if it runs without an error, and
/// the verdict's message shows its rows.
pub fn try_out(judge: &Judge<'_>, database: &Path, query: &str) -> Result<Verdict> {
    const MOST_ROWS: usize = 10_000;
    let mut connection =
        open(database).or_input(|| format!("cannot read {}", database.display()))?;
    let ran = |mut rows: ResultRows| {
        let message =
            clip(&show(&rows, if rows.len() == MOST_ROWS { " or more" } else { "" }), 300);
        if !sorts(query) {
            rows.sort();
        }
        Verdict { message, result: Some(crate::digest::of_json(&rows)), ..Verdict::pass() }
    };
    Ok(attempt(judge, &mut connection, query, MOST_ROWS)?.map_or_else(|verdict| verdict, ran))
}

/// The statements that made the database's tables.
pub fn schema(database: &Path) -> Result<String> {
    let read = || -> rusqlite::Result<Vec<String>> {
        let tables =
            "SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'";
        open(database)?.prepare(tables)?.query_map([], |row| row.get(0))?.collect()
    };
    let tables = read().or_input(|| format!("cannot read {}", database.display()))?;
    let one_line = |table: &String| table.split_whitespace().collect::<Vec<_>>().join(" ") + ";\n";
    Ok(tables.iter().map(one_line).collect())
}

/// A candidate's rows, or the verdict on its failure to give any.
fn attempt(
    judge: &Judge<'_>,
    connection: &mut Connection,
    query: &str,
    most_rows: usize,
) -> Result<Result<ResultRows, Verdict>> {
    let started = cpu_time();
    let cpu = judge.limits.cpu;
    let rows = select(judge, connection, query, most_rows);
    judge.cancel.check()?;
    Ok(rows.map_err(|error| {
        let (outcome, message) = match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) if cpu_time() - started >= cpu => {
                (Outcome::Timeout, format!("The query ran out of time (the limit is {cpu:?})"))
            }
            Some(ErrorCode::OperationInterrupted | ErrorCode::TooBig | ErrorCode::OutOfMemory) => {
                (Outcome::Memory, "The query ran out of memory".into())
            }
            Some(ErrorCode::AuthorizationForStatementDenied) => {
                (Outcome::Error, "Only a SELECT may be run".into())
            }
            _ => {
                let error = error.to_string();
                let signs = ["syntax error", "incomplete input", "unrecognized token"];
                let unparsed = signs.iter().any(|sign| error.contains(sign));
                (if unparsed { Outcome::SyntaxError } else { Outcome::Error }, error)
            }
        };
        Verdict { tests: "F".into(), ..Failure::error(message).verdict(outcome, 0.0) }
    }))
}

fn open(database: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // With temporary data in memory, a large sort hits the memory limit and cannot fill the disk.
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, 1 << 20)?;
    connection.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => Authorization::Allow,
        _ => Authorization::Deny,
    }))?;
    Ok(connection)
}

fn select(
    judge: &Judge<'_>,
    connection: &mut Connection,
    query: &str,
    most_rows: usize,
) -> rusqlite::Result<ResultRows> {
    let cancel = judge.cancel.clone();
    let limits = judge.limits;
    let deadline = cpu_time() + limits.cpu;
    let before = heap();
    let stop = move || {
        cancel.check().is_err()
            || cpu_time() > deadline
            || heap().saturating_sub(before) > limits.memory
    };
    connection.progress_handler(1000, Some(stop))?;
    let mut statement = connection.prepare(query)?;
    let columns = statement.column_count();
    if columns == 0 {
        return Err(rusqlite::Error::InvalidQuery);
    }
    let rows = statement
        .query_map([], |row| (0..columns).map(|at| row.get_ref(at).map(text_of)).collect())?;
    rows.take(most_rows).collect()
}

fn text_of(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) if number.fract() == 0.0 => (number + 0.0).to_string(),
        // Round to ten significant digits, so that the order of summation does not matter.
        ValueRef::Real(number) => format!("{number:.9e}").parse().unwrap_or(number).to_string(),
        ValueRef::Text(text) => format!("'{}'", String::from_utf8_lossy(text)),
        ValueRef::Blob(bytes) => format!("x'{}'", bytes.escape_ascii()),
    }
}

/// Whether the outermost query has an ORDER BY.
fn sorts(query: &str) -> bool {
    let mut depth = 0;
    let outermost = query.chars().filter(|c| {
        depth += i32::from(*c == '(') - i32::from(*c == ')');
        depth == 0
    });
    let outermost = outermost.collect::<String>().to_lowercase();
    words(&outermost).zip(words(&outermost).skip(1)).any(|pair| pair == ("order", "by"))
}

fn same_rows(expected: &ResultRows, actual: &ResultRows, in_order: bool) -> bool {
    let width = |table: &ResultRows| table.first().map_or(0, Vec::len);
    let shapes_agree = expected.len() == actual.len() && width(expected) == width(actual);
    shapes_agree && pair_columns(expected, actual, in_order, &mut Vec::new())
}

/// Searches by backtracking for an order of `actual`'s columns that makes it equal `expected`.
/// `chosen` holds the columns of `actual` matched so far to the leading columns of `expected`.
fn pair_columns(
    expected: &ResultRows,
    actual: &ResultRows,
    in_order: bool,
    chosen: &mut Vec<usize>,
) -> bool {
    fn project<'a>(
        table: &'a ResultRows,
        columns: &[usize],
        in_order: bool,
    ) -> Vec<Vec<&'a String>> {
        let mut rows: Vec<Vec<_>> =
            table.iter().map(|row| columns.iter().map(|at| &row[*at]).collect()).collect();
        if !in_order {
            rows.sort();
        }
        rows
    }
    let first: Vec<_> = (0..chosen.len()).collect();
    if project(expected, &first, in_order) != project(actual, chosen, in_order) {
        return false;
    }
    let free: Vec<_> =
        (0..actual.first().map_or(0, Vec::len)).filter(|at| !chosen.contains(at)).collect();
    // Of columns with the same values only one is tried, or the search could take factorial time.
    let repeats = |at: usize| {
        free.iter().any(|other| *other < at && actual.iter().all(|row| row[*other] == row[at]))
    };
    free.is_empty()
        || free.iter().filter(|at| !repeats(**at)).any(|at| {
            chosen.push(*at);
            let found = pair_columns(expected, actual, in_order, chosen);
            chosen.pop();
            found
        })
}

fn show(table: &ResultRows, more: &str) -> String {
    let rows: String = table.iter().map(|row| format!(" ({})", row.join(", "))).collect();
    format!("{}{more} row(s){rows}", table.len())
}

/// This thread's CPU time.
fn cpu_time() -> Duration {
    #[cfg(not(unix))]
    return std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    #[cfg(unix)]
    {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes one `timespec`, and `now` is one that we may write.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }
}

/// The bytes that SQLite holds, for all connections together.
fn heap() -> u64 {
    // SAFETY: the call takes no arguments, and SQLite reads the counter under its own mutex.
    unsafe { rusqlite::ffi::sqlite3_memory_used() as u64 }
}
