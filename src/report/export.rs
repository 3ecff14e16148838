//! Exports a run in the formats that other tools read.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::study::Study;
use crate::error::{Blame, Error, Result};
use crate::problem::Outcome;
use crate::record::{RecordedTask, Row, Run, Text, to_text};
use crate::search::{Author, Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// First programs, as samples for human-eval and EvalPlus
    HumanEval,
    /// Trees, as the Self-Repair authors' scripts read them
    SelfRepair,
    /// Prompts, branches and forks as ids, for `bench --replay`
    Replay,
    /// Every reply with its prompt, cost and reward
    Attempts,
    /// Failing first programs, for a person to write feedback on
    Failures,
    /// The patch handed in for each project task
    Patches,
}

type Attempts<'a> = &'a [(Row, Text)];

/// Calls `emit` with each line of the export. If `chosen` is set, the `human-eval` format holds
/// only the program that the method finally chose.
pub fn export(
    run: &Run,
    format: ExportFormat,
    chosen: bool,
    emit: &mut dyn FnMut(Value) -> Result<()>,
) -> Result<()> {
    // An unfinished project task starts from scratch when the run is resumed, so none of its
    // attempts is final.
    let is_final = |task: &&RecordedTask| {
        task.finished
            || format == ExportFormat::Attempts
                && (task.bug.is_none() || task.id.starts_with("fix/"))
    };
    for task in run.tasks()?.iter().filter(is_final) {
        let attempts = &run.attempts(&task.id)?;
        let lines = match format {
            ExportFormat::HumanEval => samples(task, attempts, chosen),
            ExportFormat::SelfRepair => vec![self_repair(task, attempts)],
            ExportFormat::Replay => [branches(task, attempts), forks(task, attempts)].concat(),
            ExportFormat::Attempts => {
                attempts.iter().filter_map(|(row, text)| attempt(task, row, text)).collect()
            }
            ExportFormat::Failures => failures(task, attempts),
            ExportFormat::Patches => vec![patch(task, attempts)?],
        };
        lines.into_iter().try_for_each(&mut *emit)?;
    }
    Ok(())
}

fn patch(task: &RecordedTask, attempts: Attempts<'_>) -> Result<Value> {
    if task.bug.is_none() {
        return Err(Error::Input(
            "--format patches is for projects; for single programs, use human-eval --chosen".into(),
        ));
    }
    let chosen = attempts.iter().find(|(row, _)| Some(&row.path) == task.chosen.as_ref());
    let diff = chosen.and_then(|(_, text)| text.program.as_deref()).unwrap_or_default();
    let passed = chosen.is_some_and(|(row, _)| row.passes());
    Ok(json!({ "task_id": task.id, "patch": diff, "passed": passed }))
}

fn first_programs(attempts: Attempts<'_>) -> impl Iterator<Item = &(Row, Text)> {
    attempts.iter().filter(|(row, _)| row.stage == Stage::Program)
}

fn samples(task: &RecordedTask, attempts: Attempts<'_>, chosen: bool) -> Vec<Value> {
    let sample = |program: Option<&str>| {
        let program = program.unwrap_or_default();
        // The harness appends a completion to the stub. A whole program works there too, because in
        // Python it simply redefines the function.
        let completion =
            program.strip_prefix(&task.stub).map_or_else(|| format!("\n{program}"), Into::into);
        json!({ "task_id": task.id, "completion": completion, "solution": program })
    };
    if chosen {
        let handed_in = attempts.iter().find(|(row, _)| Some(&row.path) == task.chosen.as_ref());
        return vec![sample(handed_in.and_then(|(_, text)| text.program.as_deref()))];
    }
    first_programs(attempts).map(|(_, text)| sample(text.program.as_deref())).collect()
}

/// Exports a task's tree for the Self-Repair scripts. Tokens are counted as that paper counts them,
/// over the extracted code and explanation, and a repair's count includes its feedback.
fn self_repair(task: &RecordedTask, attempts: Attempts<'_>) -> Value {
    let completion = |family: Attempts<'_>| {
        let ((row, text), below) = family.split_first()?;
        let repair = |(repair, text): &(Row, Text)| {
            let steps = below.iter().filter(|(step, _)| {
                step.path == repair.path
                    || !step.holds_program() && repair.path.starts_with(&step.path)
            });
            let tokens: u64 = steps.map(|(step, _)| step.content_tokens).sum();
            json!({ "explanation": text.explanation, "repaired_program": text.program.as_deref().unwrap_or_default(), "binary": repair.passes(), "tokens_generated": tokens })
        };
        Some(json!({
            "executed_completion": text.program.as_deref().unwrap_or_default(),
            "binary": row.passes(),
            "fault": text.grades.as_ref().map_or(Outcome::NoCode, |grades| grades.all.outcome),
            "tokens_generated": row.content_tokens,
            "repairs": Vec::from_iter(below.iter().filter(|(row, _)| row.stage == Stage::Repair).map(repair)),
        }))
    };
    let families = attempts.chunk_by(|a, b| a.0.path[0] == b.0.path[0]);
    json!({ "task_id": task.id, "completions": Vec::from_iter(families.filter_map(completion)) })
}

