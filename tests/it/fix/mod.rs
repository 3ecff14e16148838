//! `fix`: the loop with a scripted model on real projects, and the command around it.

mod command;
mod search;
mod verdicts;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use restitch::internals::project::{Editable, Project};
use restitch::internals::repair::{Method, Prompts, Strategy};
use restitch::internals::run::{Crew, Event, Findings, repair_one};
use restitch::internals::sandbox::Options;
use restitch::{Generator, Request};
use tempfile::TempDir;

use crate::scripted::Scripted;
use crate::support::{sandbox_options, tree};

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

fn shapes(source: &str) -> TempDir {
    tree(&[("shapes.py", source.as_bytes()), ("test_shapes.py", SHAPE_TESTS.as_bytes())])
}

fn options() -> Options {
    Options { timeout: Some(Duration::from_secs(2)), ..sandbox_options() }
}

fn open(folder: &Path, file: &str, command: &[&str], options: &Options) -> Arc<Project> {
    let editable = Editable::read(folder, &[PathBuf::from(file)]).unwrap();
    Arc::new(
        Project::open(
            editable,
            command.iter().map(Into::into).collect(),
            options,
            &Default::default(),
        )
        .unwrap(),
    )
}

struct Played {
    findings: Findings,
    requests: Vec<Request>,
    /// How many rewrites were tested, or refused untested.
    judged: usize,
}

/// Repairs `project` with `script` writing what follows each rewrite's prefix.
fn play(project: &Arc<Project>, budget: usize, script: &dyn Fn(&Request) -> String) -> Played {
    let script = |request: &Request| {
        if request.reply_prefix.is_empty() { "A slip.".into() } else { script(request) }
    };
    let (mut model, prompts) = (Scripted::new(&script), Prompts::load("default").unwrap());
    let method = Method { budget: Some(budget), width: 6, ..Method::new(Strategy::Adaptive) };
    let crew = Crew {
        model: &mut model,
        second_model: None,
        method: &method,
        prompts: &prompts,
        jobs: 2,
        eager: true,
    };
    let mut judged = 0;
    let findings = repair_one(crew, "fix", project.clone(), &Default::default(), &mut |event| {
        if let Event::Settled { entry, repeat: false, grades: Some(_) } = event {
            judged += usize::from(entry.attempt.written.is_some());
        }
        Ok(())
    });
    let findings = findings.unwrap();
    assert_eq!(findings.cost.computed_tokens, model.cost().computed_tokens);
    Played { findings, requests: model.requests, judged }
}
