//! A generator that says what a test tells it to, a character a step. A character is a token.

use restitch::internals::engine::{BatchScheduler, RandomStream};
use restitch::internals::model::{Forward, ModelLimits, read_chat};
use restitch::internals::ops::Plan;
use restitch::{Completion, Cost, Engine, Generator, Prompt, Request, Result, Ticket};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::engine::fake::NO_DRAFTS;
use crate::model::tiny;

pub const AMPLE_SLOTS: usize = 1 << 16;

type Lines = Arc<Mutex<HashMap<u64, u32>>>;

struct Actor {
    lines: Lines,
    slots: usize,
}

impl Forward for Actor {
    fn limits(&self) -> ModelLimits {
        ModelLimits {
            slots: self.slots,
            rows: 4096,
            cheap_rows: 8,
            context: 4096,
            vocabulary: 258,
            ..ModelLimits::default()
        }
    }

    fn logprobs(&mut self, _: &Plan) -> Result<Vec<restitch::internals::ops::Logprobs>> {
        unreachable!("a script has no log-probabilities; tests of reading use the mock model")
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        let lines = self.lines.lock().unwrap();
        Ok(plan.draws.iter().map(|draw| lines[&draw.key]).collect())
    }
}

/// The real engine, over a model that reads out the script's reply to each request.
pub struct Scripted<'a> {
    engine: Engine,
    tokenizer: restitch::internals::model::Tokenizer,
    lines: Lines,
    script: &'a dyn Fn(&Request) -> String,
    pub requests: Vec<Request>,
}

impl<'a> Scripted<'a> {
    /// `script` writes what follows a request's reply prefix.
    pub fn new(script: &'a dyn Fn(&Request) -> String) -> Self {
        Self::with_slots(script, AMPLE_SLOTS)
    }

    pub fn with_slots(script: &'a dyn Fn(&Request) -> String, slots: usize) -> Self {
        let folder = tiny::write(&tiny::config(), candle_core::DType::F16);
        let [chat, spare] = [(); 2].map(|()| read_chat(folder.path()).unwrap());
        let lines = Lines::default();
        let actor = Box::new(Actor { lines: lines.clone(), slots });
        let engine = Engine::new(BatchScheduler::new(actor, NO_DRAFTS), chat);
        Self { engine, tokenizer: spare.tokenizer, lines, script, requests: vec![] }
    }
}

/// All that the model has been told in a request's conversation.
pub fn prompt(request: &Request) -> String {
    let turns = match &request.prompt {
        Prompt::Chat(turns) => turns.clone(),
        Prompt::After(history, turns) => [&history.turns[..], turns].concat(),
        other => panic!("the loop never sends {other:?}"),
    };
    turns.iter().map(|turn| format!("{}\n", turn.text())).collect()
}

impl Generator for Scripted<'_> {
    fn submit(&mut self, mut request: Request) -> Result<Ticket> {
        let reply = (self.script)(&request);
        let ids =
            self.tokenizer.encode(&self.tokenizer.enable_controls(&(reply + "</s>")), false)?;
        let stream = RandomStream::new(request.sampling.seed, &request.task, &request.path);
        self.lines
            .lock()
            .unwrap()
            .extend(ids.into_iter().enumerate().map(|(at, id)| (stream.key(at), id)));
        self.requests.push(request.clone());
        // A script cannot be talked out of its line.
        request.avoid = None;
        self.engine.submit(request)
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        self.engine.step()
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        self.engine.cancel(ticket)
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        self.engine.prompt_tokens(request)
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        self.engine.count_tokens(text)
    }

    fn context(&self) -> usize {
        self.engine.context()
    }

    fn cache_tokens(&self) -> usize {
        self.engine.cache_tokens()
    }

    fn cost(&self) -> Cost {
        self.engine.cost()
    }
}
