//! A user's project as a [`Problem`]: its source, and a command that tests it.

mod calls;
mod index;
mod layout;
mod patch;
mod roles;
mod runner;
mod sites;
mod standard;
mod store;
mod suite;
mod suspects;
mod workspace;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::index::{File, Index};
pub use self::patch::Patch;
#[cfg(feature = "internals")]
pub use self::runner::{Report, excerpt, frames};
use self::standard::Standard;
pub use self::store::Store;
use self::suite::{Run, Suite};
use self::suspects::{Detective, Spot, counterpart};
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::problem::{Brief, Candidate, Given, Listing, Outcome, Problem, Rewrite, Site, Verdict};
use crate::sandbox::{End, Options};
use crate::source::{Excerpt, Grammar, clip};

/// What the user asks for.
#[derive(Debug, Clone, Default)]
pub struct Order {
    pub dir: PathBuf,
    /// What may be edited. With none, any source that is not a test.
    pub files: Vec<PathBuf>,
    pub command: Vec<OsString>,
    /// A shell command that a winner must pass too.
    pub check: Option<String>,
    pub spec: String,
    pub hint: String,
    /// Where copies are kept between runs.
    pub home: PathBuf,
}

/// An [`Order`] whose files have been read and accepted.
pub struct Accepted {
    pub root: PathBuf,
    order: Order,
    named: Vec<File>,
}

impl Order {
    pub fn accept(self) -> Result<Accepted> {
        let root = project_root(&self.dir)?;
        let mut named: Vec<_> = self
            .files
            .iter()
            .map(|file| File::named(&root, file, !self.spec.is_empty()))
            .collect::<Result<_>>()?;
        named.sort_by(|a, b| a.path.cmp(&b.path));
        named.dedup_by(|a, b| a.path == b.path);
        Ok(Accepted { root, order: self, named })
    }
}

pub fn project_root(dir: &Path) -> Result<PathBuf> {
    dir.read_dir()
        .and_then(|_| dir.canonicalize())
        .or_input(|| format!("cannot enter -C {}", dir.display()))
}

pub struct Project {
    suite: Suite,
    standard: Standard,
    detective: Detective,
    brief: Brief,
    check: Option<Vec<OsString>>,
    baseline: Run,
    failure: Verdict,
    /// For each program that has failed, where it might be mended.
    leads: Mutex<HashMap<Candidate, Arc<Leads>>>,
    /// Each program that has passed, and the patch that it came to.
    patches: Mutex<Vec<(Candidate, Patch)>>,
}

