//! Formats summaries as tables of text, with a column for each run. The terminal report and the
//! HTML page show the same rows.

use std::collections::BTreeSet;

use super::bootstrap::Interval;
use super::sentences::provenance;
use super::summary::Summary;
use super::versus::{Gain, Versus};
use crate::record::to_text;

pub type TableRows = Vec<Vec<String>>;

fn number(value: f64, digits: usize) -> String {
    if value.is_finite() { format!("{value:.digits$}") } else { "-".into() }
}

/// `12.3 [10.1, 14.0]`, or `None` if the figure is undefined.
fn interval(estimate: Interval, scale: f64, digits: usize) -> Option<String> {
    let [value, low, high] =
        [estimate.value, estimate.low, estimate.high].map(|it| number(scale * it, digits));
    estimate.value.is_finite().then(|| format!("{value} [{low}, {high}]"))
}

fn percent(estimate: Interval) -> Option<String> {
    interval(estimate, 100.0, 1)
}

/// Builds the main table. A row is left out if no run has a figure for it.
pub fn figures(summaries: &[Summary<'_>]) -> TableRows {
    let mut rows = TableRows::new();
    let mut row = |name: &str, cell: &dyn Fn(&Summary<'_>) -> Option<String>| {
        let cells: Vec<_> = summaries.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            rows.push(
                [name.to_owned()]
                    .into_iter()
                    .chain(cells.into_iter().map(|it| it.unwrap_or("-".into())))
                    .collect(),
            );
        }
    };
    let whole = |value: Option<f64>| value.map(|it| number(it, 0));
    row("run", &|it| Some(it.run.into()));
    if summaries.len() > 1 {
        row("model", &|it| Some(it.sessions.last()?.model.clone()));
    }
    row("strategy", &|it| it.settings.get("strategy").map(to_text));
    row("tasks", &|it| Some(it.tasks.to_string()));
    row("solved", &|it| Some(it.solved.to_string()));
    row("solved, %", &|it| percent(it.intervals.solved_share));
    row("first program failed", &|it| Some(it.needed_repair.to_string()));
    row("  then repaired", &|it| Some((it.repaired - it.resampled).to_string()));
    row("  solved by another sample", &|it| (it.resampled > 0).then(|| it.resampled.to_string()));
    row("verified, but fail hidden tests", &|it| {
        it.overfitting.as_ref().map(|it| format!("{} of {}", it.failed_hidden, it.verified))
    });
    row("  overfitted, %", &|it| percent(it.overfitting.as_ref()?.rate));
    row("repairs that pass, %", &|it| percent(it.intervals.repair_success_rate));
    row("tokens per repair", &|it| interval(it.intervals.tokens_per_repair, 1.0, 0));
    let stages: BTreeSet<_> = summaries.iter().flat_map(|it| it.stages.keys()).collect();
    let spends = |stage| {
        summaries.iter().flat_map(|it| it.stages.get(stage)).any(|it| it.tokens_per_repair > 0.0)
    };
    for stage in stages.iter().filter(|stage| spends(**stage)) {
        row(&format!("  in {}", to_text(stage)), &|it| {
            whole(Some(it.stages.get(stage)?.tokens_per_repair))
        });
    }
    row("sequential per repair", &|it| whole(it.sequential_per_repair));
    row("computed per repair", &|it| whole(it.computed_per_repair));
    row("billed per repair", &|it| whole(it.billed_per_repair));
    row("seconds per repair", &|it| Some(number(it.seconds_per_repair?, 1)));
    for stage in &stages {
        row(&format!("  in {}", to_text(stage)), &|it| {
            Some(number(it.stages.get(stage)?.seconds_per_repair, 1))
        });
    }
    for k in [1, 5, 10, 25, 50, 100] {
        row(&format!("pass@{k}, %"), &|it| {
            percent(it.pass_at_k.iter().find(|at| at.k == k)?.unbiased)
        });
    }
    row("generated tokens", &|it| Some(it.cost.generated_tokens.to_string()));
    row("second model's tokens", &|it| Some(it.second_model_cost?.generated_tokens.to_string()));
    row("KV reused, %", &|it| Some(number(100.0 * it.kv_reused?, 1)));
    row("seconds", &|it| whole(Some(it.cost.seconds)));
    row("tasks shared with the first", &|it| Some(it.versus_first_run.as_ref()?.tasks.to_string()));
    row("  solved, points more", &|it| {
        percent(it.versus_first_run.as_ref()?.solved_share_difference)
    });
    row("  tokens per repair, ratio", &|it| {
        interval(it.versus_first_run.as_ref()?.tokens_per_repair_ratio, 1.0, 2)
    });
    rows
}

