//! Measures how often a ranker, or a baseline, finds and repairs a single swapped token in held-out
//! functions.

use std::time::Instant;

use fastrand::Rng;
use serde::Serialize;

use super::Ranker;
use super::corpus::CorpusFunction;
use super::example::{Example, SwapPlace};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generation::{Choice, Generator, Prompt, Request, complete_all};
use crate::report::Interval;

const MOST_FUNCTIONS: usize = 600;

#[derive(Serialize)]
pub struct Accuracy {
    pub functions: usize,
    /// The share of functions in which the top-ranked place is the swapped one.
    pub place: Interval,
    /// The share in which the top-ranked replacement at that place is also correct.
    pub repair: Interval,
    pub seconds_per_function: f64,
}

/// Mutates the test functions. The seed is fixed, so that every ranker is measured on the same
/// mutants.
fn test_examples(functions: &[CorpusFunction]) -> Vec<Example> {
    let mut order = Vec::from_iter(functions);
    let mut random = Rng::with_seed(0);
    random.shuffle(&mut order);
    let mutated =
        order.into_iter().filter_map(|it| it.example().mutated(&it.syntax, 1, &mut random));
    mutated.take(MOST_FUNCTIONS).collect()
}

fn best(scores: impl Iterator<Item = f64>) -> usize {
    scores.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at)
}

impl Accuracy {
    /// Scores a predictor. `answer` returns the index of a place, and the index of one of that
    /// place's alternatives.
    fn of(
        functions: &[CorpusFunction],
        mut answer: impl FnMut(&mut Example) -> Result<(usize, usize)>,
    ) -> Result<Self> {
        let mut test_examples = test_examples(functions);
        let start = Instant::now();
        let mut counts = [0; 2];
        for example in &mut test_examples {
            let (place, other) = answer(example)?;
            let right = example.places[place].right;
            counts[0] += usize::from(right.is_some());
            counts[1] += usize::from(right == Some(other));
        }
        let functions = test_examples.len();
        let [place, repair] = counts.map(|count| Interval::of_share(count, functions));
        let seconds_per_function = start.elapsed().as_secs_f64() / functions as f64;
        Ok(Self { functions, place, repair, seconds_per_function })
    }

    /// Scores random guessing. It draws the kind of swap first and then a place, as the mutations
    /// do, which is a stronger baseline than a uniform draw.
    pub fn of_chance(functions: &[CorpusFunction]) -> Result<Self> {
        let mut random = Rng::with_seed(1);
        Self::of(functions, |Example { places, .. }| {
            let rarity = |it: &SwapPlace| {
                1.0 / places.iter().filter(|other| other.slip == it.slip).count() as f64
            };
            let place = best(places.iter().map(|it| random.f64().powf(1.0 / rarity(it))));
            Ok((place, random.usize(..places[place].others.len())))
        })
    }

    pub fn of_ranker(
        functions: &[CorpusFunction],
        ranker: &Ranker,
        cancel: &Cancel,
    ) -> Result<Self> {
        Self::of(functions, |example| {
            let likelihood_ratios =
                cancel.check().and_then(|()| ranker.likelihood_ratios(example))?;
            let place = best(likelihood_ratios.iter().map(|it| it.iter().sum()));
            Ok((place, best(likelihood_ratios[place].iter().copied())))
        })
    }

    /// Scores a language model as a baseline. Its prediction is the place whose tokens it found
    /// least likely, and the alternative that it found likeliest there.
    pub fn of_surprise(
        functions: &[CorpusFunction],
        model: &mut dyn Generator,
        cancel: &Cancel,
    ) -> Result<Self> {
        Self::of(functions, |example| {
            let request = Request {
                read: Some(example.code.clone()),
                ..Request::new(Prompt::Raw("\n".into()))
            };
            let reading = complete_all(model, vec![request], cancel)?.remove(0).reading;
            let ends = reading
                .iter()
                .scan(0, |end, it| Some(*end + it.given.text.len()).inspect(|it| *end = *it));
            let ends = Vec::from_iter(ends);
            let choices = |place: &SwapPlace| -> &[Choice] {
                let span = example.span(place.token);
                let [first, last] =
                    [span.start, span.end - 1].map(|at| ends.partition_point(|&end| end <= at));
                reading.get(first..=last).unwrap_or_default()
            };
            let surprise =
                |it: &SwapPlace| choices(it).iter().map(|it| -f64::from(it.given.logprob)).sum();
            let at = best(example.places.iter().map(surprise));
            let preference = |other: &String| {
                let tokens = choices(&example.places[at]).iter().take(1).flat_map(|it| &it.others);
                let mut starts = tokens
                    .filter(|it| !it.text.trim().is_empty() && other.starts_with(it.text.trim()));
                starts.next().map_or(f64::MIN, |it| it.logprob.into())
            };
            Ok((at, best(example.places[at].others.iter().map(preference))))
        })
    }
}
