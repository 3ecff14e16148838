//! `restitch report` and `restitch export`: what a run file holds, for people and for programs.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{apply, output};
use crate::error::{Blame, Error, Result};
use crate::record::{self, Run};
use crate::report::{self, ExportFormat, Study};
use crate::workspace::discovery::folder;
use crate::workspace::store::Store;

/// Show what the last `fix` tried, or what runs found and cost, side by side
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("form").args(["json", "csv"]))]
#[command(
    after_help = "Example:\n  restitch report resample.run tree.run --html report.html --svg curves.svg"
)]
pub struct ReportArgs {
    /// Run files. Shards of one run are joined; each later run is compared with the first [default: this project's last `fix`]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// A folder of the project whose last `fix` is meant
    #[arg(short = 'C', value_name = "DIR", conflicts_with = "runs")]
    dir: Option<PathBuf>,
    /// Show every prompt and candidate of the last `fix`, and not only the best candidates
    #[arg(long, conflicts_with_all = ["runs", "form", "html", "svg"])]
    all: bool,
    /// Print a line of JSON for each run
    #[arg(long)]
    json: bool,
    /// Print a row for each attempt
    #[arg(long)]
    csv: bool,
    /// Write one self-contained page, with the curves and each task's tree
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the first run's curves and heat map
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

/// Print a run as JSON lines for other tools
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch export tree.run --format attempts > attempts.jsonl")]
pub struct ExportArgs {
    /// A run file, finished or not
    run: PathBuf,
    #[arg(long)]
    format: ExportFormat,
    /// With human-eval: the one program that the method handed in for each task
    #[arg(long)]
    chosen: bool,
}

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let runs =
        if args.runs.is_empty() { vec![last_run(args.dir.as_deref())?] } else { args.runs.clone() };
    if args.runs.is_empty() && !(args.json || args.csv || args.html.is_some() || args.svg.is_some())
    {
        let (story, cost) = report::render_repair(&Run::open(&runs[0])?, args.all)?;
        output::result(output::printable(&story))?;
        output::cost(&cost);
        if !args.all {
            output::note("--all shows every prompt and candidate");
        }
        return Ok(ExitCode::SUCCESS);
    }
    if args.html.is_some() && args.html == args.svg {
        return Err(Error::Input("--html and --svg name the same file; give each its own".into()));
    }
    let studies = Study::load(&runs)?;
    let summaries = report::summarise(&studies);
    if args.json {
        summaries.iter().try_for_each(output::json)?;
    } else if args.csv {
        let is_terminal = std::io::stdout().is_terminal();
        report::csv(&studies, &mut |rows| {
            output::result(if is_terminal {
                output::printable(&String::from_utf8_lossy(&rows)).into()
            } else {
                rows
            })
        })?;
    } else if args.html.is_none() && args.svg.is_none() {
        return output::result(output::printable(&report::table(&summaries)))
            .map(|()| ExitCode::SUCCESS);
    }
    if let Some(path) = &args.html {
        write_file(path, |out| report::html(&studies, &summaries, out))?;
    }
    if let Some(path) = &args.svg {
        let no_curve = || {
            Error::Input("--svg: this run has no curve; that takes two or more --programs, or a search that stops at a pass".into())
        };
        let picture = report::svg(&summaries[0]).ok_or_else(no_curve)?;
        write_file(path, |out| {
            out.write_all(picture.as_bytes()).or_environment(|| "cannot write the picture")
        })?;
    }
    for summary in &summaries {
        summary
            .caveats
            .iter()
            .for_each(|caveat| output::note(format!("{}: {caveat}", summary.run)));
    }
    Ok(ExitCode::SUCCESS)
}

fn last_run(dir: Option<&Path>) -> Result<PathBuf> {
    let root = Store::last_searched(&apply::home(), &folder(dir.unwrap_or(".".as_ref()))?);
    Store::open(&apply::home(), &root)?.runs().pop().ok_or_else(|| {
        Error::Input(format!(
            "no `restitch fix` has searched {} yet; give a run file, or check -C",
            root.display()
        ))
    })
}

fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if record::is_run(path) {
        return Err(Error::Input(format!(
            "{} is a run file, and would be lost; name a new file to write",
            path.display()
        )));
    }
    let what = || format!("cannot write {}", path.display());
    let mut file = BufWriter::new(std::fs::File::create(path).or_input(what)?);
    write(&mut file).and_then(|()| file.flush().or_environment(what))
}

pub fn export(args: &ExportArgs) -> Result<ExitCode> {
    if args.chosen && args.format != ExportFormat::HumanEval {
        return Err(Error::Input("--chosen goes only with --format human-eval".into()));
    }
    let run = Run::open(&args.run)?;
    let unfinished = run.tasks()?.iter().filter(|it| !it.finished && it.flaw.is_none()).count();
    if unfinished > 0 && args.format != ExportFormat::Attempts {
        output::note(format!("{unfinished} tasks are unfinished and left out"));
    }
    report::export(&run, args.format, args.chosen, &mut |line| output::json(&line))
        .map(|()| ExitCode::SUCCESS)
}
