//! Turns a failure into the locations that a search may edit, and chooses the code that the model is
//! shown with them.

use std::collections::{BTreeMap, HashMap};

use super::calls::Node;
use super::coverage::{LineCoverage, Spectrum};
use super::suspects::{CodeUnit, Suspicion, counterpart, own_lines};
use super::{Localizer, locations};
use crate::patch::Patch;
use crate::problem::{FailureTrace, Listing, Location, Verdict};
use crate::source::{clip, indentation, origins};
use crate::workspace::source_file::SourceFile;

/// These limit the suspects that a search gets, that a ranker chooses from, and that are listed
/// when the fault is known.
const MOST_SUSPECTS: usize = 8;
const MOST_RANKED: usize = 64;
const MOST_LISTED: usize = 1000;
/// The most characters of a failing test that a prompt carries.
const TEST_SOURCE: usize = 600;
/// The weight of a line that no failing test ran, and of the line after one that did.
const UNRUN: f64 = 0.02;
const NEXT: f64 = 0.6;
/// The weight of a signature's lines, which few fixes change.
const HEAD: f64 = 0.08;
/// The most pieces of related code for a location, and the most lines in one.
const MOST_RELATED: usize = 3;
const RELATED_LINES: usize = 12;
/// The most bytes of its recent changes that are shown with a location.
const RELATED_DIFF: usize = 500;

impl Localizer {
    /// The files of the index that `program` changes.
    pub(super) fn changed(&self, program: &Patch) -> HashMap<usize, SourceFile> {
        let file = |(path, bytes): (std::path::PathBuf, Option<_>)| {
            Some((self.index.position(&path)?, self.index.file(&path)?.version(bytes?)))
        };
        program.files().into_iter().filter_map(file).collect()
    }

    /// The first of the failing tests that has been found in the source.
    pub fn failing_test(&self, trace: &FailureTrace) -> Option<Node> {
        let tests = self.failing_tests(trace);
        tests.into_iter().find(|&node| self.index.function(node).is_test)
    }

    /// Completes the oracle's verdict on `program` with what the source code tells.
    pub fn locate(&self, mut verdict: Verdict, program: &Patch) -> Verdict {
        if !verdict.passed() {
            self.place_errors(&mut verdict.trace.lines, program);
        }
        self.with_test_source(verdict)
    }

    /// Most runners show one line of a failing test, which often has neither the input nor the
    /// call. This adds the test's source, as much as there is room for before that line.
    fn with_test_source(&self, mut verdict: Verdict) -> Verdict {
        let index = &self.index;
        let trace = &verdict.trace;
        let Some(node) = self.failing_test(trace) else { return verdict };
        let file = &index.0[node.0];
        let range = &index.function(node).range;
        let source = file.excerpt(range.clone()).text();
        let within = file.lines_of(range);
        let mut frames = trace.stacks.iter().flatten();
        let failing =
            frames.find(|it| within.contains(&it.line) && index.resolve(&it.file) == Some(node.0));
        let mut lines: Vec<_> = source.lines().collect();
        if let Some(at) =
            failing.map(|frame| frame.line - within.start).filter(|&at| at > 0 && at < lines.len())
        {
            let goes_on = |line: &&&str| {
                indentation(line) > indentation(lines[at])
                    || line.trim_start().starts_with([')', ']'])
            };
            lines.truncate(at + 1 + lines[at + 1..].iter().take_while(goes_on).count());
            let length = |lines: &[&str]| lines.iter().map(|line| line.len() + 1).sum::<usize>();
            let start = (1..at).find(|&start| length(&lines[start..]) <= TEST_SOURCE).unwrap_or(at);
            lines.drain(1..start);
        }
        lines.retain(|line| !line.is_empty());
        if lines.len() > 2
            || lines.last().is_some_and(|line| !verdict.message.contains(line.trim()))
        {
            verdict.message =
                format!("{}\n\n{}", clip(&lines.join("\n"), TEST_SOURCE + 200), verdict.message);
        }
        verdict
    }

