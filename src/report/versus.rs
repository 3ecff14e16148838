//! Compares repair with plain resampling at equal cost. Both are estimated from one large repair
//! tree for each task.

use serde::Serialize;

use super::bootstrap::{Bootstrap, Interval, Mean};
use super::estimate::{Expectation, Mode, RepairTree, SeedProgram, pass_at_k};
use super::study::{Study, TaskTrial};
use crate::record::Row;
use crate::search::{Author, Stage, Strategy};

/// The numbers of first programs and of repairs that are compared, as in Olausson et al.
const PROGRAMS: [usize; 5] = [1, 2, 5, 10, 25];
const REPAIRS: [usize; 4] = [1, 3, 5, 10];
/// With fewer tasks than this, a bootstrap interval is too narrow to trust.
const FEWEST_TASKS: usize = 10;

#[derive(Serialize)]
pub struct Versus {
    /// The comparison with cost measured in generated tokens.
    pub generated: Grid,
    /// The comparison with cost measured as the paper measures it, in tokens of extracted code and
    /// explanation.
    pub content: Grid,
    /// The numbers of programs and repairs in the cell that decides the verdict. The run's settings
    /// fix this cell in advance, because the best of twenty cells could win by chance.
    pub deciding_cell: (usize, usize),
}

#[derive(Serialize)]
pub struct Grid {
    pub resampling: Vec<PassAtT>,
    pub cells: Vec<Cell>,
}

/// One point of a pass@t curve: the pass rate of a shape of tree, and the tokens that it costs.
#[derive(Serialize)]
pub struct PassAtT {
    pub programs: usize,
    pub repairs: usize,
    pub pass: Interval,
    pub batched_tokens: f64,
    pub sequential_tokens: f64,
}

/// The gains of one shape of tree over resampling. A gain is `None` where resampling would need
/// more programs than the run sampled.
#[derive(Serialize)]
pub struct Cell {
    #[serde(flatten)]
    pub pass_at_t: PassAtT,
    pub equal_samples: Option<Gain>,
    /// The ratio to the unbiased pass@k. It favours resampling, because the tree's own estimate
    /// draws with replacement.
    pub equal_samples_unbiased: Option<f64>,
    pub equal_tokens_batched: Option<Gain>,
    pub equal_tokens_sequential: Option<Gain>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Gain {
    pub resampling: f64,
    pub ratio: Interval,
    pub difference: Interval,
}

/// The mean [`Expectation`] over tasks.
struct Expected {
    pass: Mean,
    batched: Mean,
    sequential: Mean,
}

impl Expected {
    fn of(trees: &[RepairTree], programs: usize, repairs: usize, bootstrap: &Bootstrap) -> Self {
        let points: Vec<_> = trees.iter().map(|tree| tree.expect(programs, repairs)).collect();
        let mean = |part: fn(&Expectation) -> f64| bootstrap.mean(points.iter().map(part));
        Self {
            pass: mean(|it| it.pass),
            batched: mean(|it| it.batched),
            sequential: mean(|it| it.sequential),
        }
    }

    fn on(&self, resample: usize) -> Expectation {
        Expectation {
            pass: self.pass.0[resample],
            batched: self.batched.0[resample],
            sequential: self.sequential.0[resample],
        }
    }

    fn pass_at_t(&self, programs: usize, repairs: usize) -> PassAtT {
        let Expectation { batched, sequential, .. } = self.on(0);
        PassAtT {
            programs,
            repairs,
            pass: self.pass.estimate(),
            batched_tokens: batched,
            sequential_tokens: sequential,
        }
    }

    fn gain(&self, resampling: &Mean) -> Gain {
        Gain {
            resampling: resampling.0[0],
            ratio: self.pass.over(resampling).estimate(),
            difference: self.pass.minus(resampling).estimate(),
        }
    }
}

/// Compares repair with resampling. The error says why this study does not allow the comparison.
pub fn versus(study: &Study, bootstrap: &Bootstrap) -> Result<Versus, &'static str> {
    let method = &study.method;
    let trials = &study.trials;
    let programs = method.programs;
    let repairs = method.feedbacks * method.repairs;
    let rows = || trials.iter().flat_map(|trial| &trial.rows);
    if trials.is_empty() {
        return Err("no task has finished");
    } else if method.strategy != Strategy::Tree
        || method.stop_at_pass.is_some()
        || rows().any(|row| row.author == Author::Given)
    {
        return Err(
            "that takes a whole tree of the model's own programs, or a run of each in one report",
        );
    } else if rows().any(|row| row.passed != row.visible_passed) {
        return Err(
            "the estimates assume that every test is visible; report it after a run of `--strategy resample`",
        );
    }
    let grid = |tokens: fn(&Row) -> u64| {
        let trees: Option<Vec<_>> =
            trials.iter().map(|trial| tree(trial, programs, repairs, tokens)).collect();
        trees
            .map(|trees| grid(&trees, programs, repairs, bootstrap))
            .ok_or("--budget or the context cut some trees short")
    };
    let deciding = PROGRAMS.into_iter().rfind(|cell| 4 * cell <= programs).unwrap_or(1);
    Ok(Versus {
        generated: grid(|row| row.cost.generated_tokens)?,
        content: grid(|row| row.content_tokens)?,
        deciding_cell: (deciding, 1),
    })
}

