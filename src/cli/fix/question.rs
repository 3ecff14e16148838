//! Asks the user at a terminal what to do with the patch that `fix` has printed.

use std::io::IsTerminal;

use super::result::print_patch;
use crate::cancel::Cancel;
use crate::cli::output;
use crate::error::Result;
use crate::session::{FixReport, FixRequest, Reject};

pub enum UserChoice {
    Applied,
    /// The request has been changed, and is to be run again.
    Search,
    Leave,
}

pub fn can_ask(report: &FixReport) -> bool {
    !report.patches.is_empty() && std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

/// Asks about each of the report's patches in turn, until the user chooses something other than the next.
pub fn ask(report: &FixReport, request: &mut FixRequest, cancel: &Cancel) -> Result<UserChoice> {
    let read = |question: &'static str| cancel.wait_for(move || Ok(output::answer(question)));
    request.reject = None;
    for (number, verified) in (1..).zip(&report.patches) {
        let patch = &verified.patch;
        if report.patches.len() > 1 {
            output::note(format!("about candidate {number}:"));
        }
        if number > 1 {
            print_patch(verified, true)?;
        }
        loop {
            let answer =
                read("[a]pply, [r]eject with a reason, see the [n]ext, or [l]eave it? [l]")?;
            match answer.unwrap_or_default().to_lowercase().as_str() {
                "a" | "apply" => {
                    patch.apply(&report.root)?;
                    output::note(format!("applied {}", patch.id()));
                    return Ok(UserChoice::Applied);
                }
                "r" | "reject" => {
                    let Some(reason) = read("what is wrong with it?")? else {
                        return Ok(UserChoice::Leave);
                    };
                    request.reject = Some(Reject { id: Some(patch.id()), reason });
                    return Ok(UserChoice::Search);
                }
                "n" | "next" => break request.skipped.push(patch.clone()),
                "" | "l" | "leave" => return Ok(UserChoice::Leave),
                _ => {}
            }
        }
    }
    Ok(UserChoice::Search)
}
