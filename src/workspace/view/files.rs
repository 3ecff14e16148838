//! Helpers for writing files into a view. A test may have replaced any folder there with a link, so
//! none of them follows links.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Override;
use crate::sandbox::remove;

/// Size, inode, and the times of the last write and of the last change, which no program can set.
pub type Stamp = (u64, u64, i64, i64);

/// Where `base` holds the file of this absolute path.
pub fn below(base: &Path, path: &Path) -> PathBuf {
    base.join(path.strip_prefix("/").unwrap_or(path))
}

/// Makes a real folder of each step from `base` to `folder`. New ones take their modes from `like`.
pub fn make_folders(base: &Path, folder: &Path, like: Option<&Path>) -> io::Result<()> {
    let mut steps = PathBuf::new();
    for step in folder.strip_prefix(base).map_err(io::Error::other)? {
        steps.push(step);
        let path = base.join(&steps);
        if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            remove(&path).and_then(|()| fs::create_dir(&path))?;
            if let Some(Ok(original)) = like.map(|like| like.join(&steps).metadata()) {
                set_mode(&path, mode(&original) | 0o700)?;
            }
        }
    }
    Ok(())
}

impl Override {
    /// Writes it at `to`, where nothing may be, with the mode of the `original`.
    pub fn write(&self, to: &Path, original: &Path) -> io::Result<()> {
        match self {
            Self::Absent => Ok(()),
            Self::Link(target) => symlink(target, to),
            Self::File(contents, modified) => {
                let mut file = File::create_new(to)?;
                file.write_all(contents).and_then(|()| file.set_modified(*modified))?;
                original.metadata().map_or(Ok(()), |it| file.set_permissions(it.permissions()))
            }
        }
    }
}

pub use os::{is_opaque, mode, set_mode, stamp, symlink, whiteout};

#[cfg(target_os = "linux")]
mod os {
    use std::fs::Metadata;
    pub use std::os::unix::fs::symlink;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::Path;

    pub fn stamp(facts: &Metadata) -> super::Stamp {
        let nanoseconds =
            |seconds: i64, rest| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        let times = [(facts.mtime(), facts.mtime_nsec()), (facts.ctime(), facts.ctime_nsec())];
        let [written, changed] = times.map(|(seconds, rest)| nanoseconds(seconds, rest));
        (facts.len(), facts.ino(), written, changed)
    }

    pub fn mode(facts: &Metadata) -> u32 {
        facts.mode() & 0o777
    }

    pub fn set_mode(path: &Path, mode: u32) -> std::io::Result<()> {
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode))
    }

    /// Makes the entry of an overlay's upper layer that hides the file below it.
    pub fn whiteout(path: &Path) -> std::io::Result<()> {
        use rustix::fs::{CWD, FileType, Mode, mknodat};
        Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
    }

    /// Whether a folder of an overlay's upper layer hides the one below it.
    pub fn is_opaque(folder: &Path) -> bool {
        rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut [0_u8; 1][..]).is_ok()
    }
}

/// No sandbox starts on other systems, so no view is made there.
#[cfg(not(target_os = "linux"))]
mod os {
    use std::fs::Metadata;
    use std::io::{ErrorKind, Result};
    use std::path::Path;

    pub fn stamp(facts: &Metadata) -> super::Stamp {
        (facts.len(), 0, 0, 0)
    }

    pub fn mode(_: &Metadata) -> u32 {
        0
    }

    pub fn set_mode(_: &Path, _: u32) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn whiteout(_: &Path) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn symlink(_: impl AsRef<Path>, _: impl AsRef<Path>) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn is_opaque(_: &Path) -> bool {
        false
    }
}

/// Restores the owner's permissions on a folder, in case a test has removed them.
pub fn open_up(folder: &Path, facts: &Metadata) -> io::Result<()> {
    if mode(facts) & 0o700 == 0o700 { Ok(()) } else { set_mode(folder, mode(facts) | 0o700) }
}
