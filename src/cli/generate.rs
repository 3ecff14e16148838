//! `restitch generate`.

use std::process::ExitCode;
use std::time::Instant;

use serde_json::json;

use super::model_args::text_or_file;
use super::output;
use super::progress::ProgressDisplay;
use super::provider::ProviderArgs;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Cost, Finish, Prompt, Request, Turn};

/// Sample replies to a prompt, all in one batch
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  restitch generate 'Write quicksort in Python.' -n 4 --model smollm2-360m"
)]
pub struct GenerateArgs {
    /// The prompt, or @FILE to read it from a file
    prompt: String,
    /// How many replies to sample
    #[arg(short = 'n', long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    branches: u32,
    /// Continue the text as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// Print a JSON line for each reply
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    provider: ProviderArgs,
}

pub fn run(args: GenerateArgs, cancel: &Cancel) -> Result<ExitCode> {
    let text = text_or_file(&args.prompt)?;
    let prompt = if args.raw { Prompt::Raw(text) } else { Prompt::Chat(vec![Turn::User(text)]) };
    let mut request = Request {
        sampling: args.provider.model.sampling(Default::default())?,
        ..Request::new(prompt)
    };
    request.max_tokens = args.provider.model.max_tokens.map_or(request.max_tokens, Into::into);
    let progress = ProgressDisplay::default();
    let watcher = &progress.watcher(cancel);
    let mut engine = args.provider.choose()?.open(watcher)?.start(watcher)?;

    let start = Instant::now();
    let submit = |branch| engine.submit(Request { path: vec![branch], ..request.clone() });
    let tickets: Vec<_> = (0..args.branches).map(submit).collect::<Result<_>>()?;
    let mut replies = Vec::new();
    while replies.len() < tickets.len() && cancel.check().is_ok() {
        replies.extend(engine.step()?);
        progress.count("replies", replies.len(), tickets.len());
    }
    progress.clear();

    replies.sort_by_key(|reply| reply.ticket);
    for reply in &replies {
        if args.json {
            let prompt_ids = &reply.prompt_ids;
            let ids = &reply.ids;
            let text = &reply.text;
            output::json(
                &json!({ "prompt_ids": prompt_ids, "ids": ids, "text": text, "finish": reply.finish }),
            )?;
        } else {
            let number = tickets.partition_point(|&ticket| ticket <= reply.ticket);
            let heading =
                if tickets.len() > 1 { format!("--- reply {number} ---\n") } else { String::new() };
            output::result(format!("{heading}{}\n", output::printable(&reply.text)))?;
        }
    }
    let cut = replies.iter().filter(|reply| reply.finish == Finish::Length).count();
    if cut > 0 {
        let limit = request.max_tokens;
        let context = engine.context();
        output::note(format!(
            "{cut} of {} cut off at --max-tokens {limit} or the context of {context} tokens",
            tickets.len()
        ));
    }
    output::cost(&Cost { seconds: start.elapsed().as_secs_f64(), ..engine.cost() });
    cancel.check().map(|()| ExitCode::SUCCESS)
}
