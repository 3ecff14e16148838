//! `restitch fix`.

mod command;
mod events;
mod live;
mod result;
mod search;
mod suspects;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::result::Form;
use self::search::Setting;
use super::method_args::MethodArgs;
use super::model_args::text_or_file;
use super::progress::Progress;
use super::provider::ProviderArgs;
use super::sandbox_args::{SandboxArgs, duration, workspaces};
use super::{apply, output};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::Cost;
use crate::problem::Rank;
use crate::project::{Accepted, Order, Project, Store, folder, project_of};
use crate::repair::{Method, Prompts};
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
    /// Print a line of JSON for each thing that happens; the last is the object of --json
    #[arg(long, conflicts_with = "suspects")]
    events: bool,
    /// Log every prompt, candidate and test output
    #[arg(long, short, env = "RESTITCH_VERBOSE", value_parser = clap::builder::FalseyValueParser::new())]
    verbose: bool,
    /// The command that runs the tests [default: that of restitch.toml, or the last one used here]
    #[arg(last = true, value_name = "TEST COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: &Args, cancel: &Cancel) -> Result<ExitCode> {
    repair(args, cancel).inspect_err(|error| {
        if args.events && *error != Error::Interrupted {
            _ = events::emit("error", serde_json::json!({ "message": error.to_string() }));
        }
    })
}

fn repair(args: &Args, cancel: &Cancel) -> Result<ExitCode> {
    let options = args.sandbox.options()?;
    let (method, prompts) = (args.method()?, Prompts::load(&args.method.prompts)?);
    let ranker = args.method.ranker(&args.provider.model, cancel)?;
    let (order, command) = args.order(&options, ranker.clone())?;
    if args.suspects {
        return suspects::print(&Project::open(order, &options, cancel)?, args.json);
    }
    let (root, cwd, choice) = (order.root.clone(), order.cwd.clone(), args.provider.choose()?);
    let (start, progress) = (Instant::now(), Progress::default());
    let store = Store::open(&apply::home(), &root)?;
    if let Some((limit, cancel)) = args.time_limit.map(|limit| (limit, cancel.clone())) {
        std::thread::spawn(move || {
            std::thread::sleep(limit);
            cancel.cancel();
        });
    }
    let is_late = || args.time_limit.is_some_and(|limit| start.elapsed() >= limit);
    let setting = Setting {
        args,
        method: &method,
        prompts: &prompts,
        ranker: ranker.map(|it| it.digest()),
        options: &options,
        store: &store,
        progress: &progress,
        cancel,
    };
    let searched = setting.open(order, &choice).and_then(|(project, loaded)| {
        store.keep_command(&cwd, &command);
        let is_resident = loaded.as_ref().is_some_and(|it| it.is_resident);
        let findings = loaded.map(|loaded| setting.search(loaded, &project)).transpose()?;
        Ok((project, findings.unwrap_or_default(), is_resident))
    });
    progress.clear();
    let (project, mut findings, is_resident) = match searched {
        Err(Error::Interrupted) if is_late() => return result::too_late(args.form()),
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
    result::print(&project, &patches, &findings, is_resident, args.form())?;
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
        Some(patch) if args.apply => {
            patch.apply(&root).map(|()| output::note(format!("applied {}", patch.id())))?;
        }
        _ => apply::note_commands(&patches, lead.as_ref(), &there),
    }
    if is_unfixed && findings.rewrites() > 0 {
        output::note(format!("`restitch report{there}` shows what was tried, and why it failed"));
    }
    if is_unfixed && is_interrupted {
        Err(Error::Interrupted)
    } else {
        Ok(ExitCode::from(u8::from(is_unfixed)))
    }
}

impl Args {
    fn form(&self) -> Form {
        match (self.events, self.json) {
            (true, _) => Form::Event,
            (_, true) => Form::Json,
            _ => Form::Diff,
        }
    }

    /// The order, and its test command.
    fn order(
        &self,
        options: &Options,
        ranker: Option<Arc<dyn Rank>>,
    ) -> Result<(Accepted, Vec<OsString>)> {
        let [spec, hint] =
            [&self.spec, &self.hint].map(|text| text_or_file(text.as_deref().unwrap_or_default()));
        let here = folder(self.dir.as_deref().unwrap_or(".".as_ref()))?;
        let (command, dir) = match &self.command[..] {
            [] => command::find(
                &here,
                &if self.dir.is_some() { here.clone() } else { project_of(&here) },
            )?,
            given => (given.to_vec(), here.clone()),
        };
        // A project's command runs at its root, and places are still named from here.
        let way = here.strip_prefix(&dir).unwrap_or(&here);
        let files = self.files.iter().map(|place| way.join(place)).collect();
        let order = Order {
            dir,
            climbs: self.dir.is_none(),
            files,
            command: command.clone(),
            check: self.check.clone(),
            only: self.only.clone(),
            spec: spec?,
            hint: hint?,
            home: workspaces(options),
            ranker,
            ..Order::default()
        };
        Ok((order.accept()?, command))
    }

    fn method(&self) -> Result<Method> {
        let method = self.method.for_project(&self.provider.model)?;
        Ok(Method { stop_at_pass: Some(self.candidates.into()), ..method })
    }
}
