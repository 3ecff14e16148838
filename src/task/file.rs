//! Reads a file as records. It may be JSON Lines or a JSON array, optionally gzipped, or Parquet.
//! The format is detected from the contents, never from the file name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::value::RawValue;

use super::fault;
use super::row::{InputRow, Place, cause};
use crate::error::{Blame, Error, Result, contained};

/// The most text in one file, unpacked. The largest published set, APPS, has 1.3 GB.
const MOST_BYTES: usize = 3 << 29;
const MOST_RECORDS: usize = 2_000_000;

/// Gives `visit` each record of the file. A file with none is an error.
pub fn read(path: &Path, mut visit: impl FnMut(&InputRow<'_>) -> Result<()>) -> Result<()> {
    let mut count = 0;
    let mut bytes = 0;
    let mut record = |place, json: &str| {
        count += 1;
        bytes += json.len();
        if count > MOST_RECORDS {
            return Err(fault(
                path,
                format!("it holds more than {MOST_RECORDS} records; split it"),
            ));
        }
        check_size(path, bytes as u64)?;
        visit(&InputRow::parse(path, place, count - 1, json)?)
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
    let what = || format!("cannot read {}", path.display());
    let file = File::open(path).or_input(what)?;
    check_size(path, file.metadata().or_input(what)?.len())?;
    Ok(BufReader::new(file))
}

fn check_size(path: &Path, bytes: u64) -> Result<()> {
    if bytes > MOST_BYTES as u64 {
        return Err(fault(path, "it holds more than 1.5 GiB; split it"));
    }
    Ok(())
}

fn decode(path: &Path, mut file: BufReader<File>) -> Result<String> {
    let gzipped = file.fill_buf().is_ok_and(|head| head.starts_with(b"\x1f\x8b"));
    let source: Box<dyn Read> =
        if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let bytes = match read_up_to_limit(DecodeReaderBytes::new(source)) {
        Err(error) if gzipped && error.kind() != io::ErrorKind::OutOfMemory => {
            return Err(fault(
                path,
                format!("the gzip data is cut off or damaged ({error}); fetch it again"),
            ));
        }
        read => read.or_input(|| format!("cannot read {}", path.display()))?,
    };
    check_size(path, bytes.len() as u64)?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = 1 + newlines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        fault(path, format!("line {line} is not UTF-8; save the file as UTF-8"))
    })?;
    if text.starts_with("version https://git-lfs") {
        return Err(fault(path, "this is a Git LFS pointer, not the data; run `git lfs pull`"));
    }
    Ok(text)
}

/// Reads until the end, or until just past the size limit. The buffer grows in fixed steps, because
/// doubling it could allocate twice the limit.
fn read_up_to_limit(mut source: impl Read) -> io::Result<Vec<u8>> {
    const STEP: usize = 16 << 20;
    let mut bytes = Vec::new();
    while bytes.len() <= MOST_BYTES {
        bytes.try_reserve_exact(STEP)?;
        if source.by_ref().take(STEP as u64).read_to_end(&mut bytes)? < STEP {
            break;
        }
    }
    Ok(bytes)
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

type RecordVisitor<'a> = &'a mut dyn FnMut(Place, &str) -> Result<()>;

/// Any sequence of objects and of arrays of objects, however it is laid out.
fn json_records(path: &Path, text: &str, record: RecordVisitor<'_>) -> Result<()> {
    let mut counted = 0;
    let mut line = 1;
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
        for item in items(value.get()) {
            record(place_of(item), item)?;
        }
    }
}

/// The items of an array, one at a time, or else the value itself.
fn items(value: &str) -> impl Iterator<Item = &str> {
    let mut rest = value.strip_prefix('[');
    let alone = rest.is_none().then_some(value);
    alone.into_iter().chain(std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_str(rest?).into_iter::<&RawValue>();
        let item = values.next()?.ok()?.get();
        rest = rest?[values.byte_offset()..].trim_start().strip_prefix(',');
        Some(item)
    }))
}

fn parquet_records(path: &Path, file: File, record: RecordVisitor<'_>) -> Result<()> {
    let what = || {
        format!(
            "{}: the Parquet data is cut off, damaged or of a kind that we cannot read",
            path.display()
        )
    };
    let reader = contained(|| SerializedFileReader::new(file)).or_input(what)?;
    let sizes = reader.metadata().row_groups().iter().map(|group| group.total_byte_size());
    check_size(path, sizes.fold(0, u64::saturating_add_signed))?;
    let mut rows = contained(|| reader.get_row_iter(None)).or_input(what)?;
    let mut next =
        || contained(|| rows.next().map(|row| row.map(|it| it.to_json_value())).transpose());
    for number in 1.. {
        let Some(row) = next().or_input(what)? else { break };
        record(Place::InputRow(number), &row.to_string())?;
    }
    Ok(())
}
