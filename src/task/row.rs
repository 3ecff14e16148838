//! One record of a file. Values stay as JSON text until asked for, so integers keep every digit.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::text::WRITTEN_MIB;

/// The longest record. APPS has problems with tens of megabytes of tests.
const MOST_BYTES: usize = 256 << 20;
const MOST_NESTING: usize = 100;
const MOST_FIELDS: usize = 10_000;

#[derive(Clone, Copy)]
pub enum Place {
    Line(usize),
    InputRow(usize),
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::InputRow(row) => write!(f, "row {row}"),
        }
    }
}

/// One record, with its position in the file so that every error message can give it.
pub struct InputRow<'a> {
    pub path: &'a Path,
    pub place: Place,
    /// How many records precede it.
    pub index: usize,
    /// A field that is null counts as missing, and is only listed in `nulls`.
    fields: HashMap<String, &'a RawValue>,
    nulls: Vec<String>,
}

impl<'a> InputRow<'a> {
    pub fn parse(path: &'a Path, place: Place, index: usize, json: &'a str) -> Result<Self> {
        let mut row = Self { path, place, index, fields: HashMap::new(), nulls: Vec::new() };
        if let Some(excess) = excess(json) {
            return Err(row.fault(format!("the record {excess}; shorten it or leave it out")));
        }
        row.fields = serde_json::from_str(json).map_err(|error| {
            row.fault(format!("a record must be a JSON object: {}", cause(&error)))
        })?;
        row.nulls.extend(row.fields.extract_if(|_, value| value.get() == "null").map(|it| it.0));
        Ok(row)
    }

    pub fn fault(&self, cause: impl Display) -> Error {
        Error::Input(format!("{}, {}: {cause}", self.path.display(), self.place))
    }

    /// Rejects text that will be parsed or tokenized, if it is too long to be hand-written.
    pub fn check_written(&self, name: &str, text: &str) -> Result<()> {
        if text.len() > WRITTEN_MIB << 20 {
            return Err(self.fault(format!("{name} is longer than {WRITTEN_MIB} MiB; shorten it")));
        }
        Ok(())
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    pub fn is_null(&self, key: &str) -> bool {
        self.nulls.iter().any(|it| it == key)
    }

    /// The names of the fields, for an error message.
    pub fn keys(&self) -> String {
        let mut keys: Vec<_> = self.fields.keys().map(String::as_str).collect();
        keys.sort_unstable();
        crate::source::clip(&keys.join(", "), 300)
    }

    pub fn optional<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>> {
        let value = self.fields.get(key).map(|value| serde_json::from_str(value.get()));
        value.transpose().map_err(|error| self.fault(format!("`{key}`: {}", cause(&error))))
    }

    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.fault(format!("`{key}` is missing")))
    }

    /// A string, which is empty if the field is missing.
    pub fn text(&self, key: &str) -> Result<String> {
        Ok(self.optional(key)?.unwrap_or_default())
    }

    /// The first of `keys` that the record has, or `keys[0]` if it has none of them.
    pub fn either<'k>(&self, keys: &[&'k str]) -> &'k str {
        keys.iter().find(|key| self.has(key)).unwrap_or(&keys[0])
    }

    /// The first of `keys` that is there, as text. pandas may write 7 as 7.0.
    pub fn id(&self, keys: &[&str]) -> Result<String> {
        let key = self.either(keys);
        match self.get::<&RawValue>(key)?.get() {
            number if number.parse::<f64>().is_ok() => Ok(number.trim_end_matches(".0").into()),
            _ => self.get(key),
        }
    }
}

/// serde's error message without its position, which is relative to the value and not the file.
pub fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    crate::source::clip(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause), 300)
}

/// Describes the limit on size, nesting or fields that a record exceeds, if any. It scans the text
/// without parsing it, so that an oversized record allocates nothing.
fn excess(json: &str) -> Option<String> {
    if json.len() > MOST_BYTES {
        return Some(format!("is longer than {} MiB", MOST_BYTES >> 20));
    }
    let mut depth = 0_usize;
    let mut fields = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'[' | b'{' if depth == MOST_NESTING => {
                return Some(format!("is nested more than {MOST_NESTING} deep"));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b':' => fields += usize::from(depth == 1),
            _ => {}
        }
    }
    (fields > MOST_FIELDS).then(|| format!("has more than {MOST_FIELDS} fields"))
}