/// Builds a task's repair tree. Returns `None` if any of its programs or repairs is missing.
fn tree(
    trial: &TaskTrial,
    programs: usize,
    repairs: usize,
    tokens: fn(&Row) -> u64,
) -> Option<RepairTree> {
    let seed = |family: &[Row]| {
        let (program, below) = family.split_first()?;
        let drawn = || below.iter().filter(|row| row.stage == Stage::Repair);
        // A repair is charged the whole of its feedback, whichever model wrote that, because it
        // would need all of it if it were sampled alone.
        let feedback = |repair: &Row| {
            below
                .iter()
                .filter(|it| it.stage == Stage::Feedback && repair.path.starts_with(&it.path))
                .map(tokens)
                .sum::<u64>()
        };
        (program.passes() || drawn().count() == repairs).then(|| SeedProgram {
            passed: program.passes(),
            tokens: tokens(program) as f64,
            repair_rate: drawn().filter(|row| row.passes()).count() as f64 / repairs as f64,
            repair_tokens: drawn().map(|row| tokens(row) + feedback(row)).sum::<u64>() as f64
                / repairs as f64,
        })
    };
    let seeds: Vec<_> =
        trial.rows.chunk_by(|a, b| a.path[0] == b.path[0]).map(seed).collect::<Option<_>>()?;
    (seeds.len() == programs).then_some(RepairTree(seeds))
}

fn grid(trees: &[RepairTree], drawn: usize, most_repairs: usize, bootstrap: &Bootstrap) -> Grid {
    // The curve extends to twice the number of sampled programs, because a bootstrap resample may
    // need more of it than the run itself does.
    let counts: Vec<_> = (1..=2 * drawn)
        .filter(|&count| count <= 100 || count % drawn.div_ceil(50) == 0 || count == drawn)
        .collect();
    let curve: Vec<_> =
        counts.iter().map(|&count| Expected::of(trees, count, 0, bootstrap)).collect();
    let at = |count| counts.iter().position(|&it| it == count).map(|at| &curve[at]);
    let cell = |programs: usize, repairs: usize| {
        let tree = Expected::of(trees, programs, repairs, bootstrap);
        let samples = programs * (1 + repairs);
        let equal_tokens = |mode| {
            let resampling = (0..tree.pass.0.len()).map(|resample| {
                interpolate(
                    curve.iter().map(|it| it.on(resample)),
                    tree.on(resample).tokens(mode),
                    mode,
                )
            });
            let in_bounds = tree.on(0).tokens(mode) <= at(drawn)?.on(0).tokens(mode);
            in_bounds.then(|| tree.gain(&Mean(resampling.collect())))
        };
        let unbiased = trees.iter().map(|RepairTree(seeds)| {
            pass_at_k(seeds.len(), seeds.iter().filter(|seed| seed.passed).count(), samples)
        });
        Cell {
            pass_at_t: tree.pass_at_t(programs, repairs),
            equal_samples: (samples <= drawn)
                .then(|| tree.gain(&Expected::of(trees, samples, 0, bootstrap).pass)),
            equal_samples_unbiased: unbiased
                .sum::<Option<f64>>()
                .map(|sum| tree.on(0).pass * trees.len() as f64 / sum),
            equal_tokens_batched: equal_tokens(Mode::Batched),
            equal_tokens_sequential: equal_tokens(Mode::Sequential),
        }
    };
    let shapes =
        PROGRAMS.into_iter().flat_map(|programs| REPAIRS.map(|repairs| (programs, repairs)));
    let shapes = shapes.filter(|&(programs, repairs)| programs <= drawn && repairs <= most_repairs);
    Grid {
        resampling: counts
            .iter()
            .zip(&curve)
            .filter(|(count, _)| **count <= drawn)
            .map(|(&count, it)| it.pass_at_t(count, 0))
            .collect(),
        cells: shapes.map(|(programs, repairs)| cell(programs, repairs)).collect(),
    }
}

/// Interpolates the pass rate that a curve reaches with `tokens`. Beyond the end of the curve, this
/// is the last point's rate.
fn interpolate(curve: impl Iterator<Item = Expectation>, tokens: f64, mode: Mode) -> f64 {
    let mut last = Expectation::default();
    for next in curve {
        let from = last.tokens(mode);
        let to = next.tokens(mode);
        if to > tokens {
            return last.pass + (next.pass - last.pass) * (tokens - from) / (to - from);
        }
        last = next;
    }
    last.pass
}

impl Versus {
    pub fn verdict(&self, tasks: usize) -> String {
        let cell = self
            .generated
            .cells
            .iter()
            .find(|it| (it.pass_at_t.programs, it.pass_at_t.repairs) == self.deciding_cell);
        let Some((pass_at_t, gain)) =
            cell.and_then(|cell| Some((&cell.pass_at_t, cell.equal_tokens_batched?)))
        else {
            return "The run is too small to tell: raise --programs, so that resampling can spend what a tree does.".into();
        };
        let Interval { value, low, high } = gain.difference;
        let finding = match () {
            () if tasks >= FEWEST_TASKS && low > 0.0 => "Repair wins",
            () if tasks >= FEWEST_TASKS && high < 0.0 => "Repair loses",
            () => "The run is too small to tell",
        };
        let [pass, resampling, value, low, high] =
            [pass_at_t.pass.value, gain.resampling, value, low, high].map(|it| 100.0 * it);
        format!(
            "{finding}: {} program(s) with one repair each pass {pass:.1}% of {tasks} tasks for {:.0} tokens, and resampling passes \
             {resampling:.1}% for the same ({value:+.1} points; 95% interval {low:+.1} to {high:+.1}).",
            pass_at_t.programs, pass_at_t.batched_tokens
        )
    }
}
