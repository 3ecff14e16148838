//! A generator that says what a test tells it to, a character a step. A character is a token.

use restitch::internals::Problem;
use restitch::internals::engine::{Scheduler, Stream};
use restitch::internals::model::{Forward, Limits, read_chat};
use restitch::internals::ops::Plan;
use restitch::internals::repair::{Event, Report, Settings, repair};
use restitch::{Completion, Cost, Engine, Generator, Request, Result, Sampling, Ticket};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::engine::fake::NO_DRAFTS;
use crate::model::tiny;

type Lines = Arc<Mutex<HashMap<u64, u32>>>;

struct Actor(Lines);

impl Forward for Actor {
    fn limits(&self) -> Limits {
        Limits { slots: 1 << 16, rows: 4096, cheap_rows: 8, context: 4096, vocabulary: 258 }
    }

    fn forward(&mut self, plan: &Plan) -> Result<Vec<u32>> {
        let lines = self.0.lock().unwrap();
        Ok(plan.draws.iter().map(|draw| lines[&draw.key]).collect())
    }
}

/// The real engine, over a model that reads out the script's reply to each request.
struct Scripted<'a> {
    engine: Engine,
    tokenizer: restitch::internals::model::Tokenizer,
    lines: Lines,
    script: &'a dyn Fn(&Request) -> String,
    requests: Vec<Request>,
}

impl Generator for Scripted<'_> {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        let reply = if request.reply_prefix.is_empty() {
            "A slip.".into()
        } else {
            (self.script)(&request)
        };
        let ids = self.tokenizer.encode(&self.tokenizer.arm(&(reply + "</s>")), false)?;
        let stream = Stream::new(request.sampling.seed, &request.task, &request.path);
        self.lines
            .lock()
            .unwrap()
            .extend(ids.into_iter().enumerate().map(|(at, id)| (stream.key(at), id)));
        self.requests.push(request.clone());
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

    fn cost(&self) -> Cost {
        self.engine.cost()
    }
}

pub struct Played {
    pub report: Report,
    pub requests: Vec<Request>,
    /// The paths of the repairs that were tested, or refused untested.
    pub judged: Vec<Vec<u32>>,
}

/// Repairs `problem` with `script` writing what follows each repair's prefix.
pub fn play(
    problem: &dyn Problem,
    budget: usize,
    script: &dyn Fn(&Request) -> String,
) -> Result<Played> {
    let folder = tiny::write(&tiny::config(), candle_core::DType::F16);
    let [chat, spare] = [(); 2].map(|()| read_chat(folder.path()).unwrap());
    let lines = Lines::default();
    let engine = Engine::new(Scheduler::new(Box::new(Actor(lines.clone())), NO_DRAFTS), chat);
    let mut generator =
        Scripted { engine, tokenizer: spare.tokenizer, lines, script, requests: vec![] };
    let settings = Settings { budget, max_tokens: None, sampling: Sampling::default(), jobs: 2 };
    let mut judged = Vec::new();
    let report = repair(&mut generator, problem, &settings, &Default::default(), &mut |event| {
        if let Event::Judged { path, repeat: false, .. } = event {
            judged.push(path.to_vec());
        }
    })?;
    let (ledger, engine) = (report.cost, generator.cost());
    assert_eq!(
        (ledger.generated_tokens, ledger.computed_tokens),
        (engine.generated_tokens, engine.computed_tokens)
    );
    Ok(Played { report, requests: generator.requests, judged })
}
