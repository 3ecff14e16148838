//! Weights in safetensors or GGUF files. Opening checks every tensor's presence, shape and extent,
//! so a damaged model is refused before any long work starts.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use candle_core::quantized::GgmlDType;
use safetensors::{Dtype, SafeTensors};
use sha2::{Digest, Sha256};

use super::{Part, Tensor, Weights, packed};
use crate::error::{Blame, Error, Result};
use crate::hub::{damaged, missing, weight_files};
use crate::model::Config;
use crate::model::gguf::Gguf;
use crate::ops::Stored;

pub struct Checkpoint {
    files: Vec<PathBuf>,
    extents: HashMap<Tensor, Extent>,
    /// In a Llama's GGUF file, the head size: the rows of each query and key head are interleaved there.
    interleaved: Option<usize>,
}

/// Where a tensor lies.
struct Extent {
    file: usize,
    offset: u64,
    dtype: GgmlDType,
    shape: Vec<usize>,
}

impl Checkpoint {
    pub fn safetensors(folder: &Path, config: &Config) -> Result<Self> {
        let files: Vec<_> = weight_files(folder)?.iter().map(|name| folder.join(name)).collect();
        let mut found = HashMap::new();
        for (file, path) in files.iter().enumerate() {
            let handle = File::open(path).or_environment(|| missing(path))?;
            // SAFETY: only the header is read, at once, and model files are not written in place.
            let bytes = unsafe { memmap2::Mmap::map(&handle) }.or_environment(|| damaged(path))?;
            if bytes.starts_with(b"version https://git-lfs") {
                let path = path.display();
                return Err(Error::Environment(format!(
                    "{path} is a Git LFS pointer; run `git lfs pull`"
                )));
            }
            let (header, index) =
                SafeTensors::read_metadata(&bytes).or_environment(|| damaged(path))?;
            for (name, info) in index.tensors() {
                let (dtype, shape) = match info.dtype {
                    Dtype::BF16 => (GgmlDType::BF16, info.shape.clone()),
                    Dtype::F16 => (GgmlDType::F16, info.shape.clone()),
                    Dtype::F32 => (GgmlDType::F32, info.shape.clone()),
                    Dtype::U8 if let Some(blocks) = packed::blocks(&index, &name, &info.shape) => {
                        blocks
                    }
                    _ => continue,
                };
                let offset = (8 + header + info.data_offsets.0) as u64;
                found.insert(name, Extent { file, offset, dtype, shape });
            }
        }
        Self::new(folder, files, found, config, false)
    }

    pub fn gguf(gguf: &Gguf, config: &Config) -> Result<Self> {
        let found = gguf.parts.iter().enumerate().flat_map(|(file, (_, part))| {
            part.tensor_infos.iter().map(move |(name, info)| {
                let offset = part.tensor_data_offset.saturating_add(info.offset);
                (
                    name.clone(),
                    Extent {
                        file,
                        offset,
                        dtype: info.ggml_dtype,
                        shape: info.shape.dims().to_vec(),
                    },
                )
            })
        });
        let files = gguf.parts.iter().map(|(path, _)| path.clone()).collect();
        let checkpoint = Self::new(&gguf.parts[0].0, files, found.collect(), config, true)?;
        Ok(Self { interleaved: gguf.is_interleaved().then_some(config.heads().dim), ..checkpoint })
    }

    fn new(
        model: &Path,
        files: Vec<PathBuf>,
        mut found: HashMap<String, Extent>,
        config: &Config,
        is_gguf: bool,
    ) -> Result<Self> {
        let mut extents = HashMap::new();
        for tensor in Tensor::all(config) {
            let name = &tensor.names()[usize::from(is_gguf)];
            let (rows, columns) = tensor.shape(config);
            let fits = |extent: &Extent| {
                (extent.shape == [rows, columns] || rows == 1 && extent.shape == [columns])
                    && columns.is_multiple_of(extent.dtype.block_size())
            };
            let Some(mut extent) = found.remove(name).filter(fits) else {
                return Err(Error::Environment(format!(
                    "{} has no tensor `{name}` of {rows} by {columns} in a supported type, which \
                     its configuration calls for; download the model again",
                    model.display()
                )));
            };
            extent.shape = vec![rows, columns];
            let path = &files[extent.file];
            let length = path.metadata().or_environment(|| missing(path))?.len();
            if extent.offset.saturating_add(extent.bytes() as u64) > length {
                return Err(Error::Environment(damaged(path)));
            }
            extents.insert(tensor, extent);
        }
        Ok(Self { files, extents, interleaved: None })
    }

    pub fn dtype(&self, tensor: Tensor) -> GgmlDType {
        self.extents[&tensor].dtype
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn is_quantised(&self) -> bool {
        self.dtype(Tensor::Layer(0, Part::Query)).block_size() > 1
    }

    /// The type of a typical matrix, spelt as `--quant` would.
    pub fn precision(&self) -> String {
        format!("{:?}", self.dtype(Tensor::Layer(0, Part::Query))).to_lowercase().replace('k', "_k")
    }

    /// The size of a tensor in the files.
    pub fn bytes(&self, tensor: Tensor) -> u64 {
        self.extents[&tensor].bytes() as u64
    }

    /// A name that changes when the files do. Hashing the weights would take longer than loading them.
    pub fn fingerprint(&self) -> Result<String> {
        let mut hash = Sha256::new();
        for path in &self.files {
            let facts = path.canonicalize().and_then(|real| {
                let metadata = real.metadata()?;
                let modified = metadata.modified()?.duration_since(std::time::UNIX_EPOCH);
                let modified = modified.unwrap_or_default().as_nanos();
                Ok(format!("{} {} {modified}\n", real.display(), metadata.len()))
            });
            hash.update(facts.or_environment(|| missing(path))?);
        }
        Ok(crate::digest::hex(hash)[..16].into())
    }
}

impl Extent {
    fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() / self.dtype.block_size() * self.dtype.type_size()
    }
}

impl Weights for Checkpoint {
    fn read(&mut self, tensor: Tensor) -> Result<Stored> {
        let extent = &self.extents[&tensor];
        let path = &self.files[extent.file];
        let mut bytes = vec![0; extent.bytes()];
        File::open(path)
            .and_then(|mut file| {
                file.seek(SeekFrom::Start(extent.offset))?;
                file.read_exact(&mut bytes)
            })
            .or_environment(|| damaged(path))?;
        let (rows, columns) = (extent.shape[0], extent.shape[1]);
        let mut stored = Stored { dtype: extent.dtype, rows, columns, bytes };
        if let (Tensor::Layer(_, Part::Query | Part::Key), Some(dim)) = (tensor, self.interleaved) {
            let source = |row: usize| row / dim * dim + row % (dim / 2) * 2 + row % dim / (dim / 2);
            stored.bytes =
                (0..rows).map(|row| stored.row(source(row))).collect::<Vec<_>>().concat();
        }
        Ok(stored)
    }
}