    /// A listing and the locations for each suspect, with the most suspicious first.
    fn ranked_suspects(&self, program: &Patch, failure: &Verdict) -> Vec<(Listing, Vec<Location>)> {
        let index = &self.index;
        let changed = self.changed(program);
        let spectrum = self.coverage.as_ref().and_then(|it| it.spectrum(&failure.trace.failed));
        let spectrum = if failure.outcome.is_static() { None } else { spectrum };
        let most = match self.ranking {
            _ if self.is_fault_known => MOST_LISTED,
            Some(_) => MOST_RANKED,
            None => MOST_SUSPECTS,
        };
        let suspects = match failure.trace.failed.is_empty()
            && failure.trace.errors.is_empty()
            && !changed.is_empty()
        {
            true => self.changed_functions(&changed),
            false => self.suspects(failure, spectrum.as_ref(), &changed, most),
        };
        let locate = |((number, unit), suspicion): ((usize, CodeUnit), Suspicion)| {
            let given = &index.0[number];
            let weight = suspicion.weight;
            let file = changed.get(&number).unwrap_or(given);
            let mut locations = match unit {
                CodeUnit::Line(line)
                    if given.outline.functions.is_empty() && !failure.outcome.is_static() =>
                {
                    let whole = locations::around_line(file, line, weight / 2.0);
                    [vec![whole], locations::in_new_file(file, &failure.message, weight)].concat()
                }
                CodeUnit::Line(line) => vec![locations::around_line(file, line, weight)],
                CodeUnit::Function(at) => {
                    let at = counterpart(given, at, file)?;
                    let mut locations =
                        locations::around_function(file, &file.outline.functions[at], weight);
                    let own = Vec::from_iter(own_lines(file, at));
                    let ran = ran(spectrum.as_ref(), given, file);
                    let scores = own.iter().skip(1).filter_map(|line| ran.as_ref()?.get(line));
                    let failing_share = scores.map(|it| it.score.powi(2)).reduce(f64::max);
                    for location in
                        locations.iter_mut().filter(|location| location.function.is_some())
                    {
                        location.lines = line_weights(location, &own, ran.as_ref());
                        location.failing_share = failing_share;
                        location.related = constants(file, at);
                    }
                    locations
                }
                CodeUnit::Definition(at) => {
                    let wanted = &given.outline.definitions[at];
                    let all = &file.outline.definitions;
                    let definition =
                        all.get(at).into_iter().chain(all).find(|it| it.name == wanted.name)?;
                    let related = self.users(&definition.name, spectrum.as_ref());
                    vec![Location {
                        related,
                        ..locations::around_definition(file, definition, weight)
                    }]
                }
            };
            locations.iter_mut().for_each(|location| mark(location, &suspicion));
            for location in locations.iter_mut().filter(|_| !changed.contains_key(&number)) {
                let code = self
                    .history
                    .diff(&[(&file.path, file.lines_of(&location.range))], RELATED_DIFF);
                let listing = Listing { tag: "diff".into(), code, ..location.listing.clone() };
                location.related.extend((!listing.code.is_empty()).then_some(listing));
            }
            let whole =
                locations::is_short(file).then(|| locations::around_line(file, 1, 0.0).listing);
            Some((whole.or_else(|| locations.first().map(Location::in_full))?, locations))
        };
        let mut located = Vec::from_iter(suspects.into_iter().filter_map(locate));
        if let Some(ranking) = &self.ranking {
            located.iter_mut().for_each(|(_, locations)| ranking.weigh_all(locations));
            let weight =
                |locations: &[Location]| locations.iter().map(|it| it.weight).fold(0.0, f64::max);
            located.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
            located.truncate(MOST_SUSPECTS);
            let top = located.first().map_or(1.0, |(_, locations)| weight(locations));
            located
                .iter_mut()
                .flat_map(|(_, locations)| locations)
                .for_each(|location| location.weight /= top);
        }
        located
    }

    pub fn suspect_locations(&self, program: &Patch, failure: &Verdict) -> Vec<Location> {
        let mut distinct = Vec::<Location>::new();
        for location in
            self.ranked_suspects(program, failure).into_iter().flat_map(|(_, locations)| locations)
        {
            let is_same = |it: &Location| {
                (&it.path, &it.range, &it.head) == (&location.path, &location.range, &location.head)
            };
            if !distinct.iter().any(is_same) {
                distinct.push(location);
            }
        }
        distinct
    }

    pub fn suspect_listings(&self, program: &Patch, failure: &Verdict) -> Vec<Listing> {
        let mut listings = Vec::new();
        for (listing, locations) in self.ranked_suspects(program, failure) {
            if locations.iter().any(|location| location.weight > 0.3)
                && listings.len() < 3
                && !listings.contains(&listing)
            {
                listings.push(listing);
            }
        }
        listings
    }

