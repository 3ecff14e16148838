//! Parses the header of a GGUF file, which holds its metadata and its list of tensors. candle's
//! parser is not used, because it rejects a whole file if any tensor has a type that candle cannot
//! multiply, and common downloads have such tensors.

use std::collections::HashMap;
use std::io::{self, Read, Seek};

use candle_core::quantized::gguf_file::Value;

use crate::ops::Dtype;

pub struct Header {
    pub metadata: HashMap<String, Value>,
    pub tensors: HashMap<String, TensorInfo>,
}

/// The location, type and shape of one tensor in a file.
#[derive(Clone)]
pub struct TensorInfo {
    /// The byte offset from the start of the file.
    pub offset: u64,
    pub dtype: Dtype,
    /// The outermost dimension first.
    pub shape: Vec<usize>,
}

impl Header {
    /// Parses a header. No memory is reserved from a count in the file, so a corrupt count leads
    /// only to an end-of-file error.
    pub fn read(file: impl Read + Seek) -> io::Result<Self> {
        let mut reader = HeaderReader { file, has_long_counts: true };
        let magic = reader.bytes()?;
        let version = reader.u32()?;
        if &magic != b"GGUF" || !(1..=3).contains(&version) {
            return Err(io::Error::other("it does not start as versions 1 to 3 do"));
        }
        reader.has_long_counts = version > 1;
        let tensors = reader.count()?;
        let keys = reader.count()?;
        let entry = |_| Ok((reader.text()?, reader.u32().and_then(|kind| reader.value(kind, 0))?));
        let metadata: HashMap<_, _> = (0..keys).map(entry).collect::<io::Result<_>>()?;
        let mut tensors: HashMap<_, _> =
            (0..tensors).map(|_| reader.tensor()).collect::<io::Result<_>>()?;

        let alignment =
            metadata.get("general.alignment").and_then(|it| it.to_u64().ok()).unwrap_or(32);
        let start = reader.file.stream_position()?.checked_next_multiple_of(alignment);
        let start = start.ok_or_else(|| io::Error::other("its alignment is absurd"))?;
        tensors.values_mut().for_each(|tensor| tensor.offset = tensor.offset.saturating_add(start));
        Ok(Self { metadata, tensors })
    }
}

struct HeaderReader<R> {
    file: R,
    has_long_counts: bool,
}

impl<R: Read> HeaderReader<R> {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn count(&mut self) -> io::Result<u64> {
        if self.has_long_counts {
            self.bytes().map(u64::from_le_bytes)
        } else {
            self.u32().map(u64::from)
        }
    }

    fn text(&mut self) -> io::Result<String> {
        /// This limit is generous, because a GGUF string may hold a whole tokenizer file.
        const LONGEST: u64 = 1 << 28;
        let length = self.count()?;
        let mut bytes = Vec::new();
        if length > LONGEST
            || self.file.by_ref().take(length).read_to_end(&mut bytes)? as u64 != length
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn value(&mut self, kind: u32, depth: usize) -> io::Result<Value> {
        const LONGEST_LIST: u64 = 1 << 24;
        Ok(match kind {
            0 => Value::U8(u8::from_le_bytes(self.bytes()?)),
            1 => Value::I8(i8::from_le_bytes(self.bytes()?)),
            2 => Value::U16(u16::from_le_bytes(self.bytes()?)),
            3 => Value::I16(i16::from_le_bytes(self.bytes()?)),
            4 => Value::U32(self.u32()?),
            5 => Value::I32(i32::from_le_bytes(self.bytes()?)),
            6 => Value::F32(f32::from_le_bytes(self.bytes()?)),
            7 => Value::Bool(self.bytes()? != [0]),
            8 => Value::String(self.text()?),
            9 => match (self.u32()?, self.count()?) {
                (kind, count @ ..LONGEST_LIST) if depth < 4 => Value::Array(
                    (0..count).map(|_| self.value(kind, depth + 1)).collect::<io::Result<_>>()?,
                ),
                _ => return Err(io::Error::other("one of its lists is absurd")),
            },
            10 => Value::U64(u64::from_le_bytes(self.bytes()?)),
            11 => Value::I64(i64::from_le_bytes(self.bytes()?)),
            12 => Value::F64(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(io::Error::other(format!("it has a value of type {kind}"))),
        })
    }

    fn tensor(&mut self) -> io::Result<(String, TensorInfo)> {
        let (name, rank @ ..=4) = (self.text()?, self.u32()?) else {
            return Err(io::Error::other("one of its tensors has too many dimensions"));
        };
        let mut shape: Vec<_> =
            (0..rank).map(|_| Ok(self.count()? as usize)).collect::<io::Result<_>>()?;
        shape.reverse();
        let number = self.u32()?;
        let dtype = Dtype::numbered(number).ok_or_else(|| {
            io::Error::other(format!("`{name}` has GGML's type {number}, which is not supported"))
        })?;
        Ok((name, TensorInfo { offset: u64::from_le_bytes(self.bytes()?), dtype, shape }))
    }
}
