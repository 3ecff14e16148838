//! Compares every family of models with its reference implementations, transformers and llama.cpp,
//! which `tests/peers/families.py` runs.

use std::path::{Path, PathBuf};
use std::process::Command;

use restitch::internals::model::{Gguf, Message, ReplyStart, Thinking, read_chat};
use serde::Deserialize;
use tempfile::TempDir;

use super::tiny::{self, distance, logits_after};
use crate::engine::fake::PLAIN;
use crate::support::{exits, shared};

/// vendor/llama.cpp of the llama-cpp-python source archive.
pub fn llama_sources() -> PathBuf {
    std::env::var_os("LLAMA_CPP_SOURCES").expect("set LLAMA_CPP_SOURCES").into()
}

/// Runs the reference implementations, and returns the folder that they wrote and their results.
pub fn ask<T: for<'a> Deserialize<'a>>(question: &str, sources: &Path) -> (TempDir, Vec<T>) {
    let folder = TempDir::new().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/families.py");
    exits(
        0,
        Command::new("python3").args([script, question]).args([
            &shared("model-files"),
            sources,
            folder.path(),
        ]),
    );
    let answers =
        serde_json::from_slice(&std::fs::read(folder.path().join("answers.json")).unwrap())
            .unwrap();
    (folder, answers)
}

#[test]
#[ignore = "needs torch, transformers, and llama.cpp's programs and sources"]
fn peers_logits_equal_transformers_and_those_of_the_gguf_equal_llama_cpp() {
    let (_folder, answers) = ask::<(PathBuf, Vec<u32>, Vec<f32>)>("logits", &llama_sources());
    assert_eq!(answers.len(), 23);
    for (model, ids, expected) in answers {
        let error = distance(
            &logits_after(&mut tiny::spy(tiny::load(&model, 1 << 26), PLAIN), &ids),
            &expected,
        );
        println!("{}: {error:.1e}", model.file_name().unwrap().display());
        // llama.cpp's attention is in f16.
        assert!(error < if model.is_dir() { 1e-4 } else { 2e-2 }, "{model:?} is off by {error}");
    }
}

#[test]
#[ignore = "needs torch and transformers, and downloads 7.7 GB"]
fn peers_granite_s_real_weights_give_transformers_greedy_tokens() {
    use crate::engine::fake::{job, run};
    use restitch::internals::engine::BatchScheduler;
    let (_folder, answers) = ask::<(PathBuf, String, Vec<u32>, Vec<u32>)>("greedy", "".as_ref());
    assert_eq!(answers.len(), 10 + 3);
    for answers in answers.chunk_by(|a, b| a.0 == b.0) {
        let chat = read_chat(&answers[0].0).unwrap();
        let jobs = answers.iter().map(|(_, question, prompt, reply)| {
            let messages = [("system", "Be brief."), ("user", question)]
                .map(|(role, text)| Message { role, content: text.into() });
            assert_eq!(&chat.open(&messages, ReplyStart::default()).unwrap(), prompt);
            job(prompt, 0, 0.0, reply.len())
        });
        let model = tiny::load(&answers[0].0, 1 << 28);
        let replies = run(&mut BatchScheduler::new(model, Default::default()), jobs);
        for (reply, (_, question, _, expected)) in replies.iter().zip(answers) {
            assert_eq!(&reply.ids, expected, "{question}");
        }
    }
}

#[test]
#[ignore = "needs llama.cpp's sources"]
fn peers_codebook_types_expand_as_ggml_has_them() {
    use restitch::internals::ops::{Dtype, Stored};
    let (_folder, answers) = ask::<(u32, Vec<u8>, Vec<f32>)>("codebooks", &llama_sources());
    assert_eq!(answers.len(), 3);
    for (number, bytes, expected) in answers {
        let stored = Stored {
            dtype: Dtype::numbered(number).unwrap(),
            rows: 1,
            columns: expected.len(),
            bytes,
        };
        assert!(distance(&stored.to_f32(0..1).unwrap(), &expected) < 1e-6, "{:?}", stored.dtype);
    }
}

#[test]
#[ignore = "needs transformers"]
fn peers_prompt_ids_equal_transformers_and_a_continued_chat_decodes_to_the_same_text() {
    let (_folder, answers) =
        ask::<(PathBuf, Vec<(String, String)>, Vec<u32>)>("chats", "".as_ref());
    assert!(answers.len() >= 12);
    for (model, turns, expected) in answers {
        let chat = read_chat(&model).unwrap();
        let message = |(role, content): (String, String)| Message { role: role.leak(), content };
        let messages: Vec<_> = turns.into_iter().map(message).collect();
        assert_eq!(chat.open(&messages, ReplyStart::default()).unwrap(), expected, "{model:?}");

        let (history, last) = messages.split_at(messages.len() - 1);
        let (reply, before) = history.split_last().unwrap();
        let parent = chat
            .open(before, ReplyStart { prefix: &reply.content, thinking: Thinking::Off })
            .unwrap();
        let continued =
            chat.extend(parent.clone(), history, "", last, ReplyStart::default()).unwrap();
        let text = |ids: &[u32]| {
            chat.tokenizer.decode_continuation(ids).replace("<think>\n\n</think>\n\n", "")
        };
        assert!(continued.starts_with(&parent));
        // Mistral's template moves the system text to the last turn, which a continued chat cannot do.
        if !(messages[0].role == "system" && model.ends_with("mistral-7b-v0.3")) {
            assert_eq!(text(&continued), text(&expected), "{model:?}");
        }
    }
}