    /// The functions that differ in the `changed` files. They are the suspects when a failure has
    /// no test names and no traceback, as when a candidate fails a check after its tests.
    fn changed_functions(
        &self,
        changed: &HashMap<usize, SourceFile>,
    ) -> Vec<((usize, CodeUnit), Suspicion)> {
        let mut suspects = Vec::new();
        for (&number, file) in BTreeMap::from_iter(changed) {
            let given = &self.index.0[number];
            let text = |file: &'_ SourceFile, at: usize| {
                file.text()[file.outline.functions[at].range.clone()].to_vec()
            };
            let differs = |&at: &usize| {
                counterpart(given, at, file).is_some_and(|now| text(file, now) != text(given, at))
            };
            let mut units: Vec<_> = (0..given.outline.functions.len())
                .filter(differs)
                .map(CodeUnit::Function)
                .collect();
            if units.is_empty() {
                let same = given.text().iter().zip(file.text()).take_while(|(a, b)| a == b).count();
                units.push(CodeUnit::Line(file.line_at(same)));
            }
            suspects.extend(
                units.into_iter().map(|unit| {
                    ((number, unit), Suspicion { weight: 1.0, ..Suspicion::default() })
                }),
            );
        }
        suspects
    }

    /// A short function that uses a name, and that a failing test ran if that is known.
    fn users(&self, name: &str, spectrum: Option<&Spectrum>) -> Vec<Listing> {
        let index = &self.index;
        let user = index.nodes().find(|&node| {
            let file = &index.0[node.0];
            let function = index.function(node);
            let has_run = |all: &Spectrum| {
                all.get(&file.path)
                    .is_some_and(|ran| ran.range(file.lines_of(&function.range)).next().is_some())
            };
            !function.is_test
                && function.uses.contains_key(name)
                && file.lines_of(&function.range).len() <= RELATED_LINES
                && spectrum.is_none_or(has_run)
        });
        Vec::from_iter(user.map(|node| {
            let file = &index.0[node.0];
            let range = index.function(node).range.clone();
            locations::listing(file, file.excerpt(range).text())
        }))
    }
}

/// The one-line definitions of its own file that a function uses.
fn constants(file: &SourceFile, at: usize) -> Vec<Listing> {
    let uses = &file.outline.functions[at].uses;
    let used = file.outline.definitions.iter().filter(|it| uses.contains_key(&it.name));
    let texts = used.map(|it| file.excerpt(it.range.clone()).text());
    let lines = Vec::from_iter(
        texts.filter(|text| !text.contains('\n') && text.len() < 120).take(MOST_RELATED),
    );
    Vec::from_iter((!lines.is_empty()).then(|| locations::listing(file, lines.join("\n"))))
}

/// Maps the coverage of the file as `given` to the line numbers of its version `now`.
fn ran(
    spectrum: Option<&Spectrum>,
    given: &SourceFile,
    now: &SourceFile,
) -> Option<BTreeMap<usize, LineCoverage>> {
    let lines = spectrum?.get(&given.path)?;
    let origins = (1..).zip(origins(given.text(), now.text()));
    Some(origins.filter_map(|(line, origin)| Some((line, *lines.get(&(origin + 1))?))).collect())
}

/// A weight for each line of a location. A fix usually changes a line that the failing tests ran, or
/// adds a line after one.
fn line_weights(
    location: &Location,
    own: &[usize],
    ran: Option<&BTreeMap<usize, LineCoverage>>,
) -> Vec<f64> {
    let score = |line: &usize| Some(ran?.get(line)?.score);
    let top = own.iter().skip(1).filter_map(score).fold(0.0, f64::max);
    let mut above = 1.0;
    let weight = |(number, line): (usize, &str)| {
        if own.binary_search(&number).is_err() {
            return 0.0;
        } else if top == 0.0 {
            return 1.0;
        } else if number < location.first_line + location.head.lines().count() {
            return HEAD;
        } else if line.trim().is_empty() {
            return NEXT * above;
        }
        let here = score(&number).map(|score| 0.3 + 0.7 * score / top);
        let weight = here.unwrap_or(UNRUN.max(NEXT * above));
        // Comments, closing brackets and the inner lines of a statement never count as run.
        let is_silent = line.trim_start().starts_with(['#', '/', ')', ']', '}'])
            || line.ends_with([',', '(', '['])
            || line.trim() == "else:";
        above = here.unwrap_or(if is_silent { above } else { 0.0 });
        weight
    };
    (location.first_line..).zip(location.listing.code.lines()).map(weight).collect()
}

fn mark(location: &mut Location, suspicion: &Suspicion) {
    location.reasons.clone_from(&suspicion.reasons);
    location.lines.resize(location.listing.code.lines().count(), 1.0);
    for &(line, factor) in &suspicion.marks {
        if let Some(weight) =
            line.checked_sub(location.first_line).and_then(|at| location.lines.get_mut(at))
        {
            *weight = weight.max(0.5) * factor;
        }
    }
    let top = location.lines.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    location.lines.iter_mut().for_each(|weight| *weight /= top);
}
