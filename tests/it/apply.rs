//! `restitch apply`: which patch it takes, and what a file keeps when it is written.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use restitch::internals::patch::Patch;
use restitch::internals::workspace::Store;
use tempfile::TempDir;

use crate::model::tiny;
use crate::support::{exits, refuses, tree};

/// A project whose files each hold `old`, and a cache beside it.
struct Location(TempDir);

impl Location {
    fn new() -> Self {
        let names = [
            "project/a.py",
            "project/b.py",
            "project/sub/c.py",
            "project/setup.py",
            "outside/a.py",
        ];
        Self(tree(&names.map(|name| (name, "old\n"))))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("project").join(name).components().collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The store, as a `fix` in this folder of the project opens it when it begins.
    fn begin(&self, folder: &str) -> Store {
        Store::open(&self.0.path().join("restitch/projects"), &self.path(folder)).unwrap()
    }

    fn apply(&self, flags: &str) -> Command {
        let mut command = tiny::command(self.0.path());
        command.current_dir(self.path("")).arg("apply").args(flags.split_whitespace());
        command
    }
}

/// It gives each file its new text. Those whose names start with `new` do not exist yet.
fn patch(files: &[(&str, &str)]) -> Patch {
    let files =
        files.iter().map(|(name, text)| (name.into(), Some(text.as_bytes().into()))).collect();
    let before =
        |path: &Path| (!path.to_str().unwrap().starts_with("new")).then(|| b"old\n".into());
    Patch::between(&files, before)
}

#[test]
fn after_two_runs_that_overlapped_only_an_id_says_which_patch_is_meant() {
    for (slow_folder, slow_file, flags) in [("", "a.py", ""), ("sub", "c.py", "-C sub")] {
        let (location, slow, quick) =
            (Location::new(), [patch(&[(slow_file, "slow")])], [patch(&[("b.py", "quick")])]);
        let earlier = location.begin(slow_folder);
        location.begin("").save(&quick, None, None).unwrap();
        earlier.save(&slow, None, None).unwrap();
        let said = exits(2, &mut location.apply(flags)).err;
        assert!(
            ["overlapped", &slow[0].id(), &quick[0].id()].iter().all(|it| said.contains(it)),
            "{said}"
        );
        refuses(2, &mut location.apply(&format!("--lead {flags}")), "overlapped");

        exits(0, &mut location.apply(&format!("{} {flags}", quick[0].id())));
        assert_eq!(
            ["a.py", "b.py", "sub/c.py"].map(|it| location.read(it)),
            ["old\n", "quick", "old\n"]
        );
        location.begin("").save(&[patch(&[("a.py", "later")])], None, None).unwrap();
        exits(0, &mut location.apply(flags));
        assert_eq!(location.read("a.py"), "later");
    }
}

#[test]
fn an_earlier_patch_or_a_lead_is_written_only_when_asked_for() {
    let (location, first, lead) =
        (Location::new(), [patch(&[("a.py", "first")])], patch(&[("b.py", "lead")]));
    location.begin("").save(&first, None, None).unwrap();
    location.begin("").save(&[], Some(&lead), None).unwrap();
    refuses(2, &mut location.apply(""), "only a lead");
    location.begin("").save(&[], None, None).unwrap();
    refuses(
        2,
        &mut location.apply(""),
        &format!("`restitch apply {}` changes a.py", first[0].id()),
    );
    refuses(2, &mut location.apply("--lead"), "no lead");
    refuses(2, &mut location.apply("00000000"), "has no patch 00000000");
    refuses(2, &mut location.apply(&lead.id()), "only a lead");
    assert_eq!(["a.py", "b.py"].map(|it| location.read(it)), ["old\n"; 2]);

    exits(0, &mut location.apply(&format!("--lead {}", lead.id())));
    exits(0, &mut location.apply(&first[0].id().to_uppercase()));
    assert_eq!(["a.py", "b.py"].map(|it| location.read(it)), ["first", "lead"]);
}

#[test]
fn saved_patches_of_format_1_open_and_a_damaged_file_is_never_passed_over() {
    let location = Location::new();
    let folder = location.begin("").folder.join("patches");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("1.json"), include_str!("../fixtures/patches-1.json")).unwrap();
    fs::write(folder.join("2.json"), "{\"format\"").unwrap();
    refuses(3, &mut location.apply(""), "2.json; delete that file");
    fs::remove_file(folder.join("2.json")).unwrap();
    exits(0, &mut location.apply("d715b99a"));
    assert_eq!(["a.py", "new.py"].map(|it| location.read(it)), ["new\n", "x"]);
}

