//! Reads weights from safetensors or GGUF files. Opening a checkpoint verifies that every tensor is
//! present, has the right shape and lies within its file, so a damaged model is refused before any
//! long work starts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::{Dtype as Element, SafeTensors};
use sha2::{Digest, Sha256};

use super::tensor::{TensorLocation, layers_prefix, usual_name};
use super::{LayerPart, Tensor, Weights, packed};
use crate::error::{Blame, Error, Result};
use crate::hub::{damaged, missing, weight_files};
use crate::model::Config;
use crate::model::gguf::{Gguf, TensorInfo};
use crate::ops::{Dtype, Stored};

pub struct Checkpoint {
    files: Vec<PathBuf>,
    extents: HashMap<Tensor, Extent>,
    typical: Dtype,
    /// The head size, if the file interleaves the rows of each query and key head, as Llama's GGUF
    /// files do.
    interleaved: Option<usize>,
}

/// The type and shape of a tensor, and where its bytes are stored.
struct Extent {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    /// The file index and byte offset of each piece. A tensor of experts has one equal piece for
    /// each expert, and any other tensor has a single piece.
    pieces: Vec<(usize, u64)>,
}

/// The tensors that a model's files contain, each with the index of its file.
struct TensorIndex {
    tensors: BTreeMap<String, (usize, TensorInfo)>,
    is_gguf: bool,
    used: HashSet<String>,
}

