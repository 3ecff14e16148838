//! `restitch fix`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use serde_json::json;

use super::model_args::ModelArgs;
use super::output;
use super::progress::Progress;
use super::sandbox_args::SandboxArgs;
use crate::cancel::Cancel;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Cost, Generator};
use crate::problem::{Outcome, Verdict};
use crate::project::{Editable, Project};
use crate::repair::{Attempt, Method, Prompts, Stage, Strategy};
use crate::run::{Crew, Event, Findings, repair_one};

/// Repair code until its tests pass, and print the diff
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  restitch fix median.py --model smollm2-1.7b -- python3 -m unittest"
)]
pub struct Args {
    /// The files that may be edited
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The project's folder: tests run there, and FILEs and the diff are relative to it
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Write the verified patch into the files
    #[arg(long)]
    apply: bool,
    /// The most tokens to generate
    #[arg(long, env = "RESTITCH_BUDGET", value_name = "TOKENS", default_value_t = 4000)]
    budget: usize,
    /// Print one JSON object in place of the diff
    #[arg(long)]
    json: bool,
    /// The command that runs the tests
    #[arg(last = true, required = true, value_name = "TEST COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: Args, cancel: &Cancel) -> Result<ExitCode> {
    let editable = Editable::read(&args.dir, &args.files)?;
    let (model, sampling, sandbox) =
        (args.model.options()?, args.model.sampling(Default::default())?, args.sandbox.options()?);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let method = Method {
        budget: Some(args.budget),
        max_tokens: args.model.max_tokens.map(Into::into),
        sampling,
        width: 6,
        ..Method::new(Strategy::Adaptive)
    };
    let (prompts, jobs) =
        (Prompts::load("default")?, sandbox.jobs.unwrap_or((cores / 2).clamp(1, 4)));

