//! `restitch train ranker`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::sparkline;
use crate::cancel::Cancel;
use crate::cli::model_args::ModelArgs;
use crate::cli::output::{self, counted};
use crate::cli::progress::ProgressDisplay;
use crate::cli::sandbox_args::duration;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::learn::ranker::{
    Accuracy, Corpus, Encoder, Ranker, RankerConfig, Schedule, TrainingStats,
};
use crate::report::Interval;

/// Train a small network for --ranker, which points at a wrong operator, constant or variable
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch train ranker src --out ours.ranker --time-limit 10m")]
pub struct RankerArgs {
    /// Source that is taken to be right. The more there is, the better
    #[arg(value_name = "FOLDER", required = true)]
    folders: Vec<PathBuf>,
    /// How a function is read
    #[arg(long, default_value = "tree")]
    encoder: Encoder,
    /// FAN layers in place of the MLPs
    #[arg(long)]
    fan: bool,
    /// The file to write. A ranker that is there already is replaced
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Source to mark it on [default: a tenth of the files, which are then not trained on]
    #[arg(long, value_name = "FOLDER")]
    test: Vec<PathBuf>,
    /// Train for this long; the marking comes on top
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10m")]
    time_limit: Duration,
    /// Train for this many steps, which gives the same ranker every time
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroUsize>,
    /// Mark the language model's own surprise too, on the same functions
    #[arg(long)]
    surprise: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &RankerArgs, cancel: &Cancel) -> Result<ExitCode> {
    Ranker::check_out(&args.out)?;
    let progress = ProgressDisplay::default();
    let seed = args.model.seed;
    let out = args.out.display();
    let watcher = progress.watcher(cancel);
    let options = args.model.options_for(String::new());
    let language_model = args.surprise.then(|| args.model.options()).transpose()?;
    // The ranker is used from other folders than this one.
    let located =
        |name: String| Path::new(&name).canonicalize().map_or(name, |it| it.display().to_string());
    let has_model = args.encoder == Encoder::Graph && args.model.named().is_some();
    let model = has_model.then(|| args.model.options()).transpose()?.map(|it| located(it.model));
    let config = RankerConfig { encoder: args.encoder, fan: args.fan, model };
    let mut ranker = Ranker::new(config, seed, &options, &watcher)?;
    let mut language_model =
        language_model.map(|options| Engine::load(&options, &watcher)).transpose()?;
    // The parser cannot be interrupted, and generated code can keep it busy for minutes.
    let folders = args.folders.clone();
    let test = args.test.clone();
    let Corpus { training, held_out } = cancel.wait_for(move || Corpus::read(&folders, &test))?;
    output::note(format!(
        "{} to train on, and {} held out",
        counted(training.len(), "function"),
        held_out.len()
    ));

    let schedule =
        Schedule { time_limit: args.time_limit, steps: args.steps.map(Into::into), seed };
    let trained = ranker.train(&training, &schedule, cancel, |done, stats| {
        progress.count("training", (100.0 * done) as usize, 100);
        progress.status(sparkline("loss", &stats.losses));
    });
    progress.clear();
    if trained == Err(Error::Interrupted) && args.out.exists() {
        output::note(format!("{out} is left as it was"));
        return Err(Error::Interrupted);
    }
    ranker.save(&args.out)?;
    let stats =
        trained.inspect_err(|_| output::note(format!("{out} holds what was learnt so far")))?;

    let mut marks = Vec::new();
    if !held_out.is_empty() {
        marks.push(("ranker", Accuracy::of_ranker(&held_out, &ranker, cancel)?));
        marks.push(("chance", Accuracy::of_chance(&held_out)?));
        if let Some(model) = &mut language_model {
            marks.push(("surprise", Accuracy::of_surprise(&held_out, model, cancel)?));
        }
    }
    if args.json {
        let marks =
            serde_json::Map::from_iter(marks.iter().map(|(name, it)| ((*name).into(), json!(it))));
        output::json(
            &json!({ "design": ranker.config, "parameters": ranker.parameters(), "training": stats, "marks": marks }),
        )
    } else {
        output::result(table(&stats, &marks))
    }?;
    output::note(format!("`restitch fix --ranker {out}` uses it"));
    Ok(ExitCode::SUCCESS)
}

fn table(
    TrainingStats { examples, seconds, losses }: &TrainingStats,
    marks: &[(&str, Accuracy)],
) -> String {
    let mut text = format!(
        "{} in {seconds:.0} s: {}\n",
        counted(*examples, "example"),
        sparkline("loss", losses)
    );
    let [(_, own), (_, chance), ..] = marks else {
        return text
            + "No function was held out, so nothing says that it is any good; give --test, or more files.\n";
    };
    let finding = if own.place.low > chance.place.high { "better" } else { "no better" };
    text += &format!(
        "It is {finding} than chance on {} that it did not train on, each with one swap.\n",
        counted(own.functions, "function")
    );
    let share = |it: &Interval| {
        format!("{:.1} [{:.1}, {:.1}]", 100.0 * it.value, 100.0 * it.low, 100.0 * it.high)
    };
    text += &format!("{:10}{:22}{:22}ms a function\n", "", "place, %", "with repair, %");
    for (name, Accuracy { place, repair, seconds_per_function, .. }) in marks {
        text += &format!(
            "{name:10}{:22}{:22}{:.1}\n",
            share(place),
            share(repair),
            1e3 * seconds_per_function
        );
    }
    text
}
