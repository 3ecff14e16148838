//! Reads LiveCodeBench. Its private tests are published as a compressed pickle of one string, and
//! stay compressed until they are needed. The string is read straight from the pickle's bytes, so
//! the pickle is never executed.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::bufread::ZlibDecoder;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::apps::{as_text, posed};
use super::row::InputRow;
use super::{Dialect, StreamCase, Task, TaskTests};
use crate::error::Result;
use crate::source::Language;

/// The most that one task's tests may unpack to.
const MOST_BYTES: u64 = 1 << 30;

pub fn record(row: &InputRow<'_>) -> Result<Task> {
    #[derive(Default, Deserialize)]
    struct Metadata {
        func_name: Option<String>,
    }
    let embedded = |key| Ok(row.optional::<&RawValue>(key)?.map(as_text).unwrap_or_default());
    let entry = serde_json::from_str::<Metadata>(&embedded("metadata")?).unwrap_or_default();
    let entry = entry.func_name;
    let private = embedded("private_test_cases")?;
    let are_calls = entry.is_some();
    let tests =
        listed(&embedded("public_test_cases")?, are_calls).unwrap_or_else(TaskTests::Flawed);
    let hidden = match private.trim() {
        "" | "[]" => None,
        _ => Some(TaskTests::Packed { text: private, are_calls }),
    };
    let date = embedded("contest_date")?.get(..10).and_then(|day| day.parse().ok());
    let examples = Some(tests.clone()).filter(|tests| !tests.is_empty());
    let task = Task { entry, ..Task::new(row.id(&["question_id"])?, Language::Python, tests) };
    let task = posed(task, &row.text("question_content")?, &row.text("starter_code")?);
    Ok(Task { examples, hidden, date, dialect: Dialect::LiveCodeBench, ..task })
}

/// Decodes the tests in a [`TaskTests::Packed`], or returns the reason why they cannot be read.
pub fn unpack(text: &str, are_calls: bool) -> Result<TaskTests, String> {
    if text.trim_start().starts_with('[') {
        return listed(text, are_calls);
    }
    let damaged = |cause: &dyn std::fmt::Display| format!("its private tests are damaged: {cause}");
    let packed = BASE64_STANDARD.decode(text.trim()).map_err(|error| damaged(&error))?;
    let mut pickle = Vec::new();
    let read = ZlibDecoder::new(&packed[..]).take(MOST_BYTES + 1).read_to_end(&mut pickle);
    if read.map_err(|error| damaged(&error))? as u64 > MOST_BYTES {
        return Err("its private tests unpack to more than 1 GiB".into());
    }
    listed(
        sole_string(&pickle).ok_or_else(|| damaged(&"they are not a pickled string"))?,
        are_calls,
    )
}

/// The string that a pickle of protocol 2 or later starts with.
fn sole_string(pickle: &[u8]) -> Option<&str> {
    const FRAME: u8 = 0x95;
    let [0x80, _protocol, rest @ ..] = pickle else { return None };
    let rest = if rest.first() == Some(&FRAME) { rest.get(9..)? } else { rest };
    // The opcode is followed by the string's length: one byte for `SHORT_BINUNICODE`, and four for
    // `BINUNICODE`.
    let (length, rest) = match rest.split_first()? {
        (0x8c, rest) => rest.split_at_checked(1)?,
        (b'X', rest) => rest.split_at_checked(4)?,
        _ => return None,
    };
    let length = length.iter().rfold(0, |high, &byte| high << 8 | usize::from(byte));
    str::from_utf8(rest.get(..length)?).ok()
}

/// Parses a JSON list of test cases. For a function call, each line of the input is one argument.
fn listed(json: &str, are_calls: bool) -> Result<TaskTests, String> {
    let json = if json.trim().is_empty() { "[]" } else { json };
    let cases: Vec<StreamCase> = serde_json::from_str(json)
        .map_err(|error| format!("its tests are not a list of inputs and outputs: {error}"))?;
    let call = |StreamCase { input, output }| StreamCase {
        input: format!("[{}]", Vec::from_iter(input.trim().lines()).join(",")),
        output: format!("[{output}]"),
    };
    Ok(match are_calls {
        true => TaskTests::Calls(cases.into_iter().map(call).collect()),
        false => TaskTests::Streams(cases),
    })
}
