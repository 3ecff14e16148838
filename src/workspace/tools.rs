//! Sets up the environment that build tools need in order to work without the user's home folder
//! and without the network.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::view::{ProjectView, symlink};
use crate::sandbox::{Job, Options, holds_credentials};

/// Tools look for these in the home folder, and no variable can change that.
const FROM_HOME: [&str; 5] = [
    ".m2/repository",
    ".m2/settings.xml",
    ".m2/toolchains.xml",
    ".m2/wrapper",
    ".cache/ms-playwright",
];

/// Sets a variable of `job`.
pub fn set(job: &mut Job, name: &str, value: impl Into<OsString>) {
    job.env.push((name.into(), value.into()));
}

/// Puts `value` before what a variable of `job` holds already, with `gap` between them.
pub fn prepend(job: &mut Job, name: &str, value: impl Into<OsString>, gap: &str) {
    let given = job.env.iter().rfind(|(it, _)| it == name);
    let mut value = value.into();
    if let Some((_, rest)) = given.filter(|(_, rest)| !rest.is_empty()) {
        value.extend([gap.as_ref(), rest.as_os_str()]);
    }
    set(job, name, value);
}

/// Creates the folder `home` for `job`, and points the caches of its tools at `cache`.
pub fn set_up_tools(
    job: &mut Job,
    view: &ProjectView,
    options: &Options,
    home: &Path,
    cache: &Path,
) -> io::Result<()> {
    std::fs::create_dir_all(home.join("tmp"))?;
    let users = dirs::home_dir().unwrap_or_default();
    let usual = FROM_HOME
        .iter()
        .map(|it| users.join(it))
        .filter(|it| it.exists() && !holds_credentials(it));
    let mut lent: Vec<PathBuf> =
        options.allow_read.iter().flat_map(std::path::absolute).chain(usual).collect();
    lent.sort();
    lent.dedup_by(|inner, outer| inner.starts_with(outer));
    for path in lent {
        if let Ok(within) = path.strip_prefix(&users)
            && within != Path::new("")
        {
            let link = home.join(within);
            std::fs::create_dir_all(link.with_file_name("")).and_then(|()| symlink(&path, link))?;
        }
        job.read.push(path);
    }
    set(job, "HOME", home);
    for (name, folder) in [
        ("GOCACHE", "go"),
        ("UV_CACHE_DIR", "uv"),
        ("PIP_CACHE_DIR", "pip"),
        ("GRADLE_USER_HOME", "gradle"),
    ] {
        set(job, name, cache.join(folder));
    }
    if view.builds_with_cargo() {
        set(job, "CARGO_TARGET_DIR", cache.join("cargo"));
    }
    set(job, "RUST_BACKTRACE", "1");
    set(job, "CTEST_OUTPUT_ON_FAILURE", "1");
    // Writing bytecode would be wasted, because no run's files are kept.
    set(job, "PYTHONDONTWRITEBYTECODE", "1");
    // The JVM heeds neither HOME nor TMPDIR.
    let java =
        format!("-XX:-UsePerfData '-Duser.home={0}' '-Djava.io.tmpdir={0}/tmp'", home.display());
    prepend(job, "JAVA_TOOL_OPTIONS", java, " ");
    // Without the settings that name a mirror, Maven would ignore the packages that it fetched
    // through that mirror.
    prepend(job, "MAVEN_OPTS", "-Daether.enhancedLocalRepository.trackingFilename=none", " ");
    // uv would install a moved project again, and that takes the network.
    if !view.layout.environments.is_empty() && (view.is_copy() || !options.allow_network) {
        set(job, "UV_NO_SYNC", "1");
    }
    if !options.allow_network {
        // Without these, tools retry for a minute before they report that there is no network.
        for (name, value) in [
            ("UV_OFFLINE", "1"),
            ("PIP_RETRIES", "1"),
            ("GOPROXY", "off"),
            ("npm_config_offline", "true"),
        ] {
            set(job, name, value);
        }
    }
    lend_gradle(job, &users.join(".gradle/wrapper/dists"), &cache.join("gradle/wrapper/dists"))
}

/// Gradle's wrapper takes a lock beside each distribution, so the folder that holds one must be
/// ours.
fn lend_gradle(job: &mut Job, theirs: &Path, ours: &Path) -> io::Result<()> {
    let parts = walkdir::WalkDir::new(theirs).min_depth(3).max_depth(3).into_iter().flatten();
    job.read.push(theirs.into());
    for part in parts.filter(|it| it.path().extension().is_none_or(|it| it != "lck")) {
        let link = ours.join(part.path().strip_prefix(theirs).unwrap_or(part.path()));
        super::view::make_folders(&job.dir, &link.with_file_name(""), None)?;
        crate::sandbox::remove(&link).and_then(|()| symlink(part.path(), link))?;
    }
    Ok(())
}
