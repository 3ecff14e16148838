//! Quantises a checkpoint as it loads, and caches the result on disk. Each converted tensor has a
//! file of its own, so an interrupted first load can resume and two processes can share the work.
//! Each file ends with the CRC-32 of its weights, and a damaged file is made again.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Checkpoint, Quant, Tensor, Weights};
use crate::error::Result;
use crate::hub::{Watcher, cache_home};
use crate::model::Config;
use crate::ops::{Dtype, Stored};

pub struct Quantised<'a> {
    source: Checkpoint,
    quant: Quant,
    config: &'a Config,
    watcher: &'a Watcher,
    folder: PathBuf,
    can_save: bool,
    /// The bytes of the source tensors that have no cached copy. `done` counts those that have been
    /// converted so far.
    total: u64,
    done: u64,
}

impl<'a> Quantised<'a> {
    pub fn new(
        source: Checkpoint,
        quant: Quant,
        config: &'a Config,
        watcher: &'a Watcher,
    ) -> Result<Self> {
        let folder = cache_home().join("restitch/quantised").join(source.fingerprint()?);
        let mut new =
            Self { source, quant, config, watcher, folder, can_save: true, total: 0, done: 0 };
        let uncached = |tensor: &Tensor| {
            let (rows, columns) = tensor.shape(config);
            new.target(*tensor).is_some_and(|(dtype, path)| {
                !path
                    .metadata()
                    .is_ok_and(|file| file.len() as usize == dtype.bytes(rows * columns) + CHECKSUM)
            })
        };
        new.total =
            Tensor::all(config).filter(uncached).map(|tensor| new.source.bytes(tensor)).sum();
        if new.total > 0 {
            watcher.note(format!("quantising to {quant}, once, into {}", new.folder.display()));
        }
        Ok(new)
    }

    fn target(&self, tensor: Tensor) -> Option<(Dtype, PathBuf)> {
        let dtype = self.quant.dtype(tensor, self.config)?;
        let [_, name] = tensor.names();
        Some((dtype, self.folder.join(format!("{name}.{dtype:?}"))))
    }
}

impl Weights for Quantised<'_> {
    fn read(&mut self, tensor: Tensor) -> Result<Stored> {
        self.watcher.cancel.check()?;
        let Some((dtype, path)) = self.target(tensor) else {
            return self.source.read(tensor);
        };
        let (rows, columns) = tensor.shape(self.config);
        let mut bytes = std::fs::read(&path).unwrap_or_default();
        if bytes.len() == dtype.bytes(rows * columns) + CHECKSUM {
            if bytes.split_off(bytes.len() - CHECKSUM) == checksum(&bytes) {
                return Ok(Stored { dtype, rows, columns, bytes });
            }
            self.watcher.note(format!("{} is damaged, and is made again", path.display()));
        }
        let converted = self.source.read(tensor)?.convert(dtype)?;
        if self.can_save
            && let Err(error) = save(&self.folder, &path, &converted.bytes)
        {
            self.can_save = false;
            self.watcher.note(format!(
                "cannot write to {} ({error}), so every load will quantise again; \
                 point XDG_CACHE_HOME at a folder with room",
                self.folder.display()
            ));
        }
        self.done += self.source.bytes(tensor);
        self.watcher.progress("quantising", self.done, self.total.max(self.done));
        Ok(converted)
    }
}

const CHECKSUM: usize = 4;

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

fn save(folder: &Path, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.write_all(&checksum(bytes))?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
