//! Decides which of a project's files a model may see, edit and create.
//!
//! The index holds the files that bear on the failure. Any other file that no ignore rule covers is
//! read when it is first asked for. Source code may always be seen. A data file may hold secrets, so
//! it is seen only if the user or the failure names it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;

use super::index::{SourceIndex, read_text};
use crate::patch::FileSource;
use crate::source::Language;
use crate::testing::suite::{Suite, read_within};
use crate::text::regex;
use crate::workspace::roles;
use crate::workspace::source_file::SourceFile;
use crate::workspace::view::Files;

pub struct ProjectFiles {
    root: PathBuf,
    index: Arc<SourceIndex>,
    /// The files outside the index that may be seen.
    others: BTreeMap<PathBuf, OnceLock<Option<SourceFile>>>,
    /// The data files among them that may be edited too.
    pub named_data: BTreeSet<PathBuf>,
    /// The folders that hold some file of the project, at any depth.
    source_folders: BTreeSet<PathBuf>,
    /// The folders in which files may be edited or created. The root has the empty path.
    open_folders: Vec<PathBuf>,
    /// The files in which the code as given differs from the folder.
    base: Files,
    /// Whether this is a benchmark task with hidden tests. No file of tests may then be seen.
    hides_tests: bool,
}

impl ProjectFiles {
    /// `said` is the text of the failure and all that the user has written.
    pub fn new(
        suite: &Suite,
        index: Arc<SourceIndex>,
        open_folders: Vec<PathBuf>,
        said: &str,
    ) -> Self {
        let layout = &suite.view.layout;
        let names = BTreeSet::from_iter(
            regex!(r"[\w@-]+(\.[\w-]+)+").find_iter(said).map(|it| it.as_str()),
        );
        // A file that the tests name may be what they compare their results with.
        let is_test_data = |path: &Path| {
            let mut tests = index.0.iter().filter(|it| it.marks.is_test);
            roles::is_test(path) || tests.any(|it| it.text().contains_str(roles::name(path)))
        };
        let mut others = BTreeMap::new();
        let mut named_data = BTreeSet::new();
        for path in layout.files().filter(|it| index.file(it).is_none() && !is_private(it)) {
            let is_source = Language::of(path).is_some();
            let is_named = names.contains(roles::name(path));
            if is_source || is_named || roles::is_setting(path) {
                others.insert(path.to_owned(), OnceLock::new());
            }
            // A shell script may be what runs the tests.
            let is_setting =
                roles::is_tool_setting(path) || path.extension() == Some("sh".as_ref());
            if is_named && !is_source && !is_setting && !is_test_data(path) {
                named_data.insert(path.to_owned());
            }
        }
        let folders = layout.files().flat_map(|path| path.ancestors().skip(1));
        let source_folders = BTreeSet::from_iter(folders.chain([Path::new("")]));
        let hides_tests = (suite.task_setup.as_ref())
            .is_some_and(|it| !it.hidden_tests.is_empty() || it.hidden_command.is_some());
        Self {
            root: layout.root.clone(),
            others,
            named_data,
            source_folders: source_folders.into_iter().map(Into::into).collect(),
            open_folders,
            base: suite.base.clone(),
            hides_tests,
            index,
        }
    }

    fn is_open(&self, path: &Path) -> bool {
        self.open_folders.iter().any(|folder| path.starts_with(folder))
            && !roles::is_test(path)
            && !roles::is_tool_setting(path)
            && !roles::is_third_party(&self.root, path)
    }

    fn load(&self, path: &Path) -> Option<SourceFile> {
        let read = || self.base.get(path).cloned().unwrap_or_else(|| read_within(&self.root, path));
        let bytes = read_text(&self.root.join(path), read)?;
        let is_editable =
            self.is_open(path) && (Language::of(path).is_some() || self.named_data.contains(path));
        Some(SourceFile::new(path.into(), Some(bytes), is_editable))
    }
}

impl FileSource for ProjectFiles {
    fn paths(&self) -> Vec<&Path> {
        self.index
            .0
            .iter()
            .map(|it| &it.path)
            .chain(self.others.keys())
            .map(AsRef::as_ref)
            .collect()
    }

    fn file(&self, path: &Path) -> Option<&SourceFile> {
        let other = || self.others.get(path)?.get_or_init(|| self.load(path)).as_ref();
        self.index.file(path).or_else(other).filter(|it| !(self.hides_tests && it.marks.is_test))
    }

    fn hides_tests(&self) -> bool {
        self.hides_tests
    }

    /// A new file must be source code, in a folder of the project's own or in a new folder below
    /// one. That keeps it out of links, caches and installed dependencies.
    fn may_create(&self, path: &Path) -> bool {
        let is_plain =
            |part: Component<'_>| matches!(part, Component::Normal(name) if name != "node_modules");
        let exists = |it: &&Path| self.root.join(it).symlink_metadata().is_ok();
        path.components().all(is_plain)
            && Language::of(path).is_some()
            && !is_private(path)
            && self.is_open(path)
            && path.ancestors().find(exists).is_some_and(|it| self.source_folders.contains(it))
    }
}

/// Whether a file is hidden, or is named as files with secrets usually are.
fn is_private(path: &Path) -> bool {
    let secret = regex!(r"(?i)secret|credential|passw|\.(env|pem|key|p12|pfx)$|^id_");
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
        || Language::of(path).is_none() && secret.is_match(roles::name(path))
}
