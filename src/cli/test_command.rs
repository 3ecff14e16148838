//! Finds a test command when none was given. It takes the one in the project's settings, or else the
//! last one used, or else offers the usual one for this kind of project.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use crate::cli::{apply, output, settings};
use crate::error::{Error, Result};
use crate::session::last_command;
use crate::testing::usual::usual_command;
use crate::workspace::discovery::{folder, project_of};

pub struct FoundCommand {
    pub command: Vec<OsString>,
    /// The folder that the command is to run in.
    pub dir: PathBuf,
    /// The user's folder, relative to `dir`.
    pub subfolder: PathBuf,
}

/// `given` is the command after `--`, which may be empty, and `dir` is the value of `-C`. An error
/// shows how to give a command to the `subcommand`.
pub fn find(subcommand: &str, given: &[OsString], dir: Option<&Path>) -> Result<FoundCommand> {
    let here = folder(dir.unwrap_or(".".as_ref()))?;
    let (command, dir) = match dir {
        _ if !given.is_empty() => (given.to_vec(), here.clone()),
        Some(_) => usual(subcommand, &here, &here)?,
        None => usual(subcommand, &here, &project_of(&here))?,
    };
    Ok(FoundCommand { command, subfolder: here.strip_prefix(&dir).unwrap_or(&here).into(), dir })
}

/// The command, and the folder that it is to run in: `here`, or the `root` of the project.
fn usual(subcommand: &str, here: &Path, root: &Path) -> Result<(Vec<OsString>, PathBuf)> {
    if let Some(command) = settings::command(root)? {
        output::note(format!(
            "running `{}`, from {}",
            line(&command),
            root.join(settings::FILE).display()
        ));
        return Ok((command, root.into()));
    }
    if let Some((command, dir)) = last_command(&apply::home(), here, root)? {
        output::note(format!("running `{}`, as last time", line(&command)));
        return Ok((command, dir));
    }
    let Some((usual, sign)) = usual_command(root) else {
        return Err(Error::Input(format!(
            "give the command that runs the tests: restitch {subcommand} -- TEST COMMAND"
        )));
    };
    let question = format!("from {sign}, the tests probably run with `{usual}`; use that?");
    if std::io::stdin().is_terminal()
        && std::io::stderr().is_terminal()
        && output::agrees(&question, true)
    {
        return Ok((usual.split(' ').map(Into::into).collect(), root.into()));
    }
    let there = if here == root { String::new() } else { format!("in {}, ", root.display()) };
    Err(Error::Input(format!(
        "no test command was given. From {sign}, it is probably this: {there}restitch {subcommand} -- {usual}"
    )))
}

/// Returns the command as it would be typed in a shell.
fn line(command: &[OsString]) -> String {
    let words = Vec::from_iter(command.iter().map(|word| word.to_string_lossy()));
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_else(|_| words.join(" "))
}
