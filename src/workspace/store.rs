//! The folder that we keep for each project: its workspaces, the command and run of its last
//! repair, and its recent patches.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::discovery::project_of;
use crate::digest;
use crate::error::{Blame, Result};

/// A project that has not been repaired for this long loses its folder.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Store {
    pub folder: PathBuf,
    /// When it was opened, which for `fix` is when that began.
    pub(crate) opened: u64,
}

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

pub fn place(home: &Path, root: &Path) -> PathBuf {
    home.join(digest::of_json(&root.to_string_lossy()))
}

/// The files of `folder` with this extension, in order of name.
pub fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(paths.filter(|it| it.extension() == Some(extension.as_ref())));
    files.sort();
    files
}

/// The roots that a command in `folder` may mean: those from there up to the top of its project
/// that are `in_use`, or with none, the nearest one above.
pub fn nearby_roots(folder: &Path, in_use: impl Fn(&Path) -> bool) -> Vec<&Path> {
    let own = project_of(folder);
    let roots = folder.ancestors().filter(|root| in_use(root)).enumerate();
    let near = roots.take_while(|(index, root)| *index == 0 || root.starts_with(&own));
    near.map(|(_, root)| root).collect()
}

impl Store {
    /// The project's folder under `home`. It holds the user's code, so only they may enter.
    pub fn open(home: &Path, root: &Path) -> Result<Self> {
        let folder = place(home, root);
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let made = builder
            .recursive(true)
            .create(&folder)
            .and_then(|()| fs::write(folder.join("project"), root.as_os_str().as_encoded_bytes()));
        #[cfg(unix)]
        let made = made.and_then(|()| {
            // Under a shared --work-dir, someone else could have made it first.
            let facts = home.symlink_metadata()?;
            let is_private = std::os::unix::fs::MetadataExt::uid(&facts)
                == rustix::process::geteuid().as_raw()
                && facts.is_dir();
            if is_private {
                Ok(())
            } else {
                Err(std::io::Error::other("it is not your own folder"))
            }
        });
        made.or_environment(|| {
            format!("cannot write {}; set XDG_CACHE_HOME or --work-dir", folder.display())
        })?;
        for other in home.read_dir().into_iter().flatten().flatten() {
            let age = other
                .path()
                .join("project")
                .metadata()
                .and_then(|facts| facts.modified())
                .map(|used| used.elapsed());
            if matches!(age, Ok(Ok(age)) if age > KEPT_FOR) {
                _ = crate::sandbox::remove(&other.path());
            }
        }
        // If the store is inside a project, git must not list it as the user's own work.
        _ = fs::write(home.join(".gitignore"), "*\n");
        Ok(Self { folder, opened: now() })
    }

    /// Of `folder` and those above it, the project that `fix` last searched.
    pub fn last_searched(home: &Path, folder: &Path) -> PathBuf {
        let last_run = |root: &Path| {
            files_in(&place(home, root), "run").pop()?.file_name().map(OsString::from)
        };
        let roots = nearby_roots(folder, |root| last_run(root).is_some());
        let last = roots.into_iter().max_by_key(|root| last_run(root));
        last.map_or_else(|| project_of(folder), Into::into)
    }

    fn command_file(&self, cwd: &Path) -> PathBuf {
        self.folder.join(format!("command-{}.json", digest::of_json(&cwd.to_string_lossy())))
    }

    /// Saves the test command for `cwd`. An error is ignored, since the only cost is typing the
    /// command again.
    pub fn keep_command(&self, cwd: &Path, command: &[OsString]) {
        _ = serde_json::to_vec(command).map(|json| fs::write(self.command_file(cwd), json));
    }

    /// The last command that ran the tests from `cwd`.
    pub fn last_command(&self, cwd: &Path) -> Option<Vec<OsString>> {
        serde_json::from_slice(&fs::read(self.command_file(cwd)).ok()?).ok()
    }

    /// Each repair has a run file of its own, since several may be under way.
    pub fn new_run(&self) -> PathBuf {
        self.folder.join(format!("{:024}.run", now()))
    }

    /// The project's run files, with the latest last.
    pub fn runs(&self) -> Vec<PathBuf> {
        files_in(&self.folder, "run")
    }
}
