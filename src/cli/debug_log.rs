//! The debug log, which `RESTITCH_LOG` switches on. Other modules emit `tracing` events, and this
//! one installs the subscriber that writes them to stderr.

use std::str::FromStr;

use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::error::{Blame, Error, Result};

const VARIABLE: &str = "RESTITCH_LOG";

/// Starts the log, unless the variable is unset or empty.
pub fn start() -> Result<()> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    if value.is_empty() {
        return Ok(());
    }
    let Some(targets) = value.to_str().and_then(parse) else {
        return Err(Error::Input(format!(
            "{VARIABLE} must be a level (off, error, warn, info, debug or trace) or target=level \
             pairs, as in {VARIABLE}=debug or {VARIABLE}=restitch::sandbox=debug"
        )));
    };
    // The events of other crates are left out, because an HTTP client's may contain credentials.
    let own_events = filter_fn(|event| event.target().split("::").next() == Some("restitch"));
    let to_stderr = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
    let subscriber = tracing_subscriber::registry().with(to_stderr).with(own_events).with(targets);
    tracing::subscriber::set_global_default(subscriber)
        .or_environment(|| format!("cannot start the log that {VARIABLE} asks for"))
}

/// `Targets` takes any bare word for the name of a target, so a misspelt level would silently log
/// nothing. Such a word is refused here.
fn parse(value: &str) -> Option<Targets> {
    let is_valid = |part: &str| part.contains('=') || LevelFilter::from_str(part).is_ok();
    if value.split(',').all(is_valid) { value.parse().ok() } else { None }
}
