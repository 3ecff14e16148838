//! `restitch fix`.

mod live;
mod result;
mod suspects;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::live::Live;
use super::method_args::{MethodArgs, settings_of};
use super::model_args::{ModelArgs, identity, text_or_file};
use super::progress::Progress;
use super::sandbox_args::{SandboxArgs, duration};
use super::{apply, output};
use crate::cancel::Cancel;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::Cost;
use crate::hub::Watcher;
use crate::model::{ModelOptions, Source};
use crate::project::{Accepted, Order, Project, Store};
use crate::record::{Plan, Recorder};
use crate::repair::{Feedback, Method, Prompts, Strategy};
use crate::run::{Crew, Findings, Ledger, repair_one};
use crate::sandbox::Options;

/// Repair code until its tests pass, and print the diff
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch fix --model smollm3-3b -- pytest")]
pub struct Args {
    /// What may be edited: a file, a folder, or FILE:LINE or FILE::NAME to point at the bug [default: any source that is not a test]
    #[arg(value_name = "PLACE")]
    files: Vec<PathBuf>,
    /// The project's folder: tests run there, and PLACEs and the diff are relative to it [default: run here, and repair the project that holds this folder]
    #[arg(short = 'C', value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Write the verified patch into the files
    #[arg(long)]
    apply: bool,
    /// What the code must do. A missing or stub FILE is then written first
    #[arg(long, value_name = "TEXT|@FILE")]
    spec: Option<String>,
    /// Mend only the failing tests with this id or name, or part of one; repeat it for more
    #[arg(long, value_name = "TEST")]
    only: Vec<String>,
    /// What you know of the bug. Code that it names is suspected
    #[arg(long, value_name = "TEXT|@FILE")]
    hint: Option<String>,
    /// A shell command that a patch must pass too; the model never sees its output
    #[arg(long, env = "RESTITCH_CHECK", value_name = "COMMAND")]
    check: Option<String>,
    /// Go on until this many different patches are verified
    #[arg(long, env = "RESTITCH_CANDIDATES", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    candidates: u8,
    /// Give up after this long, in seconds or as `90s`, `5m`
    #[arg(long, env = "RESTITCH_TIME_LIMIT", value_name = "DURATION", value_parser = duration)]
    time_limit: Option<Duration>,
    /// Add every attempt to this run file, for `report` and `export`
    #[arg(long)]
    run: Option<PathBuf>,
    /// Only list the suspects; no model is needed
    #[arg(long, conflicts_with_all = ["apply", "run"])]
    suspects: bool,
    /// Print one JSON object in place of the diff
    #[arg(long)]
    json: bool,
    /// The command that runs the tests
    #[arg(last = true, required = true, value_name = "TEST COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

/// A loaded model, and the run file that has accepted it.
struct Loaded {
    engine: Engine,
    name: String,
    device: String,
    recorder: Option<Recorder>,
    /// With any download.
    seconds: f64,
}

pub fn run(args: &Args, cancel: &Cancel) -> Result<ExitCode> {
    let (start, options) = (Instant::now(), args.sandbox.options()?);
    let (method, prompts, order) =
        (args.method()?, Prompts::load(&args.method.prompts)?, args.order(&options)?);
    if args.suspects {
        return suspects::print(&Project::open(order, &options, cancel)?, args.json);
    }
    let (root, progress, model) = (order.root.clone(), Progress::default(), args.model.options()?);
    let store = Store::open(&apply::home(), &root)?;
    store.save(&[], None)?;
    if let Some((limit, cancel)) = args.time_limit.map(|limit| (limit, cancel.clone())) {
        std::thread::spawn(move || {
            std::thread::sleep(limit);
            cancel.cancel();
        });
    }
    let is_late = || args.time_limit.is_some_and(|limit| start.elapsed() >= limit);
    let searched = open(order, &options, &progress, cancel, |watcher| {
        args.load(&model, &method, &prompts, watcher)
    })
    .and_then(|(project, loaded)| {
        let findings = loaded
            .map(|loaded| search(loaded, &project, &method, &prompts, &options, &progress, cancel))
            .transpose()?;
        Ok((project, findings.unwrap_or_default()))
    });
    progress.clear();
    let (project, mut findings) = match searched {
        Err(Error::Interrupted) if is_late() => return result::too_late(args.json),
        searched => searched?,
    };
    findings.cost +=
        Cost { test_seconds: project.baseline_time().as_secs_f64(), ..Cost::default() };
    findings.cost.seconds = start.elapsed().as_secs_f64() - findings.cost.load_seconds;

    let patches: Vec<_> = project.patches().into_iter().take(args.candidates.into()).collect();
    let is_unfixed = patches.is_empty() && !project.failure().passed();
    let is_interrupted = cancel.check().is_err() && !is_late();
    if is_unfixed {
        output::note(result::apology(
            &findings,
            method.budget.unwrap_or(Method::BUDGET),
            is_interrupted,
            is_late(),
        )?);
    } else if !patches.is_empty() && patches.len() < args.candidates.into() {
        output::note(format!(
            "found {} of {} candidates; a higher --budget may find more",
            patches.len(),
            args.candidates
        ));
    }
    // Printed before it is kept or applied, so that a patch is never lost.
    result::print(&project, &patches, &findings, args.json)?;
    output::cost(&findings.cost);
    let patches: Vec<_> = patches.into_iter().map(|(_, patch)| patch).collect();
    let lead = findings.lead(project.failure()).filter(|_| patches.is_empty());
    let lead = lead.map(|(_, program, _)| project.patch(program));
    store.save(&patches, lead.as_ref())?;
    let quoted = args
        .dir
        .iter()
        .flat_map(|it| shlex::try_quote(&it.to_string_lossy()).map(|it| format!(" -C {it}")));
    let there = String::from_iter(quoted);
    match patches.first() {
        Some(patch) if args.apply => patch.apply(&root).map(|()| output::note("applied"))?,
        Some(_) => output::note(format!("`restitch apply{there}` writes it")),
        None if lead.is_some() => output::note(format!("`restitch apply --lead{there}` writes it")),
        None => {}
    }
    if is_unfixed && is_interrupted {
        Err(Error::Interrupted)
    } else {
        Ok(ExitCode::from(u8::from(is_unfixed)))
    }
}

/// Runs the baseline while the model loads. It may show that no model is needed.
fn open(
    order: Accepted,
    options: &Options,
    progress: &Progress,
    cancel: &Cancel,
    load: impl FnOnce(&Watcher) -> Result<Loaded> + Send,
) -> Result<(Arc<Project>, Option<Loaded>)> {
    let loading = Cancel::default();
    std::thread::scope(|scope| {
        let loader = scope.spawn(|| load(&progress.watcher(&loading)));
        let project = Project::open(order, options, cancel);
        if let Ok(project) = &project {
            live::baseline(project).iter().for_each(|note| progress.note(note));
        }
        let is_needed = project.as_ref().is_ok_and(|project| !project.failure().passed());
        while is_needed && cancel.check().is_ok() && !loader.is_finished() {
            std::thread::sleep(Duration::from_millis(10));
        }
        loading.cancel();
        let loaded = loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((Arc::new(project?), is_needed.then_some(loaded).transpose()?))
    })
}

fn search(
    loaded: Loaded,
    project: &Arc<Project>,
    method: &Method,
    prompts: &Prompts,
    options: &Options,
    progress: &Progress,
    cancel: &Cancel,
) -> Result<Findings> {
    let Loaded { mut engine, name, device, mut recorder, seconds } = loaded;
    // Each `fix` that a run file records is one more task of it.
    let position =
        recorder.as_ref().map_or(Ok(0), |it| it.run().tasks().map(|tasks| tasks.len()))?;
    let id = format!("fix/{position}");
    recorder.iter().try_for_each(|it| {
        it.plan(&Plan { id: &id, position, statement: &project.failure().message, stub: "" })
    })?;
    let mut ledger = recorder.as_mut().map(|it| Ledger::open(it, &name, &device)).transpose()?;
    // Warm verdicts come in waves between the model's, so they may have every core.
    let cores = if project.is_warm() { super::cores() } else { super::cores() / 2 };
    let jobs = options.jobs.unwrap_or(cores.clamp(1, 4));
    let mut live = Live::new(progress, project.failure(), method.budget.unwrap_or(Method::BUDGET));
    let crew = Crew { model: &mut engine, second_model: None, method, prompts, jobs, eager: true };
    let mut findings = repair_one(crew, &id, project.clone(), cancel, &mut |event| {
        live.show(event);
        ledger.iter_mut().try_for_each(|ledger| ledger.enter(event))
    })?;
    // Only a person reads it, so a script does not wait for it.
    for (program, patch) in project.patches().iter().filter(|_| std::io::stderr().is_terminal()) {
        findings.explain(
            program,
            &String::from_utf8_lossy(&patch.diff()),
            &mut engine,
            method.budget.unwrap_or(Method::BUDGET),
            cancel,
        )?;
    }
    findings.cost.load_seconds = seconds;
    ledger.map_or(Ok(()), Ledger::close).map(|()| findings)
}

impl Args {
    fn order(&self, options: &Options) -> Result<Accepted> {
        let [spec, hint] =
            [&self.spec, &self.hint].map(|text| text_or_file(text.as_deref().unwrap_or_default()));
        let own = |dir: &PathBuf| {
            dir.join(format!(
                "restitch-{}",
                crate::digest::of_json(&apply::home().to_string_lossy())
            ))
        };
        let (dir, files, command, check) = (
            self.dir.clone().unwrap_or(".".into()),
            self.files.clone(),
            self.command.clone(),
            self.check.clone(),
        );
        Order {
            dir,
            climbs: self.dir.is_none(),
            files,
            command,
            check,
            only: self.only.clone(),
            spec: spec?,
            hint: hint?,
            home: options.work_dir.as_ref().map_or_else(apply::home, own),
        }
        .accept()
    }

    fn method(&self) -> Result<Method> {
        let method = self.method.method(Strategy::Forks, Method::for_project, &self.model)?;
        if method.feedback == Feedback::Values {
            return Err(Error::Input("--feedback values needs a benchmark task; for a project, `pytest --showlocals` gives much the same".into()));
        }
        Ok(Method { stop_at_pass: Some(self.candidates.into()), ..method })
    }

    fn load(
        &self,
        model: &ModelOptions,
        method: &Method,
        prompts: &Prompts,
        watcher: &Watcher,
    ) -> Result<Loaded> {
        let start = Instant::now();
        let source = Source::open(model, watcher)?;
        let record = |path| {
            Recorder::open(
                path,
                &settings_of(method, prompts)
                    .into_iter()
                    .chain(identity("model", &source, watcher)?)
                    .collect(),
            )
        };
        let (recorder, name, device) =
            (self.run.as_deref().map(record).transpose()?, source.name(), source.device());
        Ok(Loaded {
            engine: Engine::start(source, watcher)?,
            name,
            device,
            recorder,
            seconds: start.elapsed().as_secs_f64(),
        })
    }
}
