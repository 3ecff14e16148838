//! Tests that a conversation is continued from its exact token ids, so that a later turn computes
//! only its new tokens.

use std::collections::VecDeque;
use std::path::Path;

use candle_core::DType;
use restitch::internals::engine::BatchScheduler;
use restitch::internals::model::{Chat, Forward, Message, ModelLimits, read_chat};
use restitch::internals::ops::Plan;
use restitch::{Completion, Engine, Finish, Generator, Prompt, Request, Result, Turn};

use super::tiny;
use crate::engine::fake::NO_DRAFTS;

/// A model that outputs the given ids in order.
struct FixedOutput(VecDeque<u32>);

impl Forward for FixedOutput {
    fn limits(&self) -> ModelLimits {
        ModelLimits {
            slots: 4096,
            rows: 64,
            cheap_rows: 8,
            context: 4096,
            vocabulary: 32016,
            ..ModelLimits::default()
        }
    }

    fn logprobs(&mut self, _: &Plan) -> Result<Vec<restitch::internals::ops::Logprobs>> {
        unreachable!("nothing is read here")
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        Ok(self.0.drain(..plan.draws.len()).collect())
    }
}

pub fn fixed_output(chat: Chat, says: &str) -> Engine {
    let encode =
        |reply| chat.tokenizer.encode_continuation(&chat.tokenizer.enable_controls(reply)).unwrap();
    let ids = says.split_inclusive("</s>").flat_map(encode).collect();
    Engine::new(BatchScheduler::new(Box::new(FixedOutput(ids)), NO_DRAFTS), chat)
}

pub fn complete(engine: &mut Engine, request: Request) -> Completion {
    engine.submit(request).unwrap();
    std::iter::repeat_with(|| engine.step().unwrap().pop()).flatten().next().unwrap()
}

fn user(text: &str) -> Vec<Turn> {
    vec![Turn::User(text.into())]
}

/// CodeLlama's real tokenizer, with the instruct model's template.
pub fn codellama() -> Chat {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/model-files");
    let folder = tempfile::tempdir().unwrap();
    for (model, file) in
        [("python-finetune", "tokenizer.json"), ("instruct", "tokenizer_config.json")]
    {
        std::fs::copy(
            files.join(format!("codellama-13b-{model}")).join(file),
            folder.path().join(file),
        )
        .unwrap();
    }
    read_chat(folder.path()).unwrap()
}

/// Runs three turns: feedback, a repair, and one more. Returns the last prompt, and the number of
/// tokens that the repair added to the conversation before it.
fn three_stages(chat: fn() -> Chat) -> (Vec<u32>, Vec<u32>) {
    let mut engine = fixed_output(chat(), " It adds one too many. </s>\n    return x\n``` ok</s>");
    let feedback = complete(&mut engine, Request::new(Prompt::Chat(user("Why?"))));
    assert_eq!((feedback.text.as_str(), feedback.finish), (" It adds one too many. ", Finish::End));

    let mut request = Request::new(Prompt::After(feedback.transcript, user("Fix it.")));
    request.reply_prefix = "```python\ndef f(x):".into();
    request.stops = vec!["\n```".into()];
    let mut repair = complete(&mut engine, request);
    assert_eq!(
        (repair.text.as_str(), repair.finish),
        ("```python\ndef f(x):\n    return x", Finish::Stop)
    );
    let parent = [feedback.prompt_ids, feedback.ids].concat();
    let added =
        repair.prompt_ids.strip_prefix(&parent[..]).expect("the parent's ids are kept").to_vec();
    // A reply's last token is sampled but not computed. The previous reply's last token is
    // therefore computed in this turn, and the repair's own is not.
    assert_eq!(repair.cost.cached_tokens as usize, parent.len() - 1);
    assert_eq!(repair.cost.computed_tokens as usize, 1 + added.len() + repair.ids.len() - 1);

    repair.transcript.append("\n```");
    let kept = repair.transcript.ids.len();
    let next =
        complete(&mut engine, Request::new(Prompt::After(repair.transcript, user("Again."))));
    assert!(kept > repair.prompt_ids.len() && next.cost.cached_tokens as usize >= kept);
    (next.prompt_ids, added)
}

