//! Tests that each of a ranker's encoders and layers has the property that it was designed for.

use candle_core::{DType, Device, Tensor};
use restitch::internals::learn::ranker::{Encoder, Example, RankerNet, draw_graph};
use restitch::internals::learn::{Adam, Tracked};
use restitch::internals::model::AttentionObserver;
use restitch::internals::{Language, Syntax};
use restitch::{ModelOptions, Quant, Watcher};
use serde_json::json;
use tempfile::TempDir;

use crate::model::tiny::{self, distance};
use crate::support::peer;

fn example(code: &str) -> Example {
    Example::new(&Syntax::of(Some(Language::Python), code), code.into())
}

/// Returns each token's hidden state, from a network with a fixed seed.
fn states(encoder: Encoder, codes: &[&str]) -> Vec<Vec<f32>> {
    let examples = Vec::from_iter(codes.iter().map(|it| example(it)));
    encoder.encode(&RankerNet::random(0, false), &examples).unwrap().to_vec2().unwrap()
}

#[test]
fn hit_tells_apart_equal_tokens_in_different_scopes() {
    let codes = [
        "def f(a):\n    if a:\n        g()\n        return a",
        "def f(a):\n    if a:\n        g()\n    return a",
    ];
    let apart = |encoder| {
        let [inside, reference_weight] = codes.map(|it| states(encoder, &[it]).pop().unwrap());
        distance(&inside, &reference_weight)
    };
    assert!(
        apart(Encoder::Sequence) == 0.0 && apart(Encoder::Hit) > 0.01,
        "{}",
        apart(Encoder::Hit)
    );
}

#[test]
fn a_leaf_of_the_tree_transformer_depends_on_one_beyond_the_reach_of_the_sequence() {
    let code = |first: &str| {
        format!("def f():\n    g({first})\n{}    return 0", "    h(2, 3)\n".repeat(80))
    };
    let apart = |encoder| {
        let [one, other] = ["1", "True"].map(|it| states(encoder, &[&code(it)]).pop().unwrap());
        distance(&one, &other)
    };
    assert!(
        apart(Encoder::Sequence) < 1e-6 && apart(Encoder::Tree) > 1e-5,
        "{}",
        apart(Encoder::Tree)
    );
}

#[test]
fn a_function_has_the_same_states_in_a_batch_as_alone() {
    let codes = ["def g(b):\n    while b:\n        b = [b - 1]", "def f(a):\n    return a + 1"];
    for encoder in [Encoder::Sequence, Encoder::Hit, Encoder::Tree] {
        let together = states(encoder, &codes).concat();
        let alone = states(encoder, &codes[1..]).concat();
        assert!(distance(&together[together.len() - alone.len()..], &alone) < 1e-5, "{encoder:?}");
    }
}

fn observer(config: &serde_json::Value, layers: usize) -> (TempDir, AttentionObserver) {
    let model = tiny::write(config, DType::F32);
    let mut options = ModelOptions::new(model.path().to_str().unwrap());
    options.quant = Quant::None;
    options.device = restitch::Device::Cpu;
    (model, AttentionObserver::load(&options, layers, &Watcher::default()).unwrap())
}

/// `[layer][head][row][key]`
fn attention(
    observer: &mut AttentionObserver,
    ids: &[u32],
    rows: &[u32],
) -> Vec<Vec<Vec<Vec<f32>>>> {
    observer.attention(ids, rows).unwrap().iter().map(|it| it.to_vec3().unwrap()).collect()
}

