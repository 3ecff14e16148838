//! Makes mutants of correct code, as in CodeEditor, by forking where the model would have written
//! something else. The prompt does not show the code, so the alternatives are the model's own
//! choices and not copying mistakes.

use std::collections::HashSet;

use super::forks::ForkProposer;
use super::window::Window;
use super::{Proposal, ProposedChange, Proposer};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Generator, Request, complete_all};
use crate::problem::Location;

const FORKS: usize = 6;
const FORK_TOKENS: usize = 32;

/// Returns the mutants of each location's code, likeliest first. Each one parses, and differs from the
/// original in more than layout.
pub fn mutate(
    locations: &[&Location],
    model: &mut dyn Generator,
    cancel: &Cancel,
) -> Result<Vec<Vec<String>>> {
    let mut proposers = Vec::new();
    for (index, location) in locations.iter().enumerate() {
        let window = Window::unseen(location, model)?.into_iter().next();
        proposers.extend(window.map(|window| (index, ForkProposer::new(window))));
    }
    let mut proposals = vec![Vec::new(); locations.len()];
    // The first request is the reading. Its swaps are dropped, because such mutants can be made
    // without a model.
    for count in [1, FORKS] {
        let mut requests = Vec::new();
        let mut owners = Vec::new();
        for (owner, (_, forks)) in proposers.iter_mut().enumerate() {
            for _ in 0..count {
                for next in forks.estimate().map(|_| forks.requests()).unwrap_or_default() {
                    let request = Request { max_tokens: FORK_TOKENS, ..next.request };
                    if model.prompt_tokens(&request)? + FORK_TOKENS < model.context() {
                        requests.push(request);
                        owners.push((owner, next.key));
                    }
                }
            }
        }
        for (reply, (owner, key)) in complete_all(model, requests, cancel)?.iter().zip(owners) {
            let (index, forks) = &mut proposers[owner];
            let edits = forks.proposals(key, &Vec::new(), reply);
            if reply.reading.is_empty() {
                proposals[*index].extend(edits);
            } else {
                // A fork from a name in scope is not the model's own choice.
                forks.forks.retain(|it| it.token.is_some());
            }
        }
    }
    Ok(proposals.into_iter().map(mutants).collect())
}

fn mutants(mut proposals: Vec<Proposal>) -> Vec<String> {
    proposals.sort_by(|a, b| b.prior.total_cmp(&a.prior));
    let mut seen = HashSet::new();
    let mutant = |proposal: Proposal| {
        let ProposedChange::Lines(edit) = proposal.change else { return None };
        let code = edit.window.passage.with(edit.replaced, &edit.lines);
        let fingerprint = edit.window.syntax.fingerprint(&code)?;
        (Some(fingerprint) != edit.window.fingerprint && seen.insert(fingerprint)).then_some(code)
    };
    proposals.into_iter().filter_map(mutant).collect()
}
