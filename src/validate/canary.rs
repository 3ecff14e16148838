//! Checks that the tests really run the code that a patch would change.
//!
//! The suspect files are replaced with text that does not parse. If the result stays the same, the
//! tests use some other copy of the code, and no patch could be verified.

use super::oracle::Oracle;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::sandbox::End;
use crate::source::Language;
use crate::testing::output;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::workspace::source_file::SourceFile;
use crate::workspace::view::Files;

const MARK: &str = "restitch_canary";

pub fn check(
    suite: &Suite,
    baseline: &TestRun,
    oracle: &Oracle,
    files: &[&SourceFile],
    cancel: &Cancel,
) -> Result<()> {
    let canary = |file: &&SourceFile| (file.path.clone(), Some(format!("{MARK} ) ( ;\n").into()));
    let broken: Files =
        files.iter().filter(|it| Language::of(&it.path).is_some()).map(canary).collect();
    let shown = |run: &TestRun| output::excerpt(&run.failures(None));
    let Some(first) = broken.keys().next() else { return Ok(()) };
    if shown(baseline).is_empty() || baseline.end == End::Timeout {
        return Ok(());
    }
    if let Some(words) = oracle.focused.as_ref().filter(|_| oracle.is_slow)
        && suite.run(words, &broken, oracle.cpu, cancel)?.says(MARK)
    {
        return Ok(());
    }
    let run = suite.run(&suite.command.words, &broken, oracle.cpu, cancel)?;
    // Addresses and times differ from run to run.
    let gist = |run: &TestRun| {
        (run.end, run.results.passed(), shown(run).replace(|c: char| c.is_ascii_hexdigit(), ""))
    };
    if gist(&run) != gist(baseline) {
        return Ok(());
    }
    let cause = match Language::of(first) {
        Some(Language::Python) => {
            "import an installed copy (install the project with `pip install -e`)"
        }
        Some(Language::Rust) => {
            "use a published version of the crate (depend on it by path), or run a binary that the command does not build"
        }
        Some(it) if it.is_script() => {
            "import a built or installed copy (put the build in the command, or link the package)"
        }
        _ => "run an earlier build (put the build in the command, as in sh -c 'make && make test')",
    };
    Err(Error::Environment(format!(
        "the tests do the same when {} is broken on purpose, so no patch could be verified. They may {cause}, or fail before they reach the code:\n{}",
        Vec::from_iter(broken.keys().map(|path| path.display().to_string())).join(" or "),
        shown(baseline)
    )))
}