#[test]
#[ignore = "needs torch and transformers"]
fn peers_attention_equals_transformers() {
    // The input is longer than one step can take, so it has to be split.
    let ids = Vec::from_iter((0..150).map(|at| at * at % 251));
    let rows = [0, 5, 127, 128, 149];
    for changes in [
        json!({}),
        json!({ "model_type": "qwen2" }),
        json!({ "model_type": "qwen3", "head_dim": 32 }),
    ] {
        let (model, mut observer) = observer(&tiny::config_with(changes), 2);
        let theirs: Vec<Vec<Vec<Vec<f32>>>> = peer("attention", model.path(), &ids);
        let chosen =
            theirs.concat().into_iter().flat_map(|head| rows.map(|row| head[row as usize].clone()));
        let ours = attention(&mut observer, &ids, &rows).concat().concat().concat();
        let error = distance(&ours, &Vec::from_iter(chosen.flatten()));
        println!("off by {error:.1e}");
        assert!(error < 1e-4);
    }
}

#[test]
fn an_edge_of_the_graph_is_attention_summed_over_a_tokens_pieces() {
    let (_model, mut observer) = observer(&tiny::config(), 1);
    let mut example = example("def mean(items):\n    return sum(items) / len(items)");
    draw_graph(&mut example, &mut observer).unwrap();
    // The small model has a token for each byte, and the code comes after one line break.
    let ids = observer.chat.tokenizer.encode(&format!("\n{}", example.code), false).unwrap();
    let heads = attention(&mut observer, &ids, &Vec::from_iter(1..ids.len() as u32)).concat();
    let count = example.tokens.len();
    let mut edges = 0;
    for (head, weights) in heads.iter().enumerate() {
        for (query, key) in (0..count).flat_map(|query| (0..query).map(move |key| (query, key))) {
            let rows = example.span(query);
            let keys = example.span(key);
            let all = weights[rows.clone()].iter().flat_map(|row| &row[1..][keys.clone()]);
            let score = all.filter(|it| **it >= 0.02).sum::<f32>() / rows.len() as f32;
            let is_edge = example.edges[query].contains(&(key, 1 + 2 * head));
            assert_eq!(is_edge, score >= 0.25, "{query} to {key}: {score}");
            assert_eq!(is_edge, example.edges[key].contains(&(query, 2 + 2 * head)));
            edges += usize::from(is_edge);
        }
    }
    assert!(edges > 20, "{edges}");
}

#[test]
fn fan_continues_a_sine_beyond_its_training_range_and_an_mlp_does_not() {
    let points = |from: f32| {
        let xs = Vec::from_iter((0..160).map(|at| from + at as f32 / 8.0));
        let inputs =
            Tensor::from_iter(xs.iter().flat_map(|&x| [2.0 * x, 1.0]), &Device::Cpu).unwrap();
        let sines = Tensor::from_iter(xs.iter().map(|x| x.sin()), &Device::Cpu).unwrap();
        (inputs.reshape(((), 2)).unwrap(), sines.unsqueeze(1).unwrap())
    };
    let error = |net: &RankerNet, from| {
        let (inputs, sines) = points(from);
        candle_nn::loss::mse(&net.mlp("sine", &inputs, 64, 1).unwrap(), &sines).unwrap()
    };
    let beyond = |has_fan| {
        let net = RankerNet::random(0, has_fan);
        error(&net, 0.0);
        let mut weights = net.into_weights();
        let mut adam = Adam::default();
        for step in 1..=3000 {
            let tracked = Tracked::new(&weights).unwrap();
            let loss = error(&RankerNet::of(tracked.0.clone(), has_fan), -10.0);
            let gradients = tracked.gradients(&mut loss.backward().unwrap());
            assert_eq!(gradients.len(), weights.len());
            adam.update(&mut weights, &gradients, step, 0.01 * (1.0 - step as f64 / 3000.0))
                .unwrap();
        }
        error(&RankerNet::of(weights, has_fan), 10.0).to_scalar::<f32>().unwrap()
    };
    // Predicting zero everywhere would give an error of 0.5.
    let fan = beyond(true);
    let mlp = beyond(false);
    println!("FAN {fan}, MLP {mlp}");
    assert!(fan < 0.2 && mlp > 0.5, "{fan} and {mlp}");
}
