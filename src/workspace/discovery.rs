//! Finds a project's root, and the folders outside it that its tests need, such as path
//! dependencies and editable installs.

use std::path::{Path, PathBuf};

use super::roles;
use crate::error::{Blame, Result};
use crate::source::Language;
use crate::text::regex;

const MANIFESTS: &str = "restitch.toml pyproject.toml setup.py setup.cfg tox.ini pytest.ini Cargo.toml package.json \
    go.mod go.work pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts";
/// A link in a project never gives the tests access to these parts of the home folder.
const PRIVATE: [&str; 8] =
    [".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config", ".password-store"];

fn manifests(folder: &Path) -> impl Iterator<Item = PathBuf> {
    MANIFESTS.split_whitespace().map(|name| folder.join(name)).filter(|it| it.is_file())
}

fn has_manifest(folder: &Path) -> bool {
    manifests(folder).next().is_some()
}

fn is_repository(folder: &Path) -> bool {
    [".git", ".hg", ".jj"].iter().any(|name| folder.join(name).exists())
}

/// Whether `folder` is or contains the home folder or the temporary folder. Such a folder is never
/// a project, whatever files it holds.
pub fn is_too_wide(folder: &Path) -> bool {
    folder.parent().is_none()
        || std::env::temp_dir().starts_with(folder)
        || dirs::home_dir().is_some_and(|home| home.starts_with(folder))
}

fn upwards(folder: &Path) -> impl Iterator<Item = &Path> {
    folder.ancestors().take_while(|it| !is_too_wide(it))
}

/// The root of the project that `folder` is part of. A folder with both code and tests is a project
/// of its own.
pub fn project_of(folder: &Path) -> PathBuf {
    let entries = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten());
    let paths = entries.iter().map(|it| match it.path().is_dir() {
        true => Path::new(&it.file_name()).join("_"),
        false => it.file_name().into(),
    });
    let (tests, others): (Vec<_>, Vec<_>) = paths.partition(|it| roles::is_test(it));
    let is_whole = !tests.is_empty()
        && others.iter().any(|it| Language::of(it).is_some() && !it.ends_with("__init__.py"))
        && !roles::is_test(&Path::new(folder.file_name().unwrap_or_default()).join("_"));
    if is_whole {
        return folder.into();
    }
    let above = upwards(folder).find(|it| has_manifest(it) || is_repository(it));
    above.unwrap_or(folder).into()
}

/// The repository that holds a project or, with none, its outermost workspace.
pub fn top_of(root: &Path) -> PathBuf {
    let workspace = || upwards(root).filter(|it| has_manifest(it)).last();
    upwards(root).find(|it| is_repository(it)).or_else(workspace).unwrap_or(root).into()
}

/// What `folder` refers to by its own files: path dependencies, and the repository of a work tree.
pub fn named_by(folder: &Path) -> Vec<PathBuf> {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let mut named = Vec::new();
    for text in manifests(folder).map(read) {
        let paths = regex!(r"\.\.(/[\w.@-]+)+").find_iter(&text).map(|it| folder.join(it.as_str()));
        let packages = paths.filter_map(|it| it.canonicalize().ok()).filter(|it| has_manifest(it));
        named.extend(packages.map(|package| top_of(&package)));
    }
    if let Some(git) = read(folder.join(".git")).strip_prefix("gitdir: ") {
        let git = folder.join(git.trim_end());
        named.push(git.join(read(git.join("commondir")).trim_end()));
    }
    named
}

/// Where Node looks for packages above `top`.
pub fn hoisted(top: &Path) -> impl Iterator<Item = PathBuf> {
    top.ancestors().skip(1).map(|it| it.join("node_modules")).filter(|it| it.is_dir())
}

/// The `site-packages` of a Python environment.
pub fn package_folders(environment: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let versions = environment.join("lib").read_dir().into_iter().flatten().flatten();
    let real = versions.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    real.map(|it| it.path().join("site-packages")).filter(|it| it.is_dir())
}

/// The folders that an environment's editable installs lead to.
pub fn editable_in(environment: &Path) -> Vec<PathBuf> {
    let files = package_folders(environment).flat_map(|it| it.read_dir()).flatten().flatten();
    let is_pointer = |name: &str| name.ends_with(".pth") || name.starts_with("__editable__");
    let pointers = files.filter(|it| is_pointer(&it.file_name().to_string_lossy()));
    let mut folders = Vec::new();
    for text in pointers.filter_map(|it| std::fs::read_to_string(it.path()).ok()) {
        let found = regex!(r"(?m)^(/.+)$|: '(/[^']+)'").captures_iter(&text);
        folders.extend(found.map(|it| PathBuf::from(it.extract::<1>().1[0])));
    }
    folders
}

/// Whether a link in a project may open `target` to its tests. Anyone can put a link in a
/// repository.
pub fn may_open(target: &Path) -> bool {
    let home = dirs::home_dir().unwrap_or_default();
    let is_system =
        ["/etc", "/proc", "/sys", "/dev", "/run", "/boot"].iter().any(|it| target.starts_with(it));
    let is_private = PRIVATE.iter().any(|it| target.starts_with(home.join(it)));
    let is_setting = target.parent() == Some(&home)
        && target.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    !(is_too_wide(target)
        || is_system
        || is_private
        || is_setting
        || crate::sandbox::holds_credentials(target))
}

/// The canonical path of the folder that was given with `-C`.
pub fn folder(dir: &Path) -> Result<PathBuf> {
    dir.read_dir()
        .and_then(|_| dir.canonicalize())
        .or_input(|| format!("cannot enter -C {}", dir.display()))
}
