//! Compares prompts and proposers quickly, on project tasks whose faulty place is given.
//!
//! Usage: `proposers MODEL TASKS [PROMPTS]`
//!
//! For each bug it prints the log-probability of the known fix under each prompt, and the rank of
//! the fix among each proposer's offers. That costs one reading, where a search generates thousands
//! of tokens. `PROMPTS` is a folder of templates, as for `--prompts`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use restitch::internals::run::{ProjectSetup, Tasks};
use restitch::internals::search::{Method, Prompts, Strategy, survey};
use restitch::{Cancel, Engine, ModelOptions, Watcher};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    restitch::supervise_if_asked();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, tasks, prompts @ ..] = &words[..] else {
        return Err("usage: proposers MODEL TASKS [PROMPTS]".into());
    };
    let Tasks::Projects(bugs) = Tasks::read(tasks.as_ref())? else {
        return Err("give a file of project tasks".into());
    };
    let prompts = Prompts::load(prompts.first().map_or("default", String::as_str))?;
    let home = tempfile::tempdir()?;
    let setup = ProjectSetup { home: home.path().into(), ..ProjectSetup::default() };
    let (cancel, method) = (&Cancel::default(), Method::for_project(Strategy::Forks));
    let mut options = ModelOptions::new(model);
    if let Ok(device) = std::env::var("RESTITCH_DEVICE") {
        options.device = device.parse()?;
    }
    let model = &mut Engine::load(&options, &Watcher::default())?;
    let mut logprobs = BTreeMap::<_, Vec<f32>>::new();
    let mut ranks = BTreeMap::<_, Vec<usize>>::new();
    for bug in &bugs {
        let task = setup.open(bug, cancel)?;
        let fix = bug.fix.clone().unwrap_or_else(|| task.reference_fix());
        let project = Arc::new(task.into_project(cancel)?);
        let found = survey(project.clone(), (project.failure(), &fix), (&method, &prompts), model)?;
        println!("{}", json!({ "task": bug.id, "survey": found }));
        let Some(found) = found else { continue };
        found.logprobs.into_iter().for_each(|(it, sum)| logprobs.entry(it).or_default().push(sum));
        found.ranks.into_iter().for_each(|(it, rank)| ranks.entry(it).or_default().push(rank));
    }
    for (prompt, all) in logprobs {
        let mean = all.iter().sum::<f32>() / all.len() as f32;
        eprintln!("{prompt}: a mean log-probability of {mean:.1} on {} bugs", all.len());
    }
    for (proposer, all) in ranks {
        let [ten, fifty] = [10, 50].map(|most| all.iter().filter(|&&it| it <= most).count());
        eprintln!("{proposer}: in the first 10 for {ten} bugs, and the first 50 for {fifty}");
    }
    Ok(())
}
