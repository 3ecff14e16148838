//! Forks the other way round, as in CodeEditor: from right code to what a model would have written
//! in its place. The model has not been shown the code, so its turnings are choices and not slips.

use std::collections::HashSet;

use super::forks::ForkProposer;
use super::proposer::{Proposal, ProposedChange, Proposer};
use super::window::Window;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Generator, Request, complete_all};
use crate::problem::Site;

const FORKS: usize = 6;
const FORK_TOKENS: usize = 32;

/// For each site, versions of its code that parse and differ in more than layout, likeliest first.
pub fn mutate(
    sites: &[&Site],
    model: &mut dyn Generator,
    cancel: &Cancel,
) -> Result<Vec<Vec<String>>> {
    let mut proposers = Vec::new();
    for (index, site) in sites.iter().enumerate() {
        let window = Window::unseen(site, model)?.into_iter().next();
        proposers.extend(window.map(|window| (index, ForkProposer::new(window))));
    }
    let mut proposals = vec![Vec::new(); sites.len()];
    // The first order is the reading. Its swaps are left out, since those need no model.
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
            }
        }
    }
    Ok(proposals.into_iter().map(versions).collect())
}

fn versions(mut proposals: Vec<Proposal>) -> Vec<String> {
    proposals.sort_by(|a, b| b.prior.total_cmp(&a.prior));
    let mut seen = HashSet::new();
    let version = |proposal: Proposal| {
        let ProposedChange::Lines(edit) = proposal.change else { return None };
        let code = edit.window.passage.with(edit.replaced, &edit.lines);
        let fingerprint = edit.window.syntax.fingerprint(&code)?;
        (Some(fingerprint) != edit.window.fingerprint && seen.insert(fingerprint)).then_some(code)
    };
    proposals.into_iter().filter_map(version).collect()
}
