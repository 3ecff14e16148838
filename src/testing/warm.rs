//! Quick verdicts for pytest and unittest.
//!
//! A warm interpreter has already imported everything except the project. Each candidate runs a few
//! tests in a fork of it. A fork can only reject a candidate: one that it does not reject goes on
//! to the user's command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;

use super::probe::{PROBE, WARM};
use super::results::{PythonSession, Results, TestResult};
use super::run::TestRun;
use super::suite::Suite;
use super::worker::{Interpreter, Worker};
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::sandbox::{End, ForkServer};
use crate::sync::lock;
use crate::workspace::tools;
use crate::workspace::view::{Files, OverlayLayer, Rollback, Workspace};

const MOST_FAILING: usize = 12;
const MOST_GUARDS: usize = 8;
/// A test that takes more seconds than this is not used as a guard, because it would slow every
/// verdict.
const QUICK: f64 = 0.05;
/// The CPU time that any candidate is allowed.
const LEAST_CPU: Duration = Duration::from_secs(1);
/// The CPU time for the first fork, which compiles the project.
const FIRST_CPU: Duration = Duration::from_secs(60);

pub struct WarmTests {
    session: PythonSession,
    /// Each test of the code as given, by its id.
    tests: BTreeMap<String, TestResult>,
    /// The failing tests that a candidate must fix, or a sample of them.
    pub failing: BTreeSet<String>,
    /// Passing tests that candidates have broken. The next candidate is likely to break them too.
    guards: Mutex<BTreeSet<String>>,
    cpu: Duration,
}

impl WarmTests {
    /// Starts a warm interpreter. Returns `None` unless the `wanted` tests fail in a fork just as
    /// they did in the `baseline`.
    pub fn start(
        suite: &Suite,
        baseline: &TestRun,
        wanted: &BTreeSet<String>,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let Results { sessions, tests, .. } = &baseline.results;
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
        let Some(TestRun { results: again, elapsed, .. }) = first else { return Ok(None) };
        // Addresses and times differ from run to run.
        let gist = |test: &TestResult| {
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

    /// Runs the failing tests and the guards. Returns `None` if the fork could not run them.
    pub fn run(&self, suite: &Suite, program: &Files, cancel: &Cancel) -> Result<Option<TestRun>> {
        let tests = &self.failing | &lock(&self.guards);
        self.run_some(suite, &tests, program, cancel)
    }

    /// Adds one of the tests that a candidate has `broken` to the guards, if that test passes in a
    /// fork on the code as given.
    pub fn learn(&self, suite: &Suite, broken: &BTreeSet<String>, cancel: &Cancel) -> Result<()> {
        let quick = broken.iter().filter_map(|id| self.tests.get(id)).find(|it| it.seconds < QUICK);
        let Some(test) = quick else { return Ok(()) };
        if lock(&self.guards).len() >= MOST_GUARDS {
            return Ok(());
        }
        let mut tests = &self.failing | &lock(&self.guards);
        tests.insert(test.id.clone());
        let run = self.run_some(suite, &tests, &Files::new(), cancel)?;
        if run.map(|run| run.results.passed()) == Some(&tests - &self.failing) {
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
    ) -> Result<Option<TestRun>> {
        let changed = suite.with_base(program).into_iter().map(|(path, it)| Some((path, it?)));
        // A deleted file could not be restored for the next fork.
        let Some(changed) = changed.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let files = BTreeMap::from_iter(tests.iter().map(|id| (id, &self.tests[id].file)));
        // Each byte is sent as one character, which Python turns back into the byte.
        let raw = |bytes: &[u8]| String::from_iter(bytes.iter().copied().map(char::from));
        let raw_path = |path: &Path| raw(path.as_os_str().as_encoded_bytes());
        suite.with_worker(|Worker { interpreter: kept, workspace }| {
            if suite.view.is_copy() {
                suite.view.fill(
                    workspace,
                    &Files::new(),
                    BTreeMap::new(),
                    &workspace.cache(),
                    cancel,
                )?;
            }
            let rollback = |it: &Interpreter| {
                it.layer.as_ref().map_or(Some(Rollback::default()), OverlayLayer::rollback)
            };
            let (mut interpreter, Rollback { remove, mut write }) =
                match kept.take().and_then(|it| Some((rollback(&it)?, it))) {
                    Some((rollback, interpreter)) => (interpreter, rollback),
                    None => match self.interpreter(suite, workspace, cancel)? {
                        Some(interpreter) => (interpreter, Rollback::default()),
                        None => return Ok(None),
                    },
                };
            let seen = |path: &Path| {
                suite.view.moved(workspace, suite.view.layout.root.join(path).as_ref())
            };
            write.extend(changed.into_iter().map(|(path, it)| (seen(&path).into(), it)));
            let write =
                BTreeMap::from_iter(write.iter().map(|(path, it)| (raw_path(path), raw(it))));
            let remove = Vec::from_iter(remove.iter().map(|it| raw_path(it)));
            let limits = suite.limits(self.cpu, Duration::ZERO);
            let cpu = limits.cpu.as_secs_f64().ceil() as u64;
            let request =
                json!({ "tests": files, "remove": remove, "write": write, "cpu": cpu }).to_string();
            let (finished, report) = interpreter.server.run(request.as_bytes(), limits, cancel)?;
            let run = suite.read_run(
                workspace,
                &interpreter.scratch,
                finished,
                vec![("fork.probe".into(), report)],
            );
            *kept = interpreter.server.is_reusable().then_some(interpreter);
            let saw_all =
                run.results.tests.len() == tests.len() || !run.results.failed().is_empty();
            Ok((saw_all || run.end == End::Timeout).then_some(run))
        })
    }

    fn interpreter(
        &self,
        suite: &Suite,
        workspace: &Workspace,
        cancel: &Cancel,
    ) -> Result<Option<Interpreter>> {
        let scratch = workspace.scratch()?;
        let view = &suite.view;
        let mut job = suite.job(
            workspace,
            &[],
            suite.limits(FIRST_CPU, Duration::ZERO),
            &scratch,
            &workspace.cache(),
            None,
        )?;
        let layer =
            (!view.is_copy()).then(|| OverlayLayer::new(&view.layout, &scratch.0.join("layers")));
        job.overlays = layer.iter().flat_map(OverlayLayer::overlays).collect();
        let path = scratch.0.join("session.json");
        let mut settings = json!(self.session);
        settings["root"] = view.layout.root.to_string_lossy().into();
        let settings = view.moved(workspace, settings.to_string().as_ref());
        std::fs::write(&path, settings.as_encoded_bytes())
            .and_then(|()| layer.iter().try_for_each(OverlayLayer::clear))
            .or_environment(|| "cannot write the probe; is there room in --work-dir?")?;
        tools::set(&mut job, "RESTITCH_WARM", path);
        // The server is given the probe below, and must not load a second one.
        tools::set(&mut job, "RESTITCH_PROBE", "");
        let modules = [("restitch_probe", PROBE), ("restitch_warm", WARM)];
        let python = view.moved(workspace, self.session.executable.as_ref());
        let server = ForkServer::start(&suite.sandbox, job, python.as_ref(), &modules, cancel)?;
        Ok(server.map(|server| Interpreter { server, layer, scratch }))
    }
}
