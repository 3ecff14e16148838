//! The candidate is what gets tested, however the project is laid out, and copies are kept well.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use restitch::Error;
use restitch::internals::project::{Order, Project};
use restitch::internals::sandbox::{Layers, Options};

use super::{
    SHAPE_TESTS, SHAPES, UNITTEST, check, git_apply, open, options, order, play, shapes, try_open,
};
use crate::support::{exits, sandbox_options, tree};

/// With namespaces and without, a wrong body fails and the right one passes.
fn tests_the_candidate(folder: &Path, command: &[&str], close: &str) {
    for namespaces in [true, false] {
        let project = open(
            folder,
            "",
            command,
            &Options {
                at_most: Some(Layers { landlock: u32::MAX, namespaces }),
                ..sandbox_options()
            },
        );
        assert!(
            check(&project, &format!("return w + 38{close}")).message.contains("41"),
            "{namespaces}"
        );
        assert!(check(&project, &format!("return w * h{close}")).passed(), "{namespaces}");
    }
}

#[test]
#[ignore = "runs pip"]
fn under_pip_install_e_with_a_src_layout_and_a_venv() {
    let folder = tree(&[
        ("src/shapes/__init__.py", SHAPES),
        ("test_shapes.py", SHAPE_TESTS),
        ("pyproject.toml", "[project]\nname = 'shapes'\nversion = '1'"),
    ]);
    exits(
        0,
        Command::new("sh")
            .args(["-ec", "python3 -m venv .venv; .venv/bin/pip install -q -e ."])
            .current_dir(&folder),
    );
    tests_the_candidate(folder.path(), &[".venv/bin/python", "-m", "unittest"], "");
}

#[test]
#[ignore = "needs Node"]
fn in_an_npm_workspace_linked_from_node_modules() {
    let folder = tree(&[
        ("packages/shapes/index.js", "exports.area = function (w, h) {\n  return w + h;\n};\n"),
        ("node_modules/twelve/index.js", "module.exports = 12;"),
        ("node_modules/@us/.keep", ""),
        (
            "a.test.js",
            "require('node:test')('big', () => require('assert').equal(require('@us/shapes').area(3, 4), require('twelve')));",
        ),
    ]);
    symlink("../../packages/shapes", folder.path().join("node_modules/@us/shapes")).unwrap();
    tests_the_candidate(folder.path(), &["node", "--test"], ";\n};");
}

fn cargo_workspace() -> tempfile::TempDir {
    tree(&[
        ("Cargo.toml", "[workspace]\nmembers = ['app', 'shapes']\nresolver = '2'"),
        (
            "app/Cargo.toml",
            "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nshapes.path = '../shapes'",
        ),
        ("app/src/lib.rs", "#[test]\nfn big() {\n    assert_eq!(shapes::area(3, 4), 12);\n}\n"),
        ("shapes/Cargo.toml", "[package]\nname = 'shapes'\nedition = '2021'"),
        ("shapes/src/lib.rs", "pub fn area(w: i32, h: i32) -> i32 {\n    w + h\n}\n"),
    ])
}

#[test]
fn in_a_cargo_workspace() {
    tests_the_candidate(cargo_workspace().path(), &["cargo", "test", "--lib"], ";\n}");
}

#[test]
fn through_relative_and_absolute_links() {
    let folder = tree(&[("real/code.py", SHAPES), ("test_shapes.py", SHAPE_TESTS)]);
    symlink("real", folder.path().join("alias")).unwrap();
    symlink(folder.path().join("alias/code.py"), folder.path().join("shapes.py")).unwrap();
    tests_the_candidate(folder.path(), &UNITTEST, "");
}

#[test]
fn tests_of_an_installed_copy_are_refused() {
    let tests = format!("import sys; sys.path.insert(0, 'node_modules')\n{SHAPE_TESTS}");
    let folder = tree(&[
        ("shapes.py", SHAPES),
        ("node_modules/shapes.py", SHAPES),
        ("test_shapes.py", &tests),
    ]);
    assert!(
        matches!(try_open(order(folder.path(), &[], &UNITTEST), &options()), Err(Error::Environment(why)) if why.contains("broken on purpose"))
    );
}

