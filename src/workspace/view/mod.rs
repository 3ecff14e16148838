//! A view is the user's files as the tests see them. All of them are writable, and no write reaches
//! the originals.
//!
//! It is an overlay where the host can mount one, and a copy elsewhere. Every run starts from the
//! user's files. Only a workspace's cache is kept between runs, and it holds only what its tools
//! validate. Sandboxed code writes in a view and this process is not sandboxed, so it never follows
//! a link there.

mod copy;
mod files;
mod inventory;
mod layer;
mod timestamps;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::{ByteSlice, ByteVec};

use self::copy::TreeCopy;
use self::inventory::Inventory;
use self::timestamps::Timestamps;
use super::layout::Layout;
use crate::cancel::Cancel;
use crate::error::{Blame, Result};
use crate::sandbox::{self, Confinement, Job, Sandbox};

pub use self::files::{make_folders, symlink};
pub use self::layer::{OverlayLayer, Rollback};

/// The contents of the files in which a program differs from the project, by their paths from its
/// root. A file that the program lacks has `None`.
pub type Files = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// The entries that a run sees in place of the user's own, by the original's path.
type Overrides = BTreeMap<PathBuf, Override>;

enum Override {
    /// A file's contents, and the modification time that build tools see.
    File(Vec<u8>, SystemTime),
    Link(PathBuf),
    Absent,
}

/// Called for each file that a run changed. The second path is where its contents are now, or
/// `None` if it was deleted.
pub type Visitor<'a> = &'a mut dyn FnMut(&Path, Option<&Path>);

pub struct ProjectView {
    pub layout: Layout,
    /// The contents of a copy. It is `None` if overlays are used.
    inventory: Option<Inventory>,
    /// Cargo's `target` folders. They lead to the cache, so that dependencies are built once.
    targets: BTreeSet<PathBuf>,
    /// Where workspaces are kept.
    home: PathBuf,
}

/// One worker's instance of a view.
pub struct Workspace {
    /// The tests may write here: it holds the cache, each run's own folder and any copy.
    open: PathBuf,
    backing: Backing,
    timestamps: Timestamps,
    /// No build has been kept here.
    pub is_cold: bool,
    _lock: File,
}

enum Backing {
    Overlay(OverlayLayer),
    Copy(TreeCopy),
}

impl ProjectView {
    pub fn new(
        layout: Layout,
        runs_cargo: bool,
        home: &Path,
        sandbox: &Sandbox,
        cancel: &Cancel,
    ) -> Result<Self> {
        let above = layout.root.ancestors().filter(|it| layout.holds(it)).map(Path::to_owned);
        let built = layout
            .files()
            .filter(|it| it.ends_with("Cargo.lock"))
            .map(|it| layout.root.join(it.with_file_name("")));
        let packages = above.chain(built).filter(|it| runs_cargo && it.join("Cargo.toml").exists());
        let targets = packages.map(|it| it.join("target")).collect();
        // Remove the copies that the first release kept under these names.
        (0..8).for_each(|number| _ = sandbox::remove(&home.join(format!("copy-{number}"))));
        let mut view = Self { layout, inventory: None, targets, home: home.into() };
        if !view.can_overlay(sandbox)? {
            let is_guarded = *sandbox.confinement() == Confinement::BuiltIn;
            view.inventory =
                Some(Inventory::take(&view.layout, &view.targets, is_guarded, cancel)?);
        }
        Ok(view)
    }

    fn can_overlay(&self, sandbox: &Sandbox) -> Result<bool> {
        let Layout { has_other_owners, ours, .. } = &self.layout;
        if !sandbox.layers().namespaces
            || *has_other_owners
            || ours.iter().any(|it| self.layout.holds(it))
        {
            return Ok(false);
        }
        let workspace = self.claim()?;
        Ok(
            matches!(&workspace.backing, Backing::Overlay(it) if it.clear().is_ok() && sandbox.can_mount(it.overlays())),
        )
    }

    pub fn is_copy(&self) -> bool {
        self.inventory.is_some()
    }

