//! Describes one run of a test command.

use std::ffi::OsString;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::probe::TracedTests;
use super::progress::Renewal;
use super::run::TestRun;
use super::runners::CoverageTool;
use crate::workspace::view::Files;

/// One command to run, and the version of the code to run it on.
pub struct Invocation<'a> {
    pub words: &'a [OsString],
    pub program: &'a Files,
    /// The CPU time limit, unless the user gave `--timeout`. It starts again at each `renewal`.
    pub cpu: Duration,
    pub renewal: Renewal,
    /// If set, the run is stopped after this long, whatever progress it makes.
    pub wall: Option<Duration>,
    pub trace: Option<TracedTests<'a>>,
    /// If set, the toolchain counts how often each line runs.
    pub counters: Option<CoverageTool>,
    /// If set, the run does not reuse the build cache of earlier runs.
    pub is_clean: bool,
    /// If set, a change to any of the project's files is recorded, and not only one to its tests.
    pub guards_every_file: bool,
    /// If set, this is sent the run so far, once it has gone on for that long and a test has failed.
    pub unfinished_run: Option<(&'a Sender<TestRun>, Duration)>,
}

impl<'a> Invocation<'a> {
    /// A run that measures nothing, and reuses the build cache.
    pub fn new(words: &'a [OsString], program: &'a Files, cpu: Duration) -> Self {
        let renewal = Renewal::EachTest;
        Self {
            words,
            program,
            cpu,
            renewal,
            wall: None,
            trace: None,
            counters: None,
            is_clean: false,
            guards_every_file: false,
            unfinished_run: None,
        }
    }

    /// The words, changed so that any counters are written to `folder`.
    pub(super) fn instrumented_words(&self, folder: &Path) -> Vec<OsString> {
        let mut words = self.words.to_vec();
        self.counters.iter().for_each(|tool| (tool.instrument)(&mut words, folder));
        words
    }
}
