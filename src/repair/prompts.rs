//! What the model is told. Each stage only appends to the conversation before it, and what all
//! branches have in common comes first, so that they share as much KV as they can.

use crate::error::Result;
use crate::generation::{Generator, Prompt, Request, Transcript, Turn};
use crate::problem::{Listing, Site, Verdict};

/// Beyond this many tokens, more code costs more than it helps.
const MOST_CONTEXT: usize = 3000;

/// The first message, less its question: as many listings as fit, and the failure.
pub fn opening(
    listings: &[Listing],
    failure: &Verdict,
    generator: &dyn Generator,
) -> Result<String> {
    let mut room = MOST_CONTEXT.min(generator.context() / 4);
    let mut text = "This code has a bug.\n\n".to_owned();
    for listing in listings.iter().map(show) {
        if let Some(left) = room.checked_sub(generator.count_tokens(&listing)?) {
            room = left;
            text += &listing;
        }
    }
    Ok(text + "Its tests fail:\n" + &block("", &failure.message))
}

/// What follows a repair that did not pass.
pub fn setback(failure: &Verdict) -> String {
    format!("The tests still fail:\n{}", block("", &failure.message))
}

/// Asks what is wrong at `site`, after `news` of how the tests went.
pub fn feedback(parent: Option<&Transcript>, news: &str, site: &Site) -> Request {
    let earlier = parent.iter().flat_map(|parent| &parent.turns).map(|turn| match turn {
        Turn::System(text) | Turn::User(text) | Turn::Assistant(text) => text.as_str(),
    });
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let code = squeeze(&site.listing.code);
    let seen = earlier.chain([news]).any(|text| squeeze(text).contains(&code));
    let listing = if seen { String::new() } else { show(&site.listing) };
    let turns = vec![Turn::User(format!(
        "{news}{listing}In one or two sentences, what is wrong in {site}?"
    ))];
    let prompt = match parent {
        Some(parent) => Prompt::After(parent.clone(), turns),
        None => Prompt::Chat(turns),
    };
    Request { stops: vec!["\n\n".into(), "```".into()], ..Request::new(prompt) }
}

/// Asks for the rewrite, with its fence and head already written, and stops where the code does.
pub fn repair(feedback: Transcript, site: &Site) -> Request {
    let whole = if site.function.is_none() { "all of " } else { "" };
    let turns = vec![Turn::User(format!("Fix the bug. Write {whole}{site} again, corrected."))];
    let fence = fence(&site.listing.code);
    Request {
        reply_prefix: format!("{fence}{}\n{}", site.listing.tag, site.head),
        stops: [format!("\n{fence}")].into_iter().chain(site.stops.clone()).collect(),
        ..Request::new(Prompt::After(feedback, turns))
    }
}

/// The code in a reply to [`repair`]. Its transcript gets the fence that the reply stopped short of.
pub fn close<'a>(reply: &'a str, transcript: &mut Transcript, site: &Site) -> &'a str {
    transcript.append(&format!("\n{}", fence(&site.listing.code)));
    reply.split_once('\n').map_or("", |(_, code)| code)
}

fn show(listing: &Listing) -> String {
    format!("{}:\n{}", listing.file.display(), block(&listing.tag, &listing.code))
}

fn block(tag: &str, text: &str) -> String {
    let fence = fence(text);
    format!("{fence}{tag}\n{text}\n{fence}\n\n")
}

/// Longer than any run of backticks in `text`.
fn fence(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(3.max(longest + 1))
}
