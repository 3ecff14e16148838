//! Compares the trainer's logits with the engine's, and its gradients with finite differences and
//! with PyTorch.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use restitch::internals::learn::{LoraNetwork, Objective, PackedBatch};
use restitch::{Cancel, Watcher};
use serde_json::{Value, json};

use super::{DENSE, logits, random_adapter, save, source};
use crate::model::tiny::{self, distance};
use crate::support::exits;

const PROMPT: [u32; 6] = [256, 5, 80, 17, 200, 3];
const ADVANTAGES: [f32; 3] = [-2.0 / 3.0, 1.0 / 3.0, 1.0 / 3.0];

/// Returns some replies, two of which have a common prefix and so share rows.
fn replies() -> [Vec<u32>; 3] {
    [vec![9, 9, 120, 4], vec![31], vec![9, 1, 250]]
}

fn network(model: &Path) -> LoraNetwork {
    let load = |config: &_, weights: &mut dyn restitch::internals::model::weights::Weights| {
        LoraNetwork::load(config, weights, &Cancel::default())
    };
    source(model, None).unwrap().with_weights(&Watcher::default(), load).unwrap()
}

fn uniform() -> Vec<f32> {
    vec![1.0; replies().iter().map(Vec::len).sum()]
}

fn imitate(weights: &[f32]) -> Objective<'_> {
    Objective::Imitate { weights }
}

