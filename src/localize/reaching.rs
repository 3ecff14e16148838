//! Finds the tests that reach the code which a patch changes.

use std::collections::HashSet;

use super::Localizer;
use super::calls::Node;
use crate::patch::Patch;
use crate::testing::results::{TestResult, bare_name};

impl Localizer {
    /// Returns those of `tests` that run a function which `patch` changes. Traced tests come first,
    /// and the quickest of them first. For any other test, the call graph decides.
    pub fn tests_reaching<'a>(
        &self,
        patch: &Patch,
        tests: impl Iterator<Item = &'a TestResult>,
    ) -> Vec<&'a TestResult> {
        let changed = self.touched_functions(patch);
        let is_traced_in = |test: &TestResult, &node: &Node| {
            let file = &self.index.0[node.0];
            let body = file.lines_of(&self.index.function(node).range);
            test.lines.get(&file.path).is_some_and(|it| it.iter().any(|line| body.contains(line)))
        };
        let (mut traced, mut others): (Vec<_>, Vec<_>) = tests.partition(|it| !it.lines.is_empty());
        traced.retain(|test| changed.iter().any(|node| is_traced_in(test, node)));
        traced.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));

        let names = HashSet::<_>::from_iter(others.iter().map(|it| bare_name(&it.id)));
        let name = |node| self.index.function(node).name.as_str();
        let candidates = self.index.nodes().filter(|&it| names.contains(name(it)));
        let reaches = |&it: &Node| self.calls.reach([it]).keys().any(|it| changed.contains(it));
        let callers = HashSet::<_>::from_iter(candidates.filter(reaches).map(name));
        others.retain(|it| callers.contains(bare_name(&it.id)));
        [traced, others].concat()
    }

    /// A change outside every function counts as a change to all the functions of its file.
    fn touched_functions(&self, patch: &Patch) -> HashSet<Node> {
        let mut changed = HashSet::new();
        for (path, line) in patch.changed_lines() {
            let Some(position) = self.index.position(&path) else { continue };
            let file = &self.index.0[position];
            let around = file.outline.around(file.offset(line));
            let functions = around.map_or(0..file.outline.functions.len(), |it| it..it + 1);
            changed.extend(functions.map(|it| (position, it)));
        }
        changed
    }
}
