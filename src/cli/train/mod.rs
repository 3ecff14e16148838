//! `restitch train`.

mod adapter;
mod ranker;

use std::process::ExitCode;

use crate::cancel::Cancel;
use crate::error::Result;

/// Teach a model your code
#[derive(clap::Args)]
pub struct TrainArgs {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    Adapter(Box<adapter::AdapterArgs>),
    Ranker(Box<ranker::RankerArgs>),
}

pub fn run(args: &TrainArgs, cancel: &Cancel) -> Result<ExitCode> {
    crate::learn::keep_freed_memory();
    match &args.what {
        What::Adapter(args) => adapter::run(args, cancel),
        What::Ranker(args) => ranker::run(args, cancel),
    }
}

/// Draws a curve in a dozen characters, followed by its last value.
fn sparkline(name: &str, values: &[f64]) -> String {
    let means = values
        .chunks(values.len().div_ceil(12).max(1))
        .map(|it| it.iter().sum::<f64>() / it.len() as f64);
    let low = means.clone().fold(f64::MAX, f64::min);
    let high = means.clone().fold(f64::MIN, f64::max);
    let bar = |mean: f64| {
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(7.0 * (mean - low) / (high - low)) as usize]
    };
    format!(
        "{name} {} {:.3}",
        String::from_iter(means.clone().map(bar)),
        means.clone().next_back().unwrap_or(0.0)
    )
}
