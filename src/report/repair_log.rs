//! Renders one repair of a project as a readable log, which shows the prompts, each candidate
//! patch, and the result of its tests.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::error::Result;
use crate::generation::{Cost, Turn};
use crate::problem::{Outcome, Verdict};
use crate::record::{Run, Text};
use crate::search::{Author, ProposerKind};

/// The brief log has this many candidates, and this many lines of each diff and of the failure.
const BRIEF_CANDIDATES: usize = 3;
const BRIEF_LINES: usize = 12;

/// Numbers the prompts and candidates of a repair, and shows each turn of a conversation only once.
#[derive(Default)]
pub struct RepairRenderer {
    shown_texts: HashSet<String>,
    prompts: usize,
    /// The number of each candidate, by its diff.
    candidates: HashMap<String, usize>,
}

impl RepairRenderer {
    /// Renders the turns of a prompt that have not been shown before. Returns `None` if there are
    /// none.
    pub fn prompt(&mut self, turns: &[Turn]) -> Option<String> {
        let new = turns.iter().filter(|turn| self.shown_texts.insert(turn.text().into()));
        let text = String::from_iter(
            new.map(|turn| format!("\n  {}:\n{}", turn.role(), quoted(turn.text()))),
        );
        self.prompts += usize::from(!text.is_empty());
        (!text.is_empty()).then(|| format!("\nprompt {}{text}", self.prompts))
    }

    /// Returns a candidate's number. Candidates are numbered in the order of their first verdicts.
    pub fn number(&mut self, diff: &str) -> usize {
        let next = self.candidates.len() + 1;
        *self.candidates.entry(diff.into()).or_insert(next)
    }

    /// Renders a candidate and its test result. `verdict` is `None` if the run ended before its
    /// tests did.
    pub fn candidate(
        &mut self,
        proposer: Option<ProposerKind>,
        diff: &str,
        verdict: Option<&Verdict>,
    ) -> String {
        let kind = match proposer {
            Some(ProposerKind::Swap) => "one token swapped",
            Some(ProposerKind::Deletion) => "a line left out",
            Some(ProposerKind::Ranker) => "one token swapped, as the ranker guessed",
            Some(ProposerKind::Name) => "another name in scope",
            Some(ProposerKind::Infill) => "a hole filled",
            Some(ProposerKind::Fork) => "lines written from a likelier token",
            Some(ProposerKind::Hunk) => "a line replaced",
            Some(ProposerKind::Conversation) => "a whole patch",
            Some(ProposerKind::Suggestion) => "the suggested edits",
            Some(ProposerKind::Repetition) => "an edit repeated at like errors",
            Some(ProposerKind::Answer) => "lines with errors replaced",
            Some(ProposerKind::Join) => "patches joined",
            Some(ProposerKind::Rewrite) | None => "written whole",
        };
        let number = self.number(diff);
        let words = verdict.map_or("not tested".into(), outcome);
        let diff = String::from_iter(diff.lines().map(|line| format!("\n  {line}")));
        let output = verdict.map(|it| it.message.as_str()).filter(|it| !it.is_empty()).map(quoted);
        format!(
            "\ncandidate {number}, {kind}: {words}{diff}{}",
            output.map_or(String::new(), |it| format!("\n{it}"))
        )
    }
}

fn quoted(text: &str) -> String {
    Vec::from_iter(text.trim_end().lines().map(|line| format!("  | {line}").trim_end().to_owned()))
        .join("\n")
}

/// Describes the result of a project's tests in a few words.
pub fn outcome(verdict: &Verdict) -> String {
    let what = match verdict.outcome {
        Outcome::Passed => "passed",
        Outcome::WrongAnswer => "tests fail",
        Outcome::Error => "tests fail with an error",
        Outcome::SyntaxError => "syntax error",
        Outcome::CompileError => "compile error",
        Outcome::TypeError => "type error",
        Outcome::LintError => "lint error",
        Outcome::Timeout => "timeout (see --timeout)",
        Outcome::Memory => "out of memory (see --memory)",
        Outcome::OutputLimit => "too much output (see --max-output)",
        Outcome::NoCode => "not tested",
    };
    match &verdict.progress {
        _ if !verdict.doubts.is_empty() => "the tests pass, but it is doubtful".into(),
        _ if verdict.share == Verdict::ALL_BUT_A_CHECK => {
            "the tests pass, but --check fails".into()
        }
        _ if verdict.diagnostics == 1 => format!("1 {what}"),
        _ if verdict.diagnostics > 1 => format!("{} {what}s", verdict.diagnostics),
        Some(it) if it.may_hide_breaks => format!("{what}; it mends {}", it.fixed.len()),
        Some(it) if !verdict.passed() && it.fixed.len() + it.broken.len() > 0 => {
            format!("{what}; it mends {} and breaks {}", it.fixed.len(), it.broken.len())
        }
        _ if verdict.share > 0.0 && verdict.share < 1.0 => {
            format!("{what}; {:.0}% pass", (100.0 * verdict.share).floor())
        }
        _ => what.into(),
    }
}

