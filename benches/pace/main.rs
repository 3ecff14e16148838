//! Simulates the edit search on an RTX 4090, at the reference pace and at the card's own.
//!
//! Usage: `pace MODEL TASKS REMAINDER`
//!
//! It takes the buggy programs of a HumanEvalFix file whose number mod 4 is `REMAINDER`. The replies
//! come from `MODEL` and the verdicts from real tests, but all the times are simulated.

mod machine;
mod priced;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use restitch::internals::run::{Exercise, Judge, Setup, Tasks};
use restitch::internals::sandbox::{Options, Sandbox};
use restitch::internals::search::{ConversationMode, Method, Pace, Prompts, Strategy};
use restitch::{Cancel, Engine, ModelOptions, Watcher};

use self::machine::{Machine, Memory, Totals, step_seconds};
use self::priced::Priced;

/// The seconds of a test in a warm interpreter, and of one that needs a build.
const TEST_SECONDS: [f64; 2] = [0.125, 2.0];
const TESTERS: [usize; 2] = [2, 16];
/// The rows of the step by which an engine measures its pace.
const TIMED_ROWS: usize = 4;
const BUDGET: usize = 600;
/// Many edits loop for ever, and the real tests run one after another.
const TIMEOUT: Duration = Duration::from_millis(100);

fn main() -> Result<(), Box<dyn Error>> {
    restitch::supervise_if_asked();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, tasks, remainder] = &words[..] else {
        return Err("usage: pace MODEL TASKS REMAINDER".into());
    };
    let Tasks::Programs(tasks) = Tasks::read(tasks.as_ref())? else {
        return Err("give a file of HumanEvalFix tasks".into());
    };
    let options = &Options { timeout: Some(TIMEOUT), ..Options::default() };
    let sandbox = &Sandbox::start(options)?;
    let judge = &Judge::new(sandbox, options, &Cancel::default());
    let mut model_options = ModelOptions::new(model);
    if let Ok(device) = std::env::var("RESTITCH_DEVICE") {
        model_options.device = device.parse()?;
    }
    let engine = &mut Engine::load(&model_options, &Watcher::default())?;
    let prompts = &Prompts::load("default")?;

    let rate = TIMED_ROWS as f64 / step_seconds(TIMED_ROWS);
    let mut trials = Vec::new();
    for test_seconds in TEST_SECONDS {
        for testers in TESTERS {
            for pace in [Pace::default(), Pace::measured(Some(rate), testers)] {
                trials.push((Machine { test_seconds, testers }, pace, Totals::default()));
            }
        }
    }
    for task in tasks.iter().skip(remainder.parse()?).step_by(4) {
        let given = Vec::from_iter(task.buggy.iter().map(|it| (it.clone(), Vec::new())));
        let exercise = &Exercise::new(judge, task, Setup { given, ..Setup::default() })?;
        let memory = &mut Memory::default();
        eprintln!("{}", task.id);
        for (machine, pace, totals) in &mut trials {
            let method = &Method {
                conversation: ConversationMode::Off,
                pace: Some(*pace),
                budget: Some(BUDGET),
                ..Method::for_project(Strategy::Forks)
            };
            let problem = Arc::new(Priced { problem: exercise, seconds: machine.test_seconds });
            machine.search((&task.id, problem), (method, prompts), (engine, memory), totals)?;
        }
    }
    println!(
        "| A test | Testers | Pace | Fixed | Seconds | Card busy | Generated tokens | Tests |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (Machine { test_seconds, testers }, pace, totals) in trials {
        let Totals { fixed, seconds, card_seconds, generated, tests } = totals;
        let busy = 100.0 * card_seconds / seconds;
        println!(
            "| {test_seconds} s | {testers} | `{pace}` | {fixed} | {seconds:.1} | {busy:.0}% | {generated} | {tests} |"
        );
    }
    Ok(())
}