fn gradient(
    network: &LoraNetwork,
    adapter: &BTreeMap<String, Tensor>,
    objective: &Objective<'_>,
) -> (f32, BTreeMap<String, Tensor>) {
    let pack = PackedBatch::new(&PROMPT, &replies());
    network
        .gradient(adapter, &pack, |logprobs| objective.loss(&pack, logprobs), &Cancel::default())
        .unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

fn families() -> [Value; 4] {
    [
        json!({ "tie_word_embeddings": true }),
        json!({ "model_type": "qwen2" }),
        json!({ "model_type": "qwen3", "head_dim": 32 }),
        json!({ "model_type": "smollm3", "no_rope_layers": [1, 0] }),
    ]
    .map(tiny::config_with)
}

#[test]
fn each_reply_of_a_pack_has_the_logits_that_the_engine_gives_it_alone() {
    for config in families() {
        let model = tiny::write(&config, DType::F32);
        let adapter = random_adapter(&config, &DENSE);
        let folder = save(&adapter, json!({}));
        let pack = PackedBatch::new(&PROMPT, &replies());
        assert_eq!(pack.ids.len(), PROMPT.len() + 4);
        let ours = network(model.path()).logits(&adapter, &pack).unwrap();
        for (reply, tokens) in replies().iter().zip(&pack.replies) {
            let ids = [&PROMPT, &reply[..reply.len() - 1]].concat();
            let error =
                distance(&ours[tokens.end - 1], &logits(model.path(), Some(folder.path()), &ids));
            assert!(error < 1e-4, "{}: off by {error}", config["model_type"]);
        }
    }
}

#[test]
fn the_gradient_of_each_matrix_is_the_slope_of_the_loss() {
    let config = &families()[2];
    let model = tiny::write(config, DType::F32);
    let adapter = random_adapter(config, &DENSE);
    let network = network(model.path());
    for (name, found) in gradient(&network, &adapter, &imitate(&uniform())).1 {
        let length = values(&found).iter().map(|it| f64::from(it * it)).sum::<f64>().sqrt();
        let loss_at = |distance: f64| {
            let mut moved = adapter.clone();
            moved.insert(
                name.clone(),
                (&adapter[&name] + (&found * (distance / length)).unwrap()).unwrap(),
            );
            f64::from(gradient(&network, &moved, &imitate(&uniform())).0)
        };
        let slope = (loss_at(0.01) - loss_at(-0.01)) / 0.02;
        assert!(
            (slope / length - 1.0).abs() < 0.02,
            "{name}: a slope of {slope}, and a gradient of {length}"
        );
    }
}

#[test]
fn a_layer_that_is_computed_again_has_the_gradient_of_one_that_was_kept() {
    let config = &families()[1];
    let model = tiny::write(config, DType::F32);
    let adapter = random_adapter(config, &DENSE);
    let [again, kept] = [0, u64::MAX].map(|room| {
        let mut network = network(model.path());
        network.activation_bytes = room;
        Vec::from_iter(gradient(&network, &adapter, &imitate(&uniform())).1.values().map(values))
    });
    assert_eq!(again, kept);
}

#[test]
fn a_reference_token_counts_by_the_ratio_and_the_surprise_of_rl_plus() {
    let pack = PackedBatch::new(&[0], &[vec![1], vec![2]]);
    let likelihood_ratios = [0.5f32, 0.36];
    let logprobs = candle_core::Var::new(&likelihood_ratios.map(f32::ln), &Device::Cpu).unwrap();
    let slopes = |has_reference| {
        let loss = Objective::Reinforce { advantages: &[-0.5, 0.5], has_reference }
            .loss(&pack, &logprobs)
            .unwrap();
        values(loss.backward().unwrap().get(&logprobs).unwrap())
    };
    assert!(distance(&slopes(false), &[0.25, -0.25]) < 1e-6);
    assert!(distance(&slopes(true), &[0.25, -0.25 * 0.72 / (0.36 + 0.68) * 0.8]) < 1e-6);
}

#[test]
#[ignore = "needs torch, transformers and peft"]
fn peers_losses_and_gradients_equal_pytorchs_and_adapters_pass_both_ways() {
    let model = tiny::write(&tiny::config(), DType::F32);
    let home = crate::support::tree(&[("keep", "")]);
    let train = "train adapter --sat --method rl-plus --steps 2 --samples 1 --learning-rate 0.05 --quant none --out ours";
    exits(0, tiny::command(home.path()).args(train.split(' ')).arg("--model").arg(model.path()));
    let batch = json!({ "prompt": PROMPT, "replies": replies(), "advantages": ADVANTAGES });
    let mut python = std::process::Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/adapters.py"));
    exits(0, python.arg(model.path()).arg(home.path()).arg(batch.to_string()));

    let read =
        |name: &str| candle_core::safetensors::load(home.path().join(name), &Device::Cpu).unwrap();
    let answers = read("answers.safetensors");
    let plain = logits(model.path(), None, &PROMPT);
    for name in ["ours", "theirs"] {
        let ours = logits(model.path(), Some(&home.path().join(name)), &PROMPT);
        let error = distance(&ours, &values(&answers[&format!("logits/{name}")]));
        println!("logits with {name}: {error:.1e}");
        assert!(error < 1e-4 && distance(&ours, &plain) > 0.05, "{name}: off by {error}");
    }
    let network = network(model.path());
    let adapter = BTreeMap::from_iter(read("ours/adapter_model.safetensors"));
    let reinforce = |has_reference| Objective::Reinforce { advantages: &ADVANTAGES, has_reference };
    for (method, objective) in
        [("edit", imitate(&uniform())), ("grpo", reinforce(false)), ("rl-plus", reinforce(true))]
    {
        let (loss, gradients) = gradient(&network, &adapter, &objective);
        assert!((loss - values(&answers[method])[0]).abs() < 1e-4, "{method}");
        let error = |(name, ours): (&String, &Tensor)| {
            let theirs = values(&answers[&format!("{method}/{name}")]);
            distance(&values(ours), &theirs) / distance(&theirs, &vec![0.0; theirs.len()])
        };
        let worst = gradients.iter().map(error).fold(0.0, f32::max);
        println!("{method}: {worst:.1e}");
        assert!(gradients.len() == 28 && worst < 1e-3, "{method}: off by {worst}");
    }
}