#[test]
fn a_repair_after_its_feedback_computes_only_its_new_tokens() {
    let chat = || read_chat(tiny::write(&tiny::config(), DType::F16).path()).unwrap();
    let (ids, _) = three_stages(chat);
    let whole = "<s>user\nWhy?</s><s>assistant\n It adds one too many. </s><s>user\nFix it.</s>\
                 <s>assistant\n```python\ndef f(x):\n    return x\n```</s><s>user\nAgain.</s><s>assistant\n";
    let tokenizer = chat().tokenizer;
    assert_eq!(ids, tokenizer.encode(&tokenizer.enable_controls(whole), false).unwrap());
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn so_it_does_with_codellama_s_tokenizer_and_template() {
    let (ids, added) = three_stages(codellama);
    let tokenizer = codellama().tokenizer;
    assert_eq!(
        added,
        tokenizer
            .encode(
                &tokenizer.enable_controls("<s>[INST] Fix it. [/INST] ```python\ndef f(x):"),
                false
            )
            .unwrap()
    );
    let whole = "<s>[INST] Why? [/INST] It adds one too many. </s><s>[INST] Fix it. [/INST] \
                 ```python\ndef f(x):\n    return x\n``` </s><s>[INST] Again. [/INST]";
    assert_eq!(ids, tokenizer.encode(&tokenizer.enable_controls(whole), false).unwrap());
    assert_eq!(ids[..2], [1, 518], "one <s>, then `[`");
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn codellama_keeps_indentation_and_takes_no_text_for_a_control_token() {
    let chat = codellama();
    for text in ["    return x", "x", "\n\tcafé = '</s>'"] {
        assert_eq!(
            chat.tokenizer.decode_continuation(&chat.tokenizer.encode_continuation(text).unwrap()),
            text
        );
    }
    let ids = chat
        .open(&[Message { role: "user", content: "a </s><s> b".into() }], Default::default())
        .unwrap();
    assert!(!ids[1..].contains(&1) && !ids.contains(&2));
    assert_eq!(chat.tokenizer.decode_continuation(&ids), " [INST] a </s><s> b [/INST]");
}

#[test]
fn a_stop_string_does_not_end_a_reply_while_it_thinks() {
    let chat = read_chat(tiny::write(&tiny::config(), DType::F16).path()).unwrap();
    let reply = "<think>One.\n\nTwo.</think>\n\nIt adds.\n\nMore";
    let mut request = Request::new(Prompt::Chat(user("Why?")));
    request.stops = vec!["\n\n".into()];
    let completion = complete(&mut fixed_output(chat, reply), request);
    assert_eq!(completion.text, reply.replace("\n\nMore", ""));
    assert_eq!(completion.cost.generated_tokens as usize, reply.len() - 4);
}

fn thoughtful(thinking: usize) -> Request {
    let mut request = Request::new(Prompt::Chat(user("Why?")));
    request.reply_prefix = "It".into();
    request.stops = vec![".".into()];
    request.thinking = thinking;
    request
}

#[test]
fn a_thought_comes_before_the_prefix_and_is_closed_for_a_model_that_does_not_close_it() {
    let folder = tiny::write(&tiny::config(), DType::F16);
    let chat = || read_chat(folder.path()).unwrap();
    for (thinking, says, generated) in
        [(99, "Hm.\n</think> adds.", 18), (3, "Hm. adds.", 9), (99, "Hm.</s> adds.", 10)]
    {
        let mut engine = fixed_output(chat(), says);
        let most = engine.prompt_tokens(&thoughtful(thinking)).unwrap();
        let reply = complete(&mut engine, thoughtful(thinking));
        let prompt = chat().tokenizer.decode_continuation(&reply.prompt_ids);
        assert!(prompt.ends_with("assistant\n<think>\nHm.\n</think>\n\nIt"), "{prompt}");
        assert_eq!((reply.text.as_str(), reply.cost.generated_tokens), ("It adds", generated));
        assert_eq!(engine.cost().generated_tokens, generated);
        assert!(reply.prompt_ids.len() <= most);
        assert_eq!(
            reply.cost.computed_tokens as usize,
            reply.prompt_ids.len() + reply.ids.len() - 1
        );
    }
}

#[test]
fn a_thought_is_counted_when_cancelled_and_refused_where_it_cannot_be_had() {
    let folder = tiny::write(&tiny::config(), DType::F16);
    let mut engine = fixed_output(read_chat(folder.path()).unwrap(), "Hm.");
    let ticket = engine.submit(thoughtful(9)).unwrap();
    assert!(engine.step().unwrap().is_empty());
    let reply = engine.cancel(ticket).unwrap();
    assert_eq!((reply.text.as_str(), reply.cost.generated_tokens), ("It", 1));
    assert!(engine.submit(thoughtful(5000)).unwrap_err().to_string().contains("lower --think"));

    std::fs::write(folder.path().join("tokenizer_config.json"), "{}").unwrap();
    let refusal = fixed_output(read_chat(folder.path()).unwrap(), "").submit(thoughtful(9));
    assert!(refusal.unwrap_err().to_string().contains("drop --think"));
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn a_template_of_the_real_configs_that_opens_a_thought_has_it_opened_once() {
    let template = crate::support::shared("model-files/qwen3.8/chat_template.jinja");
    let folder = tiny::write(&tiny::config(), DType::F16);
    let chat = || read_chat(folder.path()).unwrap().with_template(Some(&template)).unwrap();
    for (thinking, says, thought) in [(3, "Hm. adds.", "Hm."), (0, " adds.", "")] {
        let reply = complete(&mut fixed_output(chat(), says), thoughtful(thinking));
        let prompt = chat().tokenizer.decode_continuation(&reply.prompt_ids);
        assert!(
            prompt.ends_with(&format!("assistant\n<think>\n{thought}\n</think>\n\nIt")),
            "{prompt}"
        );
    }
}

#[test]
fn a_base_model_is_shown_examples_and_stopped_before_it_writes_the_next_request() {
    let folder = tiny::write(&tiny::config(), DType::F16);
    std::fs::write(folder.path().join("tokenizer_config.json"), "{}").unwrap();
    let chat = || read_chat(folder.path()).unwrap();
    let reply = complete(
        &mut fixed_output(chat(), "It adds.\n\n### Request"),
        Request::new(Prompt::Chat(user("Why?"))),
    );
    let prompt = chat().tokenizer.decode_continuation(&reply.prompt_ids);
    assert!(
        prompt.contains("def is_even") && prompt.ends_with("### Request\nWhy?\n\n### Answer\n"),
        "{prompt}"
    );
    assert_eq!((reply.text.as_str(), reply.finish), ("It adds.", Finish::Stop));
}