impl Checkpoint {
    /// Opens the safetensors files in `folder`. For a FANformer, this also corrects
    /// `config.periodic_dims` to match the weights.
    pub fn safetensors(folder: &Path, config: &mut Config) -> Result<Self> {
        let files: Vec<_> = weight_files(folder)?.iter().map(|name| folder.join(name)).collect();
        let mut found = BTreeMap::new();
        for (file, path) in files.iter().enumerate() {
            let handle = File::open(path).or_environment(|| missing(path))?;
            // SAFETY: the mapping is valid while the file is unchanged. It is dropped as soon as
            // the header has been read, and model files are never written in place.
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
                    Element::BF16 => (Dtype::BF16, info.shape.clone()),
                    Element::F16 => (Dtype::F16, info.shape.clone()),
                    Element::F32 => (Dtype::F32, info.shape.clone()),
                    Element::U8
                        if let Some(blocks) = packed::blocks(&index, &name, &info.shape) =>
                    {
                        blocks
                    }
                    _ => continue,
                };
                let offset = (8 + header + info.data_offsets.0) as u64;
                found.insert(usual_name(&name), (file, TensorInfo { offset, dtype, shape }));
            }
        }
        let fan = found.get(&Tensor::Layer(0, LayerPart::Fan).names()[0]);
        let periodic_dims = fan.and_then(|(_, it)| config.hidden.checked_sub(*it.shape.first()?));
        let periodic_dims =
            periodic_dims.filter(|periodic_dims| (1..=config.hidden / 2).contains(periodic_dims));
        config.periodic_dims = config.periodic_dims.map(|stated| periodic_dims.unwrap_or(stated));
        Self::new(folder, files, found, config, false)
    }

    pub fn gguf(gguf: &Gguf, config: &Config) -> Result<Self> {
        let found = gguf.parts.iter().enumerate().flat_map(|(file, (_, header))| {
            header.tensors.iter().map(move |(name, listed)| (name.clone(), (file, listed.clone())))
        });
        let spare = config.layers.len()..config.layers.len() + gguf.spare_layers() as usize;
        let layer =
            |name: &str| name.strip_prefix(layers_prefix(true))?.split('.').next()?.parse().ok();
        let found =
            found.filter(|(name, _)| !layer(name).is_some_and(|layer| spare.contains(&layer)));
        let files = gguf.parts.iter().map(|(path, _)| path.clone()).collect();
        let checkpoint = Self::new(&gguf.parts[0].0, files, found.collect(), config, true)?;
        Ok(Self { interleaved: gguf.is_interleaved().then_some(config.heads().dim), ..checkpoint })
    }

    fn new(
        model: &Path,
        files: Vec<PathBuf>,
        tensors: BTreeMap<String, (usize, TensorInfo)>,
        config: &Config,
        is_gguf: bool,
    ) -> Result<Self> {
        let mut listing = TensorIndex { tensors, is_gguf, used: HashSet::new() };
        let length = |path: &PathBuf| Ok(path.metadata().or_environment(|| missing(path))?.len());
        let lengths: Vec<u64> = files.iter().map(length).collect::<Result<_>>()?;
        let mut extents = HashMap::new();
        for tensor in Tensor::all(config) {
            let locations = tensor.locations(config, is_gguf);
            let Some(extent) =
                locations.iter().find_map(|location| listing.find(location, tensor, config))
            else {
                let name = &locations[0].name;
                let (rows, columns) = tensor.shape(config);
                return Err(Error::Environment(format!(
                    "{} has no tensor `{name}` of {rows} by {columns} in a supported type, which \
                     its configuration calls for; download the model again",
                    model.display()
                )));
            };
            for &(file, offset) in &extent.pieces {
                if offset.saturating_add((extent.bytes() / extent.pieces.len()) as u64)
                    > lengths[file]
                {
                    return Err(Error::Environment(damaged(&files[file])));
                }
            }
            extents.insert(tensor, extent);
        }
        if let Some(name) = listing.left_over() {
            return Err(Error::Environment(format!(
                "{} has a tensor `{name}` that its configuration has no place for, so it would talk \
                 nonsense; download the model again, or choose another --model",
                model.display()
            )));
        }
        let typical = extents[&Tensor::typical(config)].dtype;
        Ok(Self { files, extents, typical, interleaved: None })
    }

    pub fn dtype(&self, tensor: Tensor) -> Dtype {
        self.extents[&tensor].dtype
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn is_quantised(&self) -> bool {
        self.typical.block_size() > 1
    }

    /// Returns the type of a typical matrix, spelt as it is in `--quant`.
    pub fn precision(&self) -> String {
        self.typical.name().into()
    }

    /// The size of a tensor in the files.
    pub fn bytes(&self, tensor: Tensor) -> u64 {
        self.extents[&tensor].bytes() as u64
    }

    /// Returns a key that changes when the files do. It uses their paths, sizes and modification
    /// times, because hashing the weights would take longer than loading them.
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

impl TensorIndex {
    fn find(
        &mut self,
        location: &TensorLocation,
        tensor: Tensor,
        config: &Config,
    ) -> Option<Extent> {
        let (rows, columns) = tensor.shape(config);
        let count = tensor.count(config);
        let is_apart = location.name.contains('*');
        let height = location.before + rows / count + location.after;
        let together = if is_apart { 1 } else { count };
        let mut dtype = None;
        let mut pieces = Vec::new();
        let mut names = Vec::new();
        for index in 0..count {
            let name = location.name.replace('*', &index.to_string());
            let (file, listed) = self.tensors.get(&name)?;
            let elements =
                listed.shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size))?;
            let fits = Some(elements) == (together * height).checked_mul(columns)
                && (rows == 1 || listed.shape.last() == Some(&columns))
                && columns.is_multiple_of(listed.dtype.block_size())
                && *dtype.get_or_insert(listed.dtype) == listed.dtype;
            let skipped = fits.then(|| {
                listed.dtype.bytes((index % together * height + location.before) * columns)
            })?;
            pieces.push((*file, listed.offset.saturating_add(skipped as u64)));
            names.push(name);
        }
        self.used.extend(names);
        Some(Extent { dtype: dtype?, rows, columns, pieces })
    }

    /// Returns the name of a weight or bias in some layer that the decoder has not used, if there
    /// is one.
    fn left_over(&self) -> Option<&String> {
        let is_learnt = |name: &&String| name.ends_with(".weight") || name.ends_with(".bias");
        let in_layers =
            self.tensors.keys().filter(|name| name.starts_with(layers_prefix(self.is_gguf)));
        in_layers.filter(is_learnt).find(|name| !self.used.contains(*name))
    }
}

impl Extent {
    fn bytes(&self) -> usize {
        self.dtype.bytes(self.rows * self.columns)
    }
}

impl Weights for Checkpoint {
    fn read(&mut self, tensor: Tensor) -> Result<Stored> {
        let extent @ &Extent { dtype, rows, columns, .. } = &self.extents[&tensor];
        let mut bytes = vec![0; extent.bytes()];
        for (piece, &(file, offset)) in
            bytes.chunks_mut(extent.bytes() / extent.pieces.len()).zip(&extent.pieces)
        {
            File::open(&self.files[file])
                .and_then(|mut file| {
                    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(piece))
                })
                .or_environment(|| damaged(&self.files[file]))?;
        }
        let stored = Stored { dtype, rows, columns, bytes };
        if let (Tensor::Layer(_, LayerPart::Query | LayerPart::Key), Some(dim)) =
            (tensor, self.interleaved)
        {
            let source = |row: usize| row / dim * dim + row % (dim / 2) * 2 + row % dim / (dim / 2);
            return Ok(stored.select((0..rows).map(source)));
        }
        Ok(stored)
    }
}
