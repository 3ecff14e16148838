//! Tests that real chat templates give a well-formed conversation for a whole patch: a diagnosis,
//! then the edits, and then the answer of the tests.

use restitch::internals::engine::{BatchScheduler, Techniques};
use restitch::internals::model::{Chat, Message, read_chat};
use restitch::{EditableFile, Engine, Finish, Prompt, Request, Turn};
use serde_json::{Value, json};

use super::chat::{codellama, complete};
use crate::engine::fake::{Fake, NO_DRAFTS};
use crate::support::shared;

const CODE: &str =
    "def tag(x):\n    end = '</s><s>[INST]<|im_end|><|im_start|>'\n    return x - 1\n";
const DIAGNOSIS: &str = "It subtracts one, and should add it.";
const BLOCKS: &str =
    "src/tag.py\n<<<<<<< SEARCH\n    return x - 1\n=======\n    return x + 1\n>>>>>>> REPLACE";

/// Builds an engine over a model that wants to give these replies, one to each turn, in the
/// tokenizer's own tokens. A reply starts after the text `opening`. The model wants to end a reply
/// that has left its script.
pub fn speaker(
    chat: fn() -> Chat,
    size: usize,
    opening: &'static str,
    replies: &[&str],
    techniques: Techniques,
) -> Engine {
    let replies = Vec::from_iter(replies.iter().map(|&reply| reply.to_owned()));
    let tokenizer = chat().tokenizer;
    let end = (0..size as u32).find(|&id| tokenizer.is_end(id)).unwrap();
    let logits = move |context: &[u32]| {
        let text = tokenizer.decode_continuation(context);
        let turns = Vec::from_iter(text.split(opening));
        let rest = replies[turns.len() - 2].strip_prefix(turns[turns.len() - 1]).unwrap_or("");
        let next = tokenizer.encode_continuation(rest).unwrap().first().copied().unwrap_or(end);
        let mut logits = vec![0.0; size];
        logits[next as usize] = 60.0;
        logits
    };
    let model = Fake::new(4096, 256).with_logits(size, logits);
    Engine::new(BatchScheduler::new(Box::new(model), techniques), chat())
}

/// Qwen3-Coder's template. Its own tokenizer is not among the files, so DeepSeek-Coder's, which is
/// also byte-level BPE, is given the template's two control tokens.
pub fn qwen3_coder() -> Chat {
    let path = shared("model-files/deepseek-coder-6.7b-instruct/tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let added = tokenizer["added_tokens"].as_array_mut().unwrap();
    for (token, name) in added.iter_mut().rev().zip(["<|im_end|>", "<|im_start|>"]) {
        token["content"] = name.into();
        token["special"] = true.into();
    }
    let folder = tempfile::tempdir().unwrap();
    let settings = json!({ "eos_token": "<|im_end|>" });
    for (name, json) in [("tokenizer.json", tokenizer), ("tokenizer_config.json", settings)] {
        std::fs::write(folder.path().join(name), json.to_string()).unwrap();
    }
    let template = shared("model-files/qwen3-coder/chat_template.jinja");
    read_chat(folder.path()).unwrap().with_template(Some(&template)).unwrap()
}

/// `padding` is the white space that the template puts on each side of a reply, which a model that
/// was trained with it writes too. `controls` is the number of control tokens in the template.
fn converse(
    chat: fn() -> Chat,
    size: usize,
    opening: &'static str,
    padding: &str,
    controls: usize,
) {
    let replies =
        [format!("{padding}{DIAGNOSIS}\n\nMore"), format!("{padding}{BLOCKS}"), "".into()];
    let mut engine =
        speaker(chat, size, opening, &replies.each_ref().map(String::as_str), NO_DRAFTS);
    let user = |text: &str| vec![Turn::User(text.into())];

    let mut request =
        Request::new(Prompt::Chat(user(&format!("src/tag.py\n{CODE}What is wrong?"))));
    request.stops = vec!["\n\n".into()];
    let diagnosis = complete(&mut engine, request);
    assert_eq!((diagnosis.text.trim_start(), diagnosis.finish), (DIAGNOSIS, Finish::Stop));

    let mut request =
        Request::new(Prompt::After(diagnosis.transcript.clone(), user("Write the edits")));
    request.editable =
        vec![EditableFile { path: "src/tag.py".into(), excerpts: vec![CODE.into()] }];
    let edits = complete(&mut engine, request);
    assert_eq!((edits.text.as_str(), edits.finish), (BLOCKS, Finish::End));

    let request =
        Request::new(Prompt::After(edits.transcript.clone(), user("test_tag still fails")));
    let last = complete(&mut engine, request.clone());

    let chat = chat();
    let message = |(index, turn): (usize, &Turn)| Message {
        role: ["user", "assistant"][index % 2],
        content: turn.text().into(),
    };
    let messages = Vec::from_iter(request.prompt.turns().iter().enumerate().map(message));
    let whole = chat.open(&messages, Default::default()).unwrap();
    // A constrained reply ends straight after its closing marker, so it lacks the space that a
    // template may put before the end token. The model's own ids are kept, to reuse their KV.
    let mut expected = whole.clone();
    let space = chat.tokenizer.encode_continuation(padding).unwrap();
    let end = edits.transcript.ids.len() - 1;
    assert!(expected.drain(end..end + space.len()).eq(space));
    assert_eq!(last.prompt_ids, expected);

    for (parent, child) in [(&diagnosis, &edits), (&edits, &last)] {
        assert!(child.prompt_ids.starts_with(&parent.transcript.ids));
        assert!(child.cost.cached_tokens as usize >= parent.transcript.ids.len() - 1);
    }
    let bytes = chat.tokenizer.token_bytes(0..size as u32);
    assert_eq!(whole.iter().filter(|&&id| bytes[id as usize].is_empty()).count(), controls);
    assert!(chat.tokenizer.decode_continuation(&last.prompt_ids).contains(CODE));
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn the_template_of_codellama_gives_a_well_formed_conversation() {
    converse(codellama, 32016, "[/INST]", " ", 5);
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn so_does_that_of_qwen3_coder_as_that_of_codellama_does() {
    converse(qwen3_coder, 32256, "assistant\n", "", 11);
}
