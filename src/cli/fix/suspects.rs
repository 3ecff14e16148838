//! Prints the result of `fix --suspects`.

use super::live::baseline_notes;
use crate::cli::output;
use crate::error::Result;
use crate::session::{SuspectLocation, SuspectReport};

/// A lower weight would be printed as 0.00, so the text leaves such a suspect out.
const LEAST_WEIGHT: f64 = 0.005;

pub fn print(report: &SuspectReport, as_json: bool) -> Result<()> {
    baseline_notes(&report.baseline, "").iter().for_each(output::note);
    for suspect in &report.suspects {
        if as_json {
            output::sorted_json(suspect)?;
        } else if suspect.weight >= LEAST_WEIGHT {
            output::result(output::printable(&describe(suspect)))?;
        }
    }
    Ok(())
}

fn describe(
    SuspectLocation { weight, file, lines, name, reasons, .. }: &SuspectLocation,
) -> String {
    let span = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let spans = Vec::from_iter(lines.chunk_by(|a, b| a + 1 == *b).map(span)).join(",");
    let why = if reasons.is_empty() { "nothing points at it".into() } else { reasons.join("; ") };
    format!("{weight:.2}  {file}:{spans}: {name}\n      {why}\n")
}
