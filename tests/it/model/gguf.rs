//! A GGUF file is the same model as the folder that it was made from.

use std::path::{Path, PathBuf};

use candle_core::DType;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use restitch::internals::model::ModelSource;
use restitch::internals::model::weights::{LayerPart, Tensor};
use restitch::{ModelOptions, Watcher};

use super::tiny::{self, distance, logits_after, restitch};
use crate::engine::fake::PLAIN;

fn text(text: &str) -> Value {
    Value::String(text.into())
}

/// The tiny model as llama.cpp's converter lays it out, with `changes` to its metadata.
pub fn write(folder: &Path, dtype: GgmlDType, changes: Vec<(&str, Value)>) -> PathBuf {
    let shape = vec![
        ("general.architecture", text("llama")),
        ("llama.embedding_length", Value::U32(256)),
        ("llama.feed_forward_length", Value::U32(512)),
        ("llama.block_count", Value::U32(2)),
        ("llama.context_length", Value::U32(2048)),
        ("llama.attention.head_count", Value::U32(4)),
        ("llama.attention.key_length", Value::U32(64)),
        ("llama.attention.head_count_kv", Value::U32(2)),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ("llama.rope.freq_base", Value::F32(5000.0)),
    ];
    let convert = |(name, mut values): (Tensor, candle_core::Tensor)| {
        if let Tensor::Layer(_, LayerPart::Query | LayerPart::Key) = name {
            let halves = values.reshape(((), 2, 32, 256)).unwrap();
            values = halves.transpose(1, 2).unwrap().reshape(((), 256)).unwrap();
        }
        (name, values)
    };
    let tensors = tiny::tensors(&tiny::config()).into_iter().map(convert);
    save(folder, dtype, [shape, changes].concat(), tensors)
}

/// A Qwen3.5 of one recurrent layer and one of attention. Three value heads share each key head.
pub fn hybrid_config() -> serde_json::Value {
    tiny::config_with(serde_json::json!({
        "model_type": "qwen3_5_text", "full_attention_interval": 2, "head_dim": 64,
        "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
    }))
}

