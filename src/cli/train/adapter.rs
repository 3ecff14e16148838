//! `restitch train adapter`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use serde_json::json;

use super::sparkline;
use crate::cancel::Cancel;
use crate::cli::model_args::ModelArgs;
use crate::cli::output;
use crate::cli::progress::ProgressDisplay;
use crate::cli::sandbox_args::{SandboxArgs, duration, workspaces};
use crate::digest::of_json;
use crate::error::{Error, Result};
use crate::eval::ProjectSetup;
use crate::generation::Sampling;
use crate::judge::Judge;
use crate::learn::{
    AdapterComparison, Curriculum, Policy, RewardEnvironment, Step, TaskSplit, TrainCheckpoint,
    TrainConfig, TrainMethod, Trainer, TrainingTask,
};
use crate::record::Settings;
use crate::report::training_curve;
use crate::sandbox::Sandbox;
use crate::search::{Method, Prompts, Strategy};
use crate::task::sat::Level;

/// Train a LoRA for --adapter, and compare the model with and without it; the same command resumes
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  restitch train adapter bugs.jsonl --method edit --out ours --model smollm2-135m"
)]
pub struct AdapterArgs {
    /// Project tasks, tasks with a buggy and a right program, or run files with repairs that pass
    #[arg(value_name = "TASKS", required_unless_present = "sat")]
    tasks: Vec<PathBuf>,
    /// Train on SAT tasks of rising difficulty, from this level: literals, variables and clauses
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, default_missing_value = Level::FIRST, conflicts_with_all = ["tasks", "test"])]
    sat: Option<Level>,
    /// What is learnt from
    #[arg(long)]
    method: TrainMethod,
    /// The folder for the adapter, its checkpoint and its curve
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Tasks to compare on [default: a fifth of TASKS, which are then not trained on]
    #[arg(long, value_name = "TASKS")]
    test: Vec<PathBuf>,
    /// Stop training after this long in all, as in `30m`; the comparison comes on top
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    time_limit: Option<Duration>,
    /// Stop after this many tasks [default: three times through them; for --sat, 200]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The adapter's rank
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(1..=256))]
    rank: u16,
    /// Adam's step size
    #[arg(long, value_name = "RATE", default_value_t = 2e-4, value_parser = rate)]
    learning_rate: f64,
    /// The replies to each task, for grpo and rl-plus
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(2..=256))]
    group: u16,
    /// The most tokens of one pass. A longer task is passed over, by name
    #[arg(long, value_name = "TOKENS", default_value_t = 1536, value_parser = value_parser!(u32).range(16..=1 << 17))]
    max_length: u32,
    /// The replies to each task of the comparison, before and after, for grpo and rl-plus
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=256))]
    samples: u16,
    /// `default`, or the folder of templates that `fix` will be given
    #[arg(long, env = "RESTITCH_PROMPTS", value_name = "NAME|DIR", default_value = "default")]
    prompts: String,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| 0.0 < *rate && *rate <= 1.0).ok_or("give a rate such as 0.0002")
}

pub fn run(args: &AdapterArgs, cancel: &Cancel) -> Result<ExitCode> {
    let options = args.sandbox.options()?;
    let sampling = args.model.sampling(Sampling::default())?;
    let curriculum = args.curriculum()?;
    let prompts = &Prompts::load(&args.prompts)?;
    let progress = ProgressDisplay::default();
    let train_config = args.train_config(&curriculum);
    let watcher = &progress.watcher(cancel);
    let mut model = args.model.options()?;
    if let Some(adapter) = model.adapter.take() {
        watcher.note(format!(
            "training starts from the model alone, and not from {}",
            adapter.display()
        ));
    }
    if model.device.gpu()?.is_some() {
        watcher
            .note("replies are sampled on the GPU, but gradients are computed on the CPU".into());
    }
    let policy = Policy::open(model, train_config.max_length, watcher)?;
    let sandbox = Sandbox::start(&options)?;
    let judge = Judge::new(&sandbox, &options, cancel);
    let project_setup = ProjectSetup {
        home: workspaces(&options),
        options,
        is_fault_known: true,
        ..ProjectSetup::default()
    };
    // Hidden tests judge each patch here, so no confidence is required.
    let method = &Method { min_confidence: 0.0, ..Method::for_project(Strategy::Forks) };
    let environment = RewardEnvironment { judge: &judge, project_setup, method, prompts, cancel };
    let trainer = Trainer {
        policy: &policy,
        environment: &environment,
        curriculum: &curriculum,
        train_config: &train_config,
        watcher,
    };

    let mut state = TrainCheckpoint::open(&args.out, args.settings(&curriculum, &policy, prompts))?;
    let trained = trainer.train(&mut state, |state| {
        let steps = &state.progress.steps;
        progress.count("steps", steps.len(), train_config.steps);
        progress.status(status(steps));
        if let [.., before, last] = &steps[..]
            && let (Some(level), true) = (last.level, before.level != last.level)
        {
            progress.note(format!(
                "step {}: up to level {level}, of difficulty {:.1}",
                steps.len(),
                level.difficulty()
            ));
        }
        state.write("curve.svg", curve(steps).as_bytes())
    });
    progress.clear();
    trained.inspect_err(|_| {
        output::note(format!(
            "{} are kept; the same command resumes",
            output::counted(state.progress.steps.len(), "step")
        ))
    })?;
    let comparison = trainer.compare(&state, args.samples.into(), &sampling, |done, all| {
        progress.count("comparing", done, all)
    })?;
    progress.clear();
    let TrainCheckpoint { progress: done, folder, .. } = &state;
    let result = json!({ "steps": done.steps, "passed_over": done.passed_over, "level": done.level, "comparison": comparison });
    state.write("result.json", format!("{result}\n").as_bytes())?;
    if args.json { output::json(&result) } else { output::result(table(&comparison, &state)) }?;
    output::note(format!(
        "`--adapter {}` uses it, and curve.svg there shows the training",
        folder.display()
    ));
    Ok(ExitCode::SUCCESS)
}

