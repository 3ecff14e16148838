//! Compares a run's tests with those of the baseline, to find which were fixed and which were
//! broken. Tests are matched by their ids.

use std::collections::{BTreeMap, BTreeSet};

use crate::problem::Progress;
use crate::testing::results::{Results, TestOutcome, TestResult};
use crate::text::regex;

/// What the tests did on the code as given.
pub struct BaselineResults {
    /// The ids of the tests that ran, all of which must pass.
    pub required: BTreeSet<String>,
    /// The ids of everything that failed.
    pub failed: BTreeSet<String>,
    /// The ids in `failed` that are files which did not load, or classes which could not be set up.
    pub unloaded: BTreeSet<String>,
    /// Every id in order, and whether it was a test that ran.
    all: Vec<(String, bool)>,
    /// The runner may have stopped before it came to some tests.
    stopped_early: bool,
}

impl BaselineResults {
    /// `may_stop_early` says that the command stops at a failure, and that we cannot prevent it.
    pub fn of(results: &Results, may_stop_early: bool) -> Self {
        let has_run = |test: &TestResult| test.is_test && test.outcome != TestOutcome::Skipped;
        Self {
            required: results.ids(has_run),
            failed: results.failed(),
            unloaded: results.ids(|it| !it.is_test && it.outcome == TestOutcome::Failed),
            all: results.tests.iter().map(|it| (it.id.clone(), has_run(it))).collect(),
            stopped_early: may_stop_early,
        }
    }

    /// The tests of `results` whose ids the code as given did not report.
    pub fn new_tests<'a>(&self, results: &'a Results) -> Vec<&'a TestResult> {
        let known = BTreeSet::from_iter(self.all.iter().map(|it| &it.0));
        results.tests.iter().filter(|it| !known.contains(&it.id)).collect()
    }

    /// The outcome of each test, under the id that it had in the baseline.
    ///
    /// An id may contain a value from the code under test, as a parameter or in a title, so a patch
    /// can change it. Within a [`family`], new ids replace the missing ones if there are at least
    /// as many of them.
    fn outcomes<'a>(&'a self, results: &'a Results) -> BTreeMap<&'a str, TestOutcome> {
        let mut outcomes =
            BTreeMap::from_iter(results.tests.iter().map(|it| (&*it.id, it.outcome)));
        let mut families = BTreeMap::<_, (Vec<&str>, Vec<&TestResult>)>::new();
        for (id, _) in
            self.all.iter().filter(|(id, has_run)| *has_run && !outcomes.contains_key(&**id))
        {
            families.entry(family(id)).or_default().0.push(id);
        }
        for test in self.new_tests(results).into_iter().filter(|it| it.is_test) {
            families.entry(family(&test.id)).or_default().1.push(test);
        }
        for (gone, new) in families.into_values().filter(|(gone, new)| gone.len() <= new.len()) {
            for (id, test) in gone.into_iter().zip(new) {
                outcomes.remove(&*test.id);
                outcomes.insert(id, test.outcome);
            }
        }
        outcomes
    }

    pub fn progress(&self, results: &Results) -> Progress {
        let outcomes = self.outcomes(results);
        let with = |outcome| {
            let ids = outcomes.iter().filter(|(_, it)| **it == outcome);
            BTreeSet::from_iter(ids.map(|(id, _)| (*id).to_owned()))
        };
        let passed = with(TestOutcome::Passed);
        let failed = with(TestOutcome::Failed);
        let broken = &(&self.required - &self.failed) - &passed;
        let mut fixed = &self.failed & &passed;
        let new_passes = &(&passed - &self.required) - &self.failed;
        // Nothing says whether these would have passed on the code as given.
        let mut unknown_failures = &(&failed - &self.required) - &self.failed;

        let loaded =
            Vec::from_iter(self.unloaded.iter().filter(|it| !outcomes.contains_key(it.as_str())));
        let new_failures = unknown_failures.clone();
        for &part in &loaded {
            let is_own = |id: &&String| lies_in(id, part);
            // Some runners' ids do not name their file. Those tests may be of any part that now
            // loads.
            let may_be_own = |id: &&String| is_own(id) || loaded.iter().all(|it| !lies_in(id, it));
            let gained = Vec::from_iter(new_passes.iter().filter(may_be_own));
            if new_failures.iter().any(|id| may_be_own(&id)) {
                fixed.extend(gained.into_iter().cloned());
            } else if !gained.is_empty() || passed.iter().any(|id| is_own(&id)) {
                fixed.insert(part.clone());
            }
            unknown_failures.retain(|id| !is_own(&id));
        }
        let stopped_early = (self.stopped_early || results.stopped_early) && !failed.is_empty();
        let may_hide_breaks = stopped_early || !unknown_failures.is_empty();
        Progress { still_failing: &failed - &broken, fixed, broken, may_hide_breaks }
    }

    /// A test that had to pass, and was skipped or never ran.
    pub fn first_missing<'a>(&'a self, results: &'a Results) -> Option<&'a String> {
        let outcomes = self.outcomes(results);
        let is = |id: &String, outcome| outcomes.get(id.as_str()) == Some(&outcome);
        let unpassed = self.required.iter().filter(|id| !is(id, TestOutcome::Passed));
        unpassed.chain(self.failed.iter().filter(|id| is(id, TestOutcome::Skipped))).next()
    }
}

