//! The two streams: results on stdout, notes on stderr.

use std::io::{ErrorKind, Write};

use serde::Serialize;

use crate::error::{Blame, Result};
use crate::generation::Cost;

/// Writes a result. A reader that has gone away (`| head`) is not an error.
pub fn result(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.or_environment(|| "cannot write to standard output"),
    }
}

/// Writes a result as one line of compact JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(value).or_environment(|| "cannot write JSON")?;
    result(line + "\n")
}

/// Writes a result as [`json`] does, with the keys of every object in alphabetical order.
pub fn sorted_json(value: &impl Serialize) -> Result<()> {
    json(&serde_json::to_value(value).or_environment(|| "cannot write JSON")?)
}

/// Writes a line to stderr. With stderr closed there is nowhere to complain, so failures are dropped.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text.as_ref()));
}

/// Text from a model or a test, made safe for a terminal: control codes are shown as escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// `1 test`, `2 tests`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lists the first few of `names`, and counts the rest.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST: usize = 5;
    let names = Vec::from_iter(names);
    let first = Vec::from_iter(names.iter().take(MOST).map(AsRef::as_ref)).join(", ");
    if names.len() > MOST { format!("{first} and {} more", names.len() - MOST) } else { first }
}

/// Puts a question to the user at the terminal. Returns `None` at the end of the input.
pub fn answer(question: &str) -> Option<String> {
    let _ = write!(std::io::stderr(), "{} ", printable(question));
    std::io::stdin().lines().next().and_then(Result::ok).map(|it| it.trim().into())
}

/// Asks for a yes or a no. An empty answer is the `usual` one.
pub fn agrees(question: &str, usual: bool) -> bool {
    let answer = answer(&format!("{question} [{}]", if usual { "Y/n" } else { "y/N" }));
    answer.is_some_and(|answer| answer.starts_with(['y', 'Y']) || usual && answer.is_empty())
}

/// Notes what a command spent.
pub fn cost(cost: &Cost) {
    let Cost { generated_tokens, computed_tokens, prompt_tokens, cached_tokens, steps, .. } = cost;
    let Cost { seconds, model_seconds, test_seconds, load_seconds, .. } = cost;
    let tests =
        if *test_seconds > 0.0 { format!(", tests {test_seconds:.1} s") } else { String::new() };
    // A server does not say how many steps it took.
    let steps = match (*steps, cost.graph_steps) {
        (0, _) => String::new(),
        (steps, 0) => format!(" in {}", counted(steps as usize, "step")),
        (steps, graphs) => format!(
            " in {steps} steps ({:.1}% as CUDA graphs)",
            100.0 * graphs as f64 / steps as f64
        ),
    };
    note(format!(
        "tokens: {generated_tokens} generated, {prompt_tokens} prompt ({cached_tokens} cached), \
         {computed_tokens} computed{steps}\n\
         time: {seconds:.1} s (model {model_seconds:.1} s{tests}) after {load_seconds:.1} s of loading"
    ));
}
