//! The one place where the user's files are written. Only a file's contents change: it keeps its
//! links, mode, owner and extended attributes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{FileChange, Patch};
use crate::error::{Blame, Error, Result};

impl Patch {
    /// Writes every file or, if any has changed since it was read or cannot be written, none.
    pub fn apply(&self, root: &Path) -> Result<()> {
        let targets = self.changes().map(|(name, change)| WriteTarget::find(root, name, change));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        check_unchanged(&targets)?;
        check_distinct(&targets)?;
        let writers = targets.iter().map(|target| {
            Writer::prepare(&target.path, &target.after).or_environment(|| target.failure())
        });
        for (writer, target) in writers.collect::<Result<Vec<_>>>()?.into_iter().zip(&targets) {
            if let Err(error) = writer.finish(&target.path, &target.after) {
                targets.iter().try_for_each(WriteTarget::restore)?;
                return Err(error).or_environment(|| target.failure());
            }
        }
        Ok(())
    }
}

/// A change, and the real path of its file, with every symbolic link followed.
struct WriteTarget<'a> {
    /// The file's path in the patch.
    name: &'a Path,
    before: Option<&'a [u8]>,
    after: Vec<u8>,
    path: PathBuf,
}

impl<'a> WriteTarget<'a> {
    fn find(root: &Path, file: &'a Path, change: &'a FileChange) -> Result<Self> {
        let given = root.join(file);
        let name = file.display();
        let what = || format!("cannot find {name}, so nothing was applied; run `fix` again");
        // A new file has no real path yet, and its folders may be new too.
        let existing = given.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(root);
        let mut path = existing.canonicalize().or_input(what)?;
        path.extend(given.strip_prefix(existing).into_iter().flatten());
        if !path.starts_with(root.canonicalize().or_input(what)?) {
            return Err(Error::Input(format!(
                "{name} leads to {}, outside the project, so nothing was applied; apply the diff yourself",
                path.display()
            )));
        }
        Ok(Self { name: file, before: change.before.as_deref(), after: change.after(), path })
    }

    /// Whether the file has these contents now. `None` stands for no file.
    fn holds(&self, contents: Option<&[u8]>) -> bool {
        match fs::read(&self.path) {
            Ok(now) => Some(&now[..]) == contents,
            Err(error) => error.kind() == ErrorKind::NotFound && contents.is_none(),
        }
    }

    fn is_unchanged(&self) -> bool {
        self.holds(self.before)
    }

    /// Puts back what the file held before the patch.
    fn restore(&self) -> Result<()> {
        let restored = match self.before {
            _ if self.is_unchanged() => Ok(()),
            Some(before) => {
                Writer::prepare(&self.path, before).and_then(|it| it.finish(&self.path, before))
            }
            None if self.holds(Some(&self.after)) => fs::remove_file(&self.path),
            None => Ok(()),
        };
        restored.or_environment(|| {
            let name = self.name.display();
            format!("only part of the patch was written, and {name} cannot be restored; compare your files with the diff")
        })
    }

    fn failure(&self) -> String {
        let name = self.name.display();
        format!(
            "cannot write {name}, so nothing was applied; try again, or apply the diff yourself"
        )
    }
}

fn check_unchanged(targets: &[WriteTarget<'_>]) -> Result<()> {
    let Some(changed) = targets.iter().find(|it| !it.is_unchanged()) else { return Ok(()) };
    if targets.iter().all(|it| it.holds(Some(&it.after))) {
        return Err(Error::Input("this patch has been applied already".into()));
    }
    Err(Error::Input(format!(
        "{} has changed since `fix` read it, so nothing was applied; run `fix` again",
        changed.name.display()
    )))
}

/// Two names of one file cannot be given different contents.
fn check_distinct(targets: &[WriteTarget<'_>]) -> Result<()> {
    for (index, target) in targets.iter().enumerate() {
        let clashes = |other: &&WriteTarget<'_>| {
            let is_same = same_file::is_same_file(&other.path, &target.path);
            other.after != target.after && is_same.unwrap_or(other.path == target.path)
        };
        if let Some(other) = targets[..index].iter().find(clashes) {
            return Err(Error::Input(format!(
                "{} and {} are one file, and the patch changes them in different ways, so nothing was applied; run `fix` on one of them",
                other.name.display(),
                target.name.display()
            )));
        }
    }
    Ok(())
}

/// A write for which everything that can be done beforehand has been done.
enum Writer {
    /// A finished copy beside the file, which takes its place in one step.
    Replacing(NamedTempFile),
    /// The file itself, where a copy could not have its hard links, owner or attributes.
    InPlace(File),
}

impl Writer {
    fn prepare(path: &Path, contents: &[u8]) -> io::Result<Self> {
        let folder = path.with_file_name("");
        let mut builder = tempfile::Builder::new();
        fs::create_dir_all(&folder)?;
        #[cfg(unix)]
        if !path.exists() {
            // A temporary file is private, and a new source file gets what the umask allows.
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        }
        let mut copy = builder.tempfile_in(folder)?;
        copy.write_all(contents)?;
        if path.exists() && make_alike(copy.as_file(), path).is_err() {
            return File::options().write(true).open(path).map(Self::InPlace);
        }
        copy.as_file().sync_all().map(|()| Self::Replacing(copy))
    }

    fn finish(self, path: &Path, contents: &[u8]) -> io::Result<()> {
        match self {
            Self::Replacing(copy) => copy.persist(path).map(drop).map_err(Into::into),
            // The file is not truncated first, so on a full disk there is still room to restore its
            // old contents.
            Self::InPlace(mut file) => {
                file.write_all(contents)?;
                file.set_len(contents.len() as u64)?;
                file.sync_all()
            }
        }
    }
}

/// Gives `copy` all that the `original` has besides its contents, or fails if it cannot.
#[cfg(unix)]
fn make_alike(copy: &File, original: &Path) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    use xattr::FileExt;

    let facts = original.metadata()?;
    if facts.nlink() > 1 {
        return Err(io::Error::other("it has other hard links"));
    }
    fchown(copy, Some(facts.uid()), Some(facts.gid()))?;
    // The copy may have attributes that the original lacks, such as its folder's default ACL.
    let lists = [xattr::list(original), copy.list_xattr()];
    let unsupported = |error: &io::Error| error.kind() == ErrorKind::Unsupported;
    for list in lists.into_iter().filter(|list| !list.as_ref().is_err_and(unsupported)) {
        for name in list? {
            match xattr::get(original, &name)? {
                value if value == copy.get_xattr(&name)? => {}
                Some(value) => copy.set_xattr(&name, &value)?,
                None => copy.remove_xattr(&name)?,
            }
        }
    }
    copy.set_permissions(facts.permissions())
}

#[cfg(not(unix))]
fn make_alike(_: &File, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
