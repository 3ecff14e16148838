//! `fix`: the loop with a scripted model on real projects, and the command around it.

mod command;
mod scripted;
mod search;
mod verdicts;

use std::path::{Path, PathBuf};
use std::time::Duration;

use restitch::internals::project::{Editable, Project};
use restitch::internals::sandbox::Options;
use tempfile::TempDir;

const UNITTEST: [&str; 3] = ["python3", "-m", "unittest"];

const SHAPES: &str = "\
def area(w, h):
    \"\"\"Width times height.\"\"\"
    return w + h


def perimeter(w, h):
    return 2 * (w + h)
";

const SHAPE_TESTS: &str = "\
import unittest
from shapes import *

class Test(unittest.TestCase):
    def test_area(self):
        result = area(3, 4)
        self.assertEqual(result, 12)

    def test_perimeter(self):
        self.assertEqual(perimeter(3, 4), 14)
";

fn tree(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::Builder::new().prefix("my project").tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
    folder
}

fn shapes(source: &str) -> TempDir {
    tree(&[("shapes.py", source.as_bytes()), ("test_shapes.py", SHAPE_TESTS.as_bytes())])
}

fn options() -> Options {
    let supervisor = Some(env!("CARGO_BIN_EXE_restitch").into());
    Options { supervisor, timeout: Some(Duration::from_secs(2)), ..Options::default() }
}

fn open(folder: &Path, file: &str, command: &[&str], options: &Options) -> Project {
    let editable = Editable::read(folder, &[PathBuf::from(file)]).unwrap();
    Project::open(editable, command.iter().map(Into::into).collect(), options, &Default::default())
        .unwrap()
}
