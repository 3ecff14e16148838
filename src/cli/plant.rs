//! `restitch plant`: makes project tasks from a project whose tests pass.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use super::output::{self, counted};
use super::progress::ProgressDisplay;
use super::provider::ProviderArgs;
use super::sandbox_args::{SandboxArgs, workspaces};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::eval::Planter;
use crate::eval::{Mutator, TaskFile};
use crate::generation::{Cost, Generator};
use crate::project::ProjectRequest;
use crate::sync::cores;
use crate::task::Bug;

/// Plant bugs in a project whose tests pass, as tasks for `eval`; its files are never written
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch plant --count 20 --out bugs.jsonl -- pytest")]
pub struct PlantArgs {
    /// Where bugs may go: a file, a folder, FILE:LINE or FILE::NAME [default: any source that is not a test]
    #[arg(value_name = "PLACE")]
    places: Vec<PathBuf>,
    /// The project's folder: tests run there, and PLACEs are relative to it [default: run here, in the project that holds this folder]
    #[arg(short = 'C', value_name = "DIR")]
    dir: Option<PathBuf>,
    /// How many of this project's bugs the task file is to hold
    #[arg(long, value_name = "N")]
    count: NonZeroUsize,
    /// The task file. One that exists is added to
    #[arg(long, value_name = "TASKS")]
    out: PathBuf,
    /// How code is spoiled
    #[arg(long, default_value = "swaps")]
    by: By,
    /// The command that runs the tests
    #[arg(last = true, required = true, value_name = "TEST COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    /// Another operator, constant or variable; no model is needed
    Swaps,
    /// Lines that the model would have written instead
    Model,
}

pub fn run(args: &PlantArgs, cancel: &Cancel) -> Result<ExitCode> {
    let options = args.sandbox.options()?;
    let start = Instant::now();
    let project_request = ProjectRequest {
        dir: args.dir.clone().unwrap_or(".".into()),
        may_be_subfolder: args.dir.is_none(),
        files: args.places.clone(),
        command: args.command.iter().map(Into::into).collect(),
        home: workspaces(&options),
        ..ProjectRequest::default()
    };
    let resolved = project_request.resolve()?;
    let mut file = TaskFile::open(&args.out, &resolved.root, &|text| output::note(text))?;
    let Some(wanted) = args.count.get().checked_sub(file.known.len()).filter(|&it| it > 0) else {
        output::note(format!(
            "{} has {} already",
            args.out.display(),
            counted(file.known.len(), "bug")
        ));
        return Ok(ExitCode::SUCCESS);
    };
    let dir = resolved.cwd.strip_prefix(&resolved.root).unwrap_or(&resolved.cwd);
    let dir = dir.to_string_lossy().into_owned();
    let choice = (args.by == By::Model).then(|| args.provider.choose()).transpose()?;
    let planter = Planter::open(resolved, &options, cancel)?;
    output::note(format!(
        "the tests pass; {} to plant in",
        counted(planter.locations.len(), "function")
    ));

    let progress = ProgressDisplay::default();
    let watcher = progress.watcher(cancel);
    let loading = Instant::now();
    let mut model = choice.map(|it| it.open(&watcher)?.start(&watcher)).transpose()?;
    let load_seconds = loading.elapsed().as_secs_f64();
    if model.as_ref().is_some_and(|model| !model.can_read()) {
        return Err(Error::Input(
            "--by model needs the odds of given code, which a server does not give; drop --server, or use --by swaps".into(),
        ));
    }
    let mutator = Mutator {
        planter: &planter,
        model: model.as_mut().map(|model| &mut **model as &mut dyn Generator),
        seed: args.provider.model.seed,
        jobs: options.jobs.unwrap_or(cores().min(8)),
        known: file.known.iter().map(|bug| bug.diff.clone()).collect(),
    };
    let mut new = Vec::new();
    let planted = mutator.plant(wanted, cancel, |bug| {
        let bug = file.add(Bug { dir: dir.clone(), command: args.command.clone(), ..bug })?;
        progress.suspend(|| output::result(output::printable(&line(&bug))))?;
        new.push(bug);
        progress.count("bugs", new.len(), wanted);
        Ok(())
    });
    progress.clear();
    let tested = planted.inspect_err(|_| {
        output::note(format!("{} kept; the same command goes on", counted(new.len(), "bug")));
    })?;
    output::note(summary(&new, tested));
    if let Some(model) = model {
        let seconds = start.elapsed().as_secs_f64() - load_seconds;
        output::cost(&Cost { seconds, load_seconds, ..model.cost() });
    }
    if new.len() < wanted {
        output::note(
            "there are no more that the tests catch; name more places, or try the other --by",
        );
    }
    if new.is_empty() && file.known.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    let out = shlex::try_quote(&args.out.to_string_lossy()).map(String::from).unwrap_or_default();
    output::note(format!("`restitch eval {out} --run bugs.run` measures how many are repaired"));
    Ok(ExitCode::SUCCESS)
}

fn line(bug: &Bug) -> String {
    let Some(it) = &bug.planting else { return String::new() };
    let caught = it.caught_by.map_or("the tests".into(), |count| counted(count, "test"));
    let hidden = match bug.hidden_tests.len() {
        0 => String::new(),
        count => format!(", {count} hidden"),
    };
    format!(
        "{}  {}:{} in `{}`, caught by {caught}{hidden}\n",
        bug.id, it.file, it.line, it.function
    )
}

fn summary(bugs: &[Bug], tested: usize) -> String {
    let wider = bugs.iter().flat_map(|it| &it.planting).filter(|it| it.changed_tokens > 1).count();
    let hiding = bugs.iter().filter(|it| !it.hidden_tests.is_empty()).count();
    format!(
        "planted {} of the {tested} tried; changing more than one token: {wider}; with hidden tests: {hiding}",
        bugs.len()
    )
}
