//! `restitch eval`: runs a repair method over a benchmark, into a run file.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::method_args::MethodArgs;
use super::output;
use super::progress::ProgressDisplay;
use super::provider::{ModelChoice, Provider, ProviderArgs};
use super::sandbox_args::{SandboxArgs, workspaces};
use super::task_args::TaskArgs;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::eval::{Benchmark, ProgramTasks, ProjectSetup, ProjectTasks, Sources};
use crate::hub::Watcher;
use crate::judge::{Judge, Setup, Visible};
use crate::model::{ModelOptions, ModelSource};
use crate::record::{Recorder, RunOrigin};
use crate::report::{self, Shard, Study};
use crate::run::{Event, RunContext, RunWriter, method_settings};
use crate::sandbox::{Options, Sandbox};
use crate::search::{Feedback, Method, Prompts, Strategy};
use crate::sync::cores;
use crate::task::{Bug, Task, Tasks};

/// Run a repair method on a benchmark, or on the bugs that `plant` wrote; the same command resumes it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  restitch eval HumanEval.jsonl.gz --run tree.run --limit 10 --model smollm2-360m"
)]
pub struct EvalArgs {
    /// A task file (JSON lines, JSON, gzip or Parquet) or an APPS folder
    tasks: PathBuf,
    /// The run file to write or resume
    #[arg(long)]
    run: PathBuf,
    #[command(flatten)]
    chosen: TaskArgs,
    /// Only every Nth task, from the Ith. Give each shard its own --run
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// The tests that the model may hear from: all, examples, none, or the first N
    #[arg(long)]
    visible: Option<Visible>,
    /// Start from each task's buggy program
    #[arg(long, conflicts_with = "from")]
    buggy: bool,
    /// Start from the first programs of a run, or from a sample file
    #[arg(long, value_name = "RUN|SAMPLES")]
    from: Option<PathBuf>,
    /// Translate the solutions of this task file, matched by task number
    #[arg(long, value_name = "TASKS")]
    translate_from: Option<PathBuf>,
    /// A second model, which writes the feedback
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["joint", "feedback_file"])]
    feedback_model: Option<String>,
    /// An OpenAI-style server, which writes the feedback; --feedback-model then names its model
    #[arg(long, value_name = "URL", conflicts_with_all = ["joint", "feedback_file"])]
    feedback_server: Option<String>,
    /// A person's feedback: what `export --format failures` wrote, filled in
    #[arg(long, value_name = "FILE", conflicts_with_all = ["joint", "feedbacks"])]
    feedback_file: Option<PathBuf>,
    /// End a task with the round of its first visible pass; there is then no pass@k
    #[arg(long)]
    stop_at_pass: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: &EvalArgs, cancel: &Cancel) -> Result<ExitCode> {
    let options = args.sandbox.options()?;
    match Tasks::read(&args.tasks)? {
        Tasks::Programs(tasks) => {
            if args.method.ranker_file().is_some() {
                output::note("--ranker is for projects, so these tasks are searched without it");
            }
            let method = args.method.method(Strategy::Tree, Method::new, &args.provider.model)?;
            let method = args.complete(method)?;
            let sandbox = Sandbox::start(&options)?;
            let judge = Judge::new(&sandbox, &options, cancel);
            let program_tasks = args.program_tasks(&judge, &tasks, &method)?;
            let untested = program_tasks.check()?;
            if untested > 0 {
                output::note(format!(
                    "{untested} tasks have no visible test, so the model hears only whether a program runs"
                ));
            }
            run_benchmark(args, &method, program_tasks, options.jobs.unwrap_or_else(cores), cancel)
        }
        Tasks::Projects(bugs) => {
            let method = args.complete(args.method.for_project(&args.provider.model)?)?;
            let jobs = options.jobs.unwrap_or(cores().min(8));
            run_benchmark(args, &method, args.projects(&bugs, options, cancel)?, jobs, cancel)
        }
    }?;
    let studies = Study::load(std::slice::from_ref(&args.run))?;
    if let [study] = &studies[..]
        && let (true, Some(flaw)) = (study.trials.is_empty(), study.left_out.first())
    {
        return Err(Error::Input(format!("no task could be judged; the first is {}", flaw.cause)));
    }
    let summaries = report::summarise(&studies);
    if args.json {
        output::json(&summaries[0])
    } else {
        output::result(output::printable(&report::table(&summaries)))
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Runs the tasks of the `benchmark` that the run file has not finished.
fn run_benchmark(
    args: &EvalArgs,
    method: &Method,
    mut benchmark: impl Benchmark,
    jobs: usize,
    cancel: &Cancel,
) -> Result<()> {
    let prompts = &Prompts::load(&args.method.prompts)?;
    let progress = ProgressDisplay::default();
    let watcher = progress.watcher(cancel);
    let first = args.provider.choose()?.open(&watcher)?;
    let second = args.second_model(&watcher)?;
    let mut settings = method_settings(method, prompts);
    settings.append(&mut benchmark.settings());
    settings.append(&mut first.identity("model", &watcher)?);
    settings.extend(
        second
            .iter()
            .map(|it| it.identity("feedback-model", &watcher))
            .next()
            .transpose()?
            .into_iter()
            .flatten(),
    );
    settings.insert("shard".into(), json!(args.shard.map(|it| it.to_string())));

    let mut recorder = Recorder::open(&args.run, &settings)?;
    let all = benchmark.len();
    benchmark.register(&mut recorder)?;
    let mut done = all - benchmark.len();
    if done == all {
        output::note(format!("all {all} tasks are in {} already", args.run.display()));
        return Ok(());
    }
    let (model, device) = first.names();
    let task_file = Some(args.tasks.display().to_string());
    let origin = RunOrigin { model, device, command: super::command_line(), task_file };
    // The second model is the larger, and the last to load takes what memory is left.
    let mut second = second.map(|it| it.start(&watcher)).transpose()?;
    let mut engine = first.start(&watcher)?;
    let second_model = second.as_mut().map(|engine| &mut **engine as _);
    let context =
        RunContext { model: &mut *engine, second_model, method, prompts, jobs, eager: false };
    let writer = RunWriter::open(&mut recorder, &origin)?;
    let ran = benchmark.run(context, writer, cancel, &mut |event| {
        if let Event::Flawed { cause, .. } = event {
            progress.note(format!("left out: {cause}"));
        }
        done +=
            usize::from(matches!(event, Event::Ended { whole: true, .. } | Event::Flawed { .. }));
        progress.count("tasks", done, all);
    });
    progress.clear();
    ran.inspect_err(|_| {
        output::note(format!("{done} of {all} tasks are done and kept; the same command resumes"))
    })
}

impl EvalArgs {
    fn second_model(&self, watcher: &Watcher) -> Result<Option<Provider>> {
        let model = self.feedback_model.clone();
        if let Some(url) = self.feedback_server.clone() {
            return ModelChoice::Server { url, model }.open(watcher).map(Some);
        }
        let own = |name| {
            ModelSource::open(
                &ModelOptions { adapter: None, ..self.provider.model.options_for(name) },
                watcher,
            )
        };
        Ok(model.map(own).transpose()?.map(|source| Provider::Own(source.into())))
    }

    /// Adds to a method the options that only `eval` has.
    fn complete(&self, mut method: Method) -> Result<Method> {
        method.second_model = self.feedback_model.is_some() || self.feedback_server.is_some();
        method.person = self.feedback_file.is_some();
        method.stop_early &= self.method.stop_early;
        method.stop_at_pass = method.stop_at_pass.or(self.stop_at_pass.then_some(1));
        if method.person && method.strategy != Strategy::Tree {
            return Err(Error::Input("--feedback-file needs --strategy tree".into()));
        }
        if method.second_model
            && (!method.has_feedback_stage() || method.strategy == Strategy::Resample)
        {
            return Err(Error::Input(
                "--feedback-model would have nothing to write; give --feedback explain or trace"
                    .into(),
            ));
        }
        Ok(method)
    }

    fn projects<'t>(
        &self,
        all: &'t [Bug],
        options: Options,
        cancel: &Cancel,
    ) -> Result<ProjectTasks<'t>> {
        for (flag, is_given) in [
            ("--from", self.from.is_some()),
            ("--translate-from", self.translate_from.is_some()),
            ("--feedback-file", self.feedback_file.is_some()),
            ("--visible, unless it is `all`,", self.visible.is_some_and(|it| it != Visible::All)),
        ] {
            if is_given {
                return Err(Error::Input(format!(
                    "{flag} has no meaning for project tasks; drop it"
                )));
            }
        }
        let ids: HashSet<_> = self.chosen.choose(all)?.into_iter().map(|bug| &bug.id).collect();
        let is_ours =
            |&at: &usize| ids.contains(&all[at].id) && self.shard.is_none_or(|it| it.holds(at));
        let home = workspaces(&options);
        let shows_all = self.visible.is_some();
        let chosen = (0..all.len()).filter(is_ours).collect();
        let ranker = self.method.ranker(&self.provider.model, cancel)?;
        // Check the sandbox first, so that a host that cannot confine tests is not blamed on a task.
        Sandbox::start(&options).map(|_| ProjectTasks {
            all,
            chosen,
            project_setup: ProjectSetup { options, home, shows_all, is_fault_known: false, ranker },
        })
    }

    fn program_tasks<'t>(
        &self,
        judge: &'t Judge<'t>,
        tasks: &'t [Task],
        method: &Method,
    ) -> Result<ProgramTasks<'t>> {
        let usual =
            if method.strategy == Strategy::Edit { Visible::Examples } else { Visible::Usual };
        let setup = Setup {
            visible: self.visible.unwrap_or(usual),
            values: method.feedback == Feedback::Values,
            ..Setup::default()
        };
        let sources = Sources {
            buggy: self.buggy,
            programs: self.from.clone(),
            most_programs: if method.strategy == Strategy::Resample {
                None
            } else {
                self.method.programs.map(Into::into)
            },
            feedback: self.feedback_file.clone(),
            originals: self.translate_from.clone(),
        };
        let mut program_tasks = ProgramTasks::new(judge, tasks, &setup, &sources)?;
        let chosen: HashSet<_> =
            self.chosen.choose(tasks)?.into_iter().map(|task| &task.id).collect();
        program_tasks.chosen.retain(|entry| chosen.contains(&entry.task.id));
        match chosen.len() - program_tasks.chosen.len() {
            0 => {}
            all if all == chosen.len() => {
                return Err(Error::Input(
                    "none of the chosen tasks has both tests and a program to start from".into(),
                ));
            }
            some => output::note(format!(
                "{some} tasks have no tests, or nothing to start from, and are left out"
            )),
        }
        program_tasks
            .chosen
            .retain(|entry| self.shard.is_none_or(|shard| shard.holds(entry.position)));
        Ok(program_tasks)
    }
}
