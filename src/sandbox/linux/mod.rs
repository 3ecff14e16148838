//! Enforces a plan on Linux. `client` and `server` run in the caller's process. The other modules
//! run in the supervisor and its keepers, which are single-threaded and so can fork safely.

mod broker;
mod caller;
mod client;
mod confine;
mod keeper;
mod namespaces;
mod seccomp;
mod server;
mod sockets;
mod usage;
mod wire;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::StatVfsMountFlags;
use tempfile::TempDir;

pub use client::{Supervisor, memory_file};
pub use confine::landlock_abi;
pub use keeper::supervise;
pub use server::Server;

use crate::error::{Blame, Result};

pub fn is_noexec(dir: &Path) -> bool {
    rustix::fs::statvfs(dir).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Gives a folder's owner full permissions on it, so that its contents can be deleted.
pub fn open_up(folder: &Path) -> std::io::Result<()> {
    std::fs::set_permissions(folder, Permissions::from_mode(0o700))
}

pub fn private_dir(parent: &Path, prefix: &str) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(parent).or_environment(|| {
        format!("cannot make a folder in {}; choose another with --work-dir", parent.display())
    })
}

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn checked(returned: impl Into<i64>) -> std::io::Result<i64> {
    match returned.into() {
        -1 => Err(std::io::Error::last_os_error()),
        value => Ok(value),
    }
}
