//! Scores the code that runs once and whose result is kept: constants, the functions that build
//! them as a module loads, and cached functions.
//!
//! Coverage credits such code to the first test that needed it, or to no test. So it takes its
//! score from the suspects that use its result.

use std::collections::{BTreeSet, HashMap};

use super::Localizer;
use super::calls::Node;
use super::coverage::Spectrum;
use super::suspects::{CodeUnit, Scores, body_lines, coverage_of};
use crate::source::Language;
use crate::source::extract::words;
use crate::text::regex;
use crate::workspace::imports::module_name;
use crate::workspace::source_file::SourceFile;

/// The definitions that a function uses get this share of its score.
const USED: f64 = 0.5;
/// A function gets this share of a suspect's score if the suspect is known to use its kept result.
const KEPT: f64 = 0.9;
/// If the failing tests ran no function, what they use must still beat the functions that they
/// have nothing to do with.
const LEAST_TEST_WEIGHT: f64 = 0.05;

/// A function that is called as a module loads.
pub(super) struct LoadTimeCall {
    callee: Node,
    /// The definitions whose values it may compute or change.
    definitions: BTreeSet<String>,
    /// The share of their score that it gets.
    share: f64,
}

/// The score that a failing test passes on to what it uses, which is that of the best suspect.
fn test_weight(scores: &Scores) -> f64 {
    scores.values().map(|it| it.weight).fold(LEAST_TEST_WEIGHT, f64::max)
}

/// Whether some code seems to keep a function's result.
fn mentions_cache(code: &str) -> bool {
    regex!(r"(?i)cache|memo|lazy|once|singleton").is_match(code)
}

impl Localizer {
    pub(super) fn load_time_calls(&self) -> Vec<LoadTimeCall> {
        let files = self.index.0.iter().filter(|it| it.is_editable);
        files.flat_map(|it| [self.initializers(it), self.statement_calls(it)]).flatten().collect()
    }

    /// The functions that the values of a file's definitions call.
    fn initializers(&self, file: &SourceFile) -> Vec<LoadTimeCall> {
        let mut calls = Vec::new();
        for definition in &file.outline.definitions {
            let code = &file.bare_code()[definition.range.clone()];
            let called = regex!(r"(?:(\w+)(?:\.|::))?(\w+)\(").captures_iter(code);
            let mut names = BTreeSet::from_iter(called.filter_map(|it| {
                Some((it.get(1).map(|owner| owner.as_str()), it.get(2)?.as_str()))
            }));
            // A function may also be handed to the cache, as in `memoize(build)`.
            if mentions_cache(code) {
                let handed = regex!(r"\((\w+)[,)]").captures_iter(code).filter_map(|it| it.get(1));
                names.extend(handed.map(|it| (None, it.as_str())));
            }
            for (owner, name) in names {
                let mut callees = self.calls.called_by_name(name);
                // `re.compile(...)` does not call the project's own `compile`.
                callees.retain(|&node| {
                    owner.is_none_or(|owner| {
                        self.index.function(node).class.as_deref() == Some(owner)
                            || module_name(&self.index.0[node.0].path) == owner
                    })
                });
                calls.extend(callees.iter().map(|&callee| LoadTimeCall {
                    callee,
                    definitions: [definition.name.clone()].into(),
                    share: KEPT / (callees.len() as f64).sqrt(),
                }));
            }
        }
        calls
    }

    /// The functions that are called while a module loads, by its top-level statements or decorators.
    /// Such a function may fill a global collection that it refers to or receives as an argument.
    fn statement_calls(&self, file: &SourceFile) -> Vec<LoadTimeCall> {
        if !Language::of(&file.path).is_some_and(|it| it == Language::Python || it.is_script()) {
            return Vec::new();
        }
        let code = file.code_at_start();
        let mut calls = Vec::new();
        for found in
            regex!(r"(?m)^[ \t]*(?:@(?:\w+\.)*(\w+)|(?:\w+\.)*(\w+)\().*").captures_iter(&code)
        {
            let Some(name) = found.get(1).or(found.get(2)) else { continue };
            if name.as_str() == "main" || file.outline.around(name.start()).is_some() {
                continue;
            }
            for callee in self.calls.called_by_name(name.as_str()) {
                let uses = self.index.function(callee).uses.keys().map(String::as_str);
                let definitions = words(&found[0]).chain(uses).map(Into::into).collect();
                calls.push(LoadTimeCall { callee, definitions, share: USED });
            }
        }
        calls
    }

    /// `tests` are the failing tests.
    pub(super) fn add_computed_once(
        &self,
        scores: &mut Scores,
        tests: &[Node],
        spectrum: Option<&Spectrum>,
    ) {
        if let Some(spectrum) = spectrum {
            self.add_cached_functions(scores, tests, spectrum);
        }
        self.add_definitions(scores, tests);
        self.add_load_time_calls(scores, spectrum);
        // The functions that have just been raised use constants of their own.
        self.add_definitions(scores, tests);
    }

