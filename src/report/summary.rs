//! Computes the figures of a study. [`Summary`] is serialised directly as the JSON output of
//! `restitch report`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::bootstrap::{Bootstrap, Interval};
use super::estimate::pass_at_k;
use super::study::{Omission, Study, TaskTrial};
use super::versus::{Versus, versus};

use crate::generation::{Cost, Finish};
use crate::record::{Row, RunSession, Settings};
use crate::search::{Author, Stage, Strategy};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub run: &'a str,
    pub tasks: usize,
    /// The number of tasks whose chosen program passes every test.
    pub solved: usize,
    pub needed_repair: usize,
    /// The number of tasks that needed repair and were solved in the end. `resampled` counts those
    /// among them that another first program solved.
    pub repaired: usize,
    pub resampled: usize,
    /// This is `None` unless some task with hidden tests has an answer that passes its visible
    /// tests.
    pub overfitting: Option<Overfitting>,
    pub tokens_per_repair: Option<f64>,
    pub computed_per_repair: Option<f64>,
    pub billed_per_repair: Option<f64>,
    pub sequential_per_repair: Option<f64>,
    /// The time in the model plus the time in tests, for each repaired task.
    pub seconds_per_repair: Option<f64>,
    /// The share of repairs that pass every test.
    pub repair_success_rate: Option<f64>,
    /// The share of prompt tokens whose KV was there already.
    pub kv_reused: Option<f64>,
    pub intervals: Intervals,
    /// Each stage's part of `tokens_per_repair` and `seconds_per_repair`.
    pub stages: BTreeMap<Stage, Share>,
    pub cost: Cost,
    pub second_model_cost: Option<Cost>,
    pub pass_at_k: Vec<AtK>,
    /// The share of tasks solved within each token budget. It is empty unless the search stops at
    /// its first pass.
    pub solved_within: Vec<Within>,
    pub versus_resampling: Option<Versus>,
    pub versus_first_run: Option<RunComparison>,
    pub headline: String,
    /// A sentence that says whether repair beats resampling.
    pub verdict: String,
    /// Warnings that a reader needs in order to interpret the figures.
    pub caveats: Vec<String>,
    pub cut_off: CutOff,
    pub unfinished: usize,
    pub left_out: &'a [Omission],
    pub missing_shards: &'a [String],
    pub settings: &'a Settings,
    #[serde(rename = "sittings")]
    pub sessions: &'a [RunSession],
    #[serde(skip)]
    pub strategy: Strategy,
}

impl Summary<'_> {
    /// Returns the verdict if it should be shown. Only the tree strategy can be compared with
    /// resampling within one run.
    pub fn shown_verdict(&self) -> Option<&str> {
        (self.strategy == Strategy::Tree).then_some(&self.verdict)
    }
}

/// How often an answer passes the visible tests but fails the hidden ones, among the tasks that
/// have hidden tests.
#[derive(Serialize)]
pub struct Overfitting {
    /// The number of tasks whose chosen answer passes the visible tests.
    pub verified: usize,
    pub failed_hidden: usize,
    pub rate: Interval,
}

/// The replies that reached their token limit.
#[derive(Serialize)]
pub struct CutOff {
    pub programs: usize,
    pub all_programs: usize,
    pub feedbacks: usize,
    pub all_feedbacks: usize,
}

/// The share of the tasks that were solved for at most so many generated tokens.
#[derive(Serialize)]
pub struct Within {
    pub tokens: u64,
    pub solved_share: Interval,
}

#[derive(Serialize)]
pub struct Intervals {
    pub solved_share: Interval,
    pub repaired_share: Interval,
    pub tokens_per_repair: Interval,
    pub repair_success_rate: Interval,
}

#[derive(Serialize)]
pub struct Share {
    pub tokens_per_repair: f64,
    pub seconds_per_repair: f64,
}

#[derive(Serialize)]
pub struct AtK {
    pub k: usize,
    pub unbiased: Interval,
    pub with_replacement: f64,
}

/// A comparison of a run with the first run of the report, on the tasks that both finished.
#[derive(Serialize)]
pub struct RunComparison {
    pub tasks: usize,
    pub solved_share_difference: Interval,
    pub tokens_per_repair_ratio: Interval,
}

fn is_repaired(trial: &TaskTrial) -> f64 {
    f64::from(trial.needed_repair() && trial.solved())
}

fn repair_tokens(trial: &TaskTrial) -> f64 {
    f64::from(trial.needed_repair()) * trial.cost().generated_tokens as f64
}

