//! Symbolic links that lead out of a project. Anyone can commit one that points at a private file,
//! such as an SSH key, so no text that goes to a model is read through one.

use std::fmt;
use std::path::{Path, PathBuf};

use clap::ArgMatches;

use crate::error::{Error, Result};
use crate::search::Prompts;

/// A link that lies in a project, and its target outside the project.
pub struct Link {
    path: PathBuf,
    target: PathBuf,
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}, a link out of the project to {}",
            self.path.display(),
            self.target.display()
        )
    }
}

/// The first link out of `project` on the way to `path` or, for a folder, to one of its files.
/// `project` is a real path.
pub fn leading_out(path: &Path, project: &Path) -> Option<Link> {
    let path = std::path::absolute(path).ok()?;
    let entries = path.read_dir().into_iter().flatten().flatten();
    let files = entries.map(|entry| entry.path()).filter(|file| !file.is_dir());
    let steps = path.ancestors().map(PathBuf::from).chain(files);
    steps.filter(|step| step.is_symlink() && step.exists()).find_map(|link| {
        // A link to a pipe, such as standard input, has no real path.
        let target = link.canonicalize().unwrap_or("/dev/fd".into());
        let lies_within = link.parent()?.canonicalize().ok()?.starts_with(project);
        (lies_within && !target.starts_with(project)).then_some(Link { path: link, target })
    })
}

/// Refuses a file whose text would go to the model if it is reached through a link out of
/// `project`. The user may have copied the flag from the project's own README.
pub fn check_arguments(arguments: &ArgMatches, project: &Path) -> Result<()> {
    if let Some((_, inner)) = arguments.subcommand() {
        return check_arguments(inner, project);
    }
    let text = |id: &str| arguments.try_get_one::<String>(id).ok().flatten().map(String::as_str);
    let file_after_at = |id: &str| text(id)?.strip_prefix('@').map(Path::new);
    let template = arguments.try_get_one::<PathBuf>("chat_template").ok().flatten();
    let paths = [
        ("--prompts", text("prompts").filter(|it| !Prompts::is_preset(it)).map(Path::new)),
        ("--chat-template", template.map(PathBuf::as_path)),
        ("--spec", file_after_at("spec")),
        ("--hint", file_after_at("hint")),
        ("the prompt", file_after_at("prompt")),
    ];
    let found =
        paths.into_iter().find_map(|(flag, path)| Some((flag, leading_out(path?, project)?)));
    found.map_or(Ok(()), |(flag, link)| {
        Err(Error::Input(format!(
            "{flag} uses {link}, whose text would go to the model; if you mean that, give its real path"
        )))
    })
}
