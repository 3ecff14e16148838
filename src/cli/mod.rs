//! The command line. It parses arguments and settings files, calls the modules that do the work, and
//! prints their progress and results. No other module prints.

mod apply;
mod bench;
mod debug_log;
mod doctor;
mod eval;
mod fix;
mod generate;
mod loader;
mod mcp;
mod method_args;
mod model;
mod model_args;
mod output;
mod plant;
mod progress;
mod provider;
mod report;
mod review_notes;
mod sandbox_args;
mod score;
mod serve;
mod settings;
mod task_args;
mod test_command;
mod train;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};

/// Repairs code against its tests with an open model on your own machine.
#[derive(Parser)]
#[command(name = "restitch", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Fix(fix::FixArgs),
    Apply(apply::ApplyArgs),
    Verify(verify::VerifyArgs),
    Mcp(mcp::McpArgs),
    Serve(serve::ServeArgs),
    Plant(plant::PlantArgs),
    Eval(eval::EvalArgs),
    Train(train::TrainArgs),
    Report(report::ReportArgs),
    Export(report::ExportArgs),
    /// Judge existing programs against a benchmark's tests
    Score(score::ScoreArgs),
    Generate(generate::GenerateArgs),
    Bench(bench::BenchArgs),
    Model(model::ModelCommandArgs),
    /// Check what this host can do
    Doctor(doctor::DoctorArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  restitch completions bash > restitch.bash")]
    Completions {
        shell: clap_complete::Shell,
    },
}

const INTERRUPTED: u8 = 130;

/// Runs the `restitch` command line on this process's arguments.
pub fn main() -> ExitCode {
    crate::supervise_if_asked();
    run().unwrap_or_else(|error| {
        output::note(format!("restitch: {error}"));
        ExitCode::from(match error {
            Error::Input(_) => 2,
            Error::Environment(_) => 3,
            Error::Interrupted => INTERRUPTED,
        })
    })
}

fn run() -> Result<ExitCode> {
    // The sandbox's supervisor never gets this far, so neither it nor its children write the log.
    debug_log::start()?;
    let arguments = settings::parse_arguments(Cli::command())?;
    let cli = Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    // A command that only reads has nothing to wind down, so Ctrl-C ends it at once.
    let only_reads = matches!(cli.command, Command::Report(_) | Command::Export(_));
    let cancel = if only_reads { Cancel::default() } else { cancel_on_signal()? };
    match cli.command {
        Command::Fix(args) => fix::run(&args, &cancel),
        Command::Generate(args) => generate::run(args, &cancel),
        Command::Bench(args) => bench::run(args, &cancel),
        Command::Score(args) => score::run(&args, &cancel),
        Command::Doctor(args) => doctor::run(&args, &cancel),
        Command::Serve(args) => serve::run(&args, &cancel),
        Command::Mcp(args) => mcp::run(args, &cancel),
        Command::Apply(args) => apply::run(&args),
        Command::Verify(args) => verify::run(&args, &cancel),
        Command::Model(args) => model::run(&args, &cancel),
        Command::Plant(args) => plant::run(&args, &cancel),
        Command::Eval(args) => eval::run(&args, &cancel),
        Command::Train(args) => train::run(&args, &cancel),
        Command::Report(args) => report::run(&args),
        Command::Export(args) => report::export(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "restitch", &mut script);
            output::result(script).map(|()| ExitCode::SUCCESS)
        }
    }
}

/// This process's command line, for a run file. A URL's credentials and query are left out.
fn command_line() -> String {
    let secrets = regex::Regex::new(r"://(?:[^/\s]*@)?([^?\s]*)\S*").expect("the pattern is ours");
    let word = |word: std::ffi::OsString| {
        let word = secrets.replace(&word.to_string_lossy(), "://$1").into_owned();
        let is_plain = |c: char| c.is_alphanumeric() || "=,:/._-+@".contains(c);
        let quoted =
            shlex::try_quote(&word).ok().filter(|_| word.is_empty() || !word.chars().all(is_plain));
        format!(" {}", quoted.unwrap_or(word.as_str().into()))
    };
    std::env::args_os().skip(1).map(word).fold("restitch".into(), |line, word| line + &word)
}

/// The first Ctrl-C lets the work wind down; the second ends the process.
fn cancel_on_signal() -> Result<Cancel> {
    let cancel = Cancel::default();
    let flag = cancel.clone();
    ctrlc::set_handler(move || {
        if flag.check().is_err() {
            std::process::exit(INTERRUPTED.into());
        }
        flag.cancel();
    })
    .or_environment(|| "cannot handle Ctrl-C")?;
    Ok(cancel)
}
