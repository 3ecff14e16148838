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

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::*;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid};

use super::caller::{Caller, link_to};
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
    let caller = &Caller { pid: call.pid, id: call.id, listener, plan };
    let args = call.data.args;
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
