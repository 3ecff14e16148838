//! Measures how near each prompt and each proposer comes to a known fix, without generating anything.
//! `benches/proposers.rs` prints the results.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::infills::Hole;
use super::{ForkProposer, InfillProposer, LineEdit, Proposal, ProposedChange, Proposer, Window};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Completion, Generator, Request, complete_all};
use crate::patch::Patch;
use crate::problem::{Problem, Verdict};
use crate::search::planner::SearchContext;
use crate::search::{Method, Prompts, ProposerKind};
use crate::source::indentation;

#[derive(Debug, Default, serde::Serialize)]
pub struct Survey {
    /// The log-probability of the fix's lines under each prompt.
    pub logprobs: BTreeMap<&'static str, f32>,
    /// The rank, counted from 1, of each proposer's first offer that is the fix or could lead to it.
    pub ranks: BTreeMap<&'static str, usize>,
}

/// Returns `None` unless the diff `fix` lies within one window of a suspect.
pub fn survey(
    problem: Arc<dyn Problem>,
    (failure, fix): (&Verdict, &str),
    (method, prompts): (&Method, &Prompts),
    model: &mut dyn Generator,
) -> Result<Option<Survey>> {
    let context = SearchContext { task: String::new(), problem, method, prompts };
    let found = Window::of_fix(&context, (&Patch::default(), failure), fix, model)?;
    let Some((window, mut fixed)) = found else { return Ok(None) };
    let old = window.passage.lines();
    let is_comment =
        |it: &str| window.syntax.comment().is_some_and(|mark| it.trim().starts_with(mark));
    fixed.retain(|it| !is_comment(it) || old.contains(&it.as_str()));
    let edit = LineEdit::between(&window, &fixed);
    let can_infill = model.can_infill();
    let mut ask = |request| -> Result<Completion> {
        Ok(complete_all(model, vec![request], &Cancel::default())?.remove(0))
    };

    let mut survey = Survey::default();
    let mut forks = ForkProposer::new(window.clone());
    let reading = ask(forks.requests().remove(0).request)?;
    let mut offers = forks.proposals(0, &Vec::new(), &reading);
    offers.sort_by(|a, b| b.prior.total_cmp(&a.prior));
    let fingerprint = |it: &LineEdit| {
        window.syntax.fingerprint(&window.passage.with(it.replaced.clone(), &it.lines))
    };
    let rank_of = |kind| {
        let mut seen = HashSet::new();
        let result = |it: &Proposal| match &it.change {
            ProposedChange::Lines(edit) if it.proposer == kind => fingerprint(edit),
            _ => None,
        };
        let mut distinct = offers.iter().filter_map(result).filter(|it| seen.insert(*it));
        distinct.position(|it| Some(it) == fingerprint(&edit))
    };
    let text_above = |line: usize| window.passage.text(0..line);
    let text = fixed.join("\n") + "\n";
    let fork =
        forks.forks.iter().position(|it| text.starts_with(&(text_above(it.line) + &it.head)));
    let holes = InfillProposer::new(window.clone(), method.sampling.clone()).holes;
    let hole = holes.iter().position(|it| {
        let below = window.passage.text(it.lines.end..old.len());
        let rest = text.strip_prefix(&(text_above(it.lines.start) + &it.before));
        rest.is_some_and(|rest| rest.ends_with(&format!("{}\n{below}", it.after)))
    });
    let ranks = [
        ("swap", rank_of(ProposerKind::Swap)),
        ("name", rank_of(ProposerKind::Name)),
        ("fork", fork),
        ("hole", hole.filter(|_| can_infill)),
    ];
    survey.ranks.extend(ranks.into_iter().filter_map(|(name, rank)| Some((name, rank? + 1))));

    let mut prompts = vec![("reading", edit.reading())];
    if let Some(first) = edit.lines.first() {
        let margin = &first[..indentation(first)];
        let hole = Hole::of_lines(edit.replaced.clone(), margin);
        let read = Some(edit.lines.join("\n")[hole.before.len()..].into());
        prompts.extend(can_infill.then(|| ("infill", Request { read, ..hole.request(&window) })));
        let lines =
            Vec::from_iter(edit.lines.iter().map(|it| it.strip_prefix(margin).unwrap_or(it)));
        let line = old[edit.replaced.start.min(old.len() - 1)].trim();
        prompts
            .push(("hunk", Request { read: Some(lines.join("\n")), ..window.hunk_request(line) }));
    }
    for (name, request) in prompts {
        survey.logprobs.insert(name, ask(request)?.reading.iter().map(|it| it.given.logprob).sum());
    }
    Ok(Some(survey))
}

impl LineEdit {
    /// The edit that turns the window's lines into `new`, without the lines that they share at either end.
    fn between(window: &Rc<Window>, new: &[String]) -> Self {
        let old = window.passage.lines();
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
        let kept = ends.take_while(|(a, b)| a == b).count();
        let lines = new[start..new.len() - kept].into();
        Self { window: window.clone(), replaced: start..old.len() - kept, lines }
    }
}