    fn add_definitions(&self, scores: &mut Scores, tests: &[Node]) {
        let mut users = HashMap::<&str, (f64, &str)>::new();
        let suspects = scores.iter().filter_map(|(&(file, unit), it)| match unit {
            CodeUnit::Function(at) => Some((self.index.function((file, at)), it.weight)),
            _ => None,
        });
        // A failing test that reads a constant directly is evidence against that constant too.
        let top = test_weight(scores);
        let tests = tests.iter().map(|&it| (self.index.function(it), top / 2.0));
        let mut counts = HashMap::<&str, usize>::new();
        for definition in self.index.0.iter().flat_map(|it| &it.outline.definitions) {
            *counts.entry(&definition.name).or_default() += 1;
        }
        for (function, weight) in suspects.chain(tests) {
            // The definitions that one function uses split its share, or they would crowd out the
            // other functions. Scores are squared in the end, hence the root.
            let used: usize = function.uses.keys().filter_map(|name| counts.get(&**name)).sum();
            let weight = weight / (used.max(1) as f64).sqrt();
            for name in function.uses.keys() {
                let best = users.entry(name).or_default();
                *best = if weight > best.0 { (weight, &function.name) } else { *best };
            }
        }
        for (file, it) in self.index.0.iter().enumerate().filter(|(_, it)| it.is_editable) {
            // Later definitions are built from earlier ones, so scores are passed on from last to
            // first.
            for (at, definition) in it.outline.definitions.iter().enumerate().rev() {
                let names = [Some(definition.name.as_str()), it.component_name()];
                let user = names.into_iter().flatten().filter_map(|name| users.get(name));
                let Some(&(weight, user)) = user.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                    continue;
                };
                if it.outline.tests.iter().any(|test| test.contains(&definition.range.start)) {
                    continue;
                }
                let suspect = scores.entry((file, CodeUnit::Definition(at))).or_default();
                suspect.raise(USED * weight, &format!("`{user}` uses it"));
                for name in &definition.uses {
                    users.entry(name).or_insert((USED * weight, &definition.name));
                }
            }
        }
    }

    fn add_load_time_calls(&self, scores: &mut Scores, spectrum: Option<&Spectrum>) {
        let mut definitions = HashMap::<&str, f64>::new();
        for (&(file, unit), it) in scores.iter() {
            if let CodeUnit::Definition(at) = unit {
                let name = &self.index.0[file].outline.definitions[at].name;
                let best = definitions.entry(name).or_default();
                *best = best.max(it.weight);
            }
        }
        let mut results = Vec::new();
        for call in &self.load_time_calls {
            let built = call.definitions.iter().filter_map(|it| definitions.get_key_value(&**it));
            results.extend(built.max_by(|a, b| a.1.total_cmp(b.1)).map(|(name, weight)| {
                (call.callee, call.share * weight, format!("it helps to build `{name}`"))
            }));
        }
        self.raise_with_callees(scores, results, spectrum);
    }

    /// Raises the functions that the failing tests' code calls, but that those tests did not run.
    fn add_cached_functions(&self, scores: &mut Scores, tests: &[Node], spectrum: &Spectrum) {
        let has_run = |node: Node| coverage_of(spectrum, &self.index.0[node.0], node.1).is_some();
        let suspects = scores.iter().filter_map(|(&(file, unit), it)| match unit {
            CodeUnit::Function(at) if has_run((file, at)) => Some(((file, at), it.weight)),
            _ => None,
        });
        let top = test_weight(scores);
        let mut results = Vec::new();
        for (caller, weight) in suspects.chain(tests.iter().map(|&test| (test, top))) {
            let name = &self.index.function(caller).name;
            for &(callee, likelihood) in self.calls.callees(caller) {
                let share = if has_run(callee) { 0.0 } else { self.cached_share(callee) };
                let reason = format!("`{name}` may use its result from an earlier test");
                results.push((callee, share * likelihood * weight, reason));
            }
        }
        self.raise_with_callees(scores, results, Some(spectrum));
    }

    /// The share of its caller's score for a function that the failing tests did not run. Without a
    /// decorator to say so, it is likelier to be cached the fewer tests ran it.
    fn cached_share(&self, node: Node) -> f64 {
        let file = &self.index.0[node.0];
        let function = self.index.function(node);
        if mentions_cache(&file.bare_code()[function.preamble_start..function.range.start]) {
            return KEPT;
        }
        let lines = body_lines(file, node.1);
        let passing = self.coverage.as_ref().map_or(0.0, |it| it.most_passing(&file.path, &lines));
        if passing > 0.0 { USED / passing.max(1.0) } else { 0.0 }
    }

    /// Raises each function to the weight beside it, and what it calls to a share of that. Those
    /// that a failing test ran keep the score that their coverage gave them.
    fn raise_with_callees(
        &self,
        scores: &mut Scores,
        mut results: Vec<(Node, f64, String)>,
        spectrum: Option<&Spectrum>,
    ) {
        results.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        results.dedup_by_key(|it| it.0);
        results.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (start, weight, reason) in results {
            let own = scores.get(&(start.0, CodeUnit::Function(start.1)));
            if own.is_none_or(|it| it.weight >= weight) {
                continue;
            }
            for ((file, at), likelihood) in self.calls.reach([start]) {
                let Some(it) = scores.get_mut(&(file, CodeUnit::Function(at))) else { continue };
                if likelihood * weight > it.weight
                    && spectrum
                        .is_none_or(|all| coverage_of(all, &self.index.0[file], at).is_none())
                {
                    it.raise(likelihood * weight, &reason);
                }
            }
        }
    }
}
