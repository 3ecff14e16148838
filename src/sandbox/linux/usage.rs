//! Measures the resources that a keeper's descendants use, by polling `/proc` and summing. The
//! kernel's own limits are not enough: they apply per process, do not apply to root, or break
//! runtimes that reserve a large address space.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::caller::link_to;
use crate::error::{Blame, Result};
use crate::sandbox::{End, JobPlan};

/// A job is polled again before it could reach its limit on memory or processes, but within these bounds.
/// A poll can take a millisecond, which the tests would lose if they keep every core busy.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Generous estimates of how fast a job can take memory, and start threads or processes.
const BYTES_PER_SECOND: f64 = (64u64 << 30) as f64;
const THREADS_PER_SECOND: f64 = 40_000.0;

/// The fields of `/proc/PID/stat` that we use.
pub struct Stat {
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// Its own CPU time and that of the children it has waited for.
    ticks: u64,
    threads: u64,
}

impl Stat {
    pub fn of(pid: Pid) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The second field is the command name in parentheses, which may contain any character.
        // Fields are numbered from 1 as in proc(5), so the first one after the name is number 3.
        let fields: Vec<_> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let pid = |number| Pid::from_raw(field(number)? as i32);
        let ticks = (14..=17).map(field).sum::<Option<_>>()?;
        Some(Self { parent: pid(4), group: pid(5), ticks, threads: field(20)? })
    }
}

/// Every process below this one, parents first. Lazy, so that a caller can stop at a limit.
pub fn descendants() -> impl Iterator<Item = Pid> {
    let mut pending = children(process::getpid());
    std::iter::from_fn(move || {
        let pid = pending.pop()?;
        pending.extend(children(pid));
        Some(pid)
    })
}

fn children(pid: Pid) -> Vec<Pid> {
    let threads = entries(format!("/proc/{pid}/task"));
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let all: String = lists.collect();
    all.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Kills and reaps every descendant. Orphans are reparented to this process, so the loop ends
/// exactly when no descendant is left.
pub fn kill_all() {
    while !matches!(process::wait(WaitOptions::NOHANG), Err(Errno::CHILD)) {
        for pid in descendants() {
            // A job has its own session, so its groups hold no outside process. Killing a whole
            // group is atomic, so it works even while the members are forking.
            let _ = process::kill_process_group(pid, Signal::KILL);
            let _ = process::kill_process(pid, Signal::KILL);
        }
        std::thread::sleep(Duration::from_micros(200));
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
}

/// Checks one job's use of resources against the limits in its plan.
pub struct Meter<'a> {
    plan: &'a JobPlan,
    /// A Unix time in seconds. Files changed since then count towards the job's disk use.
    started: i64,
    next_poll: Instant,
    next_walk: Instant,
    /// The CPU time at the last poll, and at the last renewal of the limit.
    cpu: Duration,
    cpu_at_renewal: Duration,
    /// The upper folders of the job's overlays, which receive its changes.
    uppers: Vec<OwnedFd>,
}

impl<'a> Meter<'a> {
    pub fn start(plan: &'a JobPlan, uppers: Vec<OwnedFd>) -> Result<Self> {
        fs::metadata("/proc/thread-self/children").or_environment(
            || "the sandbox needs /proc, and a kernel built with CONFIG_PROC_CHILDREN",
        )?;
        let started = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs() as i64 - 1);
        let (next_walk, cpu) = (Instant::now() + time_to_write(plan.disk), Duration::ZERO);
        let next_poll = Instant::now() + SHORTEST_PAUSE;
        Ok(Self { plan, started, next_poll, next_walk, cpu, cpu_at_renewal: cpu, uppers })
    }

    /// The time until [`breach`](Self::breach) should be called.
    pub fn time_to_poll(&self) -> Duration {
        self.next_poll.saturating_duration_since(Instant::now())
    }

    /// Counts CPU time towards the limit only from now on.
    pub fn renew(&mut self) {
        self.cpu_at_renewal = self.cpu;
    }

    /// Returns the limit, if any, that the job has exceeded. The resources of the fork `server`
    /// itself are not counted.
    pub fn breach(&mut self, server: Option<Pid>) -> Option<End> {
        let mut cpu = reaped().0;
        let mut memory = 0;
        let mut threads = 0;
        let mut pids = Vec::new();
        for pid in descendants().filter(|pid| Some(*pid) != server) {
            let Some(stat) = Stat::of(pid) else { continue };
            cpu += Duration::from_secs(stat.ticks) / rustix::param::clock_ticks_per_second() as u32;
            memory += resident(pid, "status", ["RssAnon:", "RssShmem:"]);
            threads += stat.threads;
            if threads > self.plan.processes {
                return Some(End::ProcessLimit);
            }
            pids.push(pid);
        }
        // Summing RSS counts a page once for each forked process that shares it. PSS divides shared
        // pages among them but is slow to read, so it is read only when the RSS sum is too high.
        let fair = || pids.iter().map(|pid| resident(*pid, "smaps_rollup", ["Pss:", "SwapPss:"]));
        let limits = self.plan.limits;
        self.cpu = cpu;
        self.next_poll = Instant::now()
            + pause(limits.memory.saturating_sub(memory), self.plan.processes - threads);
        if cpu.saturating_sub(self.cpu_at_renewal) > limits.cpu {
            Some(End::Timeout)
        } else if memory > limits.memory && !(1..=limits.memory).contains(&fair().sum()) {
            Some(End::Memory)
        } else {
            self.overfills_disk(&pids).then_some(End::DiskLimit)
        }
    }

    /// Returns the limit, if any, that the job exceeded between the last poll and its exit.
    pub fn final_breach(&self) -> Option<End> {
        let (cpu, peak) = reaped();
        self.plan.limits.breach(cpu.saturating_sub(self.cpu_at_renewal), peak)
    }

    /// Whether the job has exceeded its disk limit. Scanning a build tree is slow, so scans are
    /// spaced to take at most a twentieth of the time, and wait until the limit could have been reached.
    fn overfills_disk(&mut self, pids: &[Pid]) -> bool {
        let began = Instant::now();
        if began < self.next_walk {
            return false;
        }
        let mut bytes = pids.iter().map(|pid| unlinked_bytes(*pid)).sum::<u64>();
        let mut folders: Vec<PathBuf> = self.plan.write.iter().map(|dir| dir.at.clone()).collect();
        folders.extend(self.uppers.iter().map(link_to));
        while bytes <= self.plan.disk
            && let Some(folder) = folders.pop()
        {
            for entry in entries(folder) {
                let Ok(file) = entry.metadata() else { continue };
                if file.ctime() >= self.started {
                    // Even an empty file takes an inode.
                    bytes += (file.blocks() * 512).max(4096);
                }
                if file.is_dir() {
                    folders.push(entry.path());
                }
            }
        }
        let room = self.plan.disk.saturating_sub(bytes);
        self.next_walk = began + time_to_write(room).max(began.elapsed() * 20);
        bytes > self.plan.disk
    }
}