    pub fn builds_with_cargo(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Whether tests can only read `path`, because it was too large to copy.
    pub fn is_shared(&self, path: &Path) -> bool {
        self.inventory.iter().flat_map(|it| &it.shared).any(|it| path.starts_with(it))
    }

    /// The first workspace that no other worker or process holds.
    pub fn claim(&self) -> Result<Workspace> {
        let claim = |number: usize| -> io::Result<Option<Workspace>> {
            // A build in one kind of view has paths in it that the other lacks.
            let kind = if self.is_copy() { "mirror" } else { "overlay" };
            let folder = self.home.canonicalize()?.join(format!("{kind}-{number}"));
            fs::create_dir_all(folder.join("open"))?;
            let _lock = File::create(folder.join("lock"))?;
            match _lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            let open = folder.join("open");
            let timestamps = Timestamps::read(folder.join("ages"));
            if !timestamps.is_known() {
                sandbox::remove(&open.join("cache"))?;
            }
            sandbox::remove(&open.join("runs"))?;
            let backing = match self.inventory {
                Some(_) => {
                    Backing::Copy(TreeCopy::read(open.join("tree"), folder.join("manifest")))
                }
                None => Backing::Overlay(OverlayLayer::new(&self.layout, &folder.join("layers"))),
            };
            let is_kept = |tool| {
                open.join("cache").join(tool).read_dir().is_ok_and(|mut it| it.next().is_some())
            };
            let is_cold = !["cargo", "go"].into_iter().any(is_kept);
            Ok(Some(Workspace { open, backing, is_cold, timestamps, _lock }))
        };
        let claimed =
            (0..).find_map(|number| claim(number).transpose()).expect("the numbers never end");
        claimed.or_environment(|| self.no_room())
    }

    fn no_room(&self) -> String {
        format!(
            "cannot set out the project for testing in {}; make room, or choose a folder with --work-dir",
            self.home.display()
        )
    }

    /// Makes `workspace` hold the user's tree, with `program` in place of its files and our `hooks`
    /// added. Those have absolute paths. Builds go to `cache`.
    pub fn fill(
        &self,
        workspace: &mut Workspace,
        program: &Files,
        hooks: BTreeMap<PathBuf, Vec<u8>>,
        cache: &Path,
        cancel: &Cancel,
    ) -> Result<()> {
        let fill = || -> io::Result<()> {
            let root = &self.layout.root;
            let written =
                program.iter().filter_map(|(path, it)| Some((root.join(path), it.clone()?)));
            let watched = if self.builds_with_cargo() { &self.layout.sources[..] } else { &[] };
            let mut overrides = workspace.timestamps.date(written.collect(), watched)?;
            let deleted = program.iter().filter(|(_, contents)| contents.is_none());
            overrides.extend(deleted.map(|(path, _)| (root.join(path), Override::Absent)));
            overrides.extend(
                hooks
                    .into_iter()
                    .map(|(path, it)| (path, Override::File(it, SystemTime::UNIX_EPOCH))),
            );
            files::make_folders(&workspace.open, &cache.join("cargo"), None)?;
            overrides.extend(
                self.targets.iter().map(|it| (it.clone(), Override::Link(cache.join("cargo")))),
            );
            match (&mut workspace.backing, &self.inventory) {
                (Backing::Copy(copy), Some(inventory)) => {
                    copy.fill(&self.layout, inventory, &overrides, cancel)
                }
                (Backing::Overlay(layer), _) => layer.fill(&overrides),
                (Backing::Copy(_), None) => unreachable!("a workspace is of its view's kind"),
            }
        };
        let filled = { fill }();
        cancel.check().and(filled.or_environment(|| self.no_room()))
    }

    /// Undoes what the last run did, showing each change to `visit` first.
    pub fn sweep(&self, workspace: &mut Workspace, visit: Visitor<'_>) -> Result<()> {
        let swept = match (&mut workspace.backing, &self.inventory) {
            (Backing::Copy(copy), Some(inventory)) => copy.sweep(inventory, visit),
            (Backing::Overlay(layer), _) => layer.sweep(visit),
            (Backing::Copy(_), None) => unreachable!("a workspace is of its view's kind"),
        };
        swept.or_environment(|| self.no_room())
    }

    /// Has `job` run in `workspace`.
    pub fn mount(&self, workspace: &Workspace, job: &mut Job) {
        let Layout { tops, routes, cwd, environments, .. } = &self.layout;
        job.cwd = Some(self.moved(workspace, cwd.as_ref()).into());
        job.read.extend(
            environments
                .iter()
                .flat_map(|it| sandbox::installation(it))
                .filter(|it| !self.layout.holds(it)),
        );
        match &workspace.backing {
            Backing::Overlay(layer) => {
                job.overlays = layer.overlays();
                job.read.extend(tops.iter().filter(|it| !it.is_dir()).chain(routes).cloned());
            }
            Backing::Copy(_) => {
                job.read.extend(self.inventory.iter().flat_map(|it| it.shared.clone()))
            }
        }
    }

    /// `text` with each of the user's paths as the tests in `workspace` know it.
    pub fn moved(&self, workspace: &Workspace, text: &OsStr) -> OsString {
        match workspace.tree() {
            Some(tree) => {
                copy::relocate(text.as_encoded_bytes(), &self.layout, tree).into_os_string_lossy()
            }
            None => text.into(),
        }
    }
}

impl Workspace {
    /// The folder that a job here may write.
    pub fn folder(&self) -> &Path {
        &self.open
    }

    pub fn cache(&self) -> PathBuf {
        self.open.join("cache")
    }

    /// An empty folder for one run.
    pub fn scratch(&self) -> Result<Scratch> {
        let runs = self.open.join("runs");
        let made = files::make_folders(&self.open, &runs, None)
            .and_then(|()| tempfile::Builder::new().prefix("").tempdir_in(runs));
        made.map(|it| Scratch(it.keep()))
            .or_environment(|| "cannot make a folder for a run; is there room in --work-dir?")
    }

    /// In a copy, each file lies at its own absolute path below this.
    pub fn tree(&self) -> Option<&Path> {
        match &self.backing {
            Backing::Copy(copy) => Some(&copy.tree),
            Backing::Overlay(_) => None,
        }
    }

    /// Turns the paths of a copy in `text` back into the user's own paths.
    pub fn restore_paths(&self, text: &[u8]) -> Vec<u8> {
        self.tree().map_or_else(
            || text.into(),
            |tree| text.replace(tree.as_os_str().as_encoded_bytes(), ""),
        )
    }
}

/// A folder that is removed when dropped, whatever tests have done to it.
pub struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = sandbox::remove(&self.0);
    }
}
