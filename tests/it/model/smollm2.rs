//! Tests with a real model. `benches/transformers_reference.py` writes the fixture that compares it
//! with transformers.

use restitch::{
    Device, EditableFile, Engine, Finish, Generator, ModelOptions, Prompt, Quant, Request, Turn,
    Watcher,
};
use serde::Deserialize;

use crate::engine::blocks::check_blocks;

#[derive(Deserialize)]
struct Reference {
    prompt: String,
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct (270 MB)"]
fn prompt_ids_and_32_greedy_tokens_equal_transformers_on_ten_prompts() {
    let lines = include_str!("../../fixtures/smollm2-135m-greedy.jsonl").lines();
    let references: Vec<Reference> =
        lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(references.len(), 10);
    let mut options = ModelOptions::new("smollm2-135m");
    options.quant = Quant::None;
    options.device = Device::Cpu;
    let mut engine = Engine::load(&options, &Watcher::default()).unwrap();
    for reference in &references {
        let mut request = Request::new(Prompt::Chat(vec![Turn::User(reference.prompt.clone())]));
        request.max_tokens = 32;
        request.sampling.temperature = 0.0;
        engine.submit(request).unwrap();
    }
    let mut replies: Vec<_> =
        std::iter::repeat_with(|| engine.step().unwrap()).flatten().take(10).collect();
    replies.sort_by_key(|reply| reply.ticket);
    for (reply, reference) in replies.iter().zip(&references) {
        assert_eq!(reply.prompt_ids, reference.prompt_ids, "{}", reference.prompt);
        assert_eq!(reply.ids, reference.ids, "{}", reference.prompt);
    }
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct (270 MB)"]
fn a_small_real_model_writes_only_blocks_that_match() {
    let code = "def add(a, b):\n    return a - b\n";
    let question = format!(
        "calc.py\n{code}\nThe function subtracts. Make it add, with a block of this form:\n\n\
         path\n<<<<<<< SEARCH\nold lines\n=======\nnew lines\n>>>>>>> REPLACE"
    );
    let files = [EditableFile { path: "calc.py".into(), excerpts: vec![code.into()] }];
    let mut options = ModelOptions::new("smollm2-135m");
    options.quant = Quant::None;
    options.device = Device::Cpu;
    let mut engine = Engine::load(&options, &Watcher::default()).unwrap();
    assert_eq!(engine.parameters(), Some(134_515_008));
    for branch in 0..3 {
        let mut request = Request::new(Prompt::Chat(vec![Turn::User(question.clone())]));
        request.editable = files.to_vec();
        request.max_tokens = 48;
        request.path = vec![branch];
        engine.submit(request).unwrap();
    }
    let replies = std::iter::repeat_with(|| engine.step().unwrap()).flatten().take(3);
    let ended =
        replies.inspect(|it| println!("{}\n", it.text)).filter(|it| it.finish == Finish::End);
    assert!(ended.map(|reply| check_blocks(&files, &reply.text)).sum::<usize>() > 0);
}