/// The time between two polls of a job that may take so many more bytes of memory, and more threads.
fn pause(spare_bytes: u64, spare_threads: u64) -> Duration {
    let seconds =
        (spare_bytes as f64 / BYTES_PER_SECOND).min(spare_threads as f64 / THREADS_PER_SECOND);
    Duration::from_secs_f64(seconds).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// The whole seconds that it takes to write so many bytes, at the least. No disk writes more than 8 GiB
/// a second.
fn time_to_write(bytes: u64) -> Duration {
    Duration::from_secs(bytes / (8 << 30))
}

/// The CPU time of the children that we have reaped, and the peak memory of the largest.
fn reaped() -> (Duration, u64) {
    // SAFETY: `rusage` is plain integers, for which zero is valid, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_maxrss as u64 * 1024)
}

/// The sum of two `Name: N kB` lines of `/proc/PID/{file}`, in bytes.
fn resident(pid: Pid, file: &str, names: [&str; 2]) -> u64 {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let kilobytes = |line: &str| {
        let value = names.iter().find_map(|name| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&bytes).lines().filter_map(kilobytes).sum::<u64>() * 1024
}

/// The size of the files that a process holds open but that have no name. A scan of the folders
/// would miss them.
fn unlinked_bytes(pid: Pid) -> u64 {
    let open = entries(format!("/proc/{pid}/fd")).filter_map(|fd| fs::metadata(fd.path()).ok());
    open.filter(|file| file.is_file() && file.nlink() == 0).map(|file| file.blocks() * 512).sum()
}

/// What each of a process's descriptors leads to.
pub fn open_files(pid: Pid) -> impl Iterator<Item = PathBuf> {
    entries(format!("/proc/{pid}/fd")).filter_map(|fd| fd.path().read_link().ok())
}

/// The entries of a folder, ignoring errors, because processes and their files can disappear while
/// they are being listed.
fn entries(dir: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_polled_more_often_as_it_nears_either_limit() {
        assert_eq!([pause(8 << 30, 4096), pause(u64::MAX, u64::MAX)], [LONGEST_PAUSE; 2]);
        assert_eq!([pause(4 << 30, 4096), pause(8 << 30, 2500)].map(|it| it.as_millis()), [62; 2]);
        assert_eq!([pause(1 << 30, 4096), pause(8 << 30, 256), pause(0, 0)], [SHORTEST_PAUSE; 3]);
    }
}
