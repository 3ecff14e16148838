//! The candidate is what gets tested, however the project is laid out, and the user's files never change.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use restitch::Error;
use restitch::internals::project::ProjectRequest;
use restitch::internals::sandbox::{Layers, Options};

use super::{
    HOSTS, SHAPE_TESTS, SHAPES, UNITTEST, check, git_apply, open, options, play, project_request,
    shapes, try_open,
};
use crate::support::{exits, restitch, sandbox_options, tree};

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

pub fn cargo_workspace() -> tempfile::TempDir {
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
    let folder = cargo_workspace();
    tests_the_candidate(folder.path(), &["cargo", "test", "--lib"], ";\n}");
    tests_the_candidate(
        &folder.path().join("shapes"),
        &["cargo", "test", "-q", "--lib", "--workspace"],
        ";\n}",
    );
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
        matches!(try_open(project_request(folder.path(), &[], &UNITTEST), &options()), Err(Error::Environment(why)) if why.contains("broken on purpose"))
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

/// The hosts, and no sandbox at all.
fn every_way() -> impl Iterator<Item = &'static str> {
    HOSTS.into_iter().chain(["--no-sandbox"])
}

fn sh(folder: &Path, script: &str) {
    exits(0, Command::new("sh").args(["-ec", script]).current_dir(folder));
}

fn state(folder: &Path) -> Vec<(std::path::PathBuf, i64, i64)> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries
        .map(|it| {
            (it.path().into(), it.metadata().unwrap().ctime(), it.metadata().unwrap().ctime_nsec())
        })
        .collect()
}