impl AdapterArgs {
    fn curriculum(&self) -> Result<Curriculum> {
        if let Some(level) = self.sat {
            return match self.method {
                TrainMethod::Edit => Err(Error::Input(
                    "--sat moves up by rewards; give --method grpo or rl-plus".into(),
                )),
                _ => Ok(Curriculum::Sat(level)),
            };
        }
        let TaskSplit { training, held_out } =
            TaskSplit::read(&self.tasks, &self.test, self.method)?;
        output::note(format!(
            "{} to train on, and {} held out",
            output::counted(training.len(), "task"),
            held_out.len()
        ));
        Ok(Curriculum::Given { training, held_out })
    }

    fn train_config(&self, curriculum: &Curriculum) -> TrainConfig {
        let usual = match curriculum {
            Curriculum::Given { training, .. } => 3 * training.len(),
            Curriculum::Sat(_) => 200,
        };
        TrainConfig {
            method: self.method,
            rank: self.rank.into(),
            learning_rate: self.learning_rate,
            group: self.group.into(),
            seed: self.model.seed,
            max_length: self.max_length as usize,
            steps: self.steps.unwrap_or(usual),
            time_limit: self.time_limit,
        }
    }

    /// The settings that a resumed run must share with its checkpoint. The number of steps may change.
    fn settings(&self, curriculum: &Curriculum, policy: &Policy, prompts: &Prompts) -> Settings {
        let tasks = match curriculum {
            Curriculum::Given { training, .. } => {
                of_json(&Vec::from_iter(training.iter().map(TrainingTask::digest)))
            }
            Curriculum::Sat(level) => format!("sat:{level}"),
        };
        let own = [
            ("method", json!(self.method)),
            ("tasks", json!(tasks)),
            ("rank", json!(self.rank)),
            ("learning-rate", json!(self.learning_rate)),
            ("group", json!(self.group)),
            ("max-length", json!(self.max_length)),
            ("seed", json!(self.model.seed)),
            ("prompts", json!(prompts.digest(Strategy::Forks))),
        ];
        own.into_iter()
            .map(|(name, value)| (name.into(), value))
            .chain(policy.identity.clone())
            .collect()
    }
}

/// Returns the metric to plot. It is the reward if there is one, since a group's loss is about zero.
fn watched(steps: &[Step]) -> (&'static str, Vec<f64>) {
    let rewards = Vec::from_iter(steps.iter().filter_map(|it| it.reward).map(f64::from));
    match rewards.is_empty() {
        true => ("loss", steps.iter().filter_map(|it| it.loss).map(f64::from).collect()),
        false => ("reward", rewards),
    }
}

fn curve(steps: &[Step]) -> String {
    let (name, values) = watched(steps);
    training_curve(name, &values)
}

fn status(steps: &[Step]) -> String {
    let (name, values) = watched(steps);
    sparkline(name, &values)
}

fn table(comparison: &AdapterComparison, state: &TrainCheckpoint) -> String {
    let steps = &state.progress.steps;
    let mut text = format!("{}\n", comparison.verdict);
    text += &format!(
        "{} in {:.0} s: {}\n",
        output::counted(steps.len(), "step"),
        state.seconds(),
        status(steps)
    );
    text.extend(
        state
            .progress
            .level
            .map(|it| format!("level {it}, of difficulty {:.1}\n", it.difficulty())),
    );
    for pair in &comparison.pass_at_k {
        let [before, after] = [pair.before, pair.after].map(|it| {
            format!("{:.1} [{:.1}, {:.1}]", 100.0 * it.value, 100.0 * it.low, 100.0 * it.high)
        });
        text += &format!("{:10} before {before:22} after {after}\n", format!("pass@{}, %", pair.k));
    }
    text
}