struct Leads {
    sites: Vec<Site>,
    listings: Vec<Listing>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Project {
    /// Runs the tests on the code as given, and finds the suspects.
    pub fn open(
        Accepted { root, order, named }: Accepted,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let suite = Suite::new(
            &root,
            &Store::open(&order.home, &root)?.0,
            runner::Command::new(order.command),
            options,
            cancel,
        )?;
        let (standard, baseline) = Standard::learn(&suite, cancel)?;
        let diff = suite.uncommitted_changes(cancel);
        let (mut changes, frames) =
            (suspects::changed_lines(&diff), runner::frames(&baseline.output));
        changes.retain(|(file, _)| {
            Grammar::of(file.as_ref()).is_some()
                || named.iter().any(|it| it.path == Path::new(file))
        });
        let mut points: Vec<_> = frames
            .iter()
            .flatten()
            .map(|frame| frame.file)
            .chain(changes.iter().map(|(file, _)| *file))
            .collect();
        points.sort_unstable();
        points.dedup();
        let clues = format!("{} {:?}", runner::excerpt(&baseline.output), baseline.report.failed);
        let detective =
            Detective::new(Index::gather(&suite.layout, named, &points, &clues)?, &changes);

        let check = order.check.map(|line| ["sh".into(), "-c".into(), line.into()].into());
        let (brief, (leads, patches)) = (
            Brief { statement: order.spec, hint: order.hint, ..Brief::default() },
            Default::default(),
        );
        let mut project = Self {
            suite,
            standard,
            detective,
            brief,
            check,
            baseline,
            failure: Verdict::pass(),
            leads,
            patches,
        };
        project.failure = project.study(&Candidate::default(), &project.baseline);
        if !project.failure.passed() {
            project.prepare(cancel)?;
        }
        Ok(project)
    }

    /// Makes sure that there is something to mend, and says where the search starts.
    fn prepare(&mut self, cancel: &Cancel) -> Result<()> {
        let (index, sites) =
            (&self.detective.index, self.sites(&Candidate::default(), &self.failure));
        let files: Vec<_> =
            index.0.iter().filter(|file| sites.iter().any(|site| site.path == file.path)).collect();
        if files.is_empty() {
            return Err(Error::Input("nothing that may be edited bears on the failure; name the files: restitch fix FILE... -- TEST COMMAND".into()));
        }
        let stub =
            files.iter().find(|file| !self.brief.statement.is_empty() && sites::is_stub(file));
        let Some(stub) = stub else {
            self.brief.given =
                vec![Given { verdict: Some(self.failure.clone()), ..Given::default() }];
            return self.standard.check_canary(&self.suite, &self.baseline, &files, cancel);
        };
        let blank = sites::around_line(stub, 1, 1.0);
        if !blank.listing.code.is_empty() {
            self.brief.statement += &format!(
                "\n\nComplete this:\n```{}\n{}\n```",
                blank.listing.tag, blank.listing.code
            );
        }
        let stem = stub.path.file_stem().unwrap_or_default().to_string_lossy();
        let user = index
            .0
            .iter()
            .filter(|file| bstr::ByteSlice::contains_str(file.text(), &*stem))
            .find_map(|file| Some((file, file.outline.functions.iter().find(|it| it.is_test)?)));
        self.brief.examples = user
            .map(|(file, test)| {
                clip(&Excerpt::function(file.text(), test.range.clone()).text(), 800)
            })
            .unwrap_or_default();
        self.brief.blank = Some(blank);
        Ok(())
    }

    /// The verdict on the code as given.
    pub fn failure(&self) -> &Verdict {
        &self.failure
    }

    pub fn notes(&self) -> &[String] {
        &self.standard.notes
    }

    pub fn baseline_time(&self) -> Duration {
        self.baseline.elapsed
    }

    /// Whether a pass rests on the runner's count of tests, not on exit status alone.
    pub fn counts_tests(&self) -> bool {
        self.standard.expected.is_some()
    }

    /// The verified patches, in the order that they were found, each with the program that it is the gist of.
    pub fn patches(&self) -> Vec<(Candidate, Patch)> {
        lock(&self.patches).clone()
    }

    pub fn patch(&self, program: &Candidate) -> Patch {
        let index = &self.detective.index;
        let before =
            |path: &Path| index.position(path).and_then(|file| index.0[file].bytes.clone());
        Patch(
            program
                .0
                .iter()
                .map(|(path, after)| patch::Edit {
                    path: path.clone(),
                    before: before(path),
                    after: after.clone(),
                })
                .collect(),
        )
    }

    /// The files of the index that `program` changes.
    fn changed(&self, program: &Candidate) -> HashMap<usize, File> {
        let file = |(path, bytes): (&PathBuf, &Vec<u8>)| {
            Some((
                self.detective.index.position(path)?,
                File::new(path.clone(), Some(bytes.clone()), true),
            ))
        };
        program.0.iter().filter_map(file).collect()
    }

    /// Judges a run and, if it failed, works out where to go from there.
    fn study(&self, program: &Candidate, run: &Run) -> Verdict {
        let mut verdict = self.standard.judge(run);
        if verdict.passed() {
            return verdict;
        }
        let (index, changed) = (&self.detective.index, self.changed(program));
        // Most runners show one line of a failing test, which often has neither the input nor the call.
        let test = self
            .detective
            .failing_tests(run)
            .into_iter()
            .find(|&node| index.function(node).is_test);
        if let Some((file, test)) = test.map(|node| (&index.0[node.0], index.function(node))) {
            let source = Excerpt::function(file.text(), test.range.clone()).text();
            if source.lines().count() != 2
                && !verdict.message.contains(source.lines().next().unwrap_or_default())
            {
                verdict.message = format!("{}\n\n{}", clip(&source, 800), verdict.message);
            }
        }

        let mut leads = Leads { sites: Vec::new(), listings: Vec::new() };
        for suspect in self.detective.suspects(run, &changed) {
            let (given, file) = (
                &index.0[suspect.file],
                changed.get(&suspect.file).unwrap_or(&index.0[suspect.file]),
            );
            let sites = match suspect.spot {
                Spot::Line(line)
                    if given.outline.functions.is_empty()
                        && verdict.outcome != Outcome::SyntaxError =>
                {
                    [
                        vec![sites::around_line(file, line, suspect.weight / 2.0)],
                        sites::in_new_file(file, &verdict.message, suspect.weight),
                    ]
                    .concat()
                }
                Spot::Line(line) => vec![sites::around_line(file, line, suspect.weight)],
                Spot::Function(at) => counterpart(given, at, file).map_or(vec![], |at| {
                    sites::around_function(file, &file.outline.functions[at], suspect.weight)
                }),
            };
            let listing = if sites::is_short(file) {
                Some(sites::around_line(file, 1, 0.0).listing)
            } else {
                sites.first().map(|site| site.listing.clone())
            };
            leads.listings.extend(listing.filter(|it| {
                suspect.weight > 0.3 && leads.listings.len() < 3 && !leads.listings.contains(it)
            }));
            for site in sites {
                leads.sites.extend(
                    leads
                        .sites
                        .iter()
                        .all(|it| {
                            (&it.path, &it.range, &it.head) != (&site.path, &site.range, &site.head)
                        })
                        .then_some(site),
                );
            }
        }
        lock(&self.leads).insert(program.clone(), Arc::new(leads));
        verdict
    }

    /// The failing tests first, and the whole suite only for a program that mends one of them.
    fn test(&self, program: &Candidate, cancel: &Cancel) -> Result<Run> {
        let run = |words| self.suite.run(words, program, self.standard.cpu, cancel);
        if let Some(focused) = &self.standard.focused {
            let mut run = run(focused)?;
            let fails_as_before = run.report.failed.is_superset(&self.baseline.report.failed)
                && run.report.tally.is_some_and(|it| {
                    Some(it.failed) >= self.baseline.report.tally.map(|it| it.failed)
                });
            if fails_as_before {
                run.report.tally = self.baseline.report.tally;
            }
            if run.end != End::Exited(0)
                && (fails_as_before
                    || run.end == End::Timeout
                    || runner::is_syntax_error(&run.output))
            {
                return Ok(run);
            }
        }
        run(&self.suite.command.words)
    }

    fn passes_check(&self, program: &Candidate, cancel: &Cancel) -> Result<bool> {
        let Some(check) = &self.check else { return Ok(true) };
        match self.suite.run(check, program, 10 * self.standard.cpu, cancel)? {
            Run { end: End::Exited(126 | 127), output, .. } => Err(Error::Environment(format!(
                "--check cannot run; check its spelling and PATH. It said:\n{}",
                clip(&output, 600)
            ))),
            run => Ok(run.end == End::Exited(0)),
        }
    }

    /// For a program that has passed once: the user's check, then its shrunken patch in clean copies.
    fn verify(&self, program: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        if !self.passes_check(program, cancel)? {
            return Ok(Verdict {
                share: 0.99,
                ..Verdict::fail(
                    Outcome::WrongAnswer,
                    "The tests pass, but a further check fails. Make the code right for every input.",
                )
            });
        }
        let works = |smaller: &Candidate| {
            Ok(self.standard.judge(&self.test(smaller, cancel)?).passed()
                && self.passes_check(smaller, cancel)?)
        };
        let patch = self.patch(program).shrink(works)?;
        let is_known = || lock(&self.patches).iter().any(|(_, known)| *known == patch);
        for _ in 0..if is_known() { 0 } else { self.standard.passes } {
            let verdict = self.study(
                program,
                &self.suite.run_clean(&patch.candidate(), self.standard.cpu, cancel)?,
            );
            if !verdict.passed() {
                return Ok(verdict);
            }
        }
        let mut patches = lock(&self.patches);
        if patches.iter().any(|(_, known)| *known == patch) {
            return Ok(Verdict::fail(
                Outcome::NoCode,
                "It comes to a patch that has been found already.",
            ));
        }
        patches.push((program.clone(), patch));
        Ok(Verdict::pass())
    }

    /// A program that failed only after its tests has no leads of its own, and is mended where it changed.
    fn leads(&self, program: &Candidate) -> Arc<Leads> {
        let known = lock(&self.leads).get(program).cloned();
        known.unwrap_or_else(|| {
            let (index, mut sites) = (&self.detective.index, Vec::new());
            for (number, file) in self.changed(program) {
                let functions = file.outline.functions.iter().filter(|it| {
                    !bstr::ByteSlice::contains_str(
                        index.0[number].text(),
                        &file.text()[it.range.clone()],
                    )
                });
                sites.extend(
                    functions.flat_map(|function| sites::around_function(&file, function, 1.0)),
                );
            }
            Arc::new(Leads { sites, listings: vec![] })
        })
    }
}

impl Problem for Project {
    fn brief(&self) -> &Brief {
        &self.brief
    }