/// The first lines of `text`, with a line that counts the rest.
fn shortened(text: &str, most: usize) -> String {
    let lines = Vec::from_iter(text.lines());
    match lines.split_at_checked(most) {
        Some((first, rest @ [_, _, ..])) => {
            format!("{}\n  ({} more lines)", first.join("\n"), rest.len())
        }
        _ => text.into(),
    }
}

fn verdict(text: &Text) -> Option<&Verdict> {
    text.grades.as_ref().map(|it| &it.visible)
}

/// Counts the candidates by outcome, and renders the few that did best. The `chosen` one is first.
fn best_candidates(
    renderer: &mut RepairRenderer,
    mut candidates: Vec<(&str, &Text)>,
    chosen: Option<&str>,
) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (_, text) in &candidates {
        let plain = verdict(text).map_or(Outcome::NoCode, |it| it.outcome);
        *counts.entry(outcome(&Verdict::fail(plain, ""))).or_default() += 1;
    }
    let counts = Vec::from_iter(counts.iter().map(|(what, count)| format!("\n{count:5}  {what}")));
    let rank = |(diff, text): &(&str, &Text)| {
        let fewest_errors = verdict(text)
            .map(|it| (it.share, it.outcome != Outcome::NoCode, -(it.diagnostics as f64)));
        (Some(*diff) == chosen, fewest_errors)
    };
    candidates.sort_by_key(|it| renderer.number(it.0));
    candidates.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    let best = candidates.iter().take(BRIEF_CANDIDATES).map(|(diff, text)| {
        shortened(&renderer.candidate(text.proposer, diff, verdict(text)), 2 * BRIEF_LINES - 4)
    });
    let heading = format!("\nthe candidates, and then the best of them{}", counts.concat());
    (!counts.is_empty()).then_some(heading).into_iter().chain(best).collect()
}

/// Renders the log of the run's last task, and returns it with the run's cost. Unless it `is_whole`,
/// the log has no prompts and only the best candidates.
pub fn render_repair(run: &Run, is_whole: bool) -> Result<(String, Cost)> {
    let session = run.sessions()?.pop();
    let task = run.tasks()?.pop();
    let (Some(session), Some(task)) = (session, task) else {
        return Ok(("the run ended before the model was asked anything\n".into(), Cost::default()));
    };
    let failure =
        shortened(&quoted(&task.statement), if is_whole { usize::MAX } else { BRIEF_LINES });
    let mut parts = vec![format!(
        "{}, with {} on {}\n\nthe failure\n{failure}",
        session.started, session.model, session.device,
    )];
    let mut renderer = RepairRenderer::default();
    run.tested_programs(&task.id)?.iter().for_each(|diff| _ = renderer.number(diff));
    let attempts = run.attempts(&task.id)?;
    let chosen =
        attempts.iter().find(|(row, _)| Some(&row.path) == task.chosen.as_ref() && row.passes());
    let chosen = chosen.and_then(|(_, text)| text.program.as_deref());
    let mut diffs = HashSet::new();
    let mut candidates = Vec::new();
    for (_, text) in attempts.iter().filter(|(row, _)| row.author != Author::Given) {
        parts.extend(renderer.prompt(&text.turns).filter(|_| is_whole));
        if let Some(diff) = text.program.as_deref().filter(|diff| diffs.insert(*diff)) {
            parts.extend(is_whole.then(|| renderer.candidate(text.proposer, diff, verdict(text))));
            candidates.push((diff, text));
        }
    }
    if !is_whole {
        parts.extend(best_candidates(&mut renderer, candidates, chosen));
        let said = attempts.iter().map(|it| &it.1.explanation).rfind(|it| !it.is_empty());
        parts.extend(
            said.map(|it| format!("\nthe model's last diagnosis\n{}", shortened(&quoted(it), 4))),
        );
    }
    let count = diffs.len();
    parts.push(match chosen {
        Some(diff) => format!("\nfixed by candidate {} of {count}", renderer.number(diff)),
        None if task.finished => format!("\nnot fixed; candidates tried: {count}"),
        None => format!("\nthe run was killed, or is still going; candidates so far: {count}"),
    });
    parts.extend(task.note);
    Ok((parts.join("\n") + "\n", session.cost))
}
