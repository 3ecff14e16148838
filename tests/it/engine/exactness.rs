//! Tests that sharing rows between branches and speculative decoding save work without changing the
//! output.

use std::collections::HashMap;

use restitch::Result;
use restitch::internals::engine::{BatchScheduler, DecodeJob, Techniques};
use restitch::internals::model::{Forward, ModelLimits};
use restitch::internals::ops::Plan;

use super::fake::{Fake, NO_DRAFTS, PLAIN, VOCABULARY, ids, job, logits, ragged, run};

const PROMPT: [u32; 14] = [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5, 0, 1];

#[test]
fn twins_and_drafts_on_or_off_give_the_same_tokens() {
    for temperature in [0.0, 0.8] {
        let decode = |techniques| {
            let mut scheduler = Fake::scheduler(2000, 128, techniques);
            let jobs = (0..12).map(|branch| ragged(job(&PROMPT, branch, temperature, 60)));
            (ids(run(&mut scheduler, jobs)), scheduler.cost())
        };
        let (expected, _) = decode(PLAIN);
        let mut costs = HashMap::new();
        for twins in [false, true] {
            for draft in [Some(0), Some(1), Some(6), None] {
                let (tokens, cost) = decode(Techniques { sharing: true, twins, draft });
                assert_eq!(
                    tokens, expected,
                    "twins {twins}, draft {draft:?}, temperature {temperature}"
                );
                costs.insert((twins, draft), cost);
            }
        }
        assert!(costs[&(true, Some(0))].computed_tokens < costs[&(false, Some(0))].computed_tokens);
        assert!(costs[&(true, Some(6))].steps < costs[&(true, Some(0))].steps);
    }
}

#[test]
fn rejected_drafts_are_charged_as_rows_but_not_as_tokens() {
    let costs = [NO_DRAFTS, Techniques { draft: Some(6), ..NO_DRAFTS }].map(|techniques| {
        let mut scheduler = Fake::scheduler(200, 128, techniques);
        run(&mut scheduler, [job(&PROMPT, 0, 0.8, 40)]);
        scheduler.cost()
    });
    assert_eq!(costs.map(|cost| cost.generated_tokens), [40, 40]);
    assert!(costs[1].computed_tokens > costs[0].computed_tokens);
}

/// A deliberately faulty model that sometimes accepts a plausible draft token which was not
/// sampled. This is a common bug in speculative decoding, and the statistical test must detect it.
struct Lenient(Fake);

impl Forward for Lenient {
    fn limits(&self) -> ModelLimits {
        self.0.limits()
    }

    fn logprobs(&mut self, plan: &Plan) -> Result<Vec<restitch::internals::ops::Logprobs>> {
        self.0.logprobs(plan)
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        let mut sampled = self.0.forward(plan)?;
        for (id, draw) in sampled.iter_mut().zip(&plan.draws).filter(|(_, draw)| draw.key % 8 == 0)
        {
            let row = plan.outputs[draw.output as usize] as usize;
            if plan.positions.get(row + 1) == Some(&(plan.positions[row] + 1)) {
                *id = plan.tokens[row + 1];
            }
        }
        Ok(sampled)
    }
}

/// Compares three-token replies with the model's true distribution. Returns Pearson's chi-squared
/// statistic, in standard deviations above its expected value.
fn misfit(model: Box<dyn Forward>) -> f64 {
    const SAMPLES: u32 = 6000;
    let mut scheduler = BatchScheduler::new(model, Techniques { draft: Some(2), ..NO_DRAFTS });
    let mut seen: HashMap<Vec<u32>, f64> = HashMap::new();
    for first in (0..SAMPLES).step_by(20) {
        for reply in
            ids(run(&mut scheduler, (first..first + 20).map(|branch| job(&PROMPT, branch, 1.0, 3))))
        {
            *seen.entry(reply).or_default() += 1.0;
        }
    }
    let mut cells = vec![(vec![], f64::from(SAMPLES))];
    for _ in 0..3 {
        let split = |(reply, expected): (Vec<u32>, f64)| {
            let weights: Vec<_> = logits(&[&PROMPT[..], &reply].concat())
                .iter()
                .map(|&l| f64::from(l).exp())
                .collect();
            let total: f64 = weights.iter().sum();
            (0..VOCABULARY).map(move |id| {
                ([&reply[..], &[id as u32]].concat(), expected * weights[id] / total)
            })
        };
        cells = cells.into_iter().flat_map(split).collect();
    }
    cells.retain(|(_, expected)| *expected >= 5.0);
    let term = |(reply, expected): &(Vec<u32>, f64)| {
        (seen.get(reply).unwrap_or(&0.0) - expected).powi(2) / expected
    };
    let freedom = cells.len() as f64;
    (cells.iter().map(term).sum::<f64>() - freedom) / (2.0 * freedom).sqrt()
}

#[test]
fn drafting_leaves_the_distribution_alone_and_a_biased_verifier_does_not() {
    let ours = misfit(Box::new(Fake::new(2000, 128)));
    let biased = misfit(Box::new(Lenient(Fake::new(2000, 128))));
    assert!(ours < 3.5 && biased > 3.5, "ours {ours:.1}, biased {biased:.1}");
}

#[test]
fn a_reading_has_the_models_logprobs_however_it_is_cut_shared_or_preempted() {
    let text = Vec::from_iter((0..60).map(|at| (at * at / 3 % VOCABULARY) as u32));
    let reading = |branch| DecodeJob { read: 40, ..job(&text, branch, 0.0, 1) };
    for (slots, rows) in [(2000, 128), (2000, 7), (90, 16)] {
        let mut scheduler = Fake::scheduler(slots, rows, NO_DRAFTS);
        // The second request finds the text in the cache, but still has to compute its logits.
        for round in 0..2 {
            let others = (0..3).map(|branch| job(&PROMPT, branch, 0.8, 30));
            let replies = run(&mut scheduler, others.chain([reading(9), reading(10)]));
            for reply in &replies[3..] {
                assert!(reply.ids.is_empty() && reply.logprobs.len() == 40, "round {round}");
                for (at, logprobs) in (20..).zip(&reply.logprobs) {
                    let logits = logits(&text[..at]);
                    let all = logits.iter().map(|it| it.exp()).sum::<f32>().ln();
                    let best = logits.iter().copied().fold(f32::MIN, f32::max);
                    assert!((logprobs.logprob - (logits[text[at] as usize] - all)).abs() < 1e-4);
                    assert_eq!(logits[logprobs.ids[0] as usize], best);
                }
            }
        }
    }
}
