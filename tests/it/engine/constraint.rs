//! Tests that a reply for editable files is always well-formed blocks, whatever the model says.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use restitch::internals::engine::{BatchScheduler, Techniques};
use restitch::internals::model::{Chat, read_chat};
use restitch::{Completion, EditableFile, Engine, Error, Finish, Generator, Prompt, Request, Turn};
use serde_json::json;

use super::blocks::check_blocks;
use super::fake::{Fake, NO_DRAFTS, PLAIN};
use crate::model::chat::codellama;
use crate::model::conversations::{qwen3_coder, speaker};
use crate::model::tiny;

/// Tokens that cross the boundaries of the grammar, in the alphabet of byte-level BPE.
const PIECES: [&str; 20] = [
    "Ċ===",
    "=======Ċ",
    "====",
    "ĊĊ",
    "Ċ>>",
    ">>>>>>>>",
    "Ċ```",
    "```",
    "<<<<",
    "Ċ<<<<<<<",
    "pyĊ",
    "REPLACEĊĊa",
    "SEARCHĊx",
    "ĠĠĠĠ",
    "1Ċx",
    "Ċ=",
    "ĠÃ",
    "©Ċ",
    "return",
    "Ċ>>>>>>>ĠREPLACEĊz",
];
const VOCABULARY: usize = 400;

/// The tiny model's tokenizer and template, with [`PIECES`] and their prefixes as further tokens.
fn chat() -> Chat {
    let folder = tempfile::tempdir().unwrap();
    let mut tokens = tiny::tokens();
    let mut merges = Vec::new();
    for piece in PIECES {
        for (at, next) in piece.char_indices().skip(1) {
            let merged = format!("{}{next}", &piece[..at]);
            if !tokens.contains(&merged) {
                tokens.push(merged);
                merges.push(json!([piece[..at], next]));
            }
        }
    }
    assert!(tokens.len() < VOCABULARY, "some ids are to have no token");
    tiny::write_tokenizer(folder.path(), tokens, merges);
    read_chat(folder.path()).unwrap()
}

fn file(path: &str, excerpts: &[&str]) -> EditableFile {
    EditableFile { path: path.into(), excerpts: excerpts.iter().map(|&it| it.into()).collect() }
}

fn random_files(random: &mut Rng) -> Vec<EditableFile> {
    let lines = [
        "x = 1\n",
        "x = 12\n",
        "\n",
        "  \n",
        "    return é\n",
        "    return è\n",
        "=======\n",
        "========\n",
        "```\n",
        "s = '</s>▁'\r\n",
        "字 🙂 e\u{301}\n",
        ">>>> a\n",
    ];
    let count = random.usize(1..=3);
    let file = |path: &&str| {
        let count = random.usize(..3);
        let mut excerpt =
            |_| (0..random.usize(1..7)).map(|_| random.choice(lines).unwrap()).collect::<String>();
        EditableFile { path: (*path).into(), excerpts: (0..count).map(&mut excerpt).collect() }
    };
    ["a.py", "a.pyi", "dir/é b.py"][..count].iter().map(file).collect()
}

fn request(files: &[EditableFile]) -> Request {
    let code = files.iter().flat_map(|file| file.excerpts.clone()).collect();
    let mut request = Request::new(Prompt::Chat(vec![Turn::User(code)]));
    request.editable = files.to_vec();
    request
}

fn complete_all(engine: &mut Engine, requests: &[Request]) -> Vec<Completion> {
    requests.iter().for_each(|request| _ = engine.submit(request.clone()).unwrap());
    let steps = std::iter::repeat_with(|| engine.step().unwrap());
    let mut replies = Vec::from_iter(steps.flatten().take(requests.len()));
    replies.sort_by_key(|reply| reply.ticket);
    replies
}

/// Returns random logits. They depend mostly on the last token, so that drafts are often right, and
/// favour the tokens of line feeds and markers, so that replacements end in every possible way.
fn random_logits(chat: &Chat, size: usize, seed: u64) -> impl Fn(&[u32]) -> Vec<f32> + use<> {
    let is_favoured = |bytes: &Vec<u8>| bytes.iter().all(|byte| b"\n=<>`".contains(byte));
    let favoured =
        Vec::from_iter(chat.tokenizer.token_bytes(0..size as u32).iter().map(is_favoured));
    let lift = (size as f32 / favoured.iter().filter(|&&it| it).count() as f32).ln();
    move |context| {
        let mut hasher = DefaultHasher::new();
        context.hash(&mut hasher);
        let mut of_context = Rng::with_seed(hasher.finish());
        let mut of_token = Rng::with_seed(seed << 32 | u64::from(context[context.len() - 1]));
        let logit = |&is_favoured: &bool| {
            8.0 * of_token.f32() + of_context.f32() + if is_favoured { lift - 1.0 } else { 0.0 }
        };
        favoured.iter().map(logit).collect()
    }
}

