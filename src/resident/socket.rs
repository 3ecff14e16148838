//! The location of a resident model's socket, and the checks that keep other users away from it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use crate::error::{Blame, Error, Result};

/// A folder that only its owner can enter. It holds the server's socket, lock file and log.
pub struct SocketDir(PathBuf);

/// The exclusive lock on the socket. A server holds it from before it loads its model until it
/// exits.
pub struct Listener {
    socket: PathBuf,
    _lock: File,
}

impl SocketDir {
    /// Returns the default folder. Its name depends on the host name, because the machines of a
    /// cluster may share one cache folder and each run their own model.
    pub fn usual() -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self::at(
            &crate::hub::cache_home()
                .join(format!("restitch/resident-{:.6}", crate::digest::of_json(&host))),
        )
    }

    pub fn at(folder: &Path) -> Self {
        Self(std::path::absolute(folder).unwrap_or(folder.into()))
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("socket")
    }

    /// Returns the file that receives the output of a server that was started in the background.
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// Creates the folder. If it already exists, this checks that the current user owns it and
    /// makes it private.
    pub fn make(&self) -> Result<()> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        let private = made.and_then(|()| match is_own(self.0.symlink_metadata()?.uid()) {
            true => fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700)),
            false => Err(io::Error::other("it belongs to another user")),
        });
        private.or_environment(|| format!("cannot use {}; set XDG_CACHE_HOME", self.0.display()))
    }

    /// Connects to the socket. Returns `None` unless a process of the current user is listening.
    /// The socket file alone proves nothing, because a killed server leaves it behind.
    pub(super) fn connect(&self) -> Option<UnixStream> {
        self.0.symlink_metadata().ok().filter(|folder| is_own(folder.uid()))?;
        UnixStream::connect(self.socket()).ok().filter(is_of_this_user)
    }

    /// Takes the lock. Returns `None` if another server is loading or running.
    pub fn claim(&self) -> Result<Option<Listener>> {
        self.make()?;
        // The length of the path is checked now, so that the error comes before the slow loading of
        // the model.
        std::os::unix::net::SocketAddr::from_pathname(self.socket()).map_err(|_| {
            Error::Environment(format!(
                "{} is too long a path for a socket; set XDG_CACHE_HOME to a shorter one",
                self.socket().display()
            ))
        })?;
        let what = || format!("cannot lock {}", self.0.display());
        let lock = File::create(self.0.join("lock")).or_environment(what)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => locked
                .or_environment(what)
                .map(|()| Some(Listener { socket: self.socket(), _lock: lock })),
        }
    }
}

impl Listener {
    pub(super) fn bind(&self) -> Result<UnixListener> {
        _ = fs::remove_file(&self.socket);
        let bound = UnixListener::bind(&self.socket).and_then(|listener| {
            fs::set_permissions(&self.socket, fs::Permissions::from_mode(0o600)).map(|()| listener)
        });
        bound.or_environment(|| {
            format!(
                "cannot listen at {}; set XDG_CACHE_HOME to a local folder",
                self.socket.display()
            )
        })
    }

    /// Connects to the socket, to wake the thread that is blocked waiting for a connection.
    pub(super) fn wake(&self) {
        _ = UnixStream::connect(&self.socket);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.socket);
    }
}

fn is_own(uid: u32) -> bool {
    uid == rustix::process::geteuid().as_raw()
}

/// Asks the kernel who the peer is. This check holds even if the folder's permissions have been
/// loosened.
#[cfg(target_os = "linux")]
pub(super) fn is_of_this_user(peer: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(peer).is_ok_and(|it| is_own(it.uid.as_raw()))
}

/// On other systems, the folder's permissions are the only protection.
#[cfg(not(target_os = "linux"))]
pub(super) fn is_of_this_user(_: &UnixStream) -> bool {
    true
}
