//! The options of every command that runs tests.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;

use crate::error::{Error, Result};
use crate::sandbox::{Confinement, Layers, Options};
use crate::search::Prompts;
use crate::session::Session;

#[derive(clap::Args)]
#[command(next_help_heading = "Running tests")]
pub struct SandboxArgs {
    /// CPU time for one run of the tests, in seconds or as `90s`, `2m` [a benchmark program: 10]
    #[arg(long, env = "RESTITCH_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// How many tests run at once
    #[arg(long, env = "RESTITCH_JOBS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Memory for one run of the tests [a benchmark program: 2GiB]
    #[arg(long, env = "RESTITCH_MEMORY", value_name = "SIZE", value_parser = memory)]
    memory: Option<u64>,
    /// The most that one run of the tests may print [default: 16MiB]
    #[arg(long, env = "RESTITCH_MAX_OUTPUT", value_name = "SIZE")]
    max_output: Option<ByteSize>,
    /// Where tests run; it must not be mounted noexec [default: the temporary folder; for a project, the cache]
    #[arg(long, env = "RESTITCH_WORK_DIR", value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// Let tests read this file or folder too (repeatable)
    #[arg(long, env = "RESTITCH_ALLOW_READ", value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Pass this environment variable on to tests (repeatable)
    #[arg(long, env = "RESTITCH_ENV", value_name = "NAME", value_delimiter = ',', value_parser = name)]
    env: Vec<String>,
    /// Let tests use the network
    #[arg(long, env = "RESTITCH_ALLOW_NETWORK", value_parser = BoolishValueParser::new())]
    allow_network: bool,
    /// Your site's confinement, put before each test process in place of ours; {dir} is its folder
    #[arg(long, env = "RESTITCH_SANDBOX_COMMAND", value_name = "CMD")]
    sandbox_command: Option<String>,
    /// Run tests unconfined, with all your rights; only the limits still apply
    #[arg(long, env = "RESTITCH_NO_SANDBOX", value_parser = BoolishValueParser::new())]
    no_sandbox: bool,
    /// Act as on a host with this Landlock ABI at most (0 for none)
    #[arg(long, value_name = "ABI", hide = true)]
    assume_landlock: Option<u32>,
    /// Act as on a host without user namespaces
    #[arg(long, hide = true)]
    assume_no_namespaces: bool,
}

impl SandboxArgs {
    pub fn options(&self) -> Result<Options> {
        Ok(Options {
            timeout: self.timeout,
            memory: self.memory,
            max_output: self.max_output.map(|size| size.as_u64()),
            jobs: self.jobs.map(Into::into),
            work_dir: self.work_dir.clone(),
            allow_read: self.allow_read.clone(),
            env: self.env.clone(),
            allow_network: self.allow_network,
            confinement: self.confinement()?,
            at_most: Some(Layers {
                landlock: self.assume_landlock.unwrap_or(u32::MAX),
                namespaces: !self.assume_no_namespaces,
            }),
            supervisor: None,
        })
    }

    /// A session with these options, the default prompts and no ranker.
    pub fn session(&self) -> Result<Session> {
        let sandbox = self.options()?;
        Ok(Session {
            prompts: Prompts::load("default")?,
            ranker: None,
            workspaces: workspaces(&sandbox),
            sandbox,
            cache: Some(super::apply::home()),
            command_line: super::command_line(),
        })
    }

    fn confinement(&self) -> Result<Confinement> {
        match (&self.sandbox_command, self.no_sandbox) {
            (None, false) => Ok(Confinement::BuiltIn),
            (None, true) => Ok(Confinement::None),
            (Some(_), true) => {
                Err(Error::Input("give either --sandbox-command or --no-sandbox, not both".into()))
            }
            (Some(command), false) => match shlex::split(command) {
                Some(words) if !words.is_empty() => Ok(Confinement::Site(words)),
                _ => Err(Error::Input("--sandbox-command is empty or has an open quote".into())),
            },
        }
    }
}

/// Where projects' workspaces are kept.
pub fn workspaces(options: &Options) -> PathBuf {
    let usual = super::apply::home();
    let own = format!("restitch-{}", crate::digest::of_json(&usual.to_string_lossy()));
    options.work_dir.as_ref().map_or(usual, |dir| dir.join(own))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let sane = Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);
    duration.filter(|duration| sane.contains(duration)).ok_or("give a time such as 10, 2.5 or 3m")
}

/// Nothing starts in a few bytes, so a small number is a forgotten unit.
fn memory(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= ByteSize::mib(16));
    size.map(|size| size.as_u64()).ok_or("give a size of 16MiB or more, such as 512MiB or 2GiB")
}

fn name(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && !text.contains('=');
    valid
        .then(|| text.to_owned())
        .ok_or("give a variable's name only; its value is taken from here")
}