/// Checks the replies of a random model, and that they are the same under every way to schedule
/// them. Returns how many of them ended, how many blocks those have, and the steps saved by drafts.
fn check_random_replies(chat: fn() -> Chat, size: usize, seeds: u64) -> (usize, usize, i64) {
    let (mut ended, mut blocks, mut saved) = (0, 0, 0);
    for seed in 0..seeds {
        let files = random_files(&mut Rng::with_seed(seed));
        let requests = Vec::from_iter((0..5).map(|branch| {
            let mut request = request(&files);
            request.path = vec![branch];
            request.max_tokens = 40;
            request.sampling.temperature = [0.0, 0.0, 0.3, 1.0, 50.0][branch as usize];
            request
        }));
        let run = |model: Fake, techniques| {
            let chat = chat();
            let model = model.with_logits(size, random_logits(&chat, size, seed));
            let mut engine = Engine::new(BatchScheduler::new(Box::new(model), techniques), chat);
            let replies = complete_all(&mut engine, &requests);
            let computed = replies.iter().map(|reply| reply.cost.computed_tokens);
            assert_eq!(computed.sum::<u64>(), engine.cost().computed_tokens);
            replies
        };
        let expected = run(Fake::new(9000, 128), PLAIN);
        for reply in &expected {
            assert!(reply.cost.generated_tokens <= 40);
            if reply.finish == Finish::End {
                ended += 1;
                blocks += check_blocks(&files, &reply.text);
            } else {
                assert_eq!((reply.finish, reply.cost.generated_tokens), (Finish::Length, 40));
            }
        }
        let drafts = Techniques { draft: Some(6), ..NO_DRAFTS };
        let longest = expected.iter().map(|it| it.transcript.ids.len()).max().unwrap();
        let drafted = run(Fake::new(9000, 128), drafts);
        let preempted = run(Fake::new(longest + 40, 9).recurrent(256, 3), drafts);
        for replies in [&drafted, &preempted] {
            for (reply, expected) in replies.iter().zip(&expected) {
                let outcome = |it: &Completion| {
                    (it.ids.clone(), it.finish, it.cost.prompt_tokens, it.cost.generated_tokens)
                };
                assert_eq!((&reply.text, outcome(reply)), (&expected.text, outcome(expected)));
                assert!(reply.cost.cached_tokens <= reply.cost.prompt_tokens);
            }
        }
        saved += expected[0].cost.steps as i64 - drafted[0].cost.steps as i64;
    }
    (ended, blocks, saved)
}

