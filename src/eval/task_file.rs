//! The task file that `plant` adds to. It holds only whole lines, so that the same command can go
//! on after any failure.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::de::IgnoredAny;

use crate::error::{Blame, Error, Result};
use crate::run::relative_path;
use crate::task::{Bug, Tasks};
use crate::workspace::discovery::folder;

/// The task file, which may hold other projects' bugs too.
pub struct TaskFile<'a> {
    path: &'a Path,
    /// The path from the file's folder to the project.
    project: PathBuf,
    /// The project's name, with which the id of each new task starts.
    name: String,
    ids: Vec<String>,
    /// This project's bugs that were there already.
    pub known: Vec<Bug>,
}

impl<'a> TaskFile<'a> {
    /// Reads the file, if it exists, for the project at `root`. `note` is told if a half-written last
    /// line has to be dropped.
    pub fn open(path: &'a Path, root: &Path, note: &dyn Fn(String)) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::Input(format!(
                "--out must be a new file, or JSON lines that `plant` wrote: {why}"
            ))
        };
        let home = folder(&Path::new(".").join(path).with_file_name(""))
            .or(Err(refuse(&format!("the folder of {} does not exist", path.display()))))?;
        end_with_whole_line(path, note).or_environment(|| no_room(path))?;
        let mut all = Vec::new();
        if path.metadata().is_ok_and(|it| it.len() > 0) {
            let Tasks::Projects(bugs) = Tasks::read(path).map_err(|error| refuse(&error))? else {
                return Err(refuse(&format!("{} holds other tasks", path.display())));
            };
            if !std::fs::read(path).is_ok_and(|it| it.starts_with(b"{") && it.ends_with(b"\n")) {
                return Err(refuse(&format!("a line cannot be added to {}", path.display())));
            }
            all = bugs;
        }
        let project = relative_path(&home, root);
        let project = if project.as_os_str().is_empty() { ".".into() } else { project };
        let ids = all.iter().map(|bug| bug.id.clone()).collect();
        all.retain(|bug| bug.project.canonicalize().is_ok_and(|it| it == root));
        let name = root.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self { path, project, name, ids, known: all })
    }

    /// Gives the bug an id and its project, and writes it at once, so that an interruption loses nothing.
    pub fn add(&mut self, bug: Bug) -> Result<Bug> {
        let mut ids = (0..).map(|number| format!("{}/{number}", self.name));
        let id = ids.find(|id| !self.ids.contains(id)).expect("the numbers never end");
        self.ids.push(id.clone());
        let bug = Bug { id, project: self.project.clone(), ..bug };
        let what = || format!("cannot write {}", self.path.display());
        let line = serde_json::to_string(&bug).or_input(what)? + "\n";
        let mut file = File::options().append(true).create(true).open(self.path).or_input(what)?;
        append(&mut file, line.as_bytes()).or_environment(|| no_room(self.path)).map(|()| bug)
    }
}

fn no_room(path: &Path) -> String {
    format!("cannot write {}; make room, and the same command goes on", path.display())
}

/// Adds the whole line or, if that fails, none of it.
fn append(file: &mut File, line: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(line).and_then(|()| file.sync_data()).inspect_err(|_| _ = file.set_len(length))
}

/// Removes a last line that `plant` began and did not finish, as after a power cut. A task that
/// lacks only its line end gets one. Any other file is left as it is.
fn end_with_whole_line(path: &Path, note: &dyn Fn(String)) -> io::Result<()> {
    let start = format!(r#"{{"format":{},"task_id":""#, Bug::FORMAT);
    let is_ours = |line: &[u8]| line.iter().zip(start.bytes()).all(|(a, b)| *a == b);
    let text = path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    let (whole, last) = text.split_at(text.rfind_byte(b'\n').map_or(0, |at| at + 1));
    let parse = serde_json::from_slice::<IgnoredAny>;
    let is_json_lines = || whole.lines().all(|line| line.trim().is_empty() || parse(line).is_ok());
    if last.is_empty() || !is_ours(last) || !is_json_lines() {
        return Ok(());
    }
    let mut file = File::options().append(true).open(path)?;
    match parse(last) {
        Ok(_) => append(&mut file, b"\n"),
        Err(error) if error.is_eof() => {
            note(format!("the last line of {} was cut off, so it is dropped", path.display()));
            file.set_len(whole.len() as u64)
        }
        Err(_) => Ok(()),
    }
}
