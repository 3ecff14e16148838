//! Follows a run of the tests while it goes on.
//!
//! The results so far come from the probe's reports and from the console. They are shown to the
//! user, renew the run's time limit, and say when a search can start. A verdict never rests on them.

use std::collections::{HashMap, HashSet};
use std::fs::OpenOptions;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use super::output;
use super::probe::{self, report};
use super::results::{Results, TestOutcome, TestResult};
use super::runners::result_of_line;
use crate::sync::lock;

/// The most bytes of one report that are read at a time.
const MOST_READ: u64 = 16 << 20;
/// The time without a new failure after which the failures so far are worth a search.
const PAUSE_IN_FAILURES: Duration = Duration::from_secs(1);

/// How far a run of the whole command has come.
#[derive(Debug, Clone, Default)]
pub struct RunProgress {
    pub passed: usize,
    pub failed: usize,
    pub elapsed: Duration,
    pub first_failure: Option<FirstFailure>,
}

#[derive(Debug, Clone)]
pub struct FirstFailure {
    pub test: String,
    /// An excerpt of its output. It is empty if the runner keeps that until its end.
    pub message: String,
}

/// Where a suite publishes the progress of its whole command, for another thread to show. Clones
/// share it.
#[derive(Debug, Clone, Default)]
pub struct SharedProgress(Arc<Mutex<Option<RunProgress>>>);

impl SharedProgress {
    /// Returns `None` while the whole command is not running.
    pub fn get(&self) -> Option<RunProgress> {
        lock(&self.0).clone()
    }
}

/// What renews the default time limit of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// A test has ended. Other output does not count, since a wrong edit may print for ever.
    EachTest,
    /// A test has ended, or the command has printed a line that it had not printed before.
    NewOutput,
}

pub(super) struct RunFollower<'a> {
    probe: &'a Path,
    renewal: Renewal,
    shared: Option<&'a SharedProgress>,
    start: Instant,
    progress: RunProgress,
    /// How long it took until the first test ended.
    pub first_result: Option<Duration>,
    /// How long it took until the latest failure.
    latest_failure: Duration,
    /// The bytes that have been read of stdout and stderr, and of each report.
    console_read: [usize; 2],
    reports_read: HashMap<PathBuf, u64>,
    printed: HashSet<Vec<u8>>,
}

/// The start of `bytes`, up to its last line end.
fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.rfind_byte(b'\n').map_or(0, |at| at + 1)]
}

impl<'a> RunFollower<'a> {
    pub fn new(probe: &'a Path, renewal: Renewal, shared: Option<&'a SharedProgress>) -> Self {
        Self {
            probe,
            renewal,
            shared,
            start: Instant::now(),
            progress: RunProgress::default(),
            first_result: None,
            latest_failure: Duration::ZERO,
            console_read: [0; 2],
            reports_read: HashMap::new(),
            printed: HashSet::new(),
        }
    }

    /// Takes in what is new since the last call. Returns whether the run has made progress.
    pub fn update(&mut self, console: &[Vec<u8>; 2]) -> bool {
        let mut new = Results::default();
        let mut has_new_line = false;
        for (stream, read) in console.iter().zip(&mut self.console_read) {
            let lines = whole_lines(&stream[*read..]);
            *read += lines.len();
            new.tests
                .extend(output::plain(&lines.to_str_lossy()).lines().filter_map(result_of_line));
            if self.renewal == Renewal::NewOutput {
                lines.lines().for_each(|line| has_new_line |= self.printed.insert(line.into()));
            }
        }
        for path in probe::report_paths(self.probe) {
            if path.extension().is_some_and(|it| it == "probe") {
                report::read(&self.read_more(path).unwrap_or_default(), &mut new);
            }
        }
        self.count(&new.tests);
        has_new_line || !new.tests.is_empty()
    }

    /// Whether the run has taken longer than `time`, some tests have passed, and some have failed.
    /// Tests with the same cause often follow each other, so no failure may be very recent.
    pub fn has_failed_after(&self, time: Duration) -> bool {
        let RunProgress { passed, failed, elapsed, .. } = self.progress;
        elapsed > time.max(self.latest_failure + PAUSE_IN_FAILURES) && passed > 0 && failed > 0
    }

    fn count(&mut self, tests: &[TestResult]) {
        let progress = &mut self.progress;
        progress.elapsed = self.start.elapsed();
        for test in tests {
            self.first_result.get_or_insert(progress.elapsed);
            progress.passed += usize::from(test.outcome == TestOutcome::Passed);
            if test.outcome == TestOutcome::Failed {
                progress.failed += 1;
                self.latest_failure = progress.elapsed;
                progress.first_failure.get_or_insert_with(|| FirstFailure {
                    test: test.id.clone(),
                    message: output::excerpt(&[&output::plain(&test.message)]),
                });
            }
        }
        self.shared.iter().for_each(|it| *lock(&it.0) = Some(progress.clone()));
    }

    /// Reads the lines that a report has gained. The tests are still running and could put a link or
    /// a pipe in its place, so no link is followed and no read waits.
    fn read_more(&mut self, path: PathBuf) -> io::Result<String> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            libc::O_NOFOLLOW | libc::O_NONBLOCK,
        );
        let mut file = options.read(true).open(&path)?;
        let read = self.reports_read.entry(path).or_default();
        file.seek(SeekFrom::Start(*read))?;
        let mut bytes = Vec::new();
        file.take(MOST_READ).read_to_end(&mut bytes)?;
        let lines = whole_lines(&bytes);
        *read += lines.len() as u64;
        Ok(lines.to_str_lossy().into())
    }
}

impl Drop for RunFollower<'_> {
    fn drop(&mut self) {
        self.shared.iter().for_each(|it| *lock(&it.0) = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_counts_once_its_line_is_whole() {
        let shared = SharedProgress::default();
        let mut follower = RunFollower::new("absent".as_ref(), Renewal::EachTest, Some(&shared));
        let mut console = [Vec::new(), Vec::new()];
        let mut print = |text: &str| {
            console[0].extend(text.bytes());
            follower.update(&console)
        };
        assert!(!print("running 2 tests\ntest a ... "));
        assert!(print("ok\ntest b ... FAI") && print("LED\n") && !print("waiting\n"));
        let RunProgress { passed, failed, first_failure, .. } = shared.get().unwrap();
        assert_eq!((passed, failed, &*first_failure.unwrap().test), (1, 1, "b"));
        drop(follower);
        assert!(shared.get().is_none());
    }

    #[test]
    fn a_repeated_line_is_no_progress() {
        let mut follower = RunFollower::new("absent".as_ref(), Renewal::NewOutput, None);
        assert!(follower.update(&[b"waiting\n".into(), Vec::new()]));
        assert!(!follower.update(&[b"waiting\nwaiting\n".into(), Vec::new()]));
    }
}
