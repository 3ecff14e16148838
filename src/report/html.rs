//! The report as one page that needs no network and runs no script. It is written a task at a time.

use std::io::Write;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::study::{Study, Trial};
use super::summary::Summary;
use super::{charts, table};
use crate::error::{Blame, Result};
use crate::record::{Row, Text};
use crate::repair::Stage;

/// Beyond this many attempts of a run, a browser would not open the page.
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
        let gains = summary.versus_resampling.as_ref().map(table::gains);
        json!({ "name": summary.run, "verdict": summary.verdict, "caveats": summary.caveats, "svg": charts::svg(summary), "gains": gains, "settings": summary.settings })
    };
    write(
        json!({ "figures": table::figures(summaries), "runs": Vec::from_iter(summaries.iter().map(run)) }),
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

fn task(trial: &Trial, attempts: &[(Row, Text)]) -> Value {
    let attempt = |(at, (row, text)): (usize, &(Row, Text))| {
        let mut above =
            attempts[..at].iter().rev().filter(|(other, _)| row.path.starts_with(&other.path));
        let mended = above
            .find_map(|(_, text)| text.program.as_deref())
            .filter(|_| row.stage == Stage::Repair);
        json!({
            "path": row.path,
            "stage": row.stage,
            "author": row.author,
            "chosen": Some(&row.path) == trial.task.chosen.as_ref(),
            "tokens": row.cost.generated_tokens,
            "verdict": text.grades.as_ref().map(|grades| &grades.all),
            "words": (!row.holds_program()).then_some(&text.explanation),
            "program": text.program,
            "diff": mended.zip(text.program.as_deref()).map(|(old, new)| changes(old, new)),
            "reply": text.reply,
        })
    };
    let task = &trial.task;
    json!({
        "id": task.id,
        "statement": format!("{}\n{}", task.statement, task.stub).trim(),
        "result": if !trial.solved() { "unsolved" } else if trial.needed_repair() { "repaired" } else { "solved" },
        "tokens": trial.cost().generated_tokens,
        "attempts": Vec::from_iter(attempts.iter().enumerate().map(attempt)),
    })
}

/// Each line near a change, after its sign.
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
