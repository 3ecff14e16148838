//! Tests of `--adapter`: its effect on the logits, the adapters that are refused, and packing one
//! as a bundle.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use restitch::internals::model::weights::LayerPart;
use serde_json::json;

use super::{DENSE, RANK, logits, random_adapter, save, source};
use crate::model::gguf;
use crate::model::tiny::{self, distance};
use crate::support::{exits, refuses, tree};

/// Adds the adapter into the model's files.
fn merge(model: &Path, adapter: &BTreeMap<String, Tensor>, scale: impl Fn(&str) -> f64) {
    let files = model.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for shard in files.filter(|it| it.extension().is_some_and(|it| it == "safetensors")) {
        let mut tensors: HashMap<_, _> =
            candle_core::safetensors::load(&shard, &Device::Cpu).unwrap();
        for (name, weights) in &mut tensors {
            let of = |side| {
                adapter.get(&format!(
                    "base_model.model.{}.lora_{side}.weight",
                    name.trim_end_matches(".weight")
                ))
            };
            if let (Some(down), Some(up)) = (of("A"), of("B")) {
                *weights = (&*weights + (up.matmul(down).unwrap() * scale(name)).unwrap()).unwrap();
            }
        }
        candle_core::safetensors::save(&tensors, shard).unwrap();
    }
}

#[test]
fn an_adapter_gives_the_logits_of_the_model_that_it_is_merged_into() {
    use LayerPart::*;
    let hybrid =
        [Query, Key, Value, Output, SharedUp, SharedDown, RecurrentQkv, Decays, RecurrentOutput];
    let ids = Vec::from_iter((0..40).map(|it| it * 5));
    for (config, parts) in [
        (tiny::config(), &DENSE[..]),
        (tiny::config(), &[Value, Up]),
        (tiny::granite(), &DENSE[..4]),
        (tiny::hybrid(), &hybrid),
    ] {
        let model = tiny::write(&config, DType::F32);
        let adapter = random_adapter(&config, parts);
        let folder = save(
            &adapter,
            json!({ "use_rslora": true, "alpha_pattern": { "1.self_attn.v_proj": 1 } }),
        );
        let [plain, adapted] = [None, Some(folder.path())].map(|it| logits(model.path(), it, &ids));
        let alpha =
            |name: &str| if name.contains("1.self_attn.v_proj") { 1.0 } else { 2.0 * RANK as f64 };
        merge(model.path(), &adapter, |name| alpha(name) / (RANK as f64).sqrt());
        let error = distance(&adapted, &logits(model.path(), None, &ids));
        assert!(error < 2e-4 && distance(&adapted, &plain) > 0.05, "{parts:?}: off by {error}");
    }
}

#[test]
fn an_adapter_does_the_same_to_a_gguf_file_whose_converter_reordered_the_weights() {
    use LayerPart::*;
    let home = tempfile::tempdir().unwrap();
    let ids = Vec::from_iter((0..20).map(|it| it * 5));
    let compare = |config: &serde_json::Value, file: &Path, parts: &[LayerPart]| {
        let folder = tiny::write(config, DType::F32);
        let plain = logits(folder.path(), None, &ids);
        assert!(distance(&logits(file, None, &ids), &plain) < 2e-4, "the file is the same model");
        for &part in parts {
            let adapter = save(&random_adapter(config, &[part]), json!({}));
            let [expected, found] =
                [folder.path(), file].map(|it| logits(it, Some(adapter.path()), &ids));
            let error = distance(&found, &expected);
            let effect = distance(&expected, &plain);
            assert!(error < 2e-4 && effect > 0.01, "{part:?}: off by {error} of {effect}");
        }
    };
    let recurrent = [RecurrentQkv, RecurrentGates, Betas, Decays, RecurrentOutput, Query];
    compare(&gguf::hybrid_config(), &gguf::write_hybrid(home.path()), &recurrent);
    let llama = gguf::write(home.path(), candle_core::quantized::GgmlDType::F32, vec![]);
    compare(&tiny::config(), &llama, &[Query, Key]);
}