fn ratio(above: f64, below: f64) -> Option<f64> {
    (below > 0.0).then(|| above / below)
}

/// Computes the figures of one study. The headline, the caveats and the comparison with the first
/// run are left empty, for [`summarise`](super::summarise) to fill in.
pub(super) fn summary(study: &Study) -> Summary<'_> {
    let trials = &study.trials;
    let needing_repair = || trials.iter().filter(|trial| trial.needed_repair());
    let repaired = needing_repair().filter(|trial| trial.solved()).count();
    let per_repair = |amount: f64| ratio(amount, repaired as f64);
    let seconds = |cost: Cost| cost.model_seconds + cost.test_seconds;
    let spent: Cost = needing_repair().map(TaskTrial::cost).sum();
    let sequential: Cost = needing_repair().map(TaskTrial::sequential_cost).sum();

    let mut stages = BTreeMap::<Stage, Cost>::new();
    for row in needing_repair()
        .flat_map(|trial| &trial.rows)
        .filter(|row| row.author != Author::SecondModel)
    {
        *stages.entry(row.stage).or_default() += row.cost;
    }
    let share = |(stage, cost): (Stage, Cost)| {
        Some((
            stage,
            Share {
                tokens_per_repair: per_repair(cost.generated_tokens as f64)?,
                seconds_per_repair: per_repair(seconds(cost))?,
            },
        ))
    };

    let bootstrap = Bootstrap::new(trials.len());
    let mean = |of: &dyn Fn(&TaskTrial) -> f64| bootstrap.mean(trials.iter().map(of));
    let repairs = |keep: fn(&Row) -> bool| {
        mean(&|trial| {
            trial.rows.iter().filter(|row| row.stage == Stage::Repair && keep(row)).count() as f64
        })
    };
    let intervals = Intervals {
        solved_share: mean(&|trial| trial.solved().into()).estimate(),
        repaired_share: mean(&is_repaired)
            .over(&mean(&|trial| trial.needed_repair().into()))
            .estimate(),
        tokens_per_repair: mean(&repair_tokens).over(&mean(&is_repaired)).estimate(),
        repair_success_rate: repairs(Row::passes).over(&repairs(|_| true)).estimate(),
    };
    let (cost, second_model_cost) = costs(study);
    let (versus_resampling, verdict) = match versus(study, &bootstrap) {
        Ok(versus) => {
            let verdict = versus.verdict(trials.len());
            (Some(versus), verdict)
        }
        Err(why) => {
            (None, format!("This run alone cannot tell whether repair beats resampling: {why}."))
        }
    };
    Summary {
        run: &study.name,
        tasks: trials.len(),
        solved: trials.iter().filter(|trial| trial.solved()).count(),
        needed_repair: needing_repair().count(),
        repaired,
        resampled: trials.iter().filter(|trial| trial.resampled()).count(),
        overfitting: overfitting(trials),
        tokens_per_repair: per_repair(spent.generated_tokens as f64),
        computed_per_repair: per_repair(spent.computed_tokens as f64),
        billed_per_repair: per_repair((spent.prompt_tokens + spent.generated_tokens) as f64),
        sequential_per_repair: per_repair(sequential.generated_tokens as f64),
        seconds_per_repair: per_repair(seconds(spent)),
        repair_success_rate: Some(intervals.repair_success_rate.value)
            .filter(|rate| rate.is_finite()),
        kv_reused: ratio(cost.cached_tokens as f64, cost.prompt_tokens as f64),
        intervals,
        stages: stages.into_iter().filter_map(share).collect(),
        cost,
        second_model_cost,
        pass_at_k: curve(study, &bootstrap),
        solved_within: solved_within(study, &bootstrap),
        versus_resampling,
        versus_first_run: None,
        headline: String::new(),
        verdict,
        caveats: Vec::new(),
        cut_off: cut_off(trials),
        unfinished: study.unfinished,
        left_out: &study.left_out,
        missing_shards: &study.missing_shards,
        settings: &study.runs[0].settings,
        sessions: &study.sessions,
        strategy: study.method.strategy,
    }
}

/// Returns the costs of the main model and of any second model. Tokens are summed over the replies
/// of finished tasks, so interrupting and resuming a run does not change them. Steps and wall-clock
/// time are shared among replies, so those are summed over the run's sessions.
fn costs(study: &Study) -> (Cost, Option<Cost>) {
    let total = |second: bool| {
        let rows = study.trials.iter().flat_map(|trial| &trial.rows);
        let replies: Cost = rows
            .filter(|row| (row.author == Author::SecondModel) == second)
            .map(|row| row.cost)
            .sum();
        let sessions =
            study.sessions.iter().map(|it| if second { it.second_cost } else { it.cost });
        let Cost { steps, graph_steps, seconds, load_seconds, .. } = sessions.sum();
        Cost { steps, graph_steps, seconds, load_seconds, ..replies }
    };
    (total(false), study.method.second_model.then(|| total(true)))
}

