//! What to run, under which limits, and how it ended.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The resource limits of a job, which apply to the sum over all its processes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub cpu: Duration,
    /// The wall-clock limit, which ends a job that blocks for ever. It is generous, so that a busy
    /// machine gives the same verdict as an idle one.
    pub wall: Duration,
    /// Resident bytes.
    pub memory: u64,
    /// Bytes on stdout and stderr together.
    pub output: u64,
    /// Whether both time limits start again each time that the job's [`JobWatcher`] sees progress.
    pub is_renewable: bool,
}

/// Looks at a job while it runs. It receives all of stdout and stderr so far, and returns whether the
/// job has made progress since the last call.
pub type JobWatcher<'a> = dyn FnMut(&[Vec<u8>; 2]) -> bool + 'a;

impl Limits {
    /// Sets the wall-clock limit so that a job with only a fifth of a core can use all its CPU
    /// time.
    pub fn new(cpu: Duration, memory: u64, output: u64) -> Self {
        let wall = cpu.saturating_mul(5).saturating_add(Duration::from_secs(2));
        Self { cpu, wall, memory, output, is_renewable: false }
    }

    /// The stack size for programs that recurse deeply, which contest judges allow. It is half the
    /// memory limit, so that endless recursion overflows the stack before it reaches that limit.
    pub fn deep_stack(&self) -> u64 {
        self.memory / 2
    }

    /// Returns the limit, if any, that a run with this CPU time and peak memory has exceeded.
    pub(super) fn breach(&self, cpu: Duration, peak: u64) -> Option<End> {
        let timeout = (cpu > self.cpu).then_some(End::Timeout);
        timeout.or((peak > self.memory).then_some(End::Memory))
    }
}

/// How much of the host a job sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    /// For a benchmark program: the system's libraries and its own folder, and no sockets.
    Strict,
    /// For a compiler or a user's test command: also the toolchains on PATH and their variables, a
    /// private HOME and TMPDIR, and its own loopback where namespaces work.
    Toolchain,
}

/// An overlayfs mount. The job sees the folder `at` at its usual path and may write to it, but the
/// changes are stored in `upper` and the original is left as it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    #[serde(with = "crate::text::any_path")]
    pub at: PathBuf,
    /// The folder that receives the changes. Files already in it hide those of the original.
    #[serde(with = "crate::text::any_path")]
    pub upper: PathBuf,
    /// The work directory that overlayfs requires: an empty folder beside `upper`.
    #[serde(with = "crate::text::any_path")]
    pub work: PathBuf,
}

/// One confined run of one program.
#[derive(Clone, Debug)]
pub struct Job {
    pub profile: Profile,
    pub argv: Vec<OsString>,
    /// The folder that the job may write.
    pub dir: PathBuf,
    /// Whether the job sees `dir` as `/tmp`. That is possible only with namespaces.
    pub dir_is_tmp: bool,
    /// The working directory, if it is not `dir`.
    pub cwd: Option<PathBuf>,
    /// The overlays to mount, which is possible only with namespaces.
    pub overlays: Vec<Overlay>,
    /// Paths that the job may read in addition to those of its profile.
    pub read: Vec<PathBuf>,
    /// More folders that the job may write, such as a compiler's cache.
    pub write: Vec<PathBuf>,
    pub env: Vec<(OsString, OsString)>,
    /// The job's standard input, which it receives as a regular file.
    pub stdin: Vec<u8>,
    pub limits: Limits,
    /// The limit on the number of processes and threads that exist at one time.
    pub processes: u64,
    /// The limit on the total size, in bytes, of the files that the job writes.
    pub disk: u64,
    /// The stack size in bytes, or `None` for the host's default.
    pub stack: Option<u64>,
}

impl Job {
    /// A job under [`Profile::Strict`].
    pub fn strict(argv: Vec<OsString>, dir: PathBuf, limits: Limits) -> Self {
        Self {
            profile: Profile::Strict,
            argv,
            dir,
            dir_is_tmp: false,
            cwd: None,
            overlays: Vec::new(),
            read: Vec::new(),
            write: Vec::new(),
            env: Vec::new(),
            stdin: Vec::new(),
            limits,
            processes: 256,
            disk: 256 << 20,
            stack: None,
        }
    }

    /// A job under [`Profile::Toolchain`].
    pub fn toolchain(argv: Vec<OsString>, dir: PathBuf, limits: Limits) -> Self {
        let strict = Self::strict(argv, dir, limits);
        Self { profile: Profile::Toolchain, processes: 4096, disk: 32 << 30, ..strict }
    }
}

/// Why a job is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    Timeout,
    Memory,
    OutputLimit,
    ProcessLimit,
    DiskLimit,
}

/// Completes "The program …".
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(libc::SIGSEGV) => f.write_str("crashed with a segmentation fault"),
            Self::Signalled(libc::SIGFPE) => f.write_str("crashed with an arithmetic fault"),
            Self::Signalled(libc::SIGABRT) => f.write_str("aborted"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}"),
            Self::Timeout => f.write_str("ran out of time"),
            Self::Memory => f.write_str("ran out of memory"),
            Self::OutputLimit => f.write_str("printed more than the output limit"),
            Self::ProcessLimit => f.write_str("started too many processes or threads"),
            Self::DiskLimit => f.write_str("wrote more than the disk limit"),
        }
    }
}

/// The result of a job that has ended. None of its processes is still running.
#[derive(Clone, Debug)]
pub struct Finished {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub elapsed: Duration,
}

impl Finished {
    /// How it ended, and what it said on stderr. Completes "The program …".
    pub fn summary(&self) -> String {
        match String::from_utf8_lossy(&self.stderr).trim() {
            "" => self.end.to_string(),
            said => format!("{}: {said}", self.end),
        }
    }
}
