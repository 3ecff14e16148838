//! Records the workload of `peers.py conversations`.
//!
//! Usage: `record_conversations MODEL TASKS > conversations.jsonl`
//!
//! For each project task, the model is given the prompts that a large model on a GPU would get: a long
//! one for a diagnosis, eight branches of edits, and then a second turn of both. The workload holds the
//! projects' code as ids, so it is not kept in this repository.

use std::error::Error;
use std::sync::Arc;

use restitch::internals::run::{Event, ProjectSetup, RunContext, Tasks, repair_one};
use restitch::internals::search::{ConversationMode, Method, Prompts, Strategy};
use restitch::{
    Cancel, Completion, Cost, Engine, Generator, ModelOptions, Request, Result, Ticket, Watcher,
};
use serde_json::json;

/// Two turns, each with a prompt for the diagnosis and one for the edits.
const PROMPTS: usize = 4;
/// This is enough for eight branches in each turn.
const BUDGET: usize = 8000;
/// A small model may repeat itself for thousands of tokens, which drafts would make unduly fast.
const REPLY_TOKENS: usize = 256;

/// An engine that does not tell its size, and so counts as a large model.
struct LargeModel(Engine);

impl Generator for LargeModel {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        self.0.submit(request)
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        self.0.step()
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        self.0.cancel(ticket)
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        self.0.prompt_tokens(request)
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        self.0.count_tokens(text)
    }

    fn context(&self) -> usize {
        self.0.context()
    }

    fn can_constrain(&self) -> bool {
        true
    }

    fn cost(&self) -> Cost {
        self.0.cost()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    restitch::supervise_if_asked();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, tasks] = &words[..] else {
        return Err("usage: record_conversations MODEL TASKS".into());
    };
    let Tasks::Projects(bugs) = Tasks::read(tasks.as_ref())? else {
        return Err("give a file of project tasks".into());
    };
    let home = tempfile::tempdir()?;
    let setup = ProjectSetup { home: home.path().into(), ..ProjectSetup::default() };
    let mut model_options = ModelOptions::new(model);
    if let Ok(device) = std::env::var("RESTITCH_DEVICE") {
        model_options.device = device.parse()?;
    }
    let model = &mut LargeModel(Engine::load(&model_options, &Watcher::default())?);
    let prompts = &Prompts::load("default")?;
    let method = &Method {
        conversation: ConversationMode::Only,
        budget: Some(BUDGET),
        max_tokens: Some(REPLY_TOKENS),
        ..Method::for_project(Strategy::Forks)
    };
    for bug in &bugs {
        let cancel = &Cancel::default();
        let project = Arc::new(setup.open(bug, cancel)?.into_project(cancel)?);
        let context =
            RunContext { model, second_model: None, method, prompts, jobs: 1, eager: false };
        let mut turns: Vec<(Vec<u32>, Vec<Vec<u32>>)> = Vec::new();
        repair_one(context, &bug.id, project, cancel, &mut |event| {
            match event {
                Event::Asked { .. } if turns.len() == PROMPTS => cancel.cancel(),
                Event::Replied(entry) => {
                    let reply = &entry.attempt.written.as_ref().expect("it is a reply").completion;
                    match turns.last_mut().filter(|it| it.0 == reply.prompt_ids) {
                        Some((_, branches)) => branches.push(reply.ids.clone()),
                        None => turns.push((reply.prompt_ids.clone(), vec![reply.ids.clone()])),
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        for (at, (prompt, branches)) in turns.iter().take(PROMPTS).enumerate() {
            println!(
                "{}",
                json!({ "task": bug.id, "prompt": prompt, "branches": branches, "continues": at > 0 })
            );
        }
    }
    Ok(())
}
