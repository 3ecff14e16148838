//! Turns a file into records: JSON lines or a JSON array, gzipped or not, or Parquet. The content
//! decides, never the name. Values stay as JSON text until asked for, so integers keep every digit.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::fault;
use crate::error::{Blame, Error, Result};

/// The most text in one file, unpacked. The largest published set, APPS, has 1.3 GB.
const MOST_BYTES: u64 = 3 << 29;

#[derive(Clone, Copy)]
pub enum Place {
    Line(usize),
    Row(usize),
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row}"),
        }
    }
}

/// One record, which knows where it stands so that every complaint can say.
pub struct Row<'a> {
    pub path: &'a Path,
    pub place: Place,
    /// How many records precede it.
    pub index: usize,
    fields: HashMap<String, &'a RawValue>,
}

impl<'a> Row<'a> {
    pub fn parse(path: &'a Path, place: Place, index: usize, json: &'a str) -> Result<Self> {
        let mut row = Self { path, place, index, fields: HashMap::new() };
        row.fields = serde_json::from_str(json).map_err(|error| {
            row.fault(format!("a record must be a JSON object: {}", cause(&error)))
        })?;
        row.fields.retain(|_, value| value.get() != "null");
        Ok(row)
    }

    pub fn fault(&self, cause: impl Display) -> Error {
        Error::Input(format!("{}, {}: {cause}", self.path.display(), self.place))
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    /// The names of the fields, for a complaint.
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

    /// The first of `keys` that is there, as text. pandas may write 7 as 7.0.
    pub fn id(&self, keys: &[&str]) -> Result<String> {
        let key = keys.iter().find(|key| self.has(key)).unwrap_or(&keys[0]);
        match self.get::<&RawValue>(key)?.get() {
            number if number.parse::<f64>().is_ok() => Ok(number.trim_end_matches(".0").into()),
            _ => self.get(key),
        }
    }
}

/// serde's complaint without its position, which counts from the value and not from the file.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    crate::source::clip(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause), 300)
}

/// Gives `visit` each record of the file. A file with none is an error.
pub fn read(path: &Path, mut visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
    let mut count = 0;
    let mut record = |place, json: &str| {
        count += 1;
        visit(&Row::parse(path, place, count - 1, json)?)
    };
    let mut file = open(path)?;
    if file.fill_buf().is_ok_and(|head| head.starts_with(b"PAR1")) {
        parquet_records(path, file.into_inner(), &mut record)?;
    } else {
        json_records(path, &decode(path, file)?, &mut record)?;
    }
    if count == 0 { Err(fault(path, "the file is empty")) } else { Ok(()) }
}

/// The text of a file, which may be gzipped, and may have a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    decode(path, open(path)?)
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).or_input(|| format!("cannot read {}", path.display()))
}

fn decode(path: &Path, mut file: BufReader<File>) -> Result<String> {
    let gzipped = file.fill_buf().is_ok_and(|head| head.starts_with(b"\x1f\x8b"));
    let source: Box<dyn Read> =
        if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut bytes = Vec::new();
    let read = DecodeReaderBytes::new(source).take(MOST_BYTES + 1).read_to_end(&mut bytes);
    match read {
        Err(error) if gzipped && error.kind() != std::io::ErrorKind::OutOfMemory => {
            return Err(fault(
                path,
                format!("the gzip data is cut off or damaged ({error}); fetch it again"),
            ));
        }
        Ok(length) if length as u64 > MOST_BYTES => {
            return Err(fault(path, "it holds more than 1.5 GiB of text; split it"));
        }
        read => read.or_input(|| format!("cannot read {}", path.display()))?,
    };
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = 1 + newlines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        fault(path, format!("line {line} is not UTF-8; save the file as UTF-8"))
    })?;
    if text.starts_with("version https://git-lfs") {
        return Err(fault(path, "this is a Git LFS pointer, not the data; run `git lfs pull`"));
    }
    Ok(text)
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

type Record<'a> = &'a mut dyn FnMut(Place, &str) -> Result<()>;

/// Any sequence of objects and of arrays of objects, however it is laid out.
fn json_records(path: &Path, text: &str, record: Record<'_>) -> Result<()> {
    let (mut counted, mut line) = (0, 1);
    let mut place_of = |part: &str| {
        let offset = part.as_ptr().addr() - text.as_ptr().addr();
        line += newlines(&text.as_bytes()[counted..offset]);
        counted = offset;
        Place::Line(line)
    };
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    loop {
        let rest = text[values.byte_offset()..].trim_start();
        let value = match values.next() {
            None => return Ok(()),
            Some(Ok(value)) => value,
            Some(Err(error)) => {
                let place =
                    if rest.starts_with('[') { Place::Line(error.line()) } else { place_of(rest) };
                let cause = if error.is_eof() { "it is cut off".into() } else { cause(&error) };
                return Err(Error::Input(format!(
                    "{}, {place}: not valid JSON: {cause}",
                    path.display()
                )));
            }
        };
        for item in serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or(vec![value]) {
            record(place_of(item.get()), item.get())?;
        }
    }
}

fn parquet_records(path: &Path, file: File, record: Record<'_>) -> Result<()> {
    let what = || {
        format!(
            "{}: the Parquet data is cut off, damaged or of a kind that we cannot read",
            path.display()
        )
    };
    let reader = SerializedFileReader::new(file).or_input(what)?;
    for (number, row) in (1..).zip(reader.get_row_iter(None).or_input(what)?) {
        record(Place::Row(number), &row.or_input(what)?.to_json_value().to_string())?;
    }
    Ok(())
}
