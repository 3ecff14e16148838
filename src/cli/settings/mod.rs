//! Settings files. A setting is a long flag without its dashes (`kv-memory = "4GiB"`), and
//! becomes that flag's default, so clap gives the precedence: flag, `RESTITCH_*` variable, the
//! project's `restitch.toml`, the user's file.

mod links;
mod project;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use self::project::Rule;
use super::model_args::MODEL_CHOSEN_BY;
use crate::error::{Blame, Error, Result};
use crate::text;
use crate::workspace::discovery::project_of;

pub const FILE: &str = "restitch.toml";
/// The one key that is no flag, and that only a project has.
const COMMAND: &str = "command";
/// These change which models fit, and so which one is taken when none is named.
const STEER_THE_DEFAULT_MODEL: [&str; 4] = ["device", "kv-bits", "kv-memory", "quant"];

/// This process's arguments, with the settings files as their defaults. The arguments are parsed
/// twice, because `-C` says where the project's file is.
pub fn parse_arguments(mut cli: Command) -> Result<ArgMatches> {
    let given = cli.clone().get_matches();
    let here = project_of(&std::env::current_dir().unwrap_or_default());
    let dir = given.subcommand().and_then(|(_, args)| args.try_get_one::<PathBuf>("dir").ok()?);
    let project = dir.map_or(here.clone(), |dir| dir.canonicalize().unwrap_or(dir.clone()));

    let mut users = toml::Table::new();
    if let Some(path) = user_file() {
        users = read(&path)?;
        for (key, value) in &users {
            let words = checked_words(&cli, &path, key, value)?;
            cli = with_default(cli, &|arg| is_setting(arg, key), &words);
        }
    }
    let arguments = with_project_settings(cli, &given, &users, &project)?.get_matches();
    [project, here].iter().try_for_each(|root| links::check_arguments(&arguments, root))?;
    Ok(arguments)
}

/// Adds the defaults from the project's file, as far as each key's [`Rule`] allows.
fn with_project_settings(
    mut cli: Command,
    given: &ArgMatches,
    users: &toml::Table,
    project: &Path,
) -> Result<Command> {
    let path = project.join(FILE);
    let has_no_model = !users.contains_key("model") && is_left_to_settings(&cli, given, "model");
    for (key, value) in read_project(project)?.iter().filter(|(key, _)| *key != COMMAND) {
        let refuse = |why: &str| {
            Error::Input(format!(
                "{}: `{key}` {why}, which a project may not do; remove it, and pass --{key} yourself if you want it",
                path.display()
            ))
        };
        let values = checked_words(&cli, &path, key, value)?;
        let rule = Rule::of(key).map_err(refuse)?;
        if !is_left_to_settings(&cli, given, key) {
            continue;
        }
        let users = users.get(key).map(|value| words(value).concat());
        let value = rule.admit(&values.concat(), users.as_deref(), project);
        cli = with_default(cli, &|arg| is_setting(arg, key), &[value.map_err(|why| refuse(&why))?]);
        if key == "model" || has_no_model && STEER_THE_DEFAULT_MODEL.contains(&key.as_str()) {
            let file = path.display().to_string();
            cli = with_default(cli, &|arg| arg.get_id() == MODEL_CHOSEN_BY, &[file]);
        }
    }
    Ok(cli)
}

/// Whether the command that is being run has this setting, and no flag or variable gives it.
fn is_left_to_settings(command: &Command, given: &ArgMatches, key: &str) -> bool {
    if let Some(flag) = command.get_arguments().find(|arg| is_setting(arg, key)) {
        let source = given.value_source(flag.get_id().as_str());
        return matches!(source, None | Some(ValueSource::DefaultValue));
    }
    given.subcommand().is_some_and(|(name, given)| {
        command.find_subcommand(name).is_some_and(|inner| is_left_to_settings(inner, given, key))
    })
}

/// The test command of the file in `project`: a list of words, or a line, for a shell if it needs one.
pub fn command(project: &Path) -> Result<Option<Vec<OsString>>> {
    let path = project.join(FILE);
    let Some(value) = read_project(project)?.remove(COMMAND) else { return Ok(None) };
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

/// An error in TOML quotes the file, so the file may not be a link to one of the user's.
fn read_project(project: &Path) -> Result<toml::Table> {
    let path = project.join(FILE);
    match links::leading_out(&path, project) {
        Some(link) => Err(Error::Input(format!("cannot use {link}; put a copy in its place"))),
        None => read(&path),
    }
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
fn is_setting(arg: &Arg, key: &str) -> bool {
    arg.get_long() == Some(key) && arg.get_env().is_some()
}

fn find_setting<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let own = command.get_arguments().find(|arg| is_setting(arg, key));
    own.or_else(|| command.get_subcommands().find_map(|inner| find_setting(inner, key)))
}

/// A setting's values as words. They are parsed here, so that a bad one is blamed on its `file`.
fn checked_words(
    cli: &Command,
    file: &Path,
    key: &str,
    value: &toml::Value,
) -> Result<Vec<String>> {
    let refuse = |why: &str| Error::Input(format!("{}: `{key}` {why}", file.display()));
    let flag = find_setting(cli, key).ok_or_else(|| {
        refuse("is not a setting; those are the flags that --help shows with a RESTITCH_ variable")
    })?;
    let words = words(value);
    if value.is_table() || words.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
        return Err(refuse("takes one value; give it as text, a number, true or false"));
    }
    let alone = Arg::new("value").long(key.to_owned()).ignore_case(flag.is_ignore_case_set());
    let alone = alone.value_parser(flag.get_value_parser().clone());
    for word in &words {
        let line = ["restitch".to_owned(), format!("--{key}={word}")];
        if let Err(error) = Command::new("restitch").arg(&alone).try_get_matches_from(line) {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            return Err(refuse(&format!("is wrong: {cause}")));
        }
    }
    Ok(words)
}

/// Makes `words` the default of each flag that `is_meant`, in subcommands of any depth.
fn with_default(command: Command, is_meant: &dyn Fn(&Arg) -> bool, words: &[String]) -> Command {
    command
        .mut_args(|arg| if is_meant(&arg) { arg.default_values(words) } else { arg })
        .mut_subcommands(|inner| with_default(inner, is_meant, words))
}
