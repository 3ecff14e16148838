//! Renders the report as a single HTML page that needs no network and runs no scripts. The page is
//! written one task at a time.

use std::io::Write;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::sentences::provenance;
use super::study::{Study, TaskTrial};
use super::summary::Summary;
use super::{charts, table};
use crate::error::{Blame, Result};
use crate::generation::Finish;
use crate::record::{Row, Text};
use crate::search::Stage;

/// The most attempts that are shown for one run, because a browser could not open a larger page.
const MOST_ATTEMPTS: usize = 20_000;

pub fn html(studies: &[Study], summaries: &[Summary<'_>], out: &mut dyn Write) -> Result<()> {
    let mut templates = Environment::new();
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.add_template("page", include_str!("page.jinja")).expect("the template is ours");
    let page = templates.get_template("page").expect("it was just added");
    let mut write = |part: Value| {
        let text = page.render(Serde(&part)).expect("the template is ours");
        out.write_all(text.as_bytes()).or_environment(|| "cannot write the page")
    };
    let run = |summary: &Summary<'_>| {
        json!({
            "name": summary.run,
            "headline": summary.headline,
            "verdict": summary.shown_verdict(),
            "caveats": summary.caveats,
            "provenance": provenance(summary),
            "charts": charts::each(summary),
            "gains": summary.versus_resampling.as_ref().map(table::gains),
        })
    };
    let figures = table::figures(summaries);
    let runs = Vec::from_iter(summaries.iter().map(run));
    let legend = table::legend(&figures);
    let gains_legend = table::GAINS_LEGEND;
    write(
        json!({ "figures": figures, "runs": runs, "legend": legend, "gains_legend": gains_legend }),
    )?;
    for study in studies {
        let mut attempts = 0;
        let shown = study.trials.iter().take_while(|trial| {
            let before = attempts;
            attempts += trial.rows.len();
            before < MOST_ATTEMPTS
        });
        let shown: Vec<_> = shown.collect();
        write(json!({ "heading": study.name, "left_out": study.trials.len() - shown.len() }))?;
        for trial in shown {
            write(
                json!({ "task": task(trial, &study.runs[trial.run].attempts(&trial.task.id)?) }),
            )?;
        }
    }
    Ok(())
}

fn task(trial: &TaskTrial, attempts: &[(Row, Text)]) -> Value {
    let task = &trial.task;
    let attempt = |(at, (row, text)): (usize, &(Row, Text))| {
        let mut above =
            attempts[..at].iter().rev().filter(|(other, _)| row.path.starts_with(&other.path));
        let previous_program = if row.stage == Stage::Repair {
            above.find_map(|(_, text)| text.program.as_deref())
        } else {
            None
        };
        let diff = match (&text.program, &task.bug) {
            (Some(diff), Some(_)) => Some(signed(diff)),
            (program, _) => {
                previous_program.zip(program.as_deref()).map(|(old, new)| changes(old, new))
            }
        };
        let words = if text.explanation.is_empty() { &text.reply } else { &text.explanation };
        json!({
            "path": row.path,
            "stage": row.stage,
            "author": row.author,
            "chosen": Some(&row.path) == trial.task.chosen.as_ref(),
            "tokens": row.cost.generated_tokens,
            "verdict": text.grades.as_ref().map(|grades| &grades.all),
            "words": (!row.holds_program()).then_some(words),
            "cut_off": row.finish == Some(Finish::Length),
            "program": text.program,
            "diff": diff,
            "reply": text.reply,
        })
    };
    let chosen = attempts.iter().find(|(row, _)| Some(&row.path) == task.chosen.as_ref());
    let chosen = if task.bug.is_some() { chosen.map(|(_, text)| text) } else { None };
    let result = match () {
        () if trial.verified() && !trial.solved() => "fails hidden tests",
        () if !trial.solved() => "unsolved",
        () if trial.resampled() => "solved by another sample",
        () if trial.needed_repair() => "repaired",
        () => "solved",
    };
    json!({
        "id": task.id,
        "statement": format!("{}\n{}", task.statement, task.stub).trim(),
        "solved": trial.solved(),
        "result": result,
        "note": task.note,
        "is_project": task.bug.is_some(),
        "bug": task.bug.as_deref().map(signed),
        "patch": chosen.and_then(|text| text.program.as_deref()).map(signed),
        "objection": chosen.and_then(|text| text.grades.as_ref()).map(|it| &it.all.message),
        "tokens": trial.cost().generated_tokens,
        "attempts": Vec::from_iter(attempts.iter().enumerate().map(attempt)),
    })
}

/// Splits a unified diff into lines, each with its sign. File names and hunk headers get the sign
/// `@`.
fn signed(diff: &str) -> Vec<(char, String)> {
    let lines = Vec::from_iter(diff.split_inclusive('\n'));
    let starts = |at: usize, with: &str| lines.get(at).is_some_and(|line| line.starts_with(with));
    let is_header =
        |at: usize| starts(at, "--- ") && starts(at + 1, "+++ ") && starts(at + 2, "@@");
    let line = |(at, line): (usize, &&str)| match line.split_at_checked(1)? {
        _ if is_header(at) => None,
        _ if at > 0 && is_header(at - 1) => Some(('@', line[4..].trim_start_matches("b/").into())),
        (sign @ ("+" | "-" | " "), rest) => Some((sign.chars().next()?, rest.into())),
        _ => Some(('@', (*line).into())),
    };
    lines.iter().enumerate().filter_map(line).collect()
}

/// Compares two programs, and returns the changed lines and their context, each with its sign.
fn changes(old: &str, new: &str) -> Vec<(char, String)> {
    let [old, new] = [old, new].map(|text| format!("{}\n", text.trim_end()));
    let diff = TextDiff::from_lines(&old, &new);
    let line = |change: similar::Change<&str>| {
        let sign = match change.tag() {
            ChangeTag::Equal => ' ',
            ChangeTag::Delete => '-',
            ChangeTag::Insert => '+',
        };
        (sign, change.value().to_owned())
    };
    diff.grouped_ops(3)
        .iter()
        .flatten()
        .flat_map(|operation| diff.iter_changes(operation))
        .map(line)
        .collect()
}
