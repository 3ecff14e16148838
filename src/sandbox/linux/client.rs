//! The caller's side of a job. It sends the plan to a keeper and collects the output. It also
//! enforces the output and wall-clock limits, which need no access to the job's processes.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;

use super::keeper::Ending;
use super::wire;
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::sandbox::{End, Finished, JobPlan, JobWatcher, Limits, SUPERVISE};

/// The longest wait between two checks for cancellation.
const PATIENCE: Duration = Duration::from_millis(20);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Supervisor {
    socket: OwnedFd,
    process: Child,
}

impl Supervisor {
    /// Starts the supervisor, which removes the folder `scratch` if this process dies.
    pub fn spawn(binary: Option<&Path>, scratch: &Path) -> Result<Self> {
        // Unlike the binary's path, /proc/self/exe still refers to the running code after an
        // upgrade replaces the file.
        let binary = binary.unwrap_or("/proc/self/exe".as_ref());
        let what = || "cannot start the sandbox's supervisor";
        let (socket, theirs) = wire::packet_pair().or_environment(what)?;
        // Without `pre_exec`, the standard library uses `posix_spawn` and does not fork this
        // process. A separate process group keeps Ctrl-C from reaching the supervisor.
        let mut command = Command::new(binary);
        command
            .arg0("restitch")
            .arg(SUPERVISE)
            .arg(scratch)
            .process_group(0)
            .stdin(theirs)
            .stdout(Stdio::null());
        Ok(Self { socket, process: command.spawn().or_environment(what)? })
    }

    /// Runs `plan` to its end. `channel` becomes its descriptor 3.
    pub fn run(
        &self,
        plan: &JobPlan,
        stdin: &[u8],
        channel: Option<&File>,
        watch: &mut JobWatcher<'_>,
        cancel: &Cancel,
    ) -> Result<Finished> {
        cancel.check()?;
        let (mut output, fds) = Output::open(stdin, channel, plan.limits)?;
        let keeper = self.launch(plan, fds)?;
        let renew = &mut |bytes: &_| watch(bytes) && plan.limits.is_renewable && keeper.renew();
        let breach = output.gather(keeper.as_fd(), renew, cancel)?;
        let end = keeper.stop()?;
        output.finish(breach.unwrap_or(end))
    }

    /// Starts `plan` with `fds` as its descriptors 0, 1, 2 and so on.
    pub(super) fn launch(&self, plan: &JobPlan, fds: Vec<OwnedFd>) -> Result<Keeper> {
        let (line, theirs) = UnixStream::pair().or_environment(|| "cannot start a job")?;
        let fds: Vec<_> = [theirs.into()].into_iter().chain(fds).collect();
        let borrowed: Vec<_> = fds.iter().map(OwnedFd::as_fd).collect();
        wire::send(&self.socket, &[plan.layers.namespaces.into()], &borrowed)
            .map_err(|_| gone())?;
        drop(fds);
        match wire::write_json(&line, plan) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(error).or_environment(|| "cannot describe a job to the sandbox")
            }
            // Any other write error means that the keeper could not start. The reason has been
            // written to the socket, and `Keeper::stop` reports it.
            _ => Ok(Keeper(line)),
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Killing the supervisor is safe, because each keeper exits when its own socket closes.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn gone() -> Error {
    Error::Environment("the sandbox's supervisor has died; run the command again".into())
}

/// The socket to a job's keeper. It becomes readable when the job ends. Dropping it ends the job.
pub(super) struct Keeper(UnixStream);

impl Keeper {
    /// Has the CPU time limit start again. Returns false if the job is over.
    fn renew(&self) -> bool {
        wire::send(&self.0, b"\n", &[]).is_ok()
    }

    /// Ends the job if it still runs, and waits until none of its processes is left.
    pub fn stop(&self) -> Result<End> {
        let _ = self.0.shutdown(Shutdown::Write);
        wire::read_json::<Ending>(&self.0).map_err(|_| gone())?.map_err(Error::Environment)
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// A regular file with no name, holding `bytes`, to be read from its start.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("restitch", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// A job's stdout and stderr, as far as they have been read.
pub(super) struct Output {
    pipes: [Option<PipeReader>; 2],
    bytes: [Vec<u8>; 2],
    limits: Limits,
    started: Instant,
}

impl Output {
    /// Creates a job's streams. Also returns the descriptors to give to the job: stdin, stdout,
    /// stderr and, if there is one, the channel.
    pub fn open(
        stdin: &[u8],
        channel: Option<&File>,
        limits: Limits,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        let open = || -> io::Result<_> {
            let stdout = io::pipe()?;
            let stderr = io::pipe()?;
            let mut fds = vec![memory_file(stdin)?.into(), stdout.1.into(), stderr.1.into()];
            fds.extend(channel.map(File::try_clone).transpose()?.map(OwnedFd::from));
            Ok(([Some(stdout.0), Some(stderr.0)], fds))
        };
        let (pipes, fds) = open().or_environment(|| "cannot open a job's streams; lower --jobs")?;
        Ok((Self { pipes, bytes: Default::default(), limits, started: Instant::now() }, fds))
    }

    /// Collects output until `done` is readable or a limit is exceeded, and returns that limit. It
    /// never waits for end of file on a pipe, which a leftover child may hold open. The wall-clock
    /// limit starts again whenever `renew` returns true.
    pub fn gather(
        &mut self,
        done: BorrowedFd<'_>,
        renew: &mut JobWatcher<'_>,
        cancel: &Cancel,
    ) -> Result<Option<End>> {
        let (mut renewed, mut watched) = (self.started, self.started);
        loop {
            cancel.check()?;
            let (_, is_done) = self.read(Some(done), PATIENCE)?;
            if self.is_full() {
                return Ok(Some(End::OutputLimit));
            } else if is_done {
                return Ok(None);
            } else if renewed.elapsed() > self.limits.wall {
                return Ok(Some(End::Timeout));
            } else if watched.elapsed() > WATCH_INTERVAL {
                watched = Instant::now();
                renewed = if renew(&self.bytes) { watched } else { renewed };
            }
        }
    }

    /// Takes what is left in the pipes of a job that is over.
    pub fn finish(mut self, end: End) -> Result<Finished> {
        while !self.is_full() && self.read(None, Duration::ZERO)?.0 {}
        let end = if self.is_full() { End::OutputLimit } else { end };
        let [stdout, stderr] = self.bytes;
        Ok(Finished { end, stdout, stderr, elapsed: self.started.elapsed() })
    }

    fn is_full(&self) -> bool {
        (self.bytes[0].len() + self.bytes[1].len()) as u64 > self.limits.output
    }

    /// Polls once, and reads once from each pipe that is ready. Returns whether any pipe was ready,
    /// and whether `done` was.
    fn read(&mut self, done: Option<BorrowedFd<'_>>, timeout: Duration) -> Result<(bool, bool)> {
        let what = || "cannot read a job's output";
        let [stdout, stderr] = self.pipes.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let events = wire::wait([stdout, stderr, done], timeout).or_environment(what)?;
        let ready = events.map(|events| !events.is_empty());
        for ((slot, bytes), ready) in self.pipes.iter_mut().zip(&mut self.bytes).zip(ready) {
            if ready && let Some(pipe) = slot.as_mut() {
                let mut chunk = [0; 1 << 15];
                match pipe.read(&mut chunk).or_environment(what)? {
                    0 => *slot = None,
                    length => bytes.extend_from_slice(&chunk[..length]),
                }
            }
        }
        Ok((ready[0] || ready[1], ready[2]))
    }
}
