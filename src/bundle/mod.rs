//! Packs a model into one plain tar file, called a bundle, so that it can be carried to a machine
//! with no network. This module also unpacks bundles and verifies them.
//!
//! A bundle of format 1 holds `bundle.json`, `LICENSE`, the model's files under `model/`, and
//! finally `SHA256SUMS`, which lists all the other files in the format of `sha256sum`. It contains
//! only regular files.

mod pack;
mod unpack;
mod verify;

use std::io::{self, Write};

pub use pack::pack;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
#[cfg(feature = "internals")]
pub use unpack::read;
pub use unpack::unpack;
pub use verify::verify;

use crate::hub::Watcher;

const FORMAT: u32 = 1;
const MANIFEST: &str = "bundle.json";
const SUMS: &str = "SHA256SUMS";

/// The contents of `bundle.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct BundleManifest {
    format: u32,
    /// The name that `--model` accepts once the bundle is unpacked.
    pub name: String,
    pub licence: Option<String>,
    pub precision: String,
}

impl BundleManifest {
    /// The value of `precision` in a bundle that holds an adapter instead of a model.
    pub const ADAPTER: &str = "adapter";

    /// Returns the command-line flag that accepts this bundle's name.
    pub fn flag(&self) -> &'static str {
        if self.precision == Self::ADAPTER { "--adapter" } else { "--model" }
    }
}

/// A writer that computes the SHA-256 of the bytes that pass through it, and reports progress.
struct HashingWriter<'a, W> {
    inner: W,
    hash: Sha256,
    watcher: &'a Watcher,
    /// The label of the progress bar.
    job: String,
    done: u64,
    /// The expected number of bytes, or 0 if it is unknown. Only a large file gets a progress bar.
    total: u64,
}

impl<'a, W> HashingWriter<'a, W> {
    fn new(inner: W, job: String, size: u64, watcher: &'a Watcher) -> Self {
        Self { inner, hash: Sha256::new(), watcher, job, done: 0, total: size }
    }
}

impl<W: Write> Write for HashingWriter<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watcher.cancel.check().map_err(io::Error::other)?;
        let count = self.inner.write(bytes)?;

        self.hash.update(&bytes[..count]);
        self.done += count as u64;
        if self.total > 256 << 20 {
            self.watcher.progress(&self.job, self.done, self.total);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Returns the file name and the digest on each line of `SHA256SUMS`.
fn listed(sums: &str) -> impl Iterator<Item = (&str, &str)> {
    sums.lines()
        .map(|line| line.split_once("  ").map_or((line, ""), |(digest, name)| (name, digest)))
}
