//! What must keep working inside: real test runners, and the promises made to callers.

use std::fs;
use std::time::Duration;

use restitch::Error;
use restitch::internals::Cancel;
use restitch::internals::sandbox::{End, Overlay, Sandbox};

use super::{HOSTS, options, printed, run, sandboxes, shell};

/// Runs `script` among `files`, with and without namespaces, and expects it to print `proof`.
fn check(files: &[(&str, &str)], script: &str, proof: &str) {
    for sandbox in sandboxes(&[HOSTS[0], HOSTS[1], HOSTS[3], HOSTS[7]]) {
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
import asyncio, multiprocessing, os, shutil, socket, subprocess, tempfile, unittest

class Everyday(unittest.TestCase):
    def test_things_that_tests_do(self):
        with multiprocessing.get_context('fork').Pool(2) as pool:
            self.assertEqual(pool.map(abs, [-1]), [1])
        with multiprocessing.get_context('forkserver').Pool(1) as pool:
            self.assertEqual(pool.map(abs, [-1]), [1])
        for family, address in [(socket.AF_INET, ('', 0)), (socket.AF_UNIX, ''), (socket.AF_UNIX, 'socket')]:
            with socket.socket(family) as server, socket.socket(family) as client:
                server.bind(address); server.listen(); client.settimeout(9)
                client.connect(server.getsockname()); client.send(b'x')
                with server.accept()[0] as served:
                    self.assertEqual(served.recv(1), b'x')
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
fn an_overlay_covers_its_original_and_takes_its_changes() {
    for sandbox in sandboxes(&HOSTS[..1]).iter().filter(|sandbox| sandbox.layers().namespaces) {
        let original = crate::support::tree(&[("kept", "kept "), ("name", "original")]);
        let [dir, upper, work] = [(); 3].map(|()| sandbox.scratch().unwrap());
        fs::write(upper.path().join("name"), "cover").unwrap();
        let mut job = shell("cat kept name; echo changed > kept", dir.path());
        job.overlays = vec![Overlay {
            at: original.path().into(),
            upper: upper.path().into(),
            work: work.path().into(),
        }];
        job.cwd = Some(original.path().into());
        assert_eq!(printed(&run(sandbox, &job)), "kept cover");
        let kept =
            [&original, &upper].map(|it| fs::read_to_string(it.path().join("kept")).unwrap());
        assert_eq!(kept, ["kept ", "changed\n"]);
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
