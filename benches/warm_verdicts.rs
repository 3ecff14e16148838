//! Times a project's quick verdicts beside runs of its whole test command, and checks that they
//! agree, on the first candidates that an edit search comes up with.
//!
//! Usage: `warm_verdicts MODEL COUNT FOLDER TEST COMMAND...`

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use restitch::internals::Problem;
use restitch::internals::project::{Project, ProjectRequest};
use restitch::internals::run::{RunContext, repair_one};
use restitch::internals::search::{Method, Prompts, Strategy};
use restitch::{Cancel, Engine, ModelOptions, Watcher};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    restitch::supervise_if_asked();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, count, folder, command @ ..] = &words[..] else {
        return Err("usage: warm_verdicts MODEL COUNT FOLDER TEST COMMAND...".into());
    };
    let (count, home, cancel): (usize, _, _) =
        (count.parse()?, tempfile::tempdir()?, Cancel::default());
    let command = command.iter().map(Into::into).collect();
    let project_request = ProjectRequest {
        dir: folder.into(),
        command,
        home: home.path().into(),
        ..ProjectRequest::default()
    };
    let project =
        Arc::new(Project::open(project_request.resolve()?, &Default::default(), &cancel)?);
    if !project.is_warm() {
        return Err("these tests get no warm interpreter".into());
    }

    let model = &mut Engine::load(&ModelOptions::new(model), &Watcher::default())?;
    let method = Method::for_project(Strategy::Forks);
    let method = &Method { budget: Some(4 * count), stop_at_pass: Some(count), ..method };
    let prompts = &Prompts::load("default")?;
    let context = RunContext { model, second_model: None, method, prompts, jobs: 2, eager: true };
    let findings = repair_one(context, "fix/0", project.clone(), &cancel, &mut |_| Ok(()))?;
    let mut known = HashSet::new();
    let candidates = findings.attempts.iter().skip(1).filter_map(|it| it.candidate.as_ref());
    let candidates = Vec::from_iter(candidates.filter(|it| known.insert(*it)).take(count));

    let (mut seconds, mut agreed, mut passed) = ([0.0; 2], 0, 0);
    for candidate in &candidates {
        let start = Instant::now();
        let quick = project.test(candidate, &cancel)?;
        let middle = Instant::now();
        let cold = project.test_cold(candidate, &cancel)?;
        seconds[0] += (middle - start).as_secs_f64();
        seconds[1] += middle.elapsed().as_secs_f64();
        passed += usize::from(cold.passed());
        let gist = [quick, cold].map(|it| (it.passed(), it.improves_on(project.failure())));
        agreed += usize::from(gist[0] == gist[1]);
    }
    let [quick, cold] = seconds.map(|all| all / candidates.len() as f64);
    println!("{} candidates, of which {passed} pass; {agreed} verdicts agree", candidates.len());
    println!("{quick:.3} s beside {cold:.3} s: {:.3} of a cold verdict", quick / cold);
    Ok(())
}