/// Returns a line for each distinct prompt, with the replies that were generated from it. A prompt
/// continues the one before if it starts with that one.
fn branches(task: &RecordedTask, attempts: Attempts<'_>) -> Vec<Value> {
    let mut prompts: Vec<(&[u32], Vec<&[u32]>)> = Vec::new();
    let written = attempts.iter().filter(|(row, text)| {
        row.author == Author::Model && row.stage != Stage::Fork && !text.ids.is_empty()
    });
    for (_, text) in written {
        match prompts.iter_mut().find(|(prompt, _)| *prompt == text.prompt_ids) {
            Some((_, branches)) => branches.push(&text.ids),
            None => prompts.push((&text.prompt_ids, vec![&text.ids])),
        }
    }
    let mut previous: Option<&[u32]> = None;
    let line = |(prompt, branches)| {
        let continues = previous.replace(prompt).is_some_and(|it| prompt.starts_with(it));
        json!({ "task": task.id, "prompt": prompt, "branches": branches, "continues": continues })
    };
    prompts.into_iter().map(line).collect()
}

/// Returns a line for each scored text, with the forks that branched off it.
fn forks(task: &RecordedTask, attempts: Attempts<'_>) -> Vec<Value> {
    let line = |(reading, text): &(Row, Text)| {
        let fork = |(row, text): &(Row, Text)| {
            let (token, before) = text.prompt_ids.split_last()?;
            let is_own = row.stage == Stage::Fork && row.parent.as_ref() == Some(&reading.path);
            (is_own && !text.ids.is_empty())
                .then(|| json!({ "at": before.len(), "token": token, "ids": text.ids }))
        };
        let forks = Vec::from_iter(attempts.iter().filter_map(fork));
        json!({ "task": task.id, "prompt": text.prompt_ids, "read": text.reading.len(), "forks": forks })
    };
    attempts.iter().filter(|(_, text)| !text.reading.is_empty()).map(line).collect()
}

/// Exports one attempt. Returns `None` if no model proposed it, or if its program has not been
/// judged yet.
fn attempt(task: &RecordedTask, row: &Row, text: &Text) -> Option<Value> {
    let finish = row.finish;
    if finish.is_none() && text.proposer.is_none() || row.holds_program() && text.grades.is_none() {
        return None;
    }
    let message = |turn| {
        let (role, content) =
            json!(turn).as_object_mut().and_then(|turn| std::mem::take(turn).into_iter().next())?;
        Some(json!({ "role": role, "content": content }))
    };
    let grades = text.grades.as_ref();
    Some(json!({
        "task_id": task.id,
        "path": row.path,
        "parent": row.parent,
        "stage": row.stage,
        "author": row.author,
        "proposer": text.proposer,
        "prompt": Vec::from_iter(text.turns.iter().filter_map(message)),
        "reply": text.reply,
        "prompt_ids": text.prompt_ids,
        "ids": text.ids,
        "finish": finish,
        "program": text.program,
        "reward": row.passed.map(f64::from),
        "verdict": grades.map(|grades| &grades.all),
        "visible_verdict": grades.map(|grades| &grades.visible),
        "prompt_tokens": row.cost.prompt_tokens,
        "cached_tokens": row.cost.cached_tokens,
        "generated_tokens": row.cost.generated_tokens,
        "computed_tokens": row.cost.computed_tokens,
    }))
}

/// Exports each distinct failing program once. It comes with the message of the visible tests only,
/// so a person sees what a model would see.
fn failures(task: &RecordedTask, attempts: Attempts<'_>) -> Vec<Value> {
    let mut known = std::collections::HashSet::new();
    let failure = |(_, text): &(Row, Text)| {
        let program = text.program.clone()?;
        let verdict = &text.grades.as_ref()?.visible;
        let line = json!({ "task_id": task.id, "statement": task.statement, "solution": program, "failure": verdict.message, "feedback": "" });
        (!verdict.passed() && known.insert(program)).then_some(line)
    };
    first_programs(attempts).filter_map(failure).collect()
}

/// Gives `emit` a heading, then a row for each attempt of each finished task.
pub fn csv(studies: &[Study], emit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
    let heading = "run,task_id,path,stage,author,finish,outcome,visible_passed,passed,chosen,prompt_tokens,cached_tokens,\
                   generated_tokens,computed_tokens,content_tokens,model_seconds,test_seconds,reply\n";
    emit(heading.into())?;
    for (study, trial) in
        studies.iter().flat_map(|study| study.trials.iter().map(move |trial| (study, trial)))
    {
        let mut rows = csv::Writer::from_writer(Vec::new());
        let failed = || "cannot write CSV";
        for (row, text) in study.runs[trial.run].attempts(&trial.task.id)? {
            let cost = row.cost;
            let chosen = Some(&row.path) == trial.task.chosen.as_ref();
            let place = (
                as_text(&study.name),
                as_text(&trial.task.id),
                to_text(&row.path),
                row.stage,
                row.author,
                row.finish,
            );
            let verdict = (
                text.grades.map(|grades| grades.all.outcome),
                row.visible_passed,
                row.passed,
                chosen,
            );
            let tokens = (
                cost.prompt_tokens,
                cost.cached_tokens,
                cost.generated_tokens,
                cost.computed_tokens,
                row.content_tokens,
            );
            rows.serialize((
                place,
                verdict,
                tokens,
                cost.model_seconds,
                cost.test_seconds,
                as_text(&text.reply),
            ))
            .or_environment(failed)?;
        }
        emit(rows.into_inner().or_environment(failed)?)?;
    }
    Ok(())
}

/// Prefixes a quote to a cell that starts with `=`, `+`, `-` or `@`, because a spreadsheet would
/// otherwise run it as a formula.
fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}
