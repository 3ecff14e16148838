//! `restitch bench`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use serde_json::json;

use super::model_args::ModelArgs;
use super::output;
use super::progress::ProgressDisplay;
use crate::bench::{self, RowsBench, Workload};
use crate::cancel::Cancel;
use crate::engine::Techniques;
use crate::error::Result;
use crate::generation::Cost;
use crate::model::{Model, ModelOptions, ModelSource, measure_ceilings, random_model};

/// Time the engine on recorded branches, or one decode step at several batch sizes
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).args(["replay", "rows"]))]
#[command(
    after_help = "Example:\n  restitch bench --model smollm2-1.7b --random-weights --rows 1,8,32"
)]
pub struct BenchArgs {
    /// Use random weights of the model's shape; nothing is downloaded
    #[arg(long)]
    random_weights: bool,
    /// JSON lines of {"prompt": [ids], "branches": [[ids], ...]}, or of `export --format replay`
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Replay only the first N tasks
    #[arg(long, value_name = "N", conflicts_with = "rows")]
    limit: Option<NonZeroUsize>,
    /// Give each branch its own copy of the prompt, which also parts twins
    #[arg(long, conflicts_with = "rows")]
    no_prefix_sharing: bool,
    /// Compute a row for each branch, even while branches agree
    #[arg(long, conflicts_with = "rows")]
    no_twins: bool,
    /// Decode one token a step
    #[arg(long, conflicts_with_all = ["rows", "draft"])]
    no_drafts: bool,
    /// Always draft N tokens, instead of as many as pay
    #[arg(long, value_name = "N", conflicts_with = "rows")]
    draft: Option<usize>,
    /// The numbers of branches to time a step for
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    rows: Vec<NonZeroUsize>,
    /// The tokens that all branches share
    #[arg(long, value_name = "N", default_value_t = 1024, conflicts_with = "replay")]
    prefix: usize,
    /// The tokens of each branch's own
    #[arg(long, value_name = "N", default_value_t = 64, conflicts_with = "replay")]
    suffix: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: BenchArgs, cancel: &Cancel) -> Result<ExitCode> {
    let progress = ProgressDisplay::default();
    match &args.replay {
        Some(path) => replay(&args, path, &progress, cancel)?,
        None => rows(&args, &progress, cancel)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn load(
    args: &BenchArgs,
    options: &ModelOptions,
    progress: &ProgressDisplay,
    cancel: &Cancel,
) -> Result<Box<dyn Model>> {
    let watcher = &progress.watcher(cancel);
    if args.random_weights {
        random_model(options, watcher)
    } else {
        ModelSource::open(options, watcher)?.load(watcher)
    }
}

fn replay(
    args: &BenchArgs,
    path: &Path,
    progress: &ProgressDisplay,
    cancel: &Cancel,
) -> Result<()> {
    let mut workload = Workload::read(path)?;
    workload.0.truncate(args.limit.map_or(usize::MAX, Into::into));
    let tasks = workload.0.len();
    let techniques = Techniques {
        sharing: !args.no_prefix_sharing,
        twins: !args.no_twins,
        draft: args.no_drafts.then_some(0).or(args.draft),
    };
    let start = Instant::now();
    let model = load(args, &args.model.options()?, progress, cancel)?;
    let load_seconds = start.elapsed().as_secs_f64();
    let cost = bench::replay(model, &workload, techniques, cancel, |done| {
        progress.count("tasks", done, tasks)
    })?;
    let cost = Cost { load_seconds, ..cost };
    if args.json {
        return output::json(&json!({ "tasks": tasks, "cost": cost }));
    }
    output::cost(&cost);
    let speed = cost.generated_tokens as f64 / cost.seconds;
    output::result(format!(
        "{tasks} tasks in {:.1} s: {speed:.1} generated tokens a second\n",
        cost.seconds
    ))
}

fn rows(args: &BenchArgs, progress: &ProgressDisplay, cancel: &Cancel) -> Result<()> {
    let options = args.model.options()?;
    let ceilings = measure_ceilings(&options)?;
    let model = load(args, &options, progress, cancel)?;
    let mut bench = RowsBench::new(model, ceilings, args.prefix, args.suffix, cancel)?;
    output::note(format!("ceilings: {ceilings}; {}", bench.prompt));
    args.rows.iter().try_for_each(|rows| {
        let timing = bench.time(rows.get(), cancel)?;
        if args.json { output::json(&timing) } else { output::result(format!("{timing}\n")) }
    })
}
