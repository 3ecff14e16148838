//! Tests that the sampler follows the definitions of temperature, top-p and logit bias.

use restitch::internals::ops::{Bias, Draw, Plan};

use super::fake::sample;

/// How often each id is drawn by 1,000 evenly spaced keys.
fn counts(probabilities: &[f32], temperature: f32, top_p: f32, biases: &[Bias]) -> Vec<usize> {
    let bias_count = biases.len() as u32;
    let draw = |i: u64| {
        let key = u64::MAX / 2000 * (2 * i + 1);
        Draw { key, output: 0, temperature, top_p, first_bias: 0, bias_count, padding: 0 }
    };
    let plan =
        Plan { draws: (0..1000).map(draw).collect(), biases: biases.to_vec(), ..Plan::default() };
    let ids = sample(&plan, probabilities.iter().map(|p| p.ln()).collect(), probabilities.len());
    (0..probabilities.len() as u32)
        .map(|id| ids.iter().filter(|&&drawn| drawn == id).count())
        .collect()
}

#[test]
fn draws_follow_the_softmax_at_any_temperature() {
    assert_eq!(counts(&[0.1, 0.6, 0.3], 1.0, 1.0, &[]), [100, 600, 300]);
    assert_eq!(counts(&[0.25, 0.75], 0.5, 1.0, &[]), [100, 900]);
    assert_eq!(counts(&[0.2, 0.4, 0.4], 0.0, 1.0, &[]), [0, 1000, 0]);
}

#[test]
fn top_p_keeps_the_least_set_that_holds_it_with_ties() {
    assert_eq!(counts(&[0.15, 0.6, 0.05, 0.2], 1.0, 0.7, &[]), [0, 750, 0, 250]);
    assert_eq!(counts(&[0.2, 0.6, 0.2], 1.0, 0.7, &[]), [200, 600, 200]);
    assert_eq!(counts(&[0.3, 0.7], 1.0, 1e-9, &[]), [0, 1000]);
}

#[test]
fn a_bias_can_ban_the_likeliest_id() {
    let ban = [Bias { id: 1, amount: f32::NEG_INFINITY }];
    assert_eq!(counts(&[0.1, 0.6, 0.3], 1.0, 1.0, &ban), [250, 0, 750]);
    assert_eq!(counts(&[0.1, 0.6, 0.3], 0.0, 1.0, &ban), [0, 0, 1000]);
}
