//! The first step of a repair: running the tests on the code as given, and reading the source files
//! that bear on the result.

use std::collections::BTreeSet;
use std::time::Instant;

use super::request::{Accepted, Order};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::localize::coverage::Coverage;
use crate::localize::index::Index;
use crate::localize::targets::{Places, Point};
use crate::localize::{suspects, test_code};
use crate::sandbox::Options;
use crate::source::Grammar;
use crate::testing::suite::{Run, Suite};
use crate::testing::{git, output};
use crate::validate::oracle::Standard;
use crate::workspace::roles;

/// The result of running the tests on the code as given, with the source that bears on it.
pub struct Baseline {
    pub(crate) suite: Suite,
    pub(crate) standard: Standard,
    pub(crate) run: Run,
    pub(super) coverage: Option<Coverage>,
    pub(super) order: Order,
    pub(crate) index: Index,
    pub(super) points: Vec<Point>,
    /// The file and line of each uncommitted change.
    pub(super) changes: Vec<(String, usize)>,
    pub(super) start: Instant,
}

impl Baseline {
    pub fn run(accepted: Accepted, options: &Options, cancel: &Cancel) -> Result<Self> {
        let (start, mut suite) =
            (Instant::now(), Suite::new(accepted.suite_config(), options, cancel)?);
        let Accepted { order, places: Places { files, folders, points }, .. } = accepted;
        let (standard, baseline, coverage) =
            Standard::learn(&suite, &order.only, order.is_fault_known, cancel)?;

        let (root, diff) =
            (suite.view.layout.root.clone(), git::uncommitted_changes(&suite, cancel));
        let named = Vec::from_iter(files.iter().map(|it| it.path.clone()));
        let mut changes = suspects::changed_lines(&diff);
        changes.retain(|(file, _)| {
            Grammar::of(file.as_ref()).is_some() || named.iter().any(|it| it == file)
        });
        let (failures, spectrum) = (
            baseline.failures(None),
            coverage.as_ref().and_then(|it| it.spectrum(&standard.wanted)),
        );
        let frames = output::frames(&failures);
        let ran =
            spectrum.iter().flat_map(|it| it.keys()).filter(|it| !roles::is_third_party(&root, it));
        let framed = frames.iter().flatten().map(|frame| frame.file.as_str());
        let changed = changes.iter().map(|(file, _)| file.as_str());
        let pointed =
            BTreeSet::from_iter(framed.chain(changed).chain(ran.filter_map(|it| it.to_str())));
        let clues = format!("{} {:?} {}", output::excerpt(&failures), standard.wanted, order.hint);
        let mut index = Index::gather(&suite, files, &folders, &Vec::from_iter(pointed), &clues)?;

        test_code::mark(&mut index, &suite, &baseline.results, &points);
        if let Some(file) = index.0.iter().find(|it| it.marks.is_test && named.contains(&it.path)) {
            return Err(file.refusal());
        }
        for file in index.0.iter().filter(|it| Grammar::of(&it.path).is_some()) {
            match file.marks.is_test {
                true => suite.guarded.insert(root.join(&file.path)),
                false => suite.guarded.remove(&root.join(&file.path)),
            };
        }
        Ok(Self { suite, standard, run: baseline, coverage, order, index, points, changes, start })
    }
}
