//! What must keep working inside: real test runners, and the promises made to callers.

use std::fs;
use std::time::Duration;

use restitch::Error;
use restitch::internals::Cancel;
use restitch::internals::sandbox::{End, Sandbox};

use super::{HOSTS, options, printed, run, sandboxes, shell};

/// Runs `script` among `files`, with and without namespaces, and expects it to print `proof`.
fn check(files: &[(&str, &str)], script: &str, proof: &str) {
    for sandbox in sandboxes(&[HOSTS[0], HOSTS[1], HOSTS[3]]) {
        let dir = sandbox.scratch().unwrap();
        for (name, text) in files {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let finished = run(&sandbox, &shell(script, dir.path()));
        let output = printed(&finished);
        let passed = finished.end == End::Exited(0) && output.contains(proof);
        assert!(passed, "{:?} {}:\n{output}", sandbox.layers(), finished.end);
    }
}

const PYTHON_TESTS: &str = "
import asyncio, multiprocessing, os, shutil, subprocess, tempfile, unittest

class Everyday(unittest.TestCase):
    def test_things_that_tests_do(self):
        with multiprocessing.get_context('fork').Pool(2) as pool:
            self.assertEqual(pool.map(abs, [-1]), [1])
        asyncio.run(asyncio.sleep(0))
        child = subprocess.Popen(['sleep', '30'])
        child.terminate()
        self.assertEqual(child.wait(), -15)
        os.utime(__file__, (5, 7))
        copy = shutil.copy2(__file__, tempfile.mkdtemp())
        os.chmod(copy, 0o751)
        self.assertEqual((os.stat(copy).st_mode & 0o777, os.stat(copy).st_mtime), (0o751, 7))
";

#[test]
fn unittest_runs() {
    check(&[("test_it.py", PYTHON_TESTS)], "python3 -m unittest", "Ran 1 test");
}

#[test]
#[ignore = "needs pytest"]
fn pytest_runs() {
    check(&[("test_it.py", PYTHON_TESTS)], "python3 -m pytest", "1 passed");
}

#[test]
#[ignore = "needs Node"]
fn node_runs() {
    check(&[("it.test.js", "require('node:test')('adds', () => {})")], "node --test", "pass 1");
}

#[test]
fn cargo_runs() {
    let manifest = "[package]\nname = 'it'\nedition = '2021'\n[lib]\npath = 'it.rs'";
    check(&[("Cargo.toml", manifest), ("it.rs", "#[test] fn adds() {}")], "cargo test", "1 passed");
}

#[test]
fn a_copy_appears_at_the_path_of_its_original() {
    for sandbox in sandboxes(&HOSTS[..1]).iter().filter(|sandbox| sandbox.can_mount()) {
        let (original, copy) = (tempfile::tempdir().unwrap(), sandbox.scratch().unwrap());
        fs::create_dir(original.path().join("deps")).unwrap();
        fs::write(original.path().join("deps/name"), "shared ").unwrap();
        fs::write(original.path().join("name"), "original ").unwrap();
        fs::write(copy.path().join("name"), "copy ").unwrap();
        let mut job = shell("cat name deps/name; pwd; echo changed > name", copy.path());
        job.mount_at = Some(original.path().into());
        job.read.push(original.path().join("deps"));
        assert_eq!(
            printed(&run(sandbox, &job)),
            format!("copy shared {}\n", original.path().display())
        );
        assert_eq!(fs::read_to_string(original.path().join("name")).unwrap(), "original ");
    }
}

#[test]
fn a_missing_program_is_named() {
    let sandbox = Sandbox::start(&options()).unwrap();
    let dir = sandbox.scratch().unwrap();
    let mut job = shell("", dir.path());
    job.argv = vec!["no-such-runner".into()];
    let error = sandbox.run(&job, &Cancel::default()).unwrap_err();
    assert!(
        matches!(&error, Error::Environment(why) if why.contains("`no-such-runner`")),
        "{error}"
    );
}

#[test]
fn cancelling_ends_a_running_job() {
    let sandbox = Sandbox::start(&options()).unwrap();
    let (dir, cancel) = (sandbox.scratch().unwrap(), Cancel::default());
    let job = shell("touch started; sleep 100", dir.path());
    std::thread::scope(|scope| {
        let running = scope.spawn(|| sandbox.run(&job, &cancel));
        while !dir.path().join("started").exists() && !running.is_finished() {
            std::thread::sleep(Duration::from_millis(5));
        }
        cancel.cancel();
        assert_eq!(running.join().unwrap().unwrap_err(), Error::Interrupted);
    });
}

#[test]
fn a_denial_names_the_flag_that_lifts_it() {
    let outside = tempfile::NamedTempFile::new().unwrap();
    for sandbox in sandboxes(&[HOSTS[0], HOSTS[3]]) {
        let dir = sandbox.scratch().unwrap();
        let job = shell(&format!("cat {}", outside.path().display()), dir.path());
        let hint = sandbox.denial_hint(&printed(&run(&sandbox, &job)));
        assert!(hint.is_some_and(|hint| hint.contains("--allow-read")));
        assert_eq!(sandbox.denial_hint("AssertionError: 1 != 2"), None);
    }
}
