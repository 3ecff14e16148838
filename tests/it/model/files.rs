//! Finding, checking and quantising a model, as a user meets them.

use std::path::Path;

use candle_core::DType;
use restitch::internals::model::Config;
use serde_json::{Value, json};

use super::tiny::{self, restitch};

/// Runs `generate`, expects the exit code, and returns stdout and stderr.
fn generate(home: &Path, model: &str, flags: &[&str], code: i32) -> (String, String) {
    let run = restitch(home)
        .args(["generate", "--max-tokens", "4", "--model", model])
        .args(flags)
        .assert()
        .code(code);
    let [out, err] = [&run.get_output().stdout, &run.get_output().stderr]
        .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    (out, err)
}

#[test]
fn every_catalogue_shape_is_one_that_the_decoder_takes() {
    for entry in restitch::internals::CATALOGUE.iter() {
        assert_eq!(Config::from_json(&entry.shape).err(), None, "{}", entry.name);
    }
}

#[test]
fn doctor_times_a_shape_beside_the_floor() {
    let folder = tiny::write(&tiny::config(), DType::BF16);
    let said =
        crate::support::exits(0, tiny::command(folder.path()).args(["doctor", "--bench", "."])).out;
    let timed = ["multiply-adds a second", "a prompt of 272 tokens", "rows   16  step"];
    assert!(timed.iter().all(|words| said.contains(words)), "{said}");
}

#[test]
fn a_null_quantization_config_is_none() {
    let config = tiny::config_with(json!({ "quantization_config": null }));
    assert_eq!(Config::from_json(&config), Config::from_json(&tiny::config()));
}

#[test]
fn experts_and_recurrent_layers_say_the_same_from_a_quantised_bundle() {
    for config in [tiny::granite(), tiny::hybrid()] {
        let folder = tiny::write(&config, DType::BF16);
        let home = folder.path();
        restitch(home).args(["model", "pack", ".", "it.tar", "--quant", "q8_0"]).assert().success();
        let unpacked =
            restitch(home).args(["model", "unpack", "it.tar", "--json"]).assert().success();
        let manifest: Value = serde_json::from_slice(&unpacked.get_output().stdout).unwrap();
        let say = |model| generate(home, model, &["hi", "--json", "--quant", "q8_0"], 0).0;
        assert_eq!(say(manifest["name"].as_str().unwrap()), say("."));
    }
}

#[test]
fn an_added_token_decodes_as_its_own_text() {
    let folder = tiny::write(&tiny::config(), DType::BF16);
    let path = folder.path().join("tokenizer.json");
    let mut tokenizer = tokenizers::Tokenizer::from_file(&path).unwrap();
    tokenizer.add_tokens([tokenizers::AddedToken::from("ü", false)]).unwrap();
    tokenizer.save(&path, false).unwrap();
    let tokenizer = restitch::internals::model::read_chat(folder.path()).unwrap().tokenizer;
    let ids = tokenizer.encode("für üü é", false).unwrap();
    assert_eq!((ids.len(), tokenizer.decode_continuation(&ids).as_str()), (9, "für üü é"));
}

#[test]
fn weights_are_quantised_once_and_a_damaged_copy_is_made_again() {
    let folder = tiny::write(&tiny::config(), DType::BF16);
    let run = || generate(folder.path(), ".", &["hi", "-n", "3", "--json"], 0);
    let first = run();
    let second = run();
    assert!(first.1.contains("quantising to q4_k") && !second.1.contains("quantising"));
    assert_eq!(first.0, second.0);
    let replies: Vec<Value> =
        first.0.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(replies.len(), 3);
    assert_ne!(replies[0]["ids"], replies[1]["ids"]);

    let cache = folder
        .path()
        .join("restitch/quantised")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    std::fs::write(cache.join("output.weight.Q6K"), "short").unwrap();
    assert_eq!(run().0, first.0);
    let mut bytes = std::fs::read(cache.join("blk.0.ffn_up.weight.Q4K")).unwrap();
    bytes[1] ^= 0x40;
    std::fs::write(cache.join("blk.0.ffn_up.weight.Q4K"), bytes).unwrap();
    let healed = run();
    let after = run();
    assert!(healed.0 == first.0 && healed.1.contains("damaged") && !after.1.contains("damaged"));
}

#[test]
fn a_missing_model_is_exit_3_and_names_the_way_out() {
    let home = tempfile::tempdir().unwrap();
    assert!(generate(home.path(), "smollm3", &["hi"], 3).1.contains("smollm2-1.7b"));
    assert!(generate(home.path(), "smollm2-135m", &["hi"], 3).1.contains("HF_HUB_OFFLINE"));
    assert!(generate(home.path(), ".", &["hi"], 3).1.contains("needs config.json"));
}

#[test]
fn a_model_in_the_hub_s_cache_is_used_offline() {
    let home = tempfile::tempdir().unwrap();
    let model = tiny::write(&tiny::config(), DType::BF16);
    let repo = home.path().join("models--acme--tiny");
    for folder in ["refs", "snapshots"] {
        std::fs::create_dir_all(repo.join(folder)).unwrap();
    }
    std::fs::write(repo.join("refs/main"), "abc").unwrap();
    std::fs::rename(model.path(), repo.join("snapshots/abc")).unwrap();
    assert!(generate(home.path(), "acme/tiny", &["hi"], 0).1.contains("tokens: 4 generated"));
}

