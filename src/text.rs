//! Bytes as text: a file as people save it, and a path whatever its name.

use std::fs::File;
use std::io::{self, Error, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

/// The limit on a program, a prompt or a setting, in MiB. No context holds as much.
pub const WRITTEN_MIB: usize = 1;

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark, with `\n` for line ends,
/// unless it is longer than `most_mib`.
pub fn read(path: &Path, most_mib: usize) -> io::Result<String> {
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

/// A path that JSON can hold. One that is not UTF-8 is escaped, after a NUL, which no path has.
/// Its modules are for `#[serde(with)]`.
pub mod any_path {
    use std::path::{Path, PathBuf};

    use bstr::{ByteSlice, ByteVec};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    fn encode(path: &Path) -> String {
        let escaped = || format!("\0{}", path.as_os_str().as_encoded_bytes().escape_bytes());
        path.to_str().map_or_else(escaped, Into::into)
    }

    fn decode(text: String) -> PathBuf {
        let escaped =
            text.strip_prefix('\0').map(|it| Vec::unescape_bytes(it).into_path_buf_lossy());
        escaped.unwrap_or_else(|| text.into())
    }

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        encode(path).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        String::deserialize(from).map(decode)
    }

    pub mod set {
        use std::collections::BTreeSet;

        use super::*;

        pub fn serialize<S: Serializer>(
            paths: &BTreeSet<PathBuf>,
            to: S,
        ) -> Result<S::Ok, S::Error> {
            to.collect_seq(paths.iter().map(|it| encode(it)))
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<BTreeSet<PathBuf>, D::Error> {
            Ok(Vec::deserialize(from)?.into_iter().map(decode).collect())
        }
    }

    pub mod keys {
        use std::collections::HashMap;

        use super::*;

        pub fn serialize<S: Serializer, V: Serialize>(
            map: &HashMap<PathBuf, V>,
            to: S,
        ) -> Result<S::Ok, S::Error> {
            to.collect_seq(map.iter().map(|(path, value)| (encode(path), value)))
        }

        pub fn deserialize<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
            from: D,
        ) -> Result<HashMap<PathBuf, V>, D::Error> {
            Ok(Vec::deserialize(from)?
                .into_iter()
                .map(|(path, value)| (decode(path), value))
                .collect())
        }
    }
}

/// A `&'static Regex` for a literal pattern, which is compiled on first use.
macro_rules! static_regex {
    ($pattern:literal) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is ours"));
        &*REGEX
    }};
}
pub(crate) use static_regex as regex;
