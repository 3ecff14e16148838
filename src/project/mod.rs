//! A user's project as a [`Problem`]: its source, and a command that tests it.

mod calls;
mod index;
mod layout;
mod leads;
mod order;
mod patch;
mod roles;
mod runner;
mod sites;
mod standard;
mod store;
mod suite;
mod suspects;
mod verify;
mod workspace;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bstr::ByteSlice;

use self::index::{File, Index};
use self::leads::Leads;
pub use self::order::{Accepted, Order, project_root};
pub use self::patch::Patch;
#[cfg(feature = "internals")]
pub use self::runner::{Report, excerpt, frames};
use self::standard::Standard;
pub use self::store::Store;
use self::suite::{Run, Suite};
use self::suspects::Detective;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::problem::{Brief, Candidate, Given, Listing, Problem, Rewrite, Site, Verdict};
use crate::sandbox::Options;
use crate::source::{Excerpt, Grammar, clip};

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
        let user =
            index.0.iter().filter(|file| file.text().contains_str(&*stem)).find_map(|file| {
                Some((file, file.outline.functions.iter().find(|it| it.is_test)?))
            });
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