/// The model of [`hybrid_config`] as llama.cpp's converter lays it out.
pub fn write_hybrid(folder: &Path) -> PathBuf {
    let sizes = [
        ("qwen35.embedding_length", 256),
        ("qwen35.feed_forward_length", 512),
        ("qwen35.block_count", 2),
        ("qwen35.context_length", 2048),
        ("qwen35.attention.head_count", 4),
        ("qwen35.attention.head_count_kv", 2),
        ("qwen35.attention.key_length", 64),
        ("qwen35.rope.dimension_count", 16),
        ("qwen35.full_attention_interval", 2),
        ("qwen35.ssm.state_size", 32),
        ("qwen35.ssm.inner_size", 6 * 32),
        ("qwen35.ssm.group_count", 2),
        ("qwen35.ssm.time_step_rank", 6),
    ];
    let mut metadata = Vec::from(sizes.map(|(key, size)| (key, Value::U32(size))));
    metadata.extend([
        ("general.architecture", text("qwen35")),
        ("qwen35.attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ("qwen35.rope.freq_base", Value::F32(5000.0)),
    ]);
    // Within each of `rows` equal parts, the elements after the first `fixed` are the value heads'.
    let tile = |values: &candle_core::Tensor, rows: usize, fixed: usize| {
        let flat = values.reshape((rows, ()))?;
        let heads = flat.narrow(1, fixed, flat.dim(1)? - fixed)?.reshape((rows, 2, 3, ()))?;
        let parts = [flat.narrow(1, 0, fixed)?, heads.transpose(1, 2)?.reshape((rows, ()))?];
        candle_core::Tensor::cat(&parts[usize::from(fixed == 0)..], 1)?.reshape(values.shape())
    };
    let convert = |(name, values): (Tensor, candle_core::Tensor)| {
        use LayerPart::*;
        let converted = match name {
            Tensor::Layer(_, RecurrentQkv) => tile(&values, 1, 4 * 32 * 256),
            Tensor::Layer(_, Convolution) => tile(&values, 1, 4 * 32 * 4),
            Tensor::Layer(_, RecurrentGates | Betas | Decays | DecayBiases) => tile(&values, 1, 0),
            Tensor::Layer(_, DecayRates) => tile(&values, 1, 0).and_then(|it| it.exp()?.neg()),
            Tensor::Layer(_, RecurrentOutput) => tile(&values, 256, 0),
            Tensor::Layer(_, AttentionNorm | FeedForwardNorm | QueryNorm | KeyNorm)
            | Tensor::FinalNorm => values + 1.0,
            _ => Ok(values),
        };
        (name, converted.unwrap())
    };
    save(folder, GgmlDType::F32, metadata, tiny::tensors(&hybrid_config()).into_iter().map(convert))
}

/// Writes a file with the tiny model's tokenizer. Of two values for a key, the later one counts.
fn save(
    folder: &Path,
    dtype: GgmlDType,
    metadata: Vec<(&str, Value)>,
    tensors: impl Iterator<Item = (Tensor, candle_core::Tensor)>,
) -> PathBuf {
    let tokenizer = [
        ("tokenizer.chat_template", text(tiny::TEMPLATE)),
        ("tokenizer.ggml.model", text("gpt2")),
        ("tokenizer.ggml.pre", text("gpt-2")),
        ("tokenizer.ggml.eos_token_id", Value::U32(257)),
        (
            "tokenizer.ggml.tokens",
            Value::Array(tiny::tokens().into_iter().map(Value::String).collect()),
        ),
        (
            "tokenizer.ggml.token_type",
            Value::Array((0..258).map(|id| Value::I32(if id < 256 { 1 } else { 3 })).collect()),
        ),
    ];
    let metadata = std::collections::BTreeMap::from_iter(tokenizer.into_iter().chain(metadata));
    let quantise = |(name, values): (Tensor, candle_core::Tensor)| {
        let dtype = if values.rank() == 1 { GgmlDType::F32 } else { dtype };
        (name.names()[1].clone(), QTensor::quantize(&values, dtype).unwrap())
    };
    let tensors: Vec<_> = tensors.map(quantise).collect();
    let path = folder.join("tiny.gguf");
    gguf_file::write(
        &mut std::fs::File::create(&path).unwrap(),
        &metadata.iter().map(|(key, value)| (*key, value)).collect::<Vec<_>>(),
        &tensors.iter().map(|(name, values)| (name.as_str(), values)).collect::<Vec<_>>(),
    )
    .unwrap();
    path
}

#[test]
fn logits_match_the_folder_s_to_within_the_quantisation() {
    let folder = tiny::write(&tiny::config(), DType::F32);
    let logits = |path: &Path| {
        logits_after(&mut tiny::spy(tiny::load(path, 1 << 20), PLAIN), &[9, 80, 7, 200, 31, 4])
    };
    let expected = logits(folder.path());
    for (dtype, tolerance) in
        [(GgmlDType::F32, 1e-5), (GgmlDType::Q8_0, 0.15), (GgmlDType::Q6K, 0.4)]
    {
        let error = distance(&logits(&write(folder.path(), dtype, vec![])), &expected);
        assert!(error < tolerance, "{dtype:?} is off by {error}");
    }
}

#[test]
fn generate_says_the_same_from_either_form() {
    let folder = tiny::write(&tiny::config(), DType::F32);
    let replies = [folder.path(), &write(folder.path(), GgmlDType::F32, vec![])].map(|model| {
        let flags =
            ["generate", "café </s>", "--json", "--quant", "none", "--max-tokens", "6", "--model"];
        restitch(folder.path())
            .args(flags)
            .arg(model)
            .assert()
            .success()
            .get_output()
            .stdout
            .clone()
    });
    assert_eq!(replies[0], replies[1]);
}

#[test]
fn a_sentencepiece_vocabulary_merges_by_score_and_falls_back_to_bytes() {
    let pieces = [
        ("<s>", 3),
        ("<0x01>", 6),
        ("<0x0A>", 6),
        ("▁", 1),
        ("a", 1),
        ("b", 1),
        ("ab", 1),
        ("▁a", 1),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = write(
        folder.path(),
        GgmlDType::Q8_0,
        vec![
            ("tokenizer.ggml.model", text("llama")),
            ("tokenizer.ggml.bos_token_id", Value::U32(0)),
            ("tokenizer.ggml.tokens", Value::Array(pieces.map(|(piece, _)| text(piece)).into())),
            (
                "tokenizer.ggml.token_type",
                Value::Array(pieces.map(|(_, kind)| Value::I32(kind)).into()),
            ),
            (
                "tokenizer.ggml.scores",
                Value::Array((0..8).map(|id| Value::F32(-id as f32)).collect()),
            ),
        ],
    );
    let source =
        ModelSource::open(&ModelOptions::new(path.to_str().unwrap()), &Watcher::default()).unwrap();
    let tokenizer = source.chat().unwrap().tokenizer;
    assert_eq!(tokenizer.encode("ab a\n", true).unwrap(), [0, 3, 6, 7, 2]);
    assert_eq!(tokenizer.encode_continuation("a a").unwrap(), [4, 7]);
    assert_eq!(tokenizer.decode_continuation(&[7, 2, 3, 6]), " a\n ab");
}

#[test]
fn each_pre_tokenizer_merges_only_within_its_own_words() {
    let folder = tempfile::tempdir().unwrap();
    let merged = ["aB", "12", "(+"];
    let tokens = [tiny::tokens(), merged.map(Into::into).into()].concat();
    for (name, expected) in [
        (Some("llama3"), [true, true, true]),
        (Some("tekken"), [false, false, true]),
        (Some("qwen35"), [true, false, true]),
        (Some("default"), [true, true, true]),
        (None, [true, true, true]),
    ] {
        let changes = vec![
            ("tokenizer.ggml.pre", name.map_or(Value::Bool(false), text)),
            ("tokenizer.ggml.tokens", Value::Array(tokens.iter().map(|it| text(it)).collect())),
            ("tokenizer.ggml.merges", Value::Array(["a B", "1 2", "( +"].map(text).into())),
        ];
        let file =
            restitch::internals::model::Gguf::open(&write(folder.path(), GgmlDType::Q8_0, changes));
        let tokenizer = file.unwrap().chat().unwrap().tokenizer;
        let encode = |text| tokenizer.encode(text, false).unwrap();
        assert_eq!(merged.map(|word| encode(word).len() == 1), expected, "{name:?}");
        assert_eq!(tokenizer.decode_continuation(&encode("aB  (+12345 é\n")), "aB  (+12345 é\n");
    }
}

#[test]
fn a_file_with_no_template_can_be_given_one() {
    let folder = tempfile::tempdir().unwrap();
    let prompt = |changes, flags: &[&str]| {
        let model = write(folder.path(), GgmlDType::Q8_0, changes);
        let mut command = restitch(folder.path());
        let run = command
            .args(["generate", "hi", "--json", "--max-tokens", "1", "--model"])
            .arg(model)
            .args(flags);
        let reply: serde_json::Value =
            serde_json::from_slice(&run.assert().success().get_output().stdout).unwrap();
        reply["prompt_ids"].as_array().unwrap().clone()
    };
    let template = format!("\u{feff}{{% if tools is none %}}{}{{% endif %}}\r\n", tiny::TEMPLATE);
    std::fs::write(folder.path().join("chat.jinja"), template).unwrap();
    let bare = || vec![("tokenizer.chat_template", Value::Bool(false))];
    assert_ne!(prompt(bare(), &[]), prompt(vec![], &[]));
    assert_eq!(prompt(bare(), &["--chat-template", "chat.jinja"]), prompt(vec![], &[]));
}

#[test]
fn what_cannot_be_run_faithfully_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |path: PathBuf| {
        let run =
            restitch(folder.path()).args(["generate", "hi", "--model"]).arg(path).assert().code(3);
        String::from_utf8_lossy(&run.get_output().stderr).into_owned()
    };
    for (key, value, named) in [
        ("general.architecture", text("mamba"), "`mamba`"),
        ("tokenizer.ggml.pre", text("viking"), "`viking`"),
        ("llama.expert_count", Value::U32(8), "experts"),
        ("llama.block_count", Value::U32(1), "`blk.1."),
        ("llama.rope.dimension_count", Value::U32(32), "rotates 0.5"),
        ("llama.rope.scaling.type", text("yarn"), "`yarn`"),
    ] {
        let message = refusal(write(folder.path(), GgmlDType::Q8_0, vec![(key, value)]));
        assert!(message.contains(named), "{message}");
    }
    let path = write(folder.path(), GgmlDType::Q8_0, vec![]);
    std::fs::File::options().write(true).open(&path).unwrap().set_len(500_000).unwrap();
    assert!(refusal(path).contains("cut off"));
}
