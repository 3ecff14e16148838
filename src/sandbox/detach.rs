//! Starts this same binary as an unconfined background process that outlives the current command.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Starts the process with its stderr sent to `log`. It gets its own process group, so that Ctrl-C
/// in the terminal does not reach it. It inherits none of the caller's standard streams, so that a
/// pipe from the caller closes when the caller exits.
pub fn detach(arguments: &[OsString], log: File) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    command.process_group(0).spawn()
}