/// The part of an id that generated tests share. It leaves out their parameters or their own
/// titles.
fn family(id: &str) -> &str {
    let start =
        regex!(r"^([^\s\[]+::\w+)[\[(]|^((?:Test|Example|Fuzz)\w*)/|^(.*)::|^(\S+)\.\w*[_ ]");
    let found = start.captures(id).and_then(|it| it.iter().skip(1).flatten().next());
    found.map_or("", |it| it.as_str())
}

/// Whether a test belongs to a `part` that failed as a whole: a file, a module or a class.
fn lies_in(id: &str, part: &str) -> bool {
    let named = regex!(r"^unittest\.loader\._FailedTest\.(.+)$|^(?:setUp|tearDown)\w+ \((.+)\)$");
    let scope = named.captures(part).map_or(part, |it| it.extract::<1>().1[0]);
    let is_whole = |(at, _): (usize, &str)| {
        (at == 0 || id[..at].ends_with('.')) && id[at + scope.len()..].starts_with([':', '.', '/'])
    };
    id.match_indices(scope).any(is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An id ends with `!` if it failed, `?` if it was skipped, and `!!` if it did not load.
    fn results(ids: &str) -> Results {
        let test = |id: &str| TestResult {
            id: id.trim_end_matches(['!', '?']).into(),
            is_test: !id.ends_with("!!"),
            outcome: match id.chars().last() {
                Some('!') => TestOutcome::Failed,
                Some('?') => TestOutcome::Skipped,
                _ => TestOutcome::Passed,
            },
            ..TestResult::default()
        };
        Results { tests: ids.split(", ").map(test).collect(), ..Results::default() }
    }

    /// What is fixed, what is broken, and whether more may be.
    fn compare(before: &str, after: &str) -> String {
        let it = BaselineResults::of(&results(before), false).progress(&results(after));
        let [fixed, broken] = [it.fixed, it.broken].map(|it| Vec::from_iter(it).join(" "));
        format!("{fixed}|{broken}|{}", it.may_hide_breaks)
    }

    #[test]
    fn an_id_may_change_with_its_parameters_but_no_case_may_go() {
        for (old, new) in [
            ("t.py::a[cm-0.1]", "t.py::a[cm-0.01]"),
            ("TestA/0.1", "TestA/0.01"),
            ("a.test.js::units::cm is 0.1", "a.test.js::units::cm is 0.01"),
            ("t.T.test_a_0_1", "t.T.test_a_0_01"),
        ] {
            assert_eq!(compare(&format!("{old}, b!"), &format!("{new}, b")), "b||false");
            assert_eq!(compare(&format!("{old}!"), new), format!("{old}||false"));
            assert_eq!(
                compare(&format!("{old}, b!"), &format!("{new}!, b")),
                format!("b|{old}|false")
            );
        }
        assert_eq!(compare("t::a[1], t::a[2], b!", "t::a[3], b"), "b|t::a[1] t::a[2]|false");
        assert_eq!(compare("t::a[1], b!", "t::c[1], b"), "b|t::a[1]|false");
    }

    #[test]
    fn a_part_that_did_not_load_is_fixed_only_if_its_own_tests_pass() {
        assert_eq!(compare("t.py!!", "t.py::a, t.py::b"), "t.py||false");
        assert_eq!(compare("t.py!!", "t.py::a, t.py::b!"), "t.py::a||false");
        assert_eq!(compare("t.py!!, u.py!!", "u.py::a"), "u.py||false");
        assert_eq!(
            compare("unittest.loader._FailedTest.t!!", "p.t.T.a, p.t.T.b!"),
            "p.t.T.a||false"
        );
        assert_eq!(compare("t.js!!", "adds, takes!"), "adds||true");
        assert_eq!(compare("t.T.a, tearDownClass (t.T)!!", "t.T.a"), "tearDownClass (t.T)||false");
    }

    #[test]
    fn a_failure_that_the_code_as_given_never_reached_may_be_a_break() {
        assert_eq!(compare("a!", "a, b!"), "a||true");
        assert_eq!(compare("a!, b?", "a, b!"), "a||true");
        assert_eq!(compare("a!, b!", "a, b!"), "a||false");
    }
}