#[test]
fn a_rejection_of_format_1_opens_and_keeps_its_patch_from_being_written() {
    let location = Location::new();
    let store = location.begin("");
    fs::create_dir(store.folder.join("rejected")).unwrap();
    fs::write(store.folder.join("rejected/1.json"), include_str!("../fixtures/rejection-1.json"))
        .unwrap();
    let (_, rejection) = store.rejections().unwrap().remove(0);
    assert_eq!(rejection.reason, "It is too new.");
    store.save(&[rejection.patch], None, None).unwrap();
    refuses(2, &mut location.apply(""), "you rejected");
    assert_eq!(location.read("a.py"), "old\n");
}

#[test]
fn a_file_keeps_its_links_mode_and_extended_attributes() {
    for text in ["", "a text that is longer than the old one\n"] {
        let location = Location::new();
        fs::rename(location.path("a.py"), location.path("real.py")).unwrap();
        symlink("real.py", location.path("a.py")).unwrap();
        fs::hard_link(location.path("b.py"), location.path("twin.py")).unwrap();
        let files = ["a.py", "b.py", "sub/c.py"];
        for (name, mode) in files.into_iter().zip([0o751, 0o640, 0o444]) {
            // Not every file system has user attributes.
            _ = xattr::set_deref(location.path(name), "user.origin", name.as_bytes());
            fs::set_permissions(location.path(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        let facts = |name: &str| {
            let (path, facts) = (location.path(name), location.path(name).metadata().unwrap());
            let origin = xattr::get_deref(&path, "user.origin").ok();
            (path.is_symlink(), facts.nlink(), facts.mode(), origin)
        };
        let before = files.map(facts);
        patch(&files.map(|name| (name, text))).apply(&location.path("")).unwrap();
        assert_eq!(files.map(facts), before);
        assert_eq!(["real.py", "twin.py", "sub/c.py"].map(|it| location.read(it)), [text; 3]);
    }
}

#[test]
fn nothing_is_written_outside_the_project_or_twice_to_one_file() {
    let location = Location::new();
    for (target, link) in [
        ("../outside/a.py", "out.py"),
        ("../outside", "new-folder"),
        ("../outside/absent.py", "new.py"),
        ("a.py", "alias.py"),
    ] {
        symlink(target, location.path(link)).unwrap();
    }
    fs::hard_link(location.path("a.py"), location.path("twin.py")).unwrap();
    for (name, why) in [
        ("out.py", "outside the project"),
        ("new-folder/deep/b.py", "outside the project"),
        ("new.py", "cannot find new.py"),
        ("alias.py", "are one file"),
        ("twin.py", "are one file"),
    ] {
        let error = patch(&[("a.py", "one"), (name, "two")]).apply(&location.path("")).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
    assert_eq!(["a.py", "out.py"].map(|it| location.read(it)), ["old\n"; 2]);
    assert_eq!(location.path("../outside").read_dir().unwrap().count(), 1);
}

/// `newer` cannot become a file, since preparing `newer/b.py` has made it a folder.
#[test]
fn a_write_that_fails_undoes_those_before_it() {
    let location = Location::new();
    fs::hard_link(location.path("b.py"), location.path("twin.py")).unwrap();
    let files =
        [("a.py", "1"), ("b.py", "longer"), ("new-a.py", "3"), ("newer", "4"), ("newer/b.py", "5")];
    let error = patch(&files).apply(&location.path("")).unwrap_err().to_string();
    assert!(error.contains("cannot write newer, so nothing was applied"), "{error}");
    assert_eq!(["a.py", "b.py", "twin.py"].map(|it| location.read(it)), ["old\n"; 3]);
    assert!(!location.path("new-a.py").exists());
}
