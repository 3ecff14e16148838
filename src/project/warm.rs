//! Quick verdicts for pytest and unittest: a few tests, in a fork of an interpreter that has
//! imported everything but the project.
//!
//! A fork only ever turns a candidate down. One that gets through goes on to the user's command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::lock;
use super::probe::{Observed, PROBE, Session, Test, TestOutcome, WARM};
use super::suite::{Run, Station, Suite};
use super::workspace::Files;
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::sandbox::{End, ForkServer};

const MOST_FAILING: usize = 12;
const MOST_GUARDS: usize = 8;
/// A test that takes more seconds than this would slow every verdict if it were a guard.
const QUICK: f64 = 0.05;
/// The CPU time that any candidate is allowed.
const LEAST_CPU: Duration = Duration::from_secs(2);
/// The CPU time for the first fork, which compiles the project.
const FIRST_CPU: Duration = Duration::from_secs(60);

pub struct Interpreter {
    server: ForkServer,
    /// It holds the server's settings and bytecode.
    _folder: TempDir,
}

pub struct Warm {
    session: Session,
    /// Each test of the code as given, by its id.
    tests: BTreeMap<String, Test>,
    /// The failures that a candidate must mend, or a sample of them.
    pub failing: BTreeSet<String>,
    /// Passing tests that candidates have broken. The next candidate is likely to break them too.
    guards: Mutex<BTreeSet<String>>,
    cpu: Duration,
}

impl Warm {
    /// `None` unless the `wanted` tests fail in a fork just as they did in the `baseline`.
    pub fn start(
        suite: &Suite,
        baseline: &Run,
        wanted: &BTreeSet<String>,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let Some(Observed { sessions, tests, .. }) = &baseline.observed else { return Ok(None) };
        let ([session], true) = (&sessions[..], suite.command.is_python_runner()) else {
            return Ok(None);
        };
        let tests: BTreeMap<_, _> =
            tests.iter().map(|test| (test.id.clone(), test.clone())).collect();
        if wanted.is_empty()
            || !matches!(baseline.end, End::Exited(_))
            || wanted.iter().any(|id| !tests[id].is_test)
        {
            return Ok(None);
        }
        let failing = wanted.iter().step_by(wanted.len().div_ceil(MOST_FAILING)).cloned().collect();
        let mut warm = Self {
            session: session.clone(),
            tests,
            failing,
            guards: Mutex::default(),
            cpu: FIRST_CPU,
        };
        let first = match warm.run(suite, &Files::new(), cancel) {
            // The user's command works, and only this shortcut does not.
            Err(Error::Environment(_)) => None,
            run => run?,
        };
        let Some(Run { observed: Some(again), elapsed, .. }) = first else { return Ok(None) };
        // Addresses and times differ from run to run.
        let gist = |test: &Test| {
            let first_line = test.error.lines().next().unwrap_or_default();
            (
                test.outcome,
                String::from_iter(first_line.chars().take(40).filter(|c| !c.is_ascii_hexdigit())),
            )
        };
        let agrees = |id: &String| {
            again.tests.iter().any(|test| test.id == *id && gist(test) == gist(&warm.tests[id]))
        };
        // A test that fails early may be as slow as any other once it passes.
        let slowest = warm.tests.values().map(|test| test.seconds).fold(0.0, f64::max);
        let slowest = Duration::try_from_secs_f64(slowest).unwrap_or_default();
        let is_faithful = warm.failing.iter().all(agrees);
        warm.cpu = LEAST_CPU.max(3 * elapsed.max(slowest).min(FIRST_CPU));
        Ok(is_faithful.then_some(warm))
    }

    /// Runs the failing tests and the guards. `None` if the fork could not.
    pub fn run(&self, suite: &Suite, program: &Files, cancel: &Cancel) -> Result<Option<Run>> {
        let tests = &self.failing | &lock(&self.guards);
        self.run_some(suite, &tests, program, cancel)
    }

    /// Makes a guard of one of the tests that a candidate has `broken`, if it passes in a fork too.
    pub fn learn(&self, suite: &Suite, broken: &BTreeSet<String>, cancel: &Cancel) -> Result<()> {
        let quick = broken.iter().filter_map(|id| self.tests.get(id)).find(|it| it.seconds < QUICK);
        let Some(test) = quick.filter(|_| lock(&self.guards).len() < MOST_GUARDS) else {
            return Ok(());
        };
        let mut tests = &self.failing | &lock(&self.guards);
        tests.insert(test.id.clone());
        let run = self.run_some(suite, &tests, &Files::new(), cancel)?;
        if run.and_then(|run| run.passed()) == Some(&tests - &self.failing) {
            lock(&self.guards).insert(test.id.clone());
        }
        Ok(())
    }

    fn run_some(
        &self,
        suite: &Suite,
        tests: &BTreeSet<String>,
        program: &Files,
        cancel: &Cancel,
    ) -> Result<Option<Run>> {
        let files = BTreeMap::from_iter(tests.iter().map(|id| (id, &self.tests[id].file)));
        let edited = Vec::from_iter(program.keys().filter_map(|path| path.to_str()));
        let request = json!({ "tests": files, "edited": edited }).to_string();
        suite.at_station(|station| {
            station.workspace.fill(&suite.layout, program, cancel)?;
            let Some(mut interpreter) = self.interpreter(suite, station, cancel)? else {
                return Ok(None);
            };
            let limits = suite.limits(self.cpu, Duration::ZERO);
            let (finished, report) = interpreter.server.run(request.as_bytes(), limits, cancel)?;
            station.interpreter = interpreter.server.is_reusable().then_some(interpreter);
            let run = suite.study(&station.workspace, finished, Observed::parse(&report));
            let saw_all = run.observed.as_ref().is_some_and(|it| {
                it.tests.len() == tests.len()
                    || it.tests.iter().any(|test| test.outcome == TestOutcome::Failed)
            });
            Ok((saw_all || run.end == End::Timeout).then_some(run))
        })
    }

    fn interpreter(
        &self,
        suite: &Suite,
        station: &mut Station,
        cancel: &Cancel,
    ) -> Result<Option<Interpreter>> {
        if station.interpreter.is_some() {
            return Ok(station.interpreter.take());
        }
        let folder = suite.sandbox.scratch()?;
        let (path, mut settings): (PathBuf, _) =
            (folder.path().join("session.json"), json!(self.session));
        settings["bytecode"] = folder.path().join("bytecode").to_string_lossy().into();
        std::fs::write(&path, settings.to_string())
            .or_environment(|| "cannot write the probe; is there room in --work-dir?")?;
        let mut job = suite.job(&station.workspace, &[], suite.limits(FIRST_CPU, Duration::ZERO));
        job.write.push(folder.path().into());
        job.env.push(("RESTITCH_WARM".into(), path.into()));
        let modules = [("restitch_probe", PROBE), ("restitch_warm", WARM)];
        let server =
            ForkServer::start(&suite.sandbox, job, &self.session.executable, &modules, cancel)?;
        Ok(server.map(|server| Interpreter { server, _folder: folder }))
    }
}
