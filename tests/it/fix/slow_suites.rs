//! A slow suite is run whole only twice, and its patches are held to the same rules.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use restitch::internals::project::ProjectRequest;
use restitch::internals::sandbox::{Confinement, End, Job, Limits, Options, Sandbox};
use restitch::internals::{Outcome, Patch, Problem};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{
    Opened, SHAPE_TESTS, SHAPES, UNITTEST, check_replacing, project_request, replacing, shapes,
    tree, try_open,
};
use crate::model::tiny;
use crate::support::sandbox_options;

/// A project with a test that sleeps, and that adds a byte to a file each time that it runs.
struct SlowProject {
    project: Opened,
    counts: TempDir,
    _folder: TempDir,
}

impl SlowProject {
    /// `more` is further code for the class of tests.
    fn new(source: &str, more: &str) -> Self {
        let counts = tempfile::tempdir().unwrap();
        let tests = format!(
            "import time\n{SHAPE_TESTS}\n    def test_waits(self):\n        open({:?}, 'a').write('.')\n        time.sleep(5.1)\n{more}",
            counts.path().join("runs")
        );
        let folder = tree(&[("shapes.py", source), ("test_shapes.py", &tests)]);
        // Nothing else lets a run leave a trace.
        let options = Options { confinement: Confinement::None, ..sandbox_options() };
        let request: ProjectRequest = project_request(folder.path(), &[], &UNITTEST);
        Self { project: try_open(request, &options).unwrap(), counts, _folder: folder }
    }

    fn whole_runs(&self) -> u64 {
        self.counts.path().join("runs").metadata().unwrap().len()
    }

    fn test(&self, old: &str, new: &str) -> Outcome {
        let candidate = replacing(&self.project, old, new).unwrap();
        self.project.test(&candidate, &Default::default()).unwrap().outcome
    }
}

#[test]
fn the_whole_command_runs_once_before_the_search_and_once_after_it() {
    let slow = SlowProject::new(
        SHAPES,
        "\n    def test_square(self):\n        self.assertEqual(area(2, 2), 4)\n",
    );
    let suspects = slow.project.locations(&Patch::default(), slow.project.failure());
    assert!(suspects[0].name.contains("area") && slow.project.is_slow());
    assert_eq!(slow.test("w + h", "12"), Outcome::WrongAnswer);
    assert_eq!(slow.whole_runs(), 1);
    assert!(check_replacing(&slow.project, "w + h", "w * h").passed());
    assert_eq!(slow.whole_runs(), 2);
}

#[test]
fn a_break_that_only_the_whole_command_finds_is_not_verified_and_is_found_sooner_next_time() {
    let in_child = "import shapes; assert shapes.area(2, 2) == 4";
    let more = format!(
        "\n    def test_child(self):\n        __import__('subprocess').check_call(['python3', '-c', {in_child:?}])\n"
    );
    let slow = SlowProject::new(SHAPES, &more);
    let verdict = check_replacing(&slow.project, "w + h", "12");
    assert!(verdict.progress.unwrap().broken.iter().eq(["test_shapes.Test.test_child"]));
    assert!(slow.project.patches().is_empty());
    assert_ne!(slow.test("w + h", "4 * w"), Outcome::Passed);
    assert_eq!(slow.whole_runs(), 2);
}

#[test]
fn a_partial_fix_is_measured_without_the_whole_command() {
    let more = "\n    def test_line(self):\n        self.assertEqual(area(1, 1), 1)\n";
    let slow = SlowProject::new(SHAPES, more);
    let candidate = replacing(&slow.project, "w + h", "4 * w").unwrap();
    let verdict = slow.project.test(&candidate, &Default::default()).unwrap();
    assert!(verdict.improves_on(slow.project.failure()) && !verdict.passed());
    assert!(verdict.trace.failed.iter().eq(["test_shapes.Test.test_line"]));
    let progress = verdict.progress.unwrap();
    assert!(progress.fixed.iter().eq(["test_shapes.Test.test_area"]) && !progress.breaks_nothing());
    assert_eq!(slow.whole_runs(), 1);
}

#[test]
fn a_test_that_needs_an_earlier_one_rejects_no_patch() {
    let more = "\n    def test_before(self):\n        Test.side = 2\n\n    def test_square(self):\n        self.assertEqual(area(2, 2), self.side * 2)\n";
    let slow = SlowProject::new(SHAPES, more);
    assert_eq!(slow.test("w + h", "w * h"), Outcome::Passed);
    assert_eq!(slow.whole_runs(), 1);
}

#[test]
fn a_test_that_fails_only_when_it_is_traced_need_not_be_fixed() {
    let more = "\n    def test_frame(self):\n        self.assertIsNone(__import__('sys')._getframe().f_trace)\n";
    let slow = SlowProject::new(SHAPES, more);
    assert!(slow.project.failure().trace.failed.iter().eq(["test_shapes.Test.test_area"]));
}

#[test]
fn the_first_failure_is_shown_while_the_tests_go_on() {
    let (folder, home) = (shapes(SHAPES), tempfile::tempdir().unwrap());
    let endless = "import time, unittest\n\nclass Test(unittest.TestCase):\n    def test_waits(self):\n        time.sleep(600)\n";
    std::fs::write(folder.path().join("test_then.py"), endless).unwrap();
    let mut command = tiny::command(home.path());
    let flags = "fix --events --time-limit 120 --model absent --offline --".split(' ');
    command.current_dir(folder.path()).args(flags).args(UNITTEST);
    let mut fix = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut first = String::new();
    BufReader::new(fix.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
    kill_process(Pid::from_child(&fix), Signal::INT).unwrap();
    let output = fix.wait_with_output().unwrap();
    assert!(first.contains(r#""kind":"first_failure""#) && first.contains("7 != 12"), "{first}");
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(notes.contains("first failure: test_shapes.Test.test_area"), "{notes}");
    assert_eq!(output.status.code(), Some(130), "the tests were still running");
}

#[test]
fn progress_renews_a_time_limit_only_if_the_limit_is_renewable() {
    let sandbox = Sandbox::start(&sandbox_options()).unwrap();
    let busy = "import time\nwhile time.process_time() < 2.5: pass";
    let end = |is_renewable, has_progress| {
        let limits = Limits { is_renewable, ..Limits::new(Duration::from_secs(1), 1 << 30, 1000) };
        let folder = sandbox.scratch().unwrap();
        let words = ["python3", "-c", busy].map(Into::into).into();
        let job = Job::toolchain(words, folder.path().into(), limits);
        sandbox.run_watched(&job, &mut |_| has_progress, &Default::default()).unwrap().end
    };
    assert_eq!([end(true, false), end(false, true)], [End::Timeout; 2]);
    assert_eq!(end(true, true), End::Exited(0));
}
