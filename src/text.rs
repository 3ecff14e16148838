//! Reads a text file as people save it: UTF-8, or UTF-16 with a byte-order mark, and either line end.

use std::fs::File;
use std::io::{Error, Read, Result};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

/// The limit on a program, a prompt or a setting, in MiB. No context holds as much.
pub const WRITTEN_MIB: usize = 1;

/// The file's text with `\n` for line ends, unless it is longer than `most_mib`.
pub fn read(path: &Path, most_mib: usize) -> Result<String> {
    let (most, mut bytes) = (most_mib << 20, Vec::new());
    if DecodeReaderBytes::new(File::open(path)?).take(most as u64 + 1).read_to_end(&mut bytes)?
        > most
    {
        return Err(Error::other(format!("it is longer than {most_mib} MiB; shorten it")));
    }
    let text =
        String::from_utf8(bytes).map_err(|_| Error::other("it is not UTF-8; save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n"))
}
