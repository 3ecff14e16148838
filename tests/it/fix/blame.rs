//! A failure that we caused ends the run, with the one flag that helps. The user's own is shown.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::Command;

use tempfile::TempDir;

use super::HOSTS;
use crate::support::{exits, refuses, restitch, tree};

/// A project whose one test runs `code`.
fn project(code: &str) -> TempDir {
    let test = "import unittest, work\nclass A(unittest.TestCase):\n    def test_it(self):\n        work.it()";
    tree(&[
        ("work.py", &*format!("import os, socket\ndef it():\n    {code}\n")),
        ("test_work.py", test),
    ])
}

fn fix(folder: &TempDir, home: &TempDir, flags: &str) -> Command {
    let mut command =
        restitch(folder.path(), &format!("fix --suspects {flags} -- /usr/bin/python3 -m unittest"));
    command.env("HOME", home.path()).env_remove("XDG_CACHE_HOME").envs([
        ("SHOP_TOKEN", "t"),
        ("SHOP_SIZE", "2"),
        ("SHOP_NAME", "n"),
    ]);
    command
}

#[test]
fn each_denial_names_a_flag_with_which_the_tests_pass() {
    // In a mount namespace all of /tmp is the tests' own, and the clone may lie there too.
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    let [table, socket, new] =
        ["table", "socket", "new"].map(|it| home.path().join(it).display().to_string());
    std::fs::write(&table, "").unwrap();
    let (tcp, _unix) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(&socket).unwrap());
    let port = tcp.local_addr().unwrap().port();
    for (code, flag) in [
        (format!("open({table:?}).close()"), format!("--allow-read {table}")),
        ("open(os.path.expanduser('~/table')).close()".into(), format!("--allow-read {table}")),
        (format!("open({new:?}, 'w').close(); os.remove({new:?})"), "--no-sandbox".into()),
        (
            format!("socket.create_connection(('127.0.0.1', {port})).close()"),
            "--allow-network".into(),
        ),
        (
            format!("socket.socket(socket.AF_UNIX).connect({socket:?})"),
            format!("--allow-network --allow-read {socket}"),
        ),
        ("os.environ['SHOP_TOKEN']".into(), "--env SHOP_TOKEN".into()),
        ("os.environ['shop_name'.upper()]".into(), "--env SHOP_NAME".into()),
    ] {
        let folder = project(&code);
        for host in HOSTS {
            refuses(3, &mut fix(&folder, &home, host), &flag);
            let said = exits(0, &mut fix(&folder, &home, &format!("{host} {flag}"))).err;
            assert!(said.contains("baseline: passed"), "{host} {code}: {said}");
        }
    }
}

#[test]
fn the_users_own_failure_is_shown_with_the_variables_that_were_passed() {
    let home = tempfile::tempdir().unwrap();
    for (code, error) in [
        ("open('/no/such/file' * int(os.environ['SHOP_SIZE']))", "FileNotFoundError"),
        (
            "os.environ['SHOP_SIZE']; raise PermissionError('Permission denied: /api/admin')",
            "PermissionError",
        ),
    ] {
        let said = exits(0, &mut fix(&project(code), &home, "")).err;
        assert!(
            ["SHOP_SIZE", "failing: test_work.A.test_it", error].iter().all(|it| said.contains(it)),
            "{said}"
        );
        assert!(!said.contains("SHOP_NAME"), "{said}");
    }
}

#[test]
fn a_failed_canary_fails_again_with_advice_for_its_language() {
    let (folder, home) = (
        tree(&[("src/lib.rs", "pub fn area() {}\n"), ("test.sh", "echo area is wrong; exit 1")]),
        tree::<&str>(&[]),
    );
    for _ in 0..2 {
        refuses(
            3,
            restitch(folder.path(), "fix --suspects -- sh test.sh")
                .env("XDG_CACHE_HOME", home.path()),
            "published version of the crate",
        );
    }
}
