//! The folder that we keep for each project: its workspaces, and the command, run and patches of its last repair.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::patch::Patch;
use crate::digest;
use crate::error::{Blame, Error, Result};

/// A project that has not been repaired for this long loses its folder.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Store(pub PathBuf);

fn place(home: &Path, root: &Path) -> PathBuf {
    home.join(digest::of_json(&root.to_string_lossy()))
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
        // In a project, it must not show as the user's own work.
        _ = fs::write(home.join(".gitignore"), "*\n");
        Ok(Self(folder))
    }

    /// Of `folder` and those above it, the project that was last repaired.
    pub fn last_repaired(home: &Path, folder: &Path) -> PathBuf {
        let when = |root: &Path| {
            place(home, root).join("patches.json").metadata().and_then(|it| it.modified()).ok()
        };
        let own = super::project_of(folder);
        let roots = folder.ancestors().take_while(|it| it.starts_with(&own));
        let last = roots.filter_map(|root| Some((when(root)?, root))).max().map(|it| it.1);
        last.or_else(|| folder.ancestors().find(|it| when(it).is_some())).unwrap_or(&own).into()
    }

    /// Keeps the verified patches, and the best attempt that mends only some of the failures.
    pub fn save(&self, patches: &[Patch], lead: Option<&Patch>) -> Result<()> {
        self.write("patches.json", patches)?;
        self.write("lead.json", lead.map_or(&[], std::slice::from_ref))
    }

    fn command_file(&self, cwd: &Path) -> PathBuf {
        self.0.join(format!("command-{}.json", digest::of_json(&cwd.to_string_lossy())))
    }

    /// If it cannot be kept, the only cost is typing it again.
    pub fn keep_command(&self, cwd: &Path, command: &[OsString]) {
        _ = serde_json::to_vec(command).map(|json| fs::write(self.command_file(cwd), json));
    }

    /// The last command that ran the tests from `cwd`.
    pub fn last_command(&self, cwd: &Path) -> Option<Vec<OsString>> {
        serde_json::from_slice(&fs::read(self.command_file(cwd)).ok()?).ok()
    }

    /// Each repair has a run file of its own, since several may be under way.
    pub fn new_run(&self) -> PathBuf {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.0.join(format!("{:024}.run", now.as_nanos()))
    }

    /// The latest is last.
    pub fn runs(&self) -> Vec<PathBuf> {
        let files = self.0.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let mut runs =
            Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "run")));
        runs.sort();
        runs
    }

    fn write(&self, name: &str, patches: &[Patch]) -> Result<()> {
        let (path, json) =
            (self.0.join(name), serde_json::to_vec(patches).map_err(std::io::Error::other));
        json.and_then(|json| fs::write(&path, json))
            .or_environment(|| format!("cannot keep the patch in {}; use the diff", path.display()))
    }

    fn read(&self, name: &str) -> Vec<Patch> {
        serde_json::from_slice(&fs::read(self.0.join(name)).unwrap_or_default()).unwrap_or_default()
    }

    pub fn lead(&self) -> Result<Patch> {
        let none = "this project's last `restitch fix` left no lead; drop --lead if it found a patch, or check -C";
        self.read("lead.json").pop().ok_or_else(|| Error::Input(none.into()))
    }

    /// The patch with this number, from 1.
    pub fn patch(&self, number: usize) -> Result<Patch> {
        let patches = self.read("patches.json");
        match patches.len() {
            0 if self.lead().is_ok() => Err(Error::Input(
                "this project's last `restitch fix` mended only some of the failures; `apply --lead` writes that".into(),
            )),
            0 => Err(Error::Input(
                "this project's last `restitch fix` left no patch; run it again, or check -C"
                    .into(),
            )),
            count => patches.into_iter().nth(number - 1).ok_or_else(|| {
                Error::Input(format!("--candidate {number}: the last `restitch fix` found {count}"))
            }),
        }
    }
}
