//! Collects the patches that the search gets past the tests, right or wrong, for
//! `right_patches.py` to label and score.
//!
//! Usage: `passing_patches MODEL BUDGET TASKS`
//!
//! Each project task is searched until the budget is spent or four patches are verified. A line of
//! JSON is printed for each task.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use restitch::internals::Patch;
use restitch::internals::project::Project;
use restitch::internals::run::{Event, ProjectSetup, RunContext, Tasks, grade_patch, repair_one};
use restitch::internals::search::{ConversationMode, Method, Prompts, Strategy};
use restitch::{Cancel, Cost, Engine, ModelOptions, Watcher};
use serde_json::{Value, json};

const MOST_PATCHES: usize = 4;

fn main() -> Result<(), Box<dyn Error>> {
    restitch::supervise_if_asked();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, budget, tasks] = &words[..] else {
        return Err("usage: passing_patches MODEL BUDGET TASKS".into());
    };
    let Tasks::Projects(bugs) = Tasks::read(tasks.as_ref())? else {
        return Err("give a file of project tasks".into());
    };
    let home = tempfile::tempdir()?;
    let setup = ProjectSetup { home: home.path().into(), ..ProjectSetup::default() };
    let cancel = &Cancel::default();
    let mut options = ModelOptions::new(model);
    if let Ok(device) = std::env::var("RESTITCH_DEVICE") {
        options.device = device.parse()?;
    }
    let model = &mut Engine::load(&options, &Watcher::default())?;
    let method = Method {
        conversation: ConversationMode::Off,
        budget: Some(budget.parse()?),
        min_confidence: 0.0,
        stop_at_pass: Some(MOST_PATCHES),
        ..Method::for_project(Strategy::Forks)
    };
    for bug in &bugs {
        let opened = setup.open(bug, cancel).and_then(|it| it.into_project(cancel));
        match opened.and_then(|it| search(model, &method, &Arc::new(it))) {
            Ok((patches, cost)) => {
                println!("{}", json!({ "task": bug.id, "patches": patches, "cost": cost }))
            }
            Err(error) => eprintln!("{}: {error}", bug.id),
        }
    }
    Ok(())
}

fn search(
    model: &mut Engine,
    method: &Method,
    project: &Arc<Project>,
) -> restitch::Result<(Vec<Value>, Cost)> {
    let (prompts, cancel) = (&Prompts::load("default")?, &Cancel::default());
    let context = RunContext { model, second_model: None, method, prompts, jobs: 1, eager: true };
    let (mut found, mut tested, mut tokens, mut rows) = (HashMap::new(), 0, 0, 0);
    let findings = repair_one(context, "fix/0", project.clone(), cancel, &mut |event| {
        match event {
            Event::Replied(entry) => {
                if let Some(written) = &entry.attempt.written {
                    tokens += written.completion.cost.generated_tokens;
                    rows += written.completion.cost.computed_tokens;
                }
            }
            Event::Settled { entry, repeat: false, .. } => {
                let attempt = entry.attempt;
                let Some(candidate) = &attempt.candidate else { return Ok(()) };
                tested += 1;
                let facts = json!({
                    "proposer": attempt.proposer,
                    "tested": tested,
                    "tokens": tokens,
                    "rows": rows,
                });
                found.entry(candidate.clone()).or_insert(facts);
            }
            _ => {}
        }
        Ok(())
    })?;
    let describe = |(program, patch): (Patch, Patch)| {
        let mut facts = found[&program].clone();
        facts["words"] = patch.changed_words().into();
        facts["failure"] = project.first_error().into();
        facts["patch"] = json!(patch);
        facts["passes_hidden"] = grade_patch(project, &patch, cancel)?.passed().into();
        facts["diff"] = String::from_utf8_lossy(&project.diff(&patch)).into();
        Ok(facts)
    };
    let patches = project.patches().into_iter().map(describe);
    Ok((patches.collect::<restitch::Result<_>>()?, findings.cost))
}