    fn listings(&self, program: &Candidate, _: &Verdict) -> Vec<Listing> {
        self.leads(program).listings.clone()
    }

    fn sites(&self, program: &Candidate, _: &Verdict) -> Vec<Site> {
        self.leads(program).sites.clone()
    }

    fn candidate(&self, program: &Candidate, rewrite: Rewrite<'_>) -> Option<Candidate> {
        let (index, path, mut candidate) =
            (&self.detective.index, &rewrite.site.path, program.clone());
        let given = &index.0[index.position(path)?];
        let now =
            program.0.get(path).map(|bytes| File::new(path.clone(), Some(bytes.clone()), true));
        match sites::rewrite(now.as_ref().unwrap_or(given), rewrite)? {
            edited if given.bytes.as_ref() == Some(&edited) => candidate.0.remove(path),
            edited => candidate.0.insert(path.clone(), edited),
        };
        Some(candidate)
    }

    fn check(&self, candidate: &Candidate, cancel: &Cancel) -> Result<Verdict> {
        match self.study(candidate, &self.test(candidate, cancel)?) {
            verdict if verdict.passed() => self.verify(candidate, cancel),
            verdict => Ok(verdict),
        }
    }

    fn show(&self, candidate: &Candidate) -> String {
        String::from_utf8_lossy(&self.patch(candidate).diff()).into_owned()
    }
}
