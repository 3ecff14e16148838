//! Writes the prose of a report: its headline, its caveats, and the description of what was run.

use bytesize::ByteSize;
use serde_json::Value;

use super::study::{Study, TaskTrial};
use super::summary::Summary;
use crate::record::as_typed;
use crate::search::Strategy;

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Summarises the result in a few sentences, for a reader who reads nothing else.
pub fn headline(study: &Study, summary: &Summary<'_>) -> String {
    let Summary { tasks, solved, needed_repair, resampled, .. } = *summary;
    if tasks == 0 {
        return "No task has finished.".into();
    }
    let model = study.sessions.last().map_or("The model", |it| &it.model);
    let share = summary.intervals.solved_share;
    let by_repair = summary.repaired - resampled;
    let [value, low, high] = [share.value, share.low, share.high].map(|it| 100.0 * it);
    // If all tasks had the same outcome, so does every resample. The interval then has zero width
    // and is left out.
    let interval = (low < high).then(|| format!("; 95% interval {low:.0} to {high:.0}"));
    let rate = format!("{value:.0}%{}", interval.unwrap_or_default());
    let are_bugs =
        needed_repair == tasks && resampled == 0 && study.trials.iter().all(TaskTrial::is_given);
    let mut text = match are_bugs {
        true => format!("{model} repaired {solved} of {} ({rate}).", counted(tasks, "bug")),
        false => format!("{model} solved {solved} of {} ({rate}).", counted(tasks, "task")),
    };
    if !are_bugs && needed_repair > 0 {
        let ways = [(by_repair, "a repair"), (resampled, "another sample")];
        let ways = ways.iter().filter(|(count, _)| *count > 0);
        let ways =
            Vec::from_iter(ways.map(|(count, way)| format!("{count} by {way}"))).join(" and ");
        let ways = if ways.is_empty() { "none" } else { &ways };
        text += &format!(" Of the {needed_repair} whose first program failed, it solved {ways}.");
    }
    if let Some((tokens, seconds)) = summary.tokens_per_repair.zip(summary.seconds_per_repair) {
        text += &format!(
            " That took {tokens:.0} generated tokens and {seconds:.0} s of model and tests for each, counting the misses."
        );
    }
    if let Some(it) = &summary.overfitting {
        text += &format!(
            " Of {} with hidden tests, {} failed those.",
            counted(it.verified, "verified answer"),
            it.failed_hidden
        );
    }
    text
}

/// Returns the warnings that a reader needs in order to interpret the figures.
pub fn caveats(study: &Study, summary: &Summary<'_>) -> Vec<String> {
    let tasks = study.trials.iter().map(|trial| &trial.task);
    let noted = Vec::from_iter(tasks.filter_map(|task| Some((&task.id, task.note.as_ref()?))));
    let cut = &summary.cut_off;
    let mut caveats = Vec::new();
    if !study.missing_shards.is_empty() {
        caveats.push(format!("These shards are missing: {}.", study.missing_shards.join(", ")));
    }
    if study.unfinished > 0 {
        caveats.push(format!("{} tasks are unfinished and left out; short tasks finish first, so the rest may flatter.", study.unfinished));
    }
    if let Some(first) = study.left_out.first() {
        let ids = Vec::from_iter(study.left_out.iter().map(|it| it.task_id.as_str())).join(", ");
        caveats.push(format!(
            "Left out of every rate, since they cannot be judged: {ids}. In {}.",
            first.cause.trim_end_matches('.')
        ));
    }
    if let Some((id, note)) = noted.first() {
        let count = counted(noted.len(), "task");
        caveats.push(format!("In {count} something could not be tried. In {id}, {note}."));
    }
    if cut.programs > 0 {
        caveats.push(format!(
            "{} of {} programs reached their token limit, and were judged as they stood.",
            cut.programs, cut.all_programs
        ));
    }
    if cut.feedbacks > 0 {
        caveats.push(format!(
            "{} of {} feedbacks reached their token limit, and the repairs after them saw only that much.",
            cut.feedbacks, cut.all_feedbacks
        ));
    }
    caveats
}

/// What was run, as names and values.
pub fn provenance(summary: &Summary<'_>) -> Vec<(&'static str, String)> {
    let each = |part: fn(&crate::record::RunSession) -> Option<String>| {
        let mut values = Vec::from_iter(summary.sessions.iter().filter_map(part));
        values.dedup();
        // Only three values are listed, because shards and resumed runs repeat almost the same
        // command many times.
        let more =
            values.len().checked_sub(3).filter(|&it| it > 0).map(|it| format!("and {it} more"));
        Vec::from_iter(values.into_iter().take(3).chain(more)).join("\n")
    };
    let facts = [
        ("task file", each(|it| it.task_file.clone())),
        ("model", each(|it| Some(it.model.clone()))),
        ("device", each(|it| Some(it.device.clone()))),
        ("command", each(|it| it.command.clone())),
        ("settings", settings(summary)),
        ("version", each(|it| Some(format!("restitch {}", it.version)))),
        ("started", summary.sessions.first().map(|it| it.started.clone()).unwrap_or_default()),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Lists the settings that a user can change and that affect this strategy, under the names of
/// their flags.
fn settings(summary: &Summary<'_>) -> String {
    let shape: &[&str] = match summary.strategy {
        Strategy::Tree => &["programs", "feedbacks", "repairs", "feedback", "joint"],
        Strategy::Chain => &["programs", "turns", "feedback", "joint"],
        Strategy::Edit => &["programs", "feedback", "joint"],
        Strategy::Adaptive => &["repairs", "feedback", "joint"],
        Strategy::Resample => &["programs"],
        Strategy::Forks => &["conversation"],
    };
    let rest = "budget think max-tokens temperature top-p seed visible timeout memory";
    let setting = |name: &str| match summary.settings.get(name)? {
        Value::Null | Value::Bool(false) => None,
        value if value == "usual" => None,
        Value::Bool(true) => Some(name.into()),
        value if name == "memory" => Some(format!("{name} {}", ByteSize(value.as_f64()? as u64))),
        value if name == "timeout" => Some(format!("{name} {} s", as_typed(value))),
        value => Some(format!("{name} {}", as_typed(value))),
    };
    let names = ["strategy"].into_iter().chain(shape.iter().copied()).chain(rest.split(' '));
    Vec::from_iter(names.filter_map(setting)).join(", ")
}
