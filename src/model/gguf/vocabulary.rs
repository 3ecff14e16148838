//! Builds a tokenizer from the token list in a GGUF file. The file gives only the name of its
//! pre-tokenizer and not the rules, so an unknown name is refused.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Gguf;
use crate::model::tokenizer::bos_processor;

/// Values of `tokenizer.ggml.token_type`.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

const LLAMA_3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT_2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// The pre-tokenizers that emit a word directly if it is in the vocabulary, without applying
/// merges. They also start a text with a BOS token by default.
const WHOLE_WORDS_FIRST: [&str; 5] = ["llama-bpe", "llama3", "llama-v3", "tekken", "pixtral"];

pub fn tokenizer(file: &Gguf) -> tokenizers::Result<tokenizers::Tokenizer> {
    let strings = |key| file.list(key).iter().map(|v| v.to_string().map(String::as_str));
    let tokens: Vec<&str> = strings("tokenizer.ggml.tokens").collect::<Result<_, _>>()?;
    let kinds = file.list("tokenizer.ggml.token_type");
    let kind = |id: usize| kinds.get(id).and_then(|kind| kind.to_i32().ok()).unwrap_or(NORMAL);
    let ids: HashMap<&str, usize> = tokens.iter().copied().zip(0..).collect();

    let (mut json, adds_bos) = match file.text("tokenizer.ggml.model").unwrap_or("none") {
        "llama" => {
            let mut json =
                sentencepiece(file.flag("tokenizer.ggml.add_space_prefix").unwrap_or(true));
            let scores = file.list("tokenizer.ggml.scores").iter().map(|score| score.to_f32());
            let scores: Vec<f32> = scores.collect::<Result<_, _>>()?;
            let pieces = (0..tokens.len().min(scores.len())).filter(|&id| kind(id) == NORMAL);
            json["model"]["merges"] =
                json!(merges(pieces.map(|id| (tokens[id], scores[id])), &ids));
            (json, true)
        }
        "gpt2" => {
            let splitting = file.text("tokenizer.ggml.pre").unwrap_or("default");
            let mut json = byte_level(splitting)?;
            json["model"]["merges"] =
                json!(strings("tokenizer.ggml.merges").collect::<Result<Vec<_>, _>>()?);
            (json, WHOLE_WORDS_FIRST.contains(&splitting))
        }
        other => return Err(format!("its kind of tokenizer, `{other}`, is not supported").into()),
    };
    json["model"]["vocab"] = json!(ids);

    let added =
        (0..tokens.len()).filter(|&id| [UNKNOWN, CONTROL, USER_DEFINED].contains(&kind(id)));
    let added = added.map(|id| {
        json!({
            "id": id, "content": tokens[id], "special": kind(id) != USER_DEFINED,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    json["added_tokens"] = added.collect();

    if let Some(id) = file.integer("tokenizer.ggml.bos_token_id")
        && file.flag("tokenizer.ggml.add_bos_token").unwrap_or(adds_bos)
    {
        json["post_processor"] = bos_processor(id);
    }
    Ok(tokenizers::Tokenizer::deserialize(&json)?)
}

fn sentencepiece(space_first: bool) -> Value {
    let replace =
        |from, to| json!({ "type": "Replace", "pattern": { "String": from }, "content": to });
    let prepend = json!({ "type": "Prepend", "prepend": if space_first { "▁" } else { "" } });
    let strip =
        json!({ "type": "Strip", "content": " ", "start": u8::from(space_first), "stop": 0 });
    json!({
        "model": { "type": "BPE", "byte_fallback": true },
        "normalizer": { "type": "Sequence", "normalizers": [prepend, replace(" ", "▁")] },
        "decoder": {
            "type": "Sequence",
            "decoders": [replace("▁", " "), { "type": "ByteFallback" }, { "type": "Fuse" }, strip],
        },
    })
}

/// Converts a SentencePiece vocabulary to BPE merges. SentencePiece joins whichever neighbours form
/// the piece with the highest score. The equivalent merges are all the ways to split each piece
/// into two others, ordered by the piece's score.
fn merges<'a>(
    pieces: impl Iterator<Item = (&'a str, f32)>,
    ids: &HashMap<&str, usize>,
) -> Vec<(&'a str, &'a str)> {
    let mut pieces: Vec<_> = pieces.collect();
    pieces.sort_by(|a, b| b.1.total_cmp(&a.1));
    let cuts =
        |(piece, _): (&'a str, f32)| piece.char_indices().skip(1).map(|(at, _)| piece.split_at(at));
    let known = |(left, right): &(&str, &str)| ids.contains_key(left) && ids.contains_key(right);
    pieces.into_iter().flat_map(cuts).filter(known).collect()
}

fn byte_level(splitting: &str) -> Result<Value, String> {
    let bytes = |split_words: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": split_words });
    let split = |pattern: &str| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false });
    let digits = json!({ "type": "Digits", "individual_digits": true });
    let steps = match splitting {
        "gpt-2" => json!([bytes(true)]),
        "smollm" | "refact" | "starcoder" => json!([digits, bytes(true)]),
        // This is llama.cpp's fallback for an old file that names no pre-tokenizer.
        "default" => {
            let marks = split(r"[\p{P}$+<=>^~|]+");
            json!([marks, split(GPT_2_WORDS), split(r"\p{N}+"), split("[0-9]{3}"), bytes(false)])
        }
        "tekken" | "pixtral" => json!([split(TEKKEN_WORDS), bytes(false)]),
        "qwen35" => json!([split(QWEN_3_5_WORDS), bytes(false)]),
        "llama-bpe" | "llama3" | "llama-v3" | "smaug-bpe" => {
            json!([split(LLAMA_3_WORDS), bytes(false)])
        }
        "qwen2" | "deepseek-r1-qwen" => {
            json!([split(&LLAMA_3_WORDS.replace("{1,3}", "")), bytes(false)])
        }
        "deepseek-coder" => {
            let scripts = "[\u{4e00}-\u{9fa5}\u{800}-\u{4e00}\u{ac00}-\u{d7ff}]+";
            json!([
                split("[\r\n]"),
                split(r"\s?\p{L}+"),
                split(r"\s?\p{P}+"),
                split(scripts),
                digits,
                bytes(false)
            ])
        }
        other => return Err(format!("its pre-tokenizer, `{other}`, is not known")),
    };
    Ok(json!({
        "model": { "type": "BPE", "ignore_merges": WHOLE_WORDS_FIRST.contains(&splitting) },
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        "decoder": bytes(true),
    }))
}