    // The baseline runs while the model loads, and may show that no model is needed.
    let (progress, loading, start) = (Progress::default(), Cancel::default(), Instant::now());
    let (project, engine) = std::thread::scope(|scope| {
        let loader = scope.spawn(|| Engine::load(&model, &progress.watcher(&loading)));
        let project = Project::open(editable, args.command.clone(), &sandbox, cancel);
        if let Ok(project) = &project {
            project.notes.iter().for_each(|note| progress.note(note));
            progress.note(format!("baseline: {}", summary(project.failure())));
        }
        let needed = project.as_ref().is_ok_and(|project| !project.failure().passed());
        while needed && cancel.check().is_ok() && !loader.is_finished() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        loading.cancel();
        (project, loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    progress.clear();
    let project = std::sync::Arc::new(project?);
    let baseline = Cost { test_seconds: project.baseline_seconds, ..Cost::default() };
    if project.failure().passed() {
        let cost = Cost { seconds: start.elapsed().as_secs_f64(), ..baseline };
        output::note("the tests pass already; nothing to fix");
        return finish(&args, &project, &Findings { cost, ..Findings::default() });
    }

    let mut engine = engine?;
    let crew = Crew {
        model: &mut engine,
        second_model: None,
        method: &method,
        prompts: &prompts,
        jobs,
        eager: true,
    };
    let mut report = repair_one(crew, "fix", project.clone(), cancel, &mut |event| {
        show(&progress, event, args.budget);
        Ok(())
    })?;
    progress.clear();
    let load_seconds = engine.cost().load_seconds;
    report.cost += Cost { load_seconds, ..baseline };
    report.cost.seconds = start.elapsed().as_secs_f64() - load_seconds;
    if report.winners().is_empty() {
        output::note(apology(&report, args.budget, cancel));
    }
    let code = finish(&args, &project, &report)?;
    output::cost(&report.cost);
    if code != ExitCode::SUCCESS && cancel.check().is_err() {
        Err(Error::Interrupted)
    } else {
        Ok(code)
    }
}

fn show(progress: &Progress, event: &Event, budget: usize) {
    let name =
        |path: &[u32]| path.iter().map(|step| (step + 1).to_string()).collect::<Vec<_>>().join(".");
    match event {
        Event::Tick { model, .. } => {
            progress.count("budget spent", model.generated_tokens as usize, budget)
        }
        Event::Note { text, .. } => progress.note(text),
        Event::Settled { entry, repeat, .. } if entry.attempt.written.is_some() => {
            let Attempt { path, stage, site, explanation, verdict, .. } = entry.attempt;
            let repeat = if *repeat { " (seen before)" } else { "" };
            let line = match verdict {
                Some(verdict) => {
                    format!("repair {} of {site}: {}{repeat}", name(path), summary(verdict))
                }
                None if *stage == Stage::Feedback => {
                    format!("feedback {} on {site}: {}", name(path), explanation.replace('\n', " "))
                }
                None => return,
            };
            progress.note(console::truncate_str(&line, 100, "..."));
        }
        _ => {}
    }
}

fn summary(verdict: &Verdict) -> String {
    let what = match verdict.outcome {
        Outcome::Passed => "passed",
        Outcome::WrongAnswer => "wrong answer",
        Outcome::Error => "error",
        Outcome::SyntaxError => "syntax error",
        Outcome::Timeout => "timeout (see --timeout)",
        Outcome::Memory => "out of memory (see --memory)",
        Outcome::OutputLimit => "too much output (see --max-output)",
        Outcome::NoCode => "no whole rewrite",
    };
    match verdict.share {
        share if share > 0.0 && share < 1.0 => {
            format!("{what}, {:.0}% of tests pass", 100.0 * share)
        }
        _ => what.to_owned(),
    }
}

fn apology(report: &Findings, budget: usize, cancel: &Cancel) -> String {
    let (attempts, least_budget) = (report.rewrites(), report.least_budget.unwrap_or(0));
    if cancel.check().is_err() {
        format!(
            "stopped after {attempts} attempts; your files are unchanged. Run the command again to start over"
        )
    } else if budget < least_budget {
        format!(
            "not fixed: one repair needs about {least_budget} tokens; raise --budget from {budget}"
        )
    } else {
        format!(
            "not fixed after {attempts} attempts; try a higher --budget, another --seed or a larger --model"
        )
    }
}

/// Prints the result, and only then applies it, so that a patch is never lost.
fn finish(args: &Args, project: &Project, report: &Findings) -> Result<ExitCode> {
    let diff = |attempt: &Attempt| project.editable().diff(attempt.candidate.as_ref().unwrap());
    let winner = report.winners().first().copied();
    let lead = report.lead().filter(|_| winner.is_none());
    let status = match winner {
        Some(_) => "fixed",
        None if project.failure().passed() => "already_passing",
        None => "not_fixed",
    };
    if winner.is_some() {
        let proof = if project.counts_tests() {
            "every test passes"
        } else {
            "the test command exits with 0"
        };
        output::note(format!("fixed: {proof}, in a clean copy too"));
    }
    if args.json {
        let text = |attempt| String::from_utf8_lossy(&diff(attempt)).into_owned();
        if winner.is_some_and(|winner| str::from_utf8(&diff(winner)).is_err()) {
            output::note(
                "the diff is not UTF-8, so the JSON's copy will not apply; use --apply, or drop --json",
            );
        }
        output::json(&json!({
            "status": status,
            "diff": winner.map(text),
            "patches": Vec::from_iter(winner.map(text)),
            "explanation": winner.map(|winner| &winner.explanation),
            "lead": lead.map(|lead| json!({
                "diff": text(lead),
                "explanation": lead.explanation,
                "outcome": lead.verdict.as_ref().unwrap().outcome,
                "message": lead.verdict.as_ref().unwrap().message,
                "share": lead.verdict.as_ref().unwrap().share,
            })),
            "verified_by": if project.counts_tests() { "tests" } else { "exit_status" },
            "attempts": report.rewrites(),
            "cost": report.cost,
        }))?;
    } else if let Some(winner) = winner {
        print_diff(&diff(winner))?;
    } else if let Some(lead) = lead {
        let diff = String::from_utf8_lossy(&diff(lead)).replace("\r\n", "\n");
        output::note(format!(
            "the best lead, which still fails ({}):\n{}",
            summary(lead.verdict.as_ref().unwrap()),
            diff.trim_end()
        ));
    }
    if let Some(winner) = winner.filter(|_| args.apply) {
        project.editable().apply(winner.candidate.as_ref().unwrap())?;
        output::note("applied");
    }
    Ok(ExitCode::from(u8::from(status == "not_fixed")))
}

/// The very bytes for a pipe; for a terminal, coloured and without control codes.
fn print_diff(diff: &[u8]) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        return output::result(diff);
    }
    String::from_utf8_lossy(diff).lines().try_for_each(|line| {
        let styled = console::style(output::printable(line));
        let styled = match line.as_bytes() {
            [b'+', ..] => styled.green(),
            [b'-', ..] => styled.red(),
            [b'@', ..] => styled.cyan(),
            _ => styled,
        };
        output::result(format!("{styled}\n"))
    })
}
