//! Renders one repair of a project as a readable log, which shows the prompts, each candidate
//! patch, and the result of its tests.

use std::collections::HashSet;

use crate::error::Result;
use crate::generation::{Cost, Turn};
use crate::problem::{Outcome, Verdict};
use crate::record::Run;
use crate::search::{Author, ProposerKind};

/// Numbers the prompts and candidates of a repair, and shows each turn of a conversation only once.
#[derive(Default)]
pub struct RepairRenderer {
    shown_texts: HashSet<String>,
    prompts: usize,
    candidates: usize,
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

    /// Renders a candidate and its test result. `verdict` is `None` if the run ended before its
    /// tests did.
    pub fn candidate(
        &mut self,
        proposer: Option<ProposerKind>,
        diff: &str,
        verdict: Option<&Verdict>,
    ) -> String {
        self.candidates += 1;
        let kind = match proposer {
            Some(ProposerKind::Swap) => "one token swapped",
            Some(ProposerKind::Deletion) => "a line left out",
            Some(ProposerKind::Ranker) => "one token swapped, as the ranker guessed",
            Some(ProposerKind::Fork) => "lines written from a likelier token",
            Some(ProposerKind::Hunk) => "a line replaced",
            Some(ProposerKind::Conversation) => "a whole patch",
            Some(ProposerKind::Suggestion) => "the suggested edits",
            Some(ProposerKind::Repetition) => "an edit repeated at like errors",
            Some(ProposerKind::Answer) => "lines with errors replaced",
            Some(ProposerKind::Join) => "patches joined",
            Some(ProposerKind::Rewrite) | None => "written whole",
        };
        let number = self.candidates;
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

/// Renders the log of the run's last task, and returns it with the run's cost.
pub fn render_repair(run: &Run) -> Result<(String, Cost)> {
    let session = run.sessions()?.pop();
    let task = run.tasks()?.pop();
    let (Some(session), Some(task)) = (session, task) else {
        return Ok(("the run ended before the model was asked anything\n".into(), Cost::default()));
    };
    let mut parts = vec![format!(
        "{}, with {} on {}\n\nthe failure\n{}",
        session.started,
        session.model,
        session.device,
        quoted(&task.statement)
    )];
    let mut renderer = RepairRenderer::default();
    let mut diffs = HashSet::new();
    let mut winner = None;
    let attempts = run.attempts(&task.id)?;
    let chosen =
        attempts.iter().find(|(row, _)| Some(&row.path) == task.chosen.as_ref() && row.passes());
    for (_, text) in attempts.iter().filter(|(row, _)| row.author != Author::Given) {
        parts.extend(renderer.prompt(&text.turns));
        if let Some(diff) = text.program.as_ref().filter(|diff| diffs.insert(*diff)) {
            parts.push(renderer.candidate(
                text.proposer,
                diff,
                text.grades.as_ref().map(|it| &it.visible),
            ));
            winner = winner
                .or(chosen.filter(|it| it.1.program == text.program).map(|_| renderer.candidates));
        }
    }
    parts.push(match winner {
        Some(number) => format!("\nfixed by candidate {number} of {}", renderer.candidates),
        None if task.finished => format!("\nnot fixed; candidates tried: {}", renderer.candidates),
        None => format!(
            "\nthe run was killed, or is still going; candidates so far: {}",
            renderer.candidates
        ),
    });
    parts.extend(task.note);
    Ok((parts.join("\n") + "\n", session.cost))
}
