//! The supervisor and its keepers. A keeper is the process that monitors one job: it starts the
//! program, measures its use of resources, handles its brokered system calls, and kills every
//! process that is left. With namespaces it is PID 1 of the job. Without them it is a child
//! subreaper, so that a process cannot escape it by forking twice.

use std::convert::Infallible;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use rustix::event::PollFlags;
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Signal, WaitOptions};

use super::usage::{self, Meter};
use super::{broker, checked, confine, namespaces, wire};
use crate::error::{Blame, Error, Result};
use crate::sandbox::{End, JobPlan};

/// A keeper's one message: how the job ended, or why it could not start.
pub type Ending = Result<End, String>;

/// The supervisor's main loop. It forks a keeper for each packet on stdin until the caller closes
/// the socket, and then removes the caller's `scratch` folder.
pub fn supervise(scratch: Option<PathBuf>) -> ! {
    // SAFETY: neither call takes a pointer, and nothing in this process owns a descriptor above 2.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
    }
    let ids = (process::getuid(), process::getgid());
    while let Some((bytes, mut fds)) = wire::receive(io::stdin()) {
        let line = UnixStream::from(fds.remove(0));
        let ending: Ending = match fork(if bytes == [1] { namespaces::fresh() } else { 0 }) {
            Ok(Some(_)) => continue,
            Ok(None) => {
                let ending = keep(&line, fds, ids).map_err(|error| error.to_string());
                usage::kill_all();
                let _ = wire::write_json(&line, &ending);
                exit(0)
            }
            Err(error) => Err(format!("the sandbox cannot start a process: {error}")),
        };
        let _ = wire::write_json(&line, &ending);
    }
    // With SIGCHLD ignored, this returns once every keeper has ended.
    let _ = process::wait(WaitOptions::empty());
    let _ = scratch.as_deref().map(crate::sandbox::remove);
    exit(0)
}

/// Like `fork`, into new `namespaces`. The child gets `None`.
fn fork(namespaces: i32) -> io::Result<Option<Pid>> {
    // SAFETY: with no stack and no sharing flags, `clone` copies the process as `fork` does. This
    // process has one thread, so the child inherits no lock that another thread holds.
    let pid =
        checked(unsafe { libc::syscall(libc::SYS_clone, namespaces | libc::SIGCHLD, 0, 0, 0, 0) })?;
    Ok(Pid::from_raw(pid as i32))
}

fn exit(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointer and ends the process at once. It skips the exit handlers
    // that were inherited through the fork.
    unsafe { libc::_exit(status) }
}

fn keep(line: &UnixStream, fds: Vec<OwnedFd>, ids: (process::Uid, process::Gid)) -> Result<End> {
    let what = || "the sandbox cannot watch a job";
    // SAFETY: `SIG_DFL` installs no handler. It is restored so that children can be waited for.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // Close this copy of the supervisor's socket, so that the caller notices if the supervisor
    // dies.
    rustix::stdio::dup2_stdin(io::stdout()).or_environment(what)?;
    let plan: JobPlan = wire::read_json(line).or_environment(what)?;
    let uppers = if plan.layers.namespaces {
        namespaces::enter(&plan, ids).or_environment(|| "cannot set up a job's namespaces")?
    } else {
        Vec::new()
    };
    process::set_child_subreaper(Some(process::getpid())).or_environment(what)?;
    let meter = Meter::start(&plan, uppers)?;
    let (program, listener) = start(&plan, fds)?;
    watch(&plan, program, meter, listener, line).or_environment(what)
}

/// Starts the program, and returns after its exec has succeeded. Returns its process id, and the
/// seccomp listener for its brokered calls.
fn start(plan: &JobPlan, fds: Vec<OwnedFd>) -> Result<(Pid, Option<OwnedFd>)> {
    let what = || "the sandbox cannot start a process";
    let (ours, theirs) = wire::packet_pair().or_environment(what)?;
    let Some(program) = fork(0).or_environment(what)? else {
        let Err(error) = become_program(plan, &fds, &theirs);
        let _ = wire::send(&theirs, error.to_string().as_bytes(), &[]);
        exit(127)
    };
    drop((theirs, fds));
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).or_environment(what)?;
    let mut listener = None;
    while let Some((message, mut fds)) = wire::receive(&ours) {
        let failure = || Error::Environment(String::from_utf8_lossy(&message).into());
        listener = Some(fds.pop().ok_or_else(failure)?);
    }
    Ok((program, listener))
}

fn become_program(plan: &JobPlan, fds: &[OwnedFd], keeper: &OwnedFd) -> Result<Infallible> {
    let what = || "cannot confine a job";
    for (target, fd) in (0..).zip(fds) {
        // SAFETY: this replaces at most descriptors 0 to 3, which are the supervisor's standard
        // streams and the socket to the caller. This forked child never uses those again. All of
        // `fds` were received after that socket, so their numbers are higher and none is replaced.
        checked(unsafe { libc::dup2(fd.as_raw_fd(), target) }).or_environment(what)?;
    }
    if let Some(listener) = confine::apply(plan)? {
        wire::send(keeper, b"listener", &[listener.as_fd()]).or_environment(what)?;
    }
    let Some((program, arguments)) = plan.argv.split_first() else {
        return Err(Error::Environment("the command is empty".into()));
    };
    let error = Command::new(program).args(arguments).env_clear().envs(plan.env.clone()).exec();
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "check its spelling, that it is installed, and PATH",
        _ => "check that it is executable; if it needs files elsewhere, give --allow-read PATH",
    };
    Err(Error::Environment(format!("cannot run `{}`: {error}; {remedy}", program.display())))
}

fn watch(
    plan: &JobPlan,
    program: Pid,
    mut meter: Meter<'_>,
    mut listener: Option<OwnedFd>,
    mut line: &UnixStream,
) -> io::Result<End> {
    let exited = process::pidfd_open(program, PidfdFlags::empty())?;
    let server = plan.serves.then_some(program);
    loop {
        let fds = [Some(line.as_fd()), Some(exited.as_fd()), listener.as_ref().map(AsFd::as_fd)];
        let [caller, _, call] = wire::wait(fds, meter.time_to_poll())?;
        // The caller writes to renew the time limit, and closes the socket to end the job.
        if !caller.is_empty() {
            match line.read(&mut [0; 64]) {
                Ok(1..) => meter.renew(),
                _ => return Ok(End::Signalled(libc::SIGKILL)),
            }
        }
        if call.contains(PollFlags::IN)
            && let Some(listener) = listener.as_ref()
        {
            broker::answer(listener, plan, server);
        } else if !call.is_empty() {
            listener = None;
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == program {
                let breach = if plan.serves { None } else { meter.final_breach() };
                return Ok(breach.unwrap_or(end_of(status.as_raw())));
            }
        }
        if meter.time_to_poll().is_zero()
            && let Some(breach) = meter.breach(server)
        {
            return Ok(breach);
        }
    }
}

/// Converts a raw status from `wait` to an [`End`].
pub fn end_of(status: i32) -> End {
    let status = ExitStatus::from_raw(status);
    match status.signal() {
        None => End::Exited(status.code().unwrap_or_default()),
        Some(signal) if signal == Signal::XCPU.as_raw() => End::Timeout,
        Some(signal) if signal == Signal::XFSZ.as_raw() => End::DiskLimit,
        Some(signal) => End::Signalled(signal),
    }
}
