//! A problem whose tests claim to take a given time.

use restitch::internals::patch::Snapshot;
use restitch::internals::{
    Brief, Listing, Location, Patch, Problem, RepairContext, Rewrite, Scope, Verdict,
};
use restitch::{Cancel, Result};

pub struct Priced<'a> {
    pub problem: &'a dyn Problem,
    pub seconds: f64,
}

impl Problem for Priced<'_> {
    fn test_price(&self) -> f64 {
        self.seconds
    }

    fn brief(&self) -> &Brief {
        self.problem.brief()
    }

    fn snapshot(&self) -> &Snapshot {
        self.problem.snapshot()
    }

    fn listings(&self, program: &Patch, failure: &Verdict) -> Vec<Listing> {
        self.problem.listings(program, failure)
    }

    fn context(&self, program: &Patch, failure: &Verdict) -> RepairContext {
        self.problem.context(program, failure)
    }

    fn locations(&self, program: &Patch, failure: &Verdict) -> Vec<Location> {
        self.problem.locations(program, failure)
    }

    fn scope(&self, program: &Patch, location: &Location) -> Scope {
        self.problem.scope(program, location)
    }

    fn candidate(&self, program: &Patch, rewrite: Rewrite<'_>) -> Option<Patch> {
        self.problem.candidate(program, rewrite)
    }

    fn edited(&self, program: &Patch, location: &Location, code: &str) -> Option<Patch> {
        self.problem.edited(program, location, code)
    }

    fn test(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.problem.test(candidate, cancel)
    }

    fn confirm(&self, candidate: &Patch, cancel: &Cancel) -> Result<Verdict> {
        self.problem.confirm(candidate, cancel)
    }

    fn show(&self, candidate: &Patch) -> String {
        self.problem.show(candidate)
    }
}
