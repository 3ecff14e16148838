//! `restitch fix`: turns the flags into a request to a [`Session`], and prints what it reports.

mod events;
mod live;
mod question;
mod result;
mod suspects;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use self::events::EventPrinter;
use self::live::Live;
use self::result::Form;
use super::method_args::MethodArgs;
use super::model_args::text_or_file;
use super::progress::ProgressDisplay;
use super::provider::ProviderArgs;
use super::sandbox_args::{SandboxArgs, duration};
use super::{loader, output, test_command};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::search::Method;
use crate::session::{
    EventRecord, FixEvent, FixReport, FixRequest, FixStatus, KeptModel, ModelSupply, NotFixed,
    Reject, Session,
};

/// The exit code with `--exit-code`, if a patch was found and not applied.
const NOT_APPLIED: u8 = 4;

/// Repair code until its tests pass, and print the diff
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch fix --model smollm3-3b -- pytest")]
pub struct FixArgs {
    /// What may be edited: a file, a folder, or FILE:LINE or FILE::NAME to point at the bug [default: any source that is not a test]
    #[arg(value_name = "PLACE")]
    files: Vec<PathBuf>,
    /// The project's folder: tests run there, and PLACEs and the diff are relative to it [default: run here, and repair the project that holds this folder]
    #[arg(short = 'C', value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Write the verified patch into the files
    #[arg(long)]
    apply: bool,
    /// Never offer the last patch again, and search for another; --hint gives the reason
    #[arg(long, conflicts_with = "suspects")]
    reject: bool,
    /// Exit with 4 if a patch was found and not applied, so that a hook fails
    #[arg(long)]
    exit_code: bool,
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
    /// Ignore the progress that the last run of this command left
    #[arg(long)]
    start_over: bool,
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

pub fn run(args: &FixArgs, cancel: &Cancel) -> Result<ExitCode> {
    repair(args, cancel).inspect_err(|error| {
        if args.events && *error != Error::Interrupted {
            _ = output::sorted_json(&EventRecord::Error { message: error.to_string() });
        }
    })
}

fn repair(args: &FixArgs, cancel: &Cancel) -> Result<ExitCode> {
    let session = args.sandbox.session()?;
    let method = args.method.for_project(&args.provider.model)?;
    let session = args.method.configure(session, &args.provider.model, cancel)?;
    let mut request = args.request(method)?;
    if args.suspects {
        suspects::print(&session.suspects(&request, cancel)?, args.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut model = None;
    loop {
        let report = fix_and_print(args, &session, &request, &mut model, cancel)?;
        let mut is_applied = request.apply;
        if args.form() == Form::Diff && !request.apply && question::can_ask(&report) {
            match question::ask(&report, &mut request, cancel)? {
                question::UserChoice::Search => continue,
                question::UserChoice::Applied => is_applied = true,
                question::UserChoice::Leave => {
                    result::note_next_steps(&report, false, &args.dir_flag())
                }
            }
        } else {
            result::note_next_steps(&report, request.apply, &args.dir_flag());
        }
        return match report.status {
            FixStatus::Fixed if args.exit_code && !is_applied => Ok(NOT_APPLIED.into()),
            FixStatus::Fixed | FixStatus::AlreadyPassing => Ok(ExitCode::SUCCESS),
            FixStatus::NotFixed(NotFixed::Interrupted) => Err(Error::Interrupted),
            FixStatus::NotFixed(_) => {
                if let Some(patch) = request.skipped.last() {
                    output::note(format!(
                        "`restitch apply {}{}` writes the patch before",
                        patch.id(),
                        args.dir_flag()
                    ));
                }
                Ok(ExitCode::FAILURE)
            }
        };
    }
}

/// Runs the request, and prints each event as it happens. The report is the last of them.
fn fix_and_print(
    args: &FixArgs,
    session: &Session,
    request: &FixRequest,
    kept: &mut Option<KeptModel>,
    cancel: &Cancel,
) -> Result<FixReport> {
    let progress = ProgressDisplay::default();
    let choose_model = || loader::choose(&args.provider, &progress);
    let (mut live, mut shown_error) = (None, String::new());
    let mut events = args.events.then(|| EventPrinter::new(&progress));
    let report = session.fix(
        request,
        ModelSupply::OnDemand { choose: &choose_model, kept },
        cancel,
        &mut |event| {
            match event {
                FixEvent::BaselineProgress(run) => progress.activity(live::run_status(run)),
                FixEvent::FirstFailure(failure) => {
                    shown_error.clone_from(&failure.message);
                    live::failure_notes(failure).for_each(|note| progress.note(note));
                }
                FixEvent::Baseline(baseline) => {
                    progress.clear();
                    live::baseline_notes(baseline, &shown_error)
                        .iter()
                        .for_each(|note| progress.note(note));
                }
                FixEvent::ModelReady(_) => {}
                FixEvent::EarlySearch => progress.note("searching while the other tests run"),
                FixEvent::SearchStarted(project) => {
                    live =
                        Some(Live::new(&progress, project, request.budget(project), args.verbose));
                }
                FixEvent::Search(project, step) => {
                    live.iter_mut().for_each(|live| live.show(project, step))
                }
                FixEvent::Finished(report) => {
                    progress.clear();
                    events.iter_mut().try_for_each(|it| it.print(event))?;
                    return result::print(report, request, args.form());
                }
            }
            events.as_mut().map_or(Ok(()), |it| it.print(event))
        },
    );
    progress.clear();
    report
}

impl FixArgs {
    fn form(&self) -> Form {
        match (self.events, self.json) {
            (true, _) => Form::Event,
            (_, true) => Form::Json,
            _ => Form::Diff,
        }
    }

    fn request(&self, method: Method) -> Result<FixRequest> {
        let spec = text_or_file(self.spec.as_deref().unwrap_or_default());
        let hint = text_or_file(self.hint.as_deref().unwrap_or_default())?;
        let test_command::FoundCommand { command, dir, subfolder } =
            test_command::find("fix", &self.command, self.dir.as_deref())?;
        // A command that was found may run at the project's root, but the user named places from here.
        Ok(FixRequest {
            places: self.files.iter().map(|place| subfolder.join(place)).collect(),
            dir,
            may_be_subfolder: self.dir.is_none(),
            command,
            only: self.only.clone(),
            check: self.check.clone(),
            spec: spec?,
            reject: self.reject.then(|| Reject { id: None, reason: hint.clone() }),
            skipped: Vec::new(),
            hint,
            method,
            is_budget_default: self.method.budget.is_none(),
            starts_over: self.start_over,
            candidates: self.candidates.into(),
            time_limit: self.time_limit,
            run_file: self.run.clone(),
            apply: self.apply,
        })
    }

    /// Returns ` -C DIR` if that flag was given, for the commands that are suggested to the user.
    fn dir_flag(&self) -> String {
        let Some(dir) = &self.dir else { return String::new() };
        shlex::try_quote(&dir.to_string_lossy()).map(|it| format!(" -C {it}")).unwrap_or_default()
    }
}
