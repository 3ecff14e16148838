//! Runs the conversation alone on project tasks, and counts the malformed replies that a model writes
//! with and without constrained decoding.
//!
//! Usage: `conversation MODEL BUDGET SAMPLES TASKS`
//!
//! Each task is searched as with `--conversation only`. Its first request for edits is then sampled
//! SAMPLES times in each way. A line of JSON is printed for each task, with any verified patch.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use restitch::internals::patch::reply::{EditError, ShownLines, read_patch};
use restitch::internals::project::Project;
use restitch::internals::run::{Event, ProjectSetup, RunContext, Tasks, repair_one};
use restitch::internals::search::{ConversationMode, Method, Prompts, Stage, Strategy};
use restitch::internals::{Problem, patch::Snapshot};
use restitch::{Cancel, EditableFile, Engine, Finish, Generator, ModelOptions, Request, Watcher};
use serde_json::{Value, json};

/// The most tokens of a sampled reply.
const SAMPLE_TOKENS: usize = 200;

fn main() -> Result<(), Box<dyn Error>> {
    restitch::supervise_if_asked();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, budget, samples, tasks] = &words[..] else {
        return Err("usage: conversation MODEL BUDGET SAMPLES TASKS".into());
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
        conversation: ConversationMode::Only,
        budget: Some(budget.parse()?),
        ..Method::for_project(Strategy::Forks)
    };
    for bug in &bugs {
        let project = Arc::new(setup.open(bug, cancel)?.into_project(cancel)?);
        let mut line = search(model, &method, &project, samples.parse()?)?;
        line["task"] = bug.id.clone().into();
        println!("{line}");
    }
    Ok(())
}

fn search(
    model: &mut Engine,
    method: &Method,
    project: &Arc<Project>,
    samples: usize,
) -> Result<Value, Box<dyn Error>> {
    let prompts = &Prompts::load("default")?;
    let context = RunContext { model, second_model: None, method, prompts, jobs: 2, eager: true };
    let mut first_edits = None;
    let findings =
        repair_one(context, "fix/0", project.clone(), &Cancel::default(), &mut |event| {
            if let Event::Asked { request, .. } = event
                && !request.editable.is_empty()
            {
                first_edits.get_or_insert_with(|| (*request).clone());
            }
            Ok(())
        })?;
    let patch = project.patches().pop().map(|(_, patch)| patch.diff());
    let mut line = json!({
        "patch": patch.map(|diff| String::from_utf8_lossy(&diff).into_owned()),
        "cost": findings.cost,
    });
    let Some(request) = first_edits else { return Ok(line) };
    let branches = findings.attempts.iter().filter(|it| it.stage == Stage::Repair);
    let costs = branches.filter_map(|it| Some(it.written.as_ref()?.completion.cost));
    let cost: restitch::Cost = costs.sum();
    line["branches"] =
        json!({ "prompt_tokens": cost.prompt_tokens, "cached_tokens": cost.cached_tokens });

    let shown = shown_lines(project.snapshot(), &request.editable);
    for (name, editable) in [("constrained", request.editable.clone()), ("free", Vec::new())] {
        let mut request = request.clone();
        request.editable = editable;
        line[name] = sample(model, request, samples, project.snapshot(), &shown)?.into();
    }
    Ok(line)
}

/// Samples replies to `request`, and says what became of each.
fn sample(
    model: &mut Engine,
    mut request: Request,
    samples: usize,
    snapshot: &Snapshot,
    shown: &ShownLines,
) -> Result<Vec<Value>, Box<dyn Error>> {
    request.sampling = restitch::Sampling::default();
    request.max_tokens = SAMPLE_TOKENS;
    // A request with a stop string switches the model's thinking off, as the constraint does.
    request.stops = vec!["\u{fdd0}".into()];
    for number in 0..samples {
        request.path = vec![u32::MAX, number as u32];
        model.submit(request.clone())?;
    }
    let mut results = Vec::new();
    while results.len() < samples {
        for reply in model.step()? {
            let result = match read_patch(&reply.text, snapshot, shown) {
                Ok(_) => "patch",
                Err(EditError::Refused(_)) => "refused",
                Err(_) if reply.finish == Finish::Length => "cut off",
                Err(_) => "malformed",
            };
            results.push(json!({ "result": result, "text": reply.text }));
        }
    }
    Ok(results)
}

/// Finds the lines of each excerpt in its file.
fn shown_lines(snapshot: &Snapshot, editable: &[EditableFile]) -> ShownLines {
    let mut shown = ShownLines::new();
    for EditableFile { path, excerpts } in editable {
        let Some(file) = snapshot.file(Path::new(path)) else { continue };
        let lines = file.shown_lines();
        let mut end = 0;
        for excerpt in excerpts {
            let wanted = Vec::from_iter(excerpt.lines());
            let start =
                end + lines[end..].windows(wanted.len()).position(|it| it == wanted).unwrap_or(0);
            end = start + wanted.len();
            shown.entry(path.into()).or_default().extend(start..end);
        }
    }
    shown
}