#[test]
fn the_first_pattern_that_matches_gives_a_module_its_alpha_as_in_peft() {
    let model = tiny::write(&tiny::config(), DType::F32);
    let adapter = save(&random_adapter(&tiny::config(), &[LayerPart::Value]), json!({}));
    let with = |patterns: &str| {
        let settings = format!(
            r#"{{"peft_type": "LORA", "r": {RANK}, "lora_alpha": 1, "init_lora_weights": "gaussian", "alpha_pattern": {{{patterns}}}}}"#
        );
        std::fs::write(adapter.path().join("adapter_config.json"), settings).unwrap();
        logits(model.path(), Some(adapter.path()), &[9, 80, 7])
    };
    let expected = with(r#""v_proj": 9"#);
    assert_eq!(with(r#""v_proj": 9, "self_attn.v_proj": 2"#), expected);
    assert_eq!(with(r#""^model.layers.*": 9, "proj": 2"#), expected);
    assert_ne!(with(r#""proj": 9"#), expected);
}

#[test]
fn an_adapter_that_would_not_be_run_as_it_was_trained_is_refused() {
    let model = tiny::write(&tiny::config(), DType::F16);
    let sound = random_adapter(&tiny::config(), &DENSE);
    let other = |changes| random_adapter(&tiny::config_with(changes), &DENSE);
    let with = |name: &str, tensor: Tensor| {
        BTreeMap::from_iter(sound.clone().into_iter().chain([(name.into(), tensor)]))
    };
    let (first, tensor) = sound.first_key_value().unwrap();
    let inits =
        ["pissa", "pissa_niter_4", "OLoRA", "corda", "astra", "loftq", "lora_ga", "unheard_of"];
    let changed_base =
        inits.map(|init| (sound.clone(), json!({ "init_lora_weights": init }), init));
    for (adapter, settings, why) in changed_base.into_iter().chain([
        (sound.clone(), json!({ "r": 0 }), "its r is 0"),
        (sound.clone(), json!({ "r": -3 }), "its r is -3"),
        (sound.clone(), json!({ "r": 4 }), "a rank of 4"),
        (sound.clone(), json!({ "rank_pattern": { "k_proj": 0 } }), "k_proj a rank of 0"),
        (sound.clone(), json!({ "alpha_pattern": { "(?!k)": 1 } }), "look-around"),
        (
            with(&first.replace("model.layers", "mtp.layers"), tensor.clone()),
            json!({}),
            "mtp.layers",
        ),
        (sound.clone(), json!({ "use_dora": true }), "use_dora"),
        (sound.clone(), json!({ "peft_type": "IA3" }), "peft_type"),
        (other(json!({ "hidden_size": 128 })), json!({}), "another --model"),
        (other(json!({ "num_hidden_layers": 3 })), json!({}), "layers.2."),
        (with("base_model.model.lm_head.weight", tensor.clone()), json!({}), "lm_head"),
        (with(first, (tensor / 0.0).unwrap()), json!({}), "finite"),
        (BTreeMap::new(), json!({}), "no tensors"),
    ]) {
        let error =
            source(model.path(), Some(save(&adapter, settings).path())).err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
    assert!(
        source(model.path(), Some(model.path()))
            .err()
            .unwrap()
            .to_string()
            .contains("has no adapter_config.json")
    );
}

#[test]
fn it_runs_on_quantised_weights_crosses_in_a_bundle_and_is_part_of_a_runs_identity() {
    let model = tiny::write(&tiny::config(), DType::F16);
    let adapter = save(&random_adapter(&tiny::config(), &DENSE), json!({}));
    let home = tree(&[("ours/training.safetensors", "private")]);
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        std::fs::copy(adapter.path().join(file), home.path().join("ours").join(file)).unwrap();
    }
    let plain = |line: &str| {
        let mut command = tiny::command(home.path());
        command.args(line.split(' '));
        command
    };
    let using = |line: &str| {
        let mut command = plain(line);
        command.args(["--quant", "q4_k", "--max-tokens", "8", "--model"]).arg(model.path());
        command
    };
    let say = |flags: &str| {
        exits(0, &mut using(&format!("generate hi --json --temperature 0{flags}"))).out
    };
    let adapted = say(" --adapter ours");
    assert_ne!(adapted, say(""));
    exits(0, &mut plain("model pack ours ours.tar"));
    assert!(
        !String::from_utf8_lossy(&std::fs::read(home.path().join("ours.tar")).unwrap())
            .contains("private")
    );
    std::fs::remove_dir_all(home.path().join("ours")).unwrap();
    assert!(exits(0, &mut plain("model unpack ours.tar")).out.contains("--adapter ours"));
    exits(0, &mut plain("model verify ours"));
    assert_eq!(say(" --adapter ours"), adapted);

    let eval = "eval sat:3-3-1 --limit 1 --strategy resample --programs 1 --run run";
    assert!(
        exits(0, &mut using(&format!("{eval} --adapter ours")))
            .out
            .contains("with the adapter ours")
    );
    refuses(2, &mut using(eval), "other settings (model is");
}
