//! Starts this same binary in the background, unconfined, to outlive the command that wants it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// It gets a process group of its own, so that Ctrl-C in the terminal does not reach it, and none of
/// the caller's streams, so that a pipe from the caller ends when the caller does.
pub fn detach(arguments: &[OsString], log: File) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    command.process_group(0).spawn()
}