/// Returns the notes that explain the rows of [`figures`].
pub fn legend(figures: &TableRows) -> Vec<&'static str> {
    let mut cells = figures.iter().flat_map(|row| &row[1..]);
    let has = |name: &str| figures.iter().any(|row| row[0] == name);
    let lines = [
        (
            true,
            "Brackets hold 95% intervals over tasks. A task is solved if what was handed in passes every test.",
        ),
        (
            has("tokens per repair"),
            "A figure per repair is all that was spent on tasks whose first program failed, over how many of those were solved in the end.",
        ),
        (
            has("tokens per repair"),
            "Tokens are generated ones. Sequential counts them up to the first pass, computed counts rows through the model, and billed adds the prompts.",
        ),
        (
            has("seconds per repair"),
            "Seconds per repair add up the model's time and every test's. Those overlap, so the sum may exceed the seconds on the clock.",
        ),
        (cells.clone().any(|it| it == "-"), "A dash alone: that run has no such figure."),
        (
            cells.any(|it| it.contains("[-,") || it.ends_with(" -]")),
            "A dash in brackets: no bound, since some resamples of the tasks have nothing to divide by.",
        ),
    ];
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

pub const GAINS_LEGEND: &str = "A gain is the pass rate over resampling's at the same cost. It is a dash \
    where resampling would need more programs than the run drew, or passes nothing.";

/// Each cell's pass rate, and its ratio to resampling's.
pub fn gains(versus: &Versus) -> TableRows {
    let ratio =
        |gain: Option<Gain>| gain.and_then(|it| interval(it.ratio, 1.0, 2)).unwrap_or("-".into());
    let heading = [
        "programs x repairs",
        "pass, %",
        "gain: equal samples",
        "equal tokens, batched",
        "sequential",
    ];
    let cells = versus.generated.cells.iter().map(|cell| {
        let shape = format!("{} x {}", cell.pass_at_t.programs, cell.pass_at_t.repairs);
        let pass = number(100.0 * cell.pass_at_t.pass.value, 1);
        vec![
            shape,
            pass,
            ratio(cell.equal_samples),
            ratio(cell.equal_tokens_batched),
            ratio(cell.equal_tokens_sequential),
        ]
    });
    [heading.map(String::from).into()].into_iter().chain(cells).collect()
}

/// The whole report for a terminal.
pub fn table(summaries: &[Summary<'_>]) -> String {
    let mut text = String::new();
    for summary in summaries {
        let name = if summaries.len() > 1 { format!("{}: ", summary.run) } else { String::new() };
        text += &format!("{name}{}\n", summary.headline);
        let rest =
            summary.shown_verdict().into_iter().chain(summary.caveats.iter().map(AsRef::as_ref));
        text.extend(rest.map(|line| format!("{line}\n")));
        for (name, value) in provenance(summary) {
            text += &format!("\n  {name:11}{}", value.replace('\n', &format!("\n{:13}", "")));
        }
        text += "\n\n";
    }
    let figures = figures(summaries);
    text += &format!("{}\n{}\n", aligned(&figures), legend(&figures).join("\n"));
    for summary in summaries {
        let Some(versus) = &summary.versus_resampling else { continue };
        text += &format!("\n{}:\n{}{GAINS_LEGEND}\n", summary.run, aligned(&gains(versus)));
    }
    text
}

fn aligned(rows: &TableRows) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}   ", width(column)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
