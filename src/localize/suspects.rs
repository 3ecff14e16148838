//! Which parts of a project a failure points at.
//!
//! A failed assertion's traceback shows only the test. So the main evidence is a spectrum: code is
//! suspect if the failing tests run it and the passing ones do not. Coverage says what they run,
//! and the call graph stands in where there is none. Frames, compiler errors, the tests' names,
//! uncommitted changes and the user's own word add to that.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use bstr::ByteSlice;

use super::Localizer;
use super::calls::Node;
use super::coverage::{Ran, Spectrum};
use super::targets::Point;
use crate::problem::{Frame, Outcome, Trail, Verdict};
use crate::source::Grammar;
use crate::source::extract::words;
use crate::testing::results::bare_name;
use crate::workspace::source_file::File;

/// What the innermost frame of every failure adds, beside a spectrum's score of at most 1.
const INNERMOST: f64 = 0.8;
const OUTER: f64 = 0.15;
/// What any editable function starts with.
const UNREACHED: f64 = 0.005;
/// How many times likelier code is for an uncommitted change in it, or for its name in the hint.
const CHANGED: f64 = 3.0;
const HINTED: f64 = 3.0;
/// Code that the user points at scores this many times the best of the rest.
const POINTED: f64 = 4.0;
/// What is left to the call graph where there is coverage, which misses code that ran only once.
const BY_NAME: f64 = 0.25;
/// The share of its likeliest user's score that a definition gets.
const USED: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spot {
    /// By its number in the outline of the file as given.
    Function(usize),
    Definition(usize),
    /// From 1.
    Line(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Suspicion {
    /// The likeliest suspect has 1.
    pub weight: f64,
    pub reasons: Vec<String>,
    /// Lines that something singles out, and how many times likelier each is for it.
    pub marks: Vec<(usize, f64)>,
}

/// A file of the index, and a part of it.
pub type Suspect = (usize, Spot);
type Scores = BTreeMap<Suspect, Suspicion>;

impl Suspicion {
    fn because(&mut self, reason: &str, mark: Option<(usize, f64)>) -> &mut f64 {
        self.reasons.extend(self.reasons.iter().all(|it| it != reason).then(|| reason.into()));
        self.marks.extend(mark.filter(|mark| !self.marks.contains(mark)));
        &mut self.weight
    }
}

/// The file and first new line of each hunk of `git diff`.
pub fn changed_lines(diff: &str) -> Vec<(String, usize)> {
    let (mut file, mut lines) = ("", Vec::new());
    for line in diff.lines() {
        file = line.strip_prefix("+++ ").map_or(file, str::trim_end);
        let start = line
            .strip_prefix("@@ ")
            .and_then(|hunk| hunk.split('+').nth(1)?.split([',', ' ']).next()?.parse().ok());
        lines.extend(start.map(|start| (file.into(), start)));
    }
    lines
}

impl Localizer {
    /// The tests that the runner names, and those that its tracebacks go through.
    pub fn failing_tests(&self, trail: &Trail) -> Vec<Node> {
        let index = &self.index;
        let in_frame = |frame: &Frame| {
            let file = index.resolve(&frame.file)?;
            Some((file, index.0[file].outline.around(index.0[file].offset(frame.line))?))
                .filter(|&node| index.function(node).is_test)
        };
        let mut tests: Vec<_> =
            trail.stacks.iter().filter_map(|frames| frames.iter().find_map(in_frame)).collect();
        for name in trail.failed.iter().take(200) {
            let namesakes: Vec<_> = index
                .nodes()
                .filter(|&node| index.function(node).name == bare_name(name))
                .collect();
            let fit = |node: &Node| {
                let (function, stem) =
                    (index.function(*node), index.0[node.0].path.file_stem().unwrap_or_default());
                let is_in_class = function.class.as_ref().is_some_and(|class| name.contains(class));
                (
                    function.is_test,
                    is_in_class,
                    tests.contains(node),
                    name.contains(&*stem.to_string_lossy()),
                )
            };
            let best = namesakes.iter().map(fit).max();
            tests.extend(Vec::from_iter(namesakes.iter().filter(|node| Some(fit(node)) == best)));
        }
        let mut known = HashSet::new();
        tests.retain(|test| known.insert(*test));
        tests
    }

    /// Likeliest first. `changed` holds the files that differ from the index's.
    pub fn suspects(
        &self,
        failure: &Verdict,
        spectrum: Option<&Spectrum>,
        changed: &HashMap<usize, File>,
        most: usize,
    ) -> Vec<(Suspect, Suspicion)> {
        let mut scores = self.functions(failure, spectrum);
        self.add_frames(&mut scores, failure, changed);
        self.add_definitions(&mut scores, failure);
        self.add_plain_files(&mut scores, failure);
        self.add_users_word(&mut scores);

        let mut suspects = Vec::from_iter(scores);
        suspects.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
        suspects.truncate(most);
        let top = suspects.first().map_or(1.0, |(_, it)| it.weight);
        // Squared, because scores rank far better than they predict.
        suspects.iter_mut().for_each(|(_, it)| it.weight = (it.weight / top).powi(2));
        suspects
    }

    /// What holds a line of `now`, a version of one of the index's files, if that may be edited.
    fn spot(&self, file: usize, now: &File, line: usize) -> Option<Suspect> {
        let (given, outline, start) = (&self.index.0[file], &now.outline, now.offset(line));
        let function =
            outline.around(start).filter(|&at| outline.is_tested_code(&outline.functions[at]));
        let function = function.and_then(|at| counterpart(now, at, given)).map(Spot::Function);
        let definition = || {
            let name = &outline.definitions.iter().find(|it| it.range.contains(&start))?.name;
            given.outline.definitions.iter().position(|it| it.name == *name).map(Spot::Definition)
        };
        let definition = definition().filter(|_| !outline.has_syntax_error);
        let is_in_test =
            outline.tests.iter().any(|test| test.contains(&now.offset(line + 1).saturating_sub(2)));
        (given.is_editable && !is_in_test)
            .then(|| (file, function.or(definition).unwrap_or(Spot::Line(line))))
    }

    /// Ochiai's score for each editable function, times what its length and name make likely.
    fn functions(&self, failure: &Verdict, spectrum: Option<&Spectrum>) -> Scores {
        let (index, tests) = (&self.index, self.failing_tests(&failure.trail));
        let mut reaches: Vec<_> = tests.iter().map(|&test| self.calls.reach([test])).collect();
        if reaches.is_empty() {
            let said: HashSet<_> = words(&failure.message).collect();
            let named =
                index.nodes().filter(|&node| said.contains(index.function(node).name.as_str()));
            reaches.push(self.calls.reach(named));
        }
        let titles: Vec<_> = tests
            .iter()
            .map(|&test| index.function(test))
            .map(|it| letters(&format!("{} {}", it.class.as_deref().unwrap_or(""), it.name)))
            .collect();
        let suspect = |node: Node| {
            let (file, function, mut it) =
                (&index.0[node.0], index.function(node), Suspicion::default());
            let (failing, count): (f64, _) =
                (reaches.iter().filter_map(|reach| reach.get(&node)).sum(), reaches.len() as f64);
            let all = self.exposure.get(&node).map_or(0.0, |all| *all).max(failing);
            let by_name = if failing > 0.0 { failing / (count * all).sqrt() } else { 0.0 };
            let ochiai = match spectrum.map(|spectrum| best_line(spectrum, file, node.1)) {
                Some(Some(ran)) => {
                    let others = format!("{:.0} passing", ran.passing);
                    let share =
                        if ran.failing > 0.99 { "every failing test" } else { "a failing test" };
                    it.because(&format!("run by {share} and {others}"), None);
                    // One bug is likelier than two, and every failing test would run that one.
                    (ran.score + BY_NAME * by_name * ran.failing) * ran.failing.sqrt()
                }
                known if by_name > 0.0 => {
                    it.because("a failing test may call it", None);
                    by_name * if known.is_some() { BY_NAME * BY_NAME } else { 1.0 }
                }
                _ => 0.0,
            };
            let name = letters(&function.name);
            let named =
                titles.iter().filter(|title| name.len() > 2 && title.contains(&name)).count()
                    as f64
                    / count;
            if named > 0.0 {
                it.because("a failing test is named after it", None);
            }
            let body = &file.text()[function.head_end.min(function.range.end)..function.range.end];
            let length = (body.lines().count().clamp(1, 30) as f64 / 30.0).powf(0.25);
            it.weight = (UNREACHED + ochiai + 0.05 * named) * (1.0 + named) * length;
            ((node.0, Spot::Function(node.1)), it)
        };
        let is_editable = |node: &Node| {
            let file = &index.0[node.0];
            file.is_editable && file.outline.is_tested_code(index.function(*node))
        };
        index.nodes().filter(is_editable).map(suspect).collect()
    }

    fn add_frames(&self, scores: &mut Scores, failure: &Verdict, changed: &HashMap<usize, File>) {
        let (stacks, is_unparsed) =
            (&failure.trail.stacks, failure.outcome == Outcome::SyntaxError);
        for frames in stacks {
            let mut seen = HashSet::new();
            let suspects = frames.iter().filter(|frame| seen.insert(*frame)).filter_map(|frame| {
                let file = self.index.resolve(&frame.file)?;
                let now = changed.get(&file).unwrap_or(&self.index.0[file]);
                Some((self.spot(file, now, frame.line)?, frame.line))
            });
            for (depth, (suspect, line)) in suspects.enumerate() {
                let (reason, score) = match depth {
                    0 if is_unparsed => ("the compiler points at it", 10.0 * INNERMOST),
                    0 => ("the traceback ends in it", INNERMOST),
                    _ => (
                        "the traceback goes through it",
                        OUTER * if is_unparsed { 10.0 } else { 1.0 },
                    ),
                };
                *scores.entry(suspect).or_default().because(reason, Some((line, 2.0))) +=
                    score / stacks.len() as f64;
            }
        }
    }

    /// A constant runs once, before any test. It is suspect through the code that uses it.
    fn add_definitions(&self, scores: &mut Scores, failure: &Verdict) {
        let mut users = HashMap::<&str, (f64, &str)>::new();
        let suspects = scores.iter().filter_map(|(&(file, spot), it)| match spot {
            Spot::Function(at) => Some((self.index.function((file, at)), it.weight)),
            _ => None,
        });
        // A test that reads a constant itself is as good a witness as code that only it runs.
        let top = scores.values().map(|it| it.weight).fold(UNREACHED, f64::max);
        let tests = self
            .failing_tests(&failure.trail)
            .into_iter()
            .map(|it| (self.index.function(it), top / 2.0));
        for (function, weight) in suspects.chain(tests) {
            for name in function.uses.keys() {
                let best = users.entry(name).or_default();
                *best = if weight > best.0 { (weight, &function.name) } else { *best };
            }
        }
        for (file, it) in self.index.0.iter().enumerate().filter(|(_, it)| it.is_editable) {
            // Later definitions are made of earlier ones, so suspicion flows up the file.
            for (at, definition) in it.outline.definitions.iter().enumerate().rev() {
                let Some(&(weight, user)) = users.get(definition.name.as_str()) else { continue };
                if it.outline.tests.iter().any(|test| test.contains(&definition.range.start)) {
                    continue;
                }
                let suspect = scores.entry((file, Spot::Definition(at))).or_default();
                *suspect.because(&format!("`{user}` uses it"), None) += USED * weight;
                for name in &definition.uses {
                    users.entry(name).or_insert((USED * weight, &definition.name));
                }
            }
        }
    }

    /// A file with no functions is suspect where it has most in common with the failure.
    fn add_plain_files(&self, scores: &mut Scores, failure: &Verdict) {
        let said: HashSet<_> = words(&failure.message).collect();
        let shared = |line: &[u8]| {
            words(&line.to_str_lossy())
                .filter(|word| said.contains(word))
                .map(str::len)
                .sum::<usize>()
        };
        let files = self.index.0.iter().enumerate();
        for (file, it) in files.filter(|(_, it)| it.is_editable && it.outline.functions.is_empty())
        {
            let closest = (1..)
                .zip(it.text().lines())
                .min_by_key(|(_, line)| std::cmp::Reverse(shared(line)));
            let weight = if Grammar::of(&it.path).is_some() { UNREACHED / 2.0 } else { OUTER };
            let spot = Spot::Line(closest.map_or(1, |(line, _)| line));
            scores.entry((file, spot)).or_insert(Suspicion { weight, ..Suspicion::default() });
        }
    }

    /// What the user has changed, named in the hint, or pointed at.
    fn add_users_word(&self, scores: &mut Scores) {
        let (index, mut changed) = (&self.index, BTreeSet::new());
        for &(file, line) in &self.changes {
            let Some(suspect) = self.spot(file, &index.0[file], line) else { continue };
            let weight = scores
                .entry(suspect)
                .or_default()
                .because("it has uncommitted changes", Some((line, CHANGED)));
            if changed.insert(suspect) {
                *weight = CHANGED * (*weight + 2.0 * UNREACHED);
            }
        }
        let top = |scores: &Scores| scores.values().map(|it| it.weight).fold(UNREACHED, f64::max);
        let (hinted, best): (HashSet<_>, _) = (words(&self.hint).collect(), top(scores));
        for (&(file, spot), it) in scores.iter_mut() {
            let name = match spot {
                Spot::Function(at) => &index.function((file, at)).name,
                Spot::Definition(at) => &index.0[file].outline.definitions[at].name,
                Spot::Line(_) => continue,
            };
            if hinted.contains(name.as_str()) {
                // A plain word in a sentence may be a function's name by chance.
                let is_code = !name.chars().all(char::is_lowercase)
                    || [format!("`{name}"), format!("{name}(")]
                        .iter()
                        .any(|it| self.hint.contains(it));
                let weight = it.because("the hint names it", None);
                *weight = HINTED * (*weight + best * if is_code { 0.5 } else { 0.1 });
            }
        }
        let best = top(scores);
        for Point { path, line, is_exact } in &self.points {
            let suspect =
                index.position(path).and_then(|file| self.spot(file, &index.0[file], *line));
            let Some(suspect) = suspect else { continue };
            let it = scores.entry(suspect).or_default();
            *it.because("you pointed at it", is_exact.then_some((*line, 30.0))) += POINTED * best;
        }
    }
}

/// The lines of a function that run when it is called, without those of the functions listed in it.
pub fn own_lines(file: &File, at: usize) -> impl Iterator<Item = usize> {
    let (function, all) = (&file.outline.functions[at], &file.outline.functions[at + 1..]);
    let inner = all.iter().take_while(|it| it.range.start < function.range.end);
    let inner: Vec<Range<usize>> = inner.map(|it| file.lines_of(&it.range)).collect();
    let Range { start, end } = file.lines_of(&function.range);
    (start..end).filter(move |line| !inner.iter().any(|it| it.contains(line)))
}

/// The most suspect line of a function, if a failing test ran any.
fn best_line(spectrum: &Spectrum, file: &File, at: usize) -> Option<Ran> {
    let lines = spectrum.get(&file.path)?;
    // Its first line also runs when it is defined, unless that is all there is of it.
    let own: Vec<_> = own_lines(file, at).collect();
    let body = &own[usize::from(own.len() > 1)..];
    body.iter()
        .filter_map(|line| lines.get(line))
        .max_by(|a, b| a.score.total_cmp(&b.score))
        .copied()
}

/// The function of `to` that is number `at` in `from`, another version of the same file.
pub fn counterpart(from: &File, at: usize, to: &File) -> Option<usize> {
    let wanted = &from.outline.functions[at];
    let namesakes = |file: &File| {
        Vec::from_iter(
            (0..)
                .zip(&file.outline.functions)
                .filter(|(_, it)| (&it.name, &it.class) == (&wanted.name, &wanted.class))
                .map(|(at, _)| at),
        )
    };
    namesakes(to).get(namesakes(from).iter().position(|&it| it == at)?).copied()
}

/// A name as it would stand in a test's, whatever the case style of either.
fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