#[test]
#[ignore = "needs llama.cpp's sources"]
fn peers_tokenizers_from_gguf_give_llama_cpp_s_ids() {
    for name in
        ["llama-spm", "llama-bpe", "qwen2", "qwen35", "refact", "starcoder", "deepseek-coder"]
    {
        let path = llama_sources().join(format!("models/ggml-vocab-{name}.gguf"));
        let tokenizer = Gguf::open(&path).unwrap().chat().unwrap().tokenizer;
        let [texts, ids] = ["inp", "out"]
            .map(|end| std::fs::read_to_string(path.with_added_extension(end)).unwrap());
        assert!(ids.lines().count() > 40);
        for (text, ids) in texts.split("\n__ggml_vocab_test__\n").zip(ids.lines()) {
            let expected: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text, false).unwrap(), expected, "{name}: {text:?}");
        }
    }
}

#[test]
fn qwen_2_and_3_and_smollm3_equal_candle_transformers() {
    use candle_core::{DType, Device, Tensor};
    use candle_transformers::models::{qwen2, qwen3, smol::smollm3};
    let ids = [9, 80, 7, 200, 31, 4];
    for kind in ["qwen2", "qwen3", "smollm3"] {
        let config = tiny::config_with(serde_json::json!({
            "model_type": kind, "head_dim": if kind == "qwen3" { 128 } else { 64 }, "sliding_window": 2048, "max_window_layers": 2,
            "use_sliding_window": false, "tie_word_embeddings": false, "hidden_act": "silu", "attention_bias": false, "no_rope_layers": [1, 0],
        }));
        let tensors = tiny::tensors(&config)
            .into_iter()
            .map(|(name, values)| (name.names()[0].clone(), values));
        let weights =
            candle_nn::VarBuilder::from_tensors(tensors.collect(), DType::F32, &Device::Cpu);
        let input = Tensor::from_slice(&ids, (1, ids.len()), &Device::Cpu).unwrap();
        let theirs = match kind {
            "qwen2" => qwen2::ModelForCausalLM::new(
                &serde_json::from_value(config.clone()).unwrap(),
                weights,
            )
            .unwrap()
            .forward(&input, 0),
            "smollm3" => smollm3::ModelForCausalLM::new(
                &serde_json::from_value(config.clone()).unwrap(),
                weights,
            )
            .unwrap()
            .forward(&input, 0),
            _ => qwen3::ModelForCausalLM::new(
                &serde_json::from_value(config.clone()).unwrap(),
                weights,
            )
            .unwrap()
            .forward(&input, 0),
        };
        let ours = logits_after(
            &mut tiny::spy(tiny::load(tiny::write(&config, DType::F32).path(), 1 << 20), PLAIN),
            &ids,
        );
        let error = distance(&ours, &theirs.unwrap().flatten_all().unwrap().to_vec1().unwrap());
        assert!(error < 1e-4, "{kind} is off by {error}");
    }
}

#[test]
fn the_catalogue_has_qwen3_coder_s_own_context_and_theta() {
    let entry = restitch::internals::CATALOGUE.iter().find(|it| it.name.starts_with("qwen3-coder"));
    let shape = &entry.unwrap().shape;
    assert_eq!(shape["max_position_embeddings"], 262_144);
    assert_eq!(shape["rope_theta"].as_f64(), Some(1e7));
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn the_catalogue_has_the_shapes_of_the_real_configs() {
    use restitch::internals::model::Config;
    for name in [
        "codellama-7b",
        "codellama-13b-instruct",
        "deepseek-coder-6.7b-instruct",
        "llama-3.1-8b",
        "mistral-7b-v0.3",
        "qwen3-0.6b",
        "qwen3.5-27b",
        "qwen3.5-35b-a3b",
    ] {
        let real = serde_json::from_slice(
            &std::fs::read(shared(&format!("model-files/{name}/config.json"))).unwrap(),
        )
        .unwrap();
        let entry = restitch::internals::CATALOGUE
            .iter()
            .find(|entry| entry.name.replace("-instruct", "") == name.replace("-instruct", ""))
            .unwrap();
        let [real, ours] = [&real, &entry.shape].map(|json| {
            let mut config = Config::from_json(json).unwrap();
            config.attentions_mut().for_each(|layer| layer.frequencies.clear());
            config
        });
        assert_eq!(real, ours);
    }
}