#[test]
fn all_that_the_project_leads_to_can_be_written_and_none_of_it_changes() {
    let script = "set -e; test $(git describe --tags) = v1; cat ../data/table linked/file note
        for it in ../data/table linked/file ../node_modules/x/x.js ../.venv/pyvenv.cfg; do echo more >> $it; done
        ../.venv/bin/tool; git tag v2; git -c user.name=t -c user.email=t@example.com commit -qam more; rm -r ../data";
    let folder = tree(&[
        ("repo/app/test.sh", script),
        ("repo/data/table", ""),
        ("beside/file", ""),
        ("note", ""),
    ]);
    sh(folder.path(), "cd repo; ln -s \"$PWD/../beside\" app/linked; ln -s ../../note app/note; git init -q; git add .
        git -c user.name=t -c user.email=t@example.com commit -qm start; git tag v1; git worktree add -q ../second");
    for tree in ["repo", "second"] {
        sh(&folder.path().join(tree), "mkdir -p node_modules/x .venv/bin; touch node_modules/x/x.js .venv/pyvenv.cfg
            printf '#!/bin/sh\\ntouch \"%s/.venv/used\"' \"$PWD\" > .venv/bin/tool; chmod +x .venv/bin/tool");
    }
    let (before, work) = (state(folder.path()), tree::<&str>(&[]));
    for (host, tree) in every_way().flat_map(|host| [(host, "repo"), (host, "second")]) {
        let mut fix =
            restitch(folder.path(), &format!("fix --suspects -C {tree}/app {host} -- sh test.sh"));
        let said = exits(0, fix.env("RESTITCH_WORK_DIR", work.path())).err;
        assert!(said.contains("baseline: passed") && said.contains("beside"), "{host}: {said}");
        assert_eq!(state(folder.path()), before, "{host}");
    }
}

#[test]
#[ignore = "runs pip"]
fn under_an_editable_install_in_an_environment_outside_the_project() {
    let (folder, environment) = (
        tree(&[
            ("lib/code/__init__.py", SHAPES),
            ("test_shapes.py", SHAPE_TESTS),
            (
                "pyproject.toml",
                "[project]\nname = 'shapes'\nversion = '1'\n[tool.setuptools]\npackages = ['shapes']\npackage-dir.shapes = 'lib/code'",
            ),
        ]),
        tempfile::tempdir().unwrap(),
    );
    sh(
        folder.path(),
        &format!("python3 -m venv {0}; {0}/bin/pip install -q -e .", environment.path().display()),
    );
    tests_the_candidate(
        folder.path(),
        &[environment.path().join("bin/python").to_str().unwrap(), "-m", "unittest"],
        "",
    );
}

#[test]
fn a_work_folder_inside_the_project_is_left_out() {
    let folder = shapes(SHAPES);
    for host in HOSTS.repeat(2) {
        exits(
            0,
            &mut restitch(
                folder.path(),
                &format!("fix --suspects --work-dir work {host} -- python3 -m unittest"),
            ),
        );
    }
    assert_eq!(state(folder.path()).iter().filter(|it| it.0.ends_with("shapes.py")).count(), 2);
}

#[test]
#[ignore = "needs root"]
fn a_folder_that_the_user_cannot_read_does_not_stop_the_run() {
    use std::os::unix::process::CommandExt;
    let (folder, home) = (shapes(SHAPES), tempfile::tempdir().unwrap());
    sh(
        folder.path(),
        &format!(
            "cp '{}' {1}; chown -R 65534:65534 . {1}; mkdir -m 700 volume; touch secret; chmod 600 secret",
            env!("CARGO_BIN_EXE_restitch"),
            home.path().display()
        ),
    );
    for host in HOSTS {
        let mut fix = Command::new(home.path().join("restitch"));
        fix.args(format!("fix --suspects {host} -- python3 -m unittest").split_whitespace())
            .uid(65534)
            .gid(65534);
        fix.env_clear().env("PATH", "/usr/bin").env("HOME", home.path()).current_dir(&folder);
        assert!(exits(0, &mut fix).out.contains("area"), "{host}");
    }
}

#[test]
fn names_that_are_odd_or_not_utf8_come_through_to_the_patch() {
    use std::os::unix::ffi::OsStrExt;
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9, a:b"));
    let file = root.join(std::ffi::OsStr::from_bytes(b"a \"b\"\t\xe9.py"));
    fs::create_dir(&root).and_then(|()| fs::write(&file, SHAPES)).unwrap();
    fs::write(
        root.join("test.py"),
        "import glob\nexec(open(glob.glob('a *')[0]).read())\nassert area(3, 4) == 12",
    )
    .unwrap();
    super::on_each_host(|options| {
        let project = open(&root, "", &["python3", "test.py"], options);
        assert!(check(&project, "return w * h").passed());
        let store =
            restitch::internals::workspace::Store::open(&outer.path().join("home"), &root).unwrap();
        store.save(&[project.patches().remove(0).1], None, None).unwrap();
        let saved =
            restitch::internals::patch::SavedPatches::read(&outer.path().join("home"), &root)
                .unwrap();
        let (_, patch) = saved.with_id(&project.patches()[0].1.id(), false).unwrap();
        assert_eq!(root.join(patch.changes().next().unwrap().0), file);
        assert!(git_apply(&root, &project).starts_with("--- \"a/a \\\"b\\\"\\t\\351.py\"\t\n"));
        assert_eq!(fs::read_to_string(&file).unwrap(), SHAPES.replacen('+', "*", 1));
        fs::write(&file, SHAPES).unwrap();
    });
}

#[test]
fn the_project_is_found_from_a_subfolder() {
    let tests = format!("import sys; sys.path.append('../src')\n{SHAPE_TESTS}");
    let folder = tree(&[
        ("pyproject.toml", ""),
        ("src/shapes.py", SHAPES),
        ("tests/test_shapes.py", &tests),
    ]);
    let (cache, inside) = (tempfile::tempdir().unwrap(), folder.path().join("tests"));
    let run =
        |folder: &Path, line| exits(0, restitch(folder, line).env("XDG_CACHE_HOME", cache.path()));
    assert!(
        run(&inside, "fix --suspects ../src/shapes.py -- python3 -m unittest")
            .out
            .contains("  ../src/shapes.py:3")
    );

    let project = try_open(
        ProjectRequest { may_be_subfolder: true, ..project_request(&inside, &[], &UNITTEST) },
        &options(),
    )
    .unwrap();
    assert!(check(&project, "return w * h").passed());
    let store = restitch::internals::workspace::Store::open(
        &cache.path().join("restitch/projects"),
        project.root(),
    )
    .unwrap();
    store.save(&[project.patches().remove(0).1], None, None).unwrap();
    assert!(run(&folder.path().join("src"), "apply").err.contains("applied to src/shapes.py"));
}