/// Returns the pass@k curve. It is empty unless every task has the full number of independent first
/// programs, sampled regardless of whether earlier ones passed.
fn curve(study: &Study, bootstrap: &Bootstrap) -> Vec<AtK> {
    let count = |trial: &TaskTrial| {
        let drawn = || trial.programs().filter(|row| row.author == Author::Model);
        (drawn().count(), drawn().filter(|row| row.passes()).count())
    };
    let counts: Vec<_> = study.trials.iter().map(count).collect();
    let most = study.method.programs;
    if study.method.stop_at_pass.is_some()
        || counts.is_empty()
        || counts.iter().any(|&(drawn, _)| drawn != most)
    {
        return vec![];
    }
    let at = |k| {
        let unbiased = bootstrap
            .mean(counts.iter().filter_map(|&(drawn, passes)| pass_at_k(drawn, passes, k)))
            .estimate();
        let misses = counts
            .iter()
            .map(|&(drawn, passes)| (1.0 - passes as f64 / drawn as f64).powf(k as f64));
        AtK { k, unbiased, with_replacement: 1.0 - misses.sum::<f64>() / counts.len() as f64 }
    };
    (1..=most)
        .filter(|k| *k <= 10 || *k == most || [15, 20, 25, 50, 100, 200].contains(k))
        .map(at)
        .collect()
}

/// Compares `study` with the first one in the report. Returns `None` if they share no finished task.
pub(super) fn compare(study: &Study, first: &Study) -> Option<RunComparison> {
    let pairs = Some(study.pairs(first)).filter(|pairs| !pairs.is_empty())?;
    let bootstrap = Bootstrap::new(pairs.len());
    let mean = |side: usize, of: fn(&TaskTrial) -> f64| {
        bootstrap.mean(pairs.iter().map(|pair| of(pair[side])))
    };
    let solved = |side| mean(side, |trial| trial.solved().into());
    let cost_per_repair = |side| mean(side, repair_tokens).over(&mean(side, is_repaired));
    Some(RunComparison {
        tasks: pairs.len(),
        solved_share_difference: solved(0).minus(&solved(1)).estimate(),
        tokens_per_repair_ratio: cost_per_repair(0).over(&cost_per_repair(1)).estimate(),
    })
}

fn overfitting(trials: &[TaskTrial]) -> Option<Overfitting> {
    let verified = trials.iter().filter(|trial| trial.task.hides_tests && trial.verified());
    let failures = Vec::from_iter(verified.map(|trial| !trial.solved()));
    (!failures.is_empty()).then(|| Overfitting {
        verified: failures.len(),
        failed_hidden: failures.iter().filter(|&&it| it).count(),
        rate: Interval::of_share(failures.iter().filter(|&&it| it).count(), failures.len()),
    })
}

fn cut_off(trials: &[TaskTrial]) -> CutOff {
    let count = |stages: &[Stage]| {
        let rows = trials.iter().flat_map(|trial| &trial.rows);
        let written = rows.filter(|row| row.finish.is_some() && stages.contains(&row.stage));
        (written.clone().filter(|row| row.finish == Some(Finish::Length)).count(), written.count())
    };
    let (programs, all_programs) = count(&[Stage::Program, Stage::Repair]);
    let (feedbacks, all_feedbacks) = count(&[Stage::Feedback, Stage::Review]);
    CutOff { programs, all_programs, feedbacks, all_feedbacks }
}

fn solved_within(study: &Study, bootstrap: &Bootstrap) -> Vec<Within> {
    const POINTS: u64 = 20;
    let spent =
        Vec::from_iter(study.trials.iter().map(|it| (it.cost().generated_tokens, it.solved())));
    let most = spent.iter().map(|it| it.0).max().unwrap_or(0);
    let point = |tokens| {
        let solved = spent.iter().map(|&(own, is_solved)| f64::from(is_solved && own <= tokens));
        Within { tokens, solved_share: bootstrap.mean(solved).estimate() }
    };
    if study.method.stop_at_pass.is_none() || most == 0 {
        return Vec::new();
    }
    (0..=POINTS).map(|step| point(most * step / POINTS)).collect()
}