#[test]
fn a_files_habits_and_mode_come_through() {
    let source = b"# coding: latin-1\r\nclass A:\r\n\tdef area(w, h):\r\n\t\t# m\xb2\r\n\t\treturn w + h\r\narea = A.area\r\ndef perimeter(w, h): return 14";
    let folder = tree(&[
        ("shapes.py", &source[..]),
        ("test_shapes.py", format!("\u{feff}{SHAPE_TESTS}").as_bytes()),
    ]);
    let path = folder.path().join("shapes.py");
    fs::set_permissions(&path, PermissionsExt::from_mode(0o750)).unwrap();
    let project = open(folder.path(), "", &UNITTEST, &options());
    play(&project, 2000, &|_| "\n    return w * h\n```".into());
    project.patches()[0].1.apply(folder.path()).unwrap();
    let wanted = bstr::ByteSlice::replace(&source[..], "w + h", "w * h");
    assert_eq!(
        (fs::read(&path).unwrap(), path.metadata().unwrap().mode() & 0o777),
        (wanted.clone(), 0o750)
    );
    fs::write(&path, source).unwrap();
    git_apply(folder.path(), &project);
    assert_eq!(fs::read(&path).unwrap(), wanted);
}

#[test]
fn a_kept_copy_is_private_follows_the_project_and_rebuilds_only_what_changed() {
    let (folder, home) = (cargo_workspace(), tempfile::tempdir().unwrap());
    let fix = |options: &Options| {
        let order = Order {
            home: home.path().join("projects"),
            ..order(folder.path(), &[], &["cargo", "test", "--lib"])
        };
        Project::open(order.accept().unwrap(), options, &Default::default())
            .unwrap()
            .failure()
            .clone()
    };
    let find = |start: &str, end: &str| {
        let files = ignore::WalkBuilder::new(&home).standard_filters(false).build().flatten();
        Vec::from_iter(
            files
                .filter(|it| {
                    it.file_name()
                        .to_str()
                        .is_some_and(|name| name.starts_with(start) && name.ends_with(end))
                })
                .map(|it| it.metadata().unwrap().modified().unwrap()),
        )
    };
    fs::write(folder.path().join("old.txt"), "").unwrap();
    (0..2).for_each(|_| assert!(!fix(&sandbox_options()).passed()));
    let built = find("libshapes", ".rlib");
    fs::remove_file(folder.path().join("old.txt")).unwrap();
    fs::write(
        folder.path().join("app/src/lib.rs"),
        "#[test]\nfn big() {\n    assert_eq!(shapes::area(3, 4), 7);\n}\n",
    )
    .unwrap();
    assert!(fix(&sandbox_options()).passed());
    assert!(
        !built.is_empty() && find("libshapes", ".rlib") == built && find("old.txt", "").is_empty()
    );
    assert_eq!(home.path().join("projects").metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn killed_at_any_moment_it_leaves_the_tree_as_it_was() {
    let (model, folder, mut random) = (
        crate::model::tiny::write(&crate::model::tiny::config(), candle_core::DType::F16),
        shapes(SHAPES),
        fastrand::Rng::with_seed(2),
    );
    let state = || {
        Vec::from_iter(
            ignore::WalkBuilder::new(&folder).standard_filters(false).build().flatten().map(|it| {
                (it.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap(), it.into_path())
            }),
        )
    };
    let before = state();
    let command = |budget: &str| {
        let mut command = crate::model::tiny::command(model.path());
        command
            .args(["fix", "--apply", "--model", ".", "--budget", budget, "-C"])
            .arg(folder.path())
            .arg("--")
            .args(UNITTEST)
            .env("TMPDIR", model.path());
        command
    };
    for _ in 0..10 {
        let mut child = command("999999").stderr(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..1500)));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    exits(1, &mut command("200"));
    assert_eq!(state(), before);
}
