//! Settings files. A setting is a long flag without its dashes (`kv-memory = "4GiB"`), and
//! becomes that flag's default, so clap gives the precedence: flag, `RESTITCH_*` variable, the
//! project's `restitch.toml`, the user's file.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::Command;

use crate::error::{Blame, Error, Result};
use crate::text;

pub const FILE: &str = "restitch.toml";
/// The one key that is no flag, and that only a project has.
const COMMAND: &str = "command";

/// Settings that widen what tests may touch, or show the model a file from anywhere. A cloned
/// repository must not grant them to itself.
const LOOSENING: [&str; 7] = [
    "chat-template",
    "work-dir",
    "allow-read",
    "env",
    "allow-network",
    "sandbox-command",
    "no-sandbox",
];

/// Makes the settings of the user's file, then of the file in `project`, the defaults of `command`.
pub fn apply(mut command: Command, project: &Path) -> Result<Command> {
    let own = project.join(FILE);
    for path in user_file().iter().chain([&own]) {
        for (key, value) in read(path)? {
            let at = format!("{}: `{key}`", path.display());
            if *path == own && key == COMMAND {
                continue;
            }
            if *path == own && key == "server" {
                return Err(Error::Input(format!(
                    "{at} would send your code elsewhere, which a project may not do; remove it and pass --server yourself"
                )));
            }
            if *path == own && LOOSENING.contains(&key.as_str()) {
                return Err(Error::Input(format!(
                    "{at} loosens the sandbox, which a project may not do; remove it and pass --{key} yourself"
                )));
            }
            command = set_default(command, &key, &words(&value), &at)?;
        }
    }
    Ok(command)
}

/// The test command of the file in `project`: a list of words, or a line, for a shell if it needs one.
pub fn command(project: &Path) -> Result<Option<Vec<OsString>>> {
    let path = project.join(FILE);
    let Some(value) = read(&path)?.remove(COMMAND) else { return Ok(None) };
    let needs_shell = |line: &str| {
        line.contains(['&', '|', ';', '<', '>', '$', '*', '`', '~', '\n'])
            || line.split(' ').next().is_some_and(|it| it.contains('='))
    };
    let words = match &value {
        toml::Value::String(line) if needs_shell(line.trim()) => {
            Some(vec!["sh".into(), "-c".into(), line.clone()])
        }
        toml::Value::String(line) => shlex::split(line),
        toml::Value::Array(_) => Some(words(&value)),
        _ => None,
    };
    let words = words.filter(|words| !words.is_empty()).ok_or_else(|| {
        Error::Input(format!(
            "{}: `{COMMAND}` must be a line such as \"pytest -x\", or a list of its words",
            path.display()
        ))
    })?;
    Ok(Some(words.into_iter().map(Into::into).collect()))
}

fn user_file() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("restitch/restitch.toml"))
}

fn read(path: &Path) -> Result<toml::Table> {
    match text::read(path, text::WRITTEN_MIB) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(toml::Table::new())
        }
        text => text
            .or_input(|| format!("cannot read {}", path.display()))?
            .parse()
            .or_input(|| format!("{} is not valid TOML", path.display())),
    }
}

fn words(value: &toml::Value) -> Vec<String> {
    match value {
        toml::Value::String(text) => vec![text.clone()],
        toml::Value::Array(items) => items.iter().flat_map(words).collect(),
        other => vec![other.to_string()],
    }
}

/// Only flags that have a `RESTITCH_*` variable are settings: `--apply`, say, is not.
fn set_default(command: Command, key: &str, words: &[String], at: &str) -> Result<Command> {
    let is_setting = |arg: &clap::Arg| arg.get_long() == Some(key) && arg.get_env().is_some();
    let flag = command.get_subcommands().flat_map(Command::get_arguments).find(|a| is_setting(a));
    let Some(flag) = flag else {
        return Err(Error::Input(format!(
            "{at} is not a setting; those are the flags that --help shows with a RESTITCH_ variable"
        )));
    };
    // Parsed here, alone, so that a bad value is blamed on its file.
    let alone = clap::Arg::new("value").long(key.to_owned());
    let alone = alone.value_parser(flag.get_value_parser().clone());
    for word in words {
        let probe = Command::new("restitch").arg(&alone);
        if let Err(error) =
            probe.try_get_matches_from(["restitch".to_owned(), format!("--{key}={word}")])
        {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            return Err(Error::Input(format!("{at}: {cause}")));
        }
    }
    Ok(command.mut_subcommands(|subcommand| {
        subcommand.mut_args(|arg| if is_setting(&arg) { arg.default_values(words) } else { arg })
    }))
}
