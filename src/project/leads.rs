//! From a failing run to where its program might be mended, and what the model is told.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;

use super::index::File;
use super::suite::Run;
use super::suspects::{Spot, counterpart};
use super::{Project, lock, sites};
use crate::problem::{Candidate, Listing, Outcome, Site, Verdict};
use crate::source::{Excerpt, clip};

pub struct Leads {
    pub sites: Vec<Site>,
    pub listings: Vec<Listing>,
}

impl Project {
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
    pub(super) fn study(&self, program: &Candidate, run: &Run) -> Verdict {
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

    /// A program that failed only after its tests has no leads of its own, and is mended where it changed.
    pub(super) fn leads(&self, program: &Candidate) -> Arc<Leads> {
        let known = lock(&self.leads).get(program).cloned();
        known.unwrap_or_else(|| {
            let (index, mut sites) = (&self.detective.index, Vec::new());
            for (number, file) in self.changed(program) {
                let functions = file.outline.functions.iter().filter(|it| {
                    !index.0[number].text().contains_str(&file.text()[it.range.clone()])
                });
                sites.extend(
                    functions.flat_map(|function| sites::around_function(&file, function, 1.0)),
                );
            }
            Arc::new(Leads { sites, listings: vec![] })
        })
    }
}
