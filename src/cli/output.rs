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

/// Notes what a command spent.
pub fn cost(cost: &Cost) {
    let Cost { generated_tokens, computed_tokens, prompt_tokens, cached_tokens, steps, .. } = cost;
    let Cost { seconds, model_seconds, test_seconds, load_seconds, .. } = cost;
    let tests =
        if *test_seconds > 0.0 { format!(", tests {test_seconds:.1} s") } else { String::new() };
    let graphs = match cost.graph_steps {
        0 => String::new(),
        graphs => format!(" ({:.1}% as CUDA graphs)", 100.0 * graphs as f64 / *steps as f64),
    };
    note(format!(
        "tokens: {generated_tokens} generated, {prompt_tokens} prompt ({cached_tokens} cached), \
         {computed_tokens} computed in {steps} steps{graphs}\n\
         time: {seconds:.1} s (model {model_seconds:.1} s{tests}) after {load_seconds:.1} s of loading"
    ));
}
