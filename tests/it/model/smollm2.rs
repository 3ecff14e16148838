//! A real model against transformers. `benches/transformers_reference.py` writes the fixture.

use restitch::{Device, Engine, Generator, ModelOptions, Prompt, Quant, Request, Turn, Watcher};
use serde::Deserialize;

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