#[test]
fn a_random_model_writes_valid_blocks_and_the_same_ones_however_it_is_scheduled() {
    let (ended, blocks, saved) = check_random_replies(chat, VOCABULARY, 24);
    assert!(ended > 40 && blocks > ended && saved > 0, "{ended} {blocks} {saved}");
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn so_it_does_with_the_sentencepiece_of_codellama_and_a_real_byte_level_tokenizer() {
    for (chat, size) in [(codellama as fn() -> Chat, 32016), (qwen3_coder, 32256)] {
        let (ended, ..) = check_random_replies(chat, size, 3);
        assert!(ended > 3, "{ended}");
    }
}

const START: &str = "a.py\n<<<<<<< SEARCH\nx = 1\n=======\n";

fn says(script: &str, request: &Request) -> Completion {
    let mut engine = speaker(chat, VOCABULARY, "assistant\n", &[script], NO_DRAFTS);
    complete_all(&mut engine, std::slice::from_ref(request)).remove(0)
}

#[test]
fn a_replacement_that_the_model_ends_in_another_way_gets_the_closing_marker() {
    let mut request = request(&[file("a.py", &["x = 1\n"])]);
    request.sampling.temperature = 0.0;
    let endings =
        ["", "\n", "\n```\n", "\n=======\ny\n", "\n=======", "\n<<<<<<< SEARCH\n", "\n>>>>>>>>\n"];
    for ending in endings {
        let reply = says(&format!("{START}x = 2{ending}"), &request);
        assert_eq!(reply.text, format!("{START}x = 2\n>>>>>>> REPLACE"), "{ending:?}");
        assert_eq!(reply.finish, Finish::End);
    }
}

#[test]
fn forced_text_is_charged_as_prompt_and_does_not_use_up_the_token_limit() {
    let line = "x = a long line, which only the first byte has to choose\n";
    let script = format!("a.py\n<<<<<<< SEARCH\n{line}=======\ny\n>>>>>>> REPLACE\n");
    let mut request = request(&[file("a.py", &[line])]);
    request.max_tokens = 12;
    request.stops = vec!["\n".into()];
    let mut engine = speaker(chat, VOCABULARY, "assistant\n", &[&script], NO_DRAFTS);
    let [first, twin] = &complete_all(&mut engine, &[request.clone(), request])[..] else {
        panic!()
    };
    let tokens = (first.prompt_ids.len() + first.ids.len()) as u64;
    assert_eq!((&first.text, first.finish), (&script, Finish::End));
    assert_eq!(first.cost.prompt_tokens + first.cost.generated_tokens, tokens);
    assert_eq!(first.cost.computed_tokens, tokens - 1);
    assert!(first.cost.steps <= 13 && first.ids.len() > line.len());
    assert_eq!(first.transcript.ids, [&first.prompt_ids[..], &first.ids].concat());
    assert_eq!((twin.cost.computed_tokens, twin.cost.cached_tokens), (0, twin.cost.prompt_tokens));
}

#[test]
fn a_replacement_that_copies_is_drafted() {
    let line = "the quick brown fox jumps over a lazy dog, and 0123456789 more\n";
    let script = format!("a.py\n<<<<<<< SEARCH\n{line}=======\n{line}>>>>>>> REPLACE\n");
    let steps = [0, 24].map(|draft| {
        let techniques = Techniques { draft: Some(draft), ..NO_DRAFTS };
        let mut engine = speaker(chat, VOCABULARY, "assistant\n", &[&script], techniques);
        let reply = complete_all(&mut engine, &[request(&[file("a.py", &[line])])]).remove(0);
        assert_eq!(reply.text, script);
        reply.cost.steps
    });
    assert!(steps[1] * 3 < steps[0], "{steps:?}");
}

#[test]
fn forced_text_stops_at_the_end_of_the_context() {
    let request = request(&[file(&"long/".repeat(20), &[])]);
    let model = Fake::new(60, 16).with_logits(VOCABULARY, |_| vec![0.0; VOCABULARY]);
    let mut engine = Engine::new(BatchScheduler::new(Box::new(model), NO_DRAFTS), chat());
    let reply = complete_all(&mut engine, &[request]).remove(0);
    assert_eq!((reply.finish, reply.transcript.ids.len()), (Finish::Length, 60));
}

#[test]
fn the_blocks_follow_a_thought_and_cannot_follow_a_prefix() {
    let mut request = request(&[file("new.py", &[])]);
    request.thinking = 20;
    let blocks = "new.py\n<<<<<<< SEARCH\n=======\ny\n>>>>>>> REPLACE";
    let reply = says(&format!("<think>\nHm.\n</think>\n\n{blocks}\nmore"), &request);
    assert_eq!((reply.text.as_str(), reply.finish), (blocks, Finish::End));

    request.reply_prefix = "It".into();
    let refusal = speaker(chat, VOCABULARY, "assistant\n", &[], NO_DRAFTS).submit(request);
    assert!(matches!(refusal, Err(Error::Input(why)) if why.contains("prefix")));
}

#[test]
fn a_search_that_copies_on_and_on_ends_at_the_limit_on_forced_text() {
    let lines = String::from_iter(
        (10..40).map(|it| format!("line {it} of a long file, which has no twin\n")),
    );
    let mut request = request(&[file("a.py", &[&lines])]);
    request.max_tokens = 60;
    let reply = says(&format!("a.py\n<<<<<<< SEARCH\n{lines}"), &request);
    assert!(reply.finish == Finish::Length && reply.cost.generated_tokens < 60, "{reply:?}");
    assert!(reply.text.contains("line 12") && !reply.text.contains("line 20"), "{}", reply.text);
}
