//! A pass that may be luck. The tests here count their runs in a file, so that their luck is fixed.

use std::path::Path;

use restitch::internals::Verdict;
use restitch::internals::sandbox::{Confinement, Options};

use super::{check_replacing, open, tree};
use crate::support::sandbox_options;

/// The verdict on an edit, and how often the test ran with it and without it. `passes` is an
/// expression of `n`, the number of earlier runs of the same code, and of `lib.SPARE`.
fn verdict(passes: &str) -> (Verdict, [usize; 2]) {
    let counts = tempfile::tempdir().unwrap();
    let script = format!(
        "import os, lib\nwith open(os.path.join({:?}, str(lib.SPARE)), 'a') as file:\n    n = file.tell()\n    file.write('.')\nassert {passes}\n",
        counts.path()
    );
    let folder = tree(&[("lib.py", "SPARE = 1\n"), ("test_lib.py", &script)]);
    // Nothing else lets a run leave a trace.
    let options = Options { confinement: Confinement::None, ..sandbox_options() };
    let project = open(folder.path(), "", &["python3", "test_lib.py"], &options);
    let verdict = check_replacing(&project, "1", "2");
    let runs = |name: &str| Path::new(&counts.path().join(name)).metadata().unwrap().len() as usize;
    (verdict, [runs("2"), runs("1")])
}

#[test]
fn a_steady_failure_takes_six_runs_each_way() {
    let (verdict, [with, without]) = verdict("lib.SPARE == 2");
    // One more run tests the candidate, and one shows that the script ran to its end.
    assert!(verdict.passed());
    assert_eq!([with, without], [8, 7]);
}

#[test]
fn with_enough_jobs_several_rounds_run_at_once() {
    let script = "import lib, time\ntime.sleep(0.5)\nassert lib.SPARE == 2\n";
    let folder = tree(&[("lib.py", "SPARE = 1\n"), ("test_overlap.py", script)]);
    let options = Options { jobs: Some(10), ..sandbox_options() };
    let project = open(folder.path(), "", &["python3", "test_overlap.py"], &options);
    let running = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let commands = processes.filter_map(|it| std::fs::read(it.path().join("cmdline")).ok());
        commands.filter(|it| it.ends_with(b"python3\0test_overlap.py\0")).count()
    };
    std::thread::scope(|scope| {
        let checking = scope.spawn(|| check_replacing(&project, "1", "2"));
        let mut most = 0;
        while !checking.is_finished() {
            most = running().max(most);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        assert!(checking.join().unwrap().passed() && most > 2, "{most}");
    });
}

#[test]
fn an_edit_that_passes_five_times_in_a_row_and_then_fails_is_not_verified() {
    let (verdict, _) = verdict("lib.SPARE == 2 and n < 5");
    assert!(verdict.message.contains("luck") && verdict.doubts.is_empty(), "{verdict:?}");
}

#[test]
fn once_the_code_as_given_has_passed_a_patch_must_outlast_twelve_of_its_failures() {
    let flaky = "(lib.SPARE == 1 and n > 2 and n % 2)";
    let (lucky, _) = verdict(&format!("{flaky} or lib.SPARE == 2 and n < 18"));
    assert!(lucky.message.contains("luck"), "{lucky:?}");
    let (right, [with, _]) = verdict(&format!("{flaky} or lib.SPARE == 2"));
    assert!(right.passed() && with > 20, "{with} {right:?}");
}
