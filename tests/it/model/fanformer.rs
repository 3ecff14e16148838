//! FANformer, as OLMo's trainer saves it.

use candle_core::DType;
use restitch::internals::model::Config;
use serde_json::{Value, json};

use super::tiny::{self, distance, logits_after};
use crate::engine::fake::PLAIN;
use crate::support::{exits, peer, tree};

fn config(changes: Value) -> Value {
    let mut config = json!({
        "model_type": "hf_olmo", "use_ATF": true, "p_ratio": 0.25, "attention_activation": null,
        "d_model": 128, "n_heads": 2, "n_kv_heads": null, "n_layers": 2, "mlp_ratio": 4, "mlp_hidden_size": null,
        "vocab_size": 258, "embedding_size": 264, "max_sequence_length": 512, "weight_tying": true, "eos_token_id": 257,
        "rope": true, "include_bias": false, "layer_norm_type": "rms", "layer_norm_eps": 1e-6, "alibi": false,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

const IDS: [u32; 7] = [9, 80, 7, 200, 31, 4, 80];

#[test]
#[ignore = "needs torch"]
fn peers_fanformer_gives_the_logits_of_pytorch() {
    let folder = tree(&[("config.json", config(json!({})).to_string())]);
    let expected: Vec<f32> = peer("fanformer", folder.path(), &IDS);
    let model = tiny::load(folder.path(), 1 << 20);
    let error = distance(&logits_after(&mut tiny::spy(model, PLAIN), &IDS), &expected);
    println!("off by {error:.1e}");
    assert!(error < 1e-4);
}

#[test]
fn the_weights_say_how_many_periodic_features_there_are_and_it_runs_quantised() {
    let folder = tiny::write(&config(json!({ "p_ratio": 0.375 })), DType::F32);
    let logits = || logits_after(&mut tiny::spy(tiny::load(folder.path(), 1 << 20), PLAIN), &IDS);
    let stated = logits();
    std::fs::write(folder.path().join("config.json"), config(json!({})).to_string()).unwrap();
    assert_eq!(logits(), stated);
    let line = "generate hi --model . --quant q8_0 --max-tokens 4 --kv-memory 4MiB";
    let said = exits(0, tiny::command(folder.path()).args(line.split(' '))).err;
    assert!(said.contains("4 generated"), "{said}");
}

#[test]
fn a_variant_that_the_decoder_would_get_wrong_is_refused_by_name() {
    for (name, value) in [
        ("layer_norm_type", json!("default")),
        ("attention_activation", json!("gelu")),
        ("clip_qkv", json!(8.0)),
        ("norm_after", json!(true)),
        ("p_ratio", json!(0.6)),
    ] {
        let refusal = Config::from_json(&config(json!({ name: value }))).unwrap_err();
        assert!(refusal.contains(name), "{refusal}");
    }
}
