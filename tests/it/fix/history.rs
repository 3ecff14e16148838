//! A run starts from the user's tree as it is now, whatever earlier runs did and however they died.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use restitch::internals::project::{Project, ProjectRequest};
use restitch::internals::sandbox::Options;

use super::{HOSTS, check, on_each_host, project_request};
use crate::support::{exits, restitch, tree};

/// Fails with a digest of all that it sees, after making a mess of it.
const CENSUS: &str = "
import hashlib, os, pathlib, shutil, time
def facts(it):
    return str(it), it.lstat().st_mode, os.readlink(it) if it.is_symlink() else it.is_file() and it.read_bytes()
seen = hashlib.sha1(repr([facts(it) for it in sorted(pathlib.Path().rglob('*'))]).encode()).hexdigest()
pathlib.Path('left.db').write_text('x')
for it in sorted(pathlib.Path().glob('?')):
    if it.is_symlink(): it.unlink(); it.mkdir()
    elif it.is_file(): it.write_text('messed')
    elif it.name == 'a': shutil.rmtree(it); it.symlink_to('/')
    else: (it / 'new').touch(); it.chmod(0o500)
    time.sleep(0.02)
raise SystemExit('census ' + seen)
";

fn change(root: &Path, random: &mut Rng) {
    let mut path = || {
        (0..random.usize(1..3))
            .fold(root.to_owned(), |it, _| it.join(random.char('a'..='c').to_string()))
    };
    let (path, other) = (path(), path());
    // A change that the tree does not allow just now is no change.
    _ = match random.u8(..8) {
        0 | 1 => fs::create_dir_all(path),
        2 => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(path)),
        3 => fs::rename(path, other),
        4 => symlink("nowhere/at all", path),
        5 => fs::set_permissions(path, PermissionsExt::from_mode(0o700 | random.u32(..0o100))),
        // Each version has the size and the time of the last.
        _ => fs::write(&path, [random.alphabetic() as u8])
            .and_then(|()| fs::File::open(path)?.set_modified(SystemTime::UNIX_EPOCH)),
    };
}

#[test]
fn the_baseline_is_always_that_of_a_fresh_copy() {
    let census = |said: &str| said.split("census ").last().unwrap()[..40].to_owned();
    for (seed, host) in (1..).zip(HOSTS) {
        let (folder, work, mut random) = (
            tree(&[("census.py", CENSUS), (".gitignore", "*.db\nb\n")]),
            tree::<&str>(&[]),
            Rng::with_seed(seed),
        );
        let fix = || {
            let mut command = restitch(folder.path(), &format!("fix --suspects {host}"));
            command.arg("--work-dir").arg(work.path()).args([
                "--",
                "/usr/bin/python3",
                "census.py",
            ]);
            command
        };
        for round in 0..12 {
            (0..4).for_each(|_| change(folder.path(), &mut random));
            if random.bool() {
                let mut child = fix().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
                std::thread::sleep(Duration::from_millis(random.u64(..400)));
                child.kill().and_then(|()| child.wait()).unwrap();
                change(folder.path(), &mut random);
            }
            let fresh = tree::<&str>(&[]);
            exits(0, Command::new("cp").arg("-a").arg(folder.path().join(".")).arg(fresh.path()));
            let by_hand =
                exits(1, Command::new("/usr/bin/python3").arg("census.py").current_dir(&fresh)).err;
            assert_eq!(
                census(&exits(0, &mut fix()).err),
                census(&by_hand),
                "{host}, round {round}"
            );
        }
        assert_eq!(work.path().read_dir().unwrap().count(), 1, "only the workspaces are left");
    }
}

#[test]
fn a_kept_build_is_never_taken_for_the_users_code() {
    on_each_host(|options: &Options| {
        let (folder, home) = (super::view::cargo_workspace(), tempfile::tempdir().unwrap());
        let open = || {
            let project_request = ProjectRequest {
                home: home.path().join("projects"),
                ..project_request(folder.path(), &[], &["cargo", "test", "--lib"])
            };
            Project::open(project_request.resolve().unwrap(), options, &Default::default()).unwrap()
        };
        assert!(check(&open(), "w * h\n}").passed());
        assert!(!open().failure().passed(), "the last build was a candidate's");

        let path = folder.path().join("shapes/src/lib.rs");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace('+', "*")).unwrap();
        fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(open().failure().passed(), "the user has put back an older file");

        let built = || {
            let files = walkdir::WalkDir::new(&home).into_iter().flatten();
            let libraries = files.filter(|it| it.path().extension().is_some_and(|it| it == "rlib"));
            Vec::from_iter(libraries.map(|it| it.metadata().unwrap().modified().unwrap()))
        };
        let before = built();
        assert!(
            open().failure().passed() && !before.is_empty() && built() == before,
            "nothing has changed"
        );
        assert_eq!(
            home.path().join("projects").metadata().unwrap().permissions().mode() & 0o777,
            0o700
        );
    });
}

#[test]
fn killed_at_any_moment_it_leaves_the_tree_as_it_was() {
    let (model, folder, mut random) = (
        crate::model::tiny::write(&crate::model::tiny::config(), candle_core::DType::F16),
        super::unfixable_shapes(),
        Rng::with_seed(2),
    );
    let state = || {
        Vec::from_iter(
            ignore::WalkBuilder::new(&folder).standard_filters(false).build().flatten().map(|it| {
                (it.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap(), it.into_path())
            }),
        )
    };
    let before = state();
    let command = |flags: &str| {
        let mut command = crate::model::tiny::command(model.path());
        command
            .args(format!("fix --apply --model . {flags} -C").split(' '))
            .arg(folder.path())
            .arg("--")
            .args(super::UNITTEST)
            .env("TMPDIR", model.path());
        command
    };
    for _ in 0..10 {
        let mut child =
            command(super::ENDLESS).stderr(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..1500)));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    exits(1, &mut command("--budget 200"));
    assert_eq!(state(), before);
}
