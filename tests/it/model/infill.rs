//! Prompts that ask a model to fill a hole.

use std::path::Path;

use restitch::internals::model::{Chat, read_chat};
use restitch::{Finish, Generator, Prompt, Request};
use serde_json::json;
use tempfile::TempDir;

use super::chat::{complete, fixed_output};
use super::tiny;

const MARKERS: [&str; 4] = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>"];

/// A byte-level tokenizer with Qwen's markers from id 258 on. As in Qwen's own, they are not special.
pub fn infilling_chat() -> Chat {
    let folder = TempDir::new().unwrap();
    let tokens = tiny::tokens().into_iter().take(258).chain(MARKERS.map(Into::into));
    tiny::write_tokenizer(folder.path(), tokens.collect(), Vec::new());
    add_markers(&folder.path().join("tokenizer.json"));
    read_chat(folder.path()).unwrap()
}

fn add_markers(file: &Path) {
    let mut json: serde_json::Value =
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let added = json["added_tokens"].as_array_mut().unwrap();
    for (id, marker) in (258..).zip(MARKERS) {
        let mut token = added[0].clone();
        (token["id"], token["content"], token["special"]) =
            (json!(id), json!(marker), json!(false));
        added.push(token);
    }
    std::fs::write(file, json.to_string()).unwrap();
}

fn hole(prefix: &str, suffix: &str) -> Request {
    Request::new(Prompt::Infill { prefix: prefix.into(), suffix: suffix.into() })
}

#[test]
fn markers_in_the_source_stay_text_and_one_in_the_answer_ends_it() {
    let mut engine = fixed_output(infilling_chat(), "1<|fim_pad|>2</s>");
    assert!(engine.can_infill());
    let reply = complete(&mut engine, hole("x = '<|fim_middle|>' + ", "\n</s>"));
    let controls = reply.prompt_ids.iter().enumerate().filter(|(_, id)| **id >= 256);
    assert_eq!(Vec::from_iter(controls), [(0, &258), (24, &259), (30, &260)]);
    assert_eq!((reply.text.as_str(), reply.finish), ("1", Finish::End));
}

#[test]
fn a_model_without_the_markers_says_that_it_cannot_infill() {
    let mut engine = crate::mock_model::mock_model(&[]);
    assert!(!engine.can_infill());
    assert!(
        engine.submit(hole("a", "b")).unwrap_err().to_string().contains("no tokens for infilling")
    );
}

#[test]
#[ignore = "needs transformers, and downloads Granite's tokenizer"]
fn peers_infilling_prompts_equal_each_familys_reference() {
    type Answer = (std::path::PathBuf, String, String, Vec<u32>);
    let (_folder, answers) = super::families::ask::<Answer>("infills", "".as_ref());
    assert_eq!(answers.len(), 3 * 4);
    for (folder, prefix, suffix, expected) in answers {
        let found = read_chat(&folder).unwrap().tokenizer.encode_infill(&prefix, &suffix).unwrap();
        assert_eq!(found, expected, "{folder:?}: {prefix:?} {suffix:?}");
    }
}