#[test]
fn damaged_or_foreign_files_are_exit_3() {
    let refusal = |file: &str, corrupt: &dyn Fn(Vec<u8>) -> Vec<u8>| {
        let folder = tiny::write(&tiny::config(), DType::BF16);
        let path = folder.path().join(file);
        std::fs::write(&path, corrupt(std::fs::read(&path).unwrap())).unwrap();
        generate(folder.path(), ".", &["hi"], 3).1
    };
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() / 2].to_vec();
    for file in ["model-1.safetensors", "tokenizer.json", "config.json"] {
        let message = refusal(file, &cut);
        assert!(
            message.contains(&format!("{file} is cut off"))
                && message.contains("download it again"),
            "{message}"
        );
    }
    let pointer = |_| b"version https://git-lfs.github.com/spec/v1\n".to_vec();
    assert!(refusal("model-0.safetensors", &pointer).contains("git lfs pull"));
    for (key, value, named) in [
        ("model_type", json!("gpt2"), "`gpt2`"),
        ("num_key_value_heads", json!(0), "KV heads"),
        ("intermediate_size", json!(1024), "gate_proj"),
        ("num_hidden_layers", json!(1), "`model.layers.1."),
        ("rms_norm_eps", json!(-1e-5), "`rms_norm_eps`"),
        ("rope_theta", json!(0), "`rope_theta`"),
        ("rope_parameters", json!({ "partial_rotary_factor": 0.5 }), "rotates 0.5"),
        ("quantization_config", json!({ "bits": 4 }), "another program"),
    ] {
        let mut config = tiny::config();
        config[key] = value;
        let message = refusal("config.json", &|_| config.to_string().into_bytes());
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn a_prompt_too_long_or_a_senseless_flag_is_exit_2() {
    let folder = tiny::write(&tiny::config(), DType::BF16);
    let refusal = |flags: &[&str]| generate(folder.path(), ".", flags, 2).1;
    assert!(refusal(&[&"x".repeat(3000)]).contains("context holds 2048"));
    assert!(refusal(&[&"x".repeat(300), "--kv-memory", "64KiB"]).contains("raise --kv-memory"));
    assert!(refusal(&["hi", "--top-p", "0"]).contains("--top-p"));
    assert!(refusal(&["hi", "--isa", "mmx"]).contains("portable"));
    assert!(refusal(&["@absent.txt"]).contains("absent.txt"));
}

#[test]
fn a_flag_beats_a_variable_beats_the_project_s_file_beats_the_user_s() {
    let folder = tiny::write(&tiny::config(), DType::BF16);
    let home = folder.path();
    let generated = |variable: Option<&str>, flags: &[&str]| {
        let mut command = restitch(home);
        command
            .args(["generate", "hi", "--json"])
            .args(flags)
            .envs(variable.map(|value| ("RESTITCH_MAX_TOKENS", value)));
        let reply: Value =
            serde_json::from_slice(&command.assert().success().get_output().stdout).unwrap();
        reply["ids"].as_array().unwrap().len()
    };
    std::fs::create_dir(home.join("restitch")).unwrap();
    std::fs::write(
        home.join("restitch/restitch.toml"),
        "model = '.'\nmax-tokens = 1\noffline = true",
    )
    .unwrap();
    assert_eq!(generated(None, &[]), 1);
    std::fs::write(home.join("restitch.toml"), "\u{feff}max-tokens = 2\r\n").unwrap();
    assert_eq!(
        [
            generated(None, &[]),
            generated(Some("3"), &[]),
            generated(Some("3"), &["--max-tokens", "4"])
        ],
        [2, 3, 4]
    );

    for (setting, named) in [
        ("no-sandbox = true", "loosens"),
        ("seed = 'x'", "`seed`"),
        ("apply = true", "not a setting"),
    ] {
        std::fs::write(home.join("restitch.toml"), setting).unwrap();
        let message = generate(home, ".", &["hi"], 2).1;
        assert!(message.contains("restitch.toml") && message.contains(named), "{message}");
    }
}

#[test]
fn bench_times_a_step_for_each_row_count_with_no_weights_on_disk() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("config.json"), tiny::config().to_string()).unwrap();
    let flags = "bench --random-weights --model . --rows 1,3 --prefix 20 --suffix 12 --json";
    let run = restitch(home.path()).args(flags.split(' ')).assert().success();
    let lines: Vec<Value> = serde_json::Deserializer::from_slice(&run.get_output().stdout)
        .into_iter()
        .flatten()
        .collect();
    assert_eq!(lines.iter().map(|line| &line["rows"]).collect::<Vec<_>>(), [1, 3]);
    assert!(
        lines
            .iter()
            .all(|line| line["step_ms"].as_f64() > Some(0.0)
                && line["floor_ms"].as_f64() > Some(0.0))
    );
}
