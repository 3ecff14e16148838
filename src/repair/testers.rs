//! The threads that test candidates while the model goes on decoding.

use std::thread::Scope;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::cancel::Cancel;
use crate::error::Result;
use crate::problem::{Candidate, Problem, Verdict};

pub struct Testers {
    queue: Sender<(usize, Candidate)>,
    results: Receiver<Tested>,
    stop: Cancel,
}

pub struct Tested {
    pub program: usize,
    pub verdict: Result<Verdict>,
    pub seconds: f64,
}

impl Testers {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        problem: &'scope dyn Problem,
        jobs: usize,
    ) -> Self {
        let ((queue, queued), (report, results)) = (unbounded(), unbounded());
        let stop = Cancel::default();
        for _ in 0..jobs {
            let (queued, report, stop) = (queued.clone(), report.clone(), stop.clone());
            scope.spawn(move || {
                for (program, candidate) in queued.iter().take_while(|_| stop.check().is_ok()) {
                    let start = Instant::now();
                    let verdict = problem.check(&candidate, &stop);
                    // The search may be over, and then nobody is listening.
                    let _ = report.send(Tested {
                        program,
                        verdict,
                        seconds: start.elapsed().as_secs_f64(),
                    });
                }
            });
        }
        Self { queue, results, stop }
    }

    pub fn test(&self, program: usize, candidate: Candidate) {
        self.queue.send((program, candidate)).expect("the testers outlive the search");
    }

    /// The next result, if one comes within `patience`.
    pub fn next(&self, patience: Duration) -> Option<Tested> {
        self.results.recv_timeout(patience).ok()
    }

    /// Kills the tests under way, and returns the seconds of all that were not yet reported.
    pub fn finish(self) -> f64 {
        let results = self.results.clone();
        drop(self);
        results.iter().map(|tested| tested.seconds).sum()
    }
}

impl Drop for Testers {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
