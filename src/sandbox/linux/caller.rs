//! Gives the keeper access to the memory, files and descriptors of a thread whose system call it is
//! handling.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::*;
use rustix::fs::{Mode, OFlags, StatVfsMountFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::checked;
use crate::sandbox::JobPlan;

/// A path in `/proc` that refers to this open file, even if the file is renamed.
pub fn link_to(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A thread of the job that is blocked in a system call until the keeper responds.
pub struct Caller<'a> {
    pub pid: u32,
    pub id: u64,
    pub listener: &'a OwnedFd,
    pub plan: &'a JobPlan,
}

impl Caller<'_> {
    /// As [`Self::find`], for a path in the caller's memory.
    pub fn open(&self, dir: u64, path: u64, flags: u64) -> io::Result<OwnedFd> {
        let mut bytes = [0; PATH_MAX as usize];
        if path != 0 {
            self.memory()?.read_at(&mut bytes, path)?;
        }
        let path = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?;
        self.find(dir as i32, OsStr::from_bytes(path.to_bytes()).as_ref(), flags as i32)
    }

    /// Finds a file as an `*at` call would, provided that it lies in a folder that the job may
    /// write. With no path, the file is `dir` itself.
    pub fn find(&self, dir: i32, path: &Path, flags: i32) -> io::Result<OwnedFd> {
        let own = PathBuf::from(format!("/proc/{}", self.pid));
        let mut full = match dir {
            AT_FDCWD => own.join("cwd"),
            fd => own.join(format!("fd/{fd}")),
        };
        let mut open = OFlags::PATH | OFlags::CLOEXEC;
        if !path.as_os_str().is_empty() {
            full.push(path.strip_prefix("/proc/self").map_or(path.into(), |rest| own.join(rest)));
            open.set(OFlags::NOFOLLOW, flags & AT_SYMLINK_NOFOLLOW != 0);
        }
        let file = rustix::fs::open(full, open, Mode::empty())?;
        let real = link_to(&file).read_link()?;
        // Readable paths under the host's /tmp are mounted read-only inside the job's own /tmp, so
        // a path under a writable folder is not always writable.
        let inside = self.plan.writable().any(|dir| real.starts_with(dir))
            && !rustix::fs::fstatvfs(&file)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        if inside { Ok(file) } else { Err(Errno::PERM.into()) }
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.memory()?.read_exact_at(bytes, address)
    }

    /// The number after `name` in one of the caller's files in `/proc`.
    pub fn field(&self, file: &str, name: &str, radix: u32) -> io::Result<i32> {
        let text = std::fs::read(format!("/proc/{}/{file}", self.pid)).map_err(|_| Errno::BADF)?;
        let text = String::from_utf8_lossy(&text);
        let value = text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        Ok(i32::from_str_radix(value.trim(), radix).map_err(|_| Errno::BADF)?)
    }

    /// The flags that one of its descriptors is open with.
    pub fn flags(&self, fd: i32) -> io::Result<i32> {
        self.field(&format!("fdinfo/{fd}"), "flags:", 8)
    }

    /// Adds `file` to the caller's descriptor table and returns its number there. If `in_place_of`
    /// is given, it replaces that descriptor.
    pub fn give(&self, file: &OwnedFd, in_place_of: Option<u32>, flags: i32) -> io::Result<i64> {
        rustix::io::ioctl_fionbio(file, flags & O_NONBLOCK != 0)?;
        let request = seccomp_notif_addfd {
            id: self.id,
            flags: in_place_of.map_or(0, |_| SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd() as u32,
            newfd: in_place_of.unwrap_or(0),
            newfd_flags: (flags & O_CLOEXEC) as u32,
        };
        // SAFETY: this ioctl only reads one `seccomp_notif_addfd`, and `request` is one.
        checked(unsafe { ioctl(self.listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
    }

    pub fn times(&self, address: u64) -> io::Result<Timestamps> {
        let mut times = [[0, UTIME_NOW]; 2];
        if address != 0 {
            self.read(address, bytemuck::bytes_of_mut(&mut times))?;
        }
        let [last_access, last_modification] =
            times.map(|[tv_sec, tv_nsec]| Timespec { tv_sec, tv_nsec });
        Ok(Timestamps { last_access, last_modification })
    }

    fn memory(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.pid))
    }
}
