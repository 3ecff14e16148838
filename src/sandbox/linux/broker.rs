//! Handles the system calls that are safe on a job's own files and processes, but not on others.
//!
//! Without namespaces, nothing in the kernel stops a job from changing the mode of a file or,
//! before Landlock ABI 6, from signalling the user's other processes. Refusing those calls outright
//! would break every linker and every test that stops a child, so seccomp passes them to the keeper
//! as user notifications.
//!
//! A call on a process names its target in a register, so the keeper checks the target and lets the
//! call continue. A call on a file has its path in memory, which the job could change after the
//! check, so the keeper makes that call itself.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::*;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatVfsMountFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::process::{self, Pid};

use super::usage::{self, Stat};
use super::{checked, sockets};
use crate::sandbox::JobPlan;

/// The calls that act on a process, each with the index of the argument that holds the process id.
pub const ON_PROCESSES: [(c_long, u8); 11] = [
    (SYS_kill, 0),
    (SYS_tkill, 0),
    (SYS_tgkill, 0),
    (SYS_rt_sigqueueinfo, 0),
    (SYS_rt_tgsigqueueinfo, 0),
    (SYS_prlimit64, 0),
    (SYS_sched_setaffinity, 0),
    (SYS_sched_setscheduler, 0),
    (SYS_sched_setparam, 0),
    (SYS_sched_setattr, 0),
    (SYS_setpriority, 1),
];

/// Calls that change a file without opening it for writing.
pub const ON_FILES: &[c_long] = &[
    SYS_fchmod,
    SYS_fchmodat,
    SYS_fchown,
    SYS_fchownat,
    SYS_utimensat,
    SYS_truncate,
    #[cfg(target_arch = "x86_64")]
    SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    SYS_chown,
    #[cfg(target_arch = "x86_64")]
    SYS_lchown,
];

/// Receives one seccomp notification and responds to it. Errors are ignored, because the calling
/// process may have died in the meantime.
pub fn answer(listener: &OwnedFd, plan: &JobPlan, server: Option<Pid>) {
    // SAFETY: `seccomp_notif` holds only integers, so zero is valid. The kernel requires it zeroed.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this ioctl writes one `seccomp_notif`, and `call` is one that we may write.
    if checked(unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &mut call) }).is_err()
    {
        return;
    }
    let number = c_long::from(call.data.nr);
    let (caller, args) = (&Caller { pid: call.pid, id: call.id, listener, plan }, call.data.args);
    let decision = match ON_PROCESSES.iter().find(|(known, _)| *known == number) {
        Some((_, at)) => may_touch(args[usize::from(*at)] as i32, server)
            .map(|()| (0, SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)),
        None if number == SYS_socket => sockets::open(caller, args).map(|fd| (fd, 0)),
        None if number == SYS_connect => sockets::connect(caller, args).map(|it| (it, 0)),
        None => change_file(caller, number, args).map(|()| (0, 0)),
    };
    let ((val, flags), error) = match decision {
        Ok(answer) => (answer, 0),
        Err(error) => ((0, 0), -error.raw_os_error().unwrap_or(EPERM)),
    };
    let response = seccomp_notif_resp { id: call.id, val, error, flags };
    // SAFETY: this ioctl only reads one `seccomp_notif_resp`, and `response` is one.
    unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &response) };
}

/// Allows a call only if `target` belongs to the job and is not the fork server. `target` is a
/// process or thread id, or a negated process group id.
fn may_touch(target: i32, server: Option<Pid>) -> io::Result<()> {
    let pid = target.checked_abs().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
    let keeper = process::getpid();
    let ours = if target < 0 {
        // The job has its own session, and a process group cannot span sessions. So if one member
        // of the group belongs to the job, they all do.
        let is_member = |process| Stat::of(process).is_some_and(|stat| stat.group == Some(pid));
        if target != -1 && !usage::descendants().any(is_member) {
            return Err(Errno::SRCH.into());
        }
        target != -1
    } else {
        let parent = Stat::of(pid).ok_or(Errno::SRCH)?.parent;
        std::iter::successors(parent, |pid| Stat::of(*pid)?.parent).any(|above| above == keeper)
    };
    if ours && Some(pid) != server { Ok(()) } else { Err(Errno::PERM.into()) }
}

#[allow(non_upper_case_globals, reason = "libc spells them so")]
fn change_file(caller: &Caller<'_>, call: c_long, args: [u64; 6]) -> io::Result<()> {
    let [a, b, c, d, e, _] = args;
    let here = AT_FDCWD as u64;
    match call {
        SYS_fchmod => chmod(&caller.open(a, 0, 0)?, b),
        SYS_fchmodat => chmod(&caller.open(a, b, 0)?, c),
        SYS_fchown => caller.open(a, 0, 0).and_then(|_| chown(b, c)),
        SYS_fchownat => caller.open(a, b, e).and_then(|_| chown(c, d)),
        SYS_utimensat => {
            let file = caller.open(a, b, d)?;
            Ok(rustix::fs::utimensat(CWD, link_to(&file), &caller.times(c)?, AtFlags::empty())?)
        }
        SYS_truncate if b > caller.plan.disk => Err(Errno::FBIG.into()),
        SYS_truncate => {
            let file = caller.open(here, a, 0)?;
            // `NONBLOCK` keeps the keeper from blocking if the file is a FIFO.
            let flags = OFlags::WRONLY | OFlags::NONBLOCK;
            Ok(rustix::fs::ftruncate(rustix::fs::open(link_to(&file), flags, Mode::empty())?, b)?)
        }
        #[cfg(target_arch = "x86_64")]
        SYS_chmod => chmod(&caller.open(here, a, 0)?, b),
        #[cfg(target_arch = "x86_64")]
        SYS_chown | SYS_lchown => {
            caller.open(here, a, AT_SYMLINK_NOFOLLOW as u64).and_then(|_| chown(b, c))
        }
        _ => Err(Errno::PERM.into()),
    }
}

/// Never sets the setuid and setgid bits.
fn chmod(file: &OwnedFd, mode: u64) -> io::Result<()> {
    Ok(rustix::fs::chmod(link_to(file), Mode::from_raw_mode(mode as u32 & 0o1777))?)
}

/// Succeeds, without doing anything, if the call asks for the current user and group or for no
/// change (-1). A job may not give its files to anyone else.
fn chown(user: u64, group: u64) -> io::Result<()> {
    let keeps = |asked: u64, own: u32| [own, u32::MAX].contains(&(asked as u32));
    let same = keeps(user, process::getuid().as_raw()) && keeps(group, process::getgid().as_raw());
    if same { Ok(()) } else { Err(Errno::PERM.into()) }
}

/// A path in `/proc` that refers to this open file, even if the file is renamed.
pub fn link_to(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A thread of the job that is blocked in a system call until the keeper responds.
pub struct Caller<'a> {
    pid: u32,
    id: u64,
    listener: &'a OwnedFd,
    pub plan: &'a JobPlan,
}

impl Caller<'_> {
    /// As [`Self::find`], for a path in the caller's memory.
    fn open(&self, dir: u64, path: u64, flags: u64) -> io::Result<OwnedFd> {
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

    fn times(&self, address: u64) -> io::Result<Timestamps> {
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
