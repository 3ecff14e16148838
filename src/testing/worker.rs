//! What one thread needs in order to run tests: a workspace and, for Python, a warm interpreter.

use crate::sandbox::ForkServer;
use crate::workspace::view::{Layer, Scratch, Workspace};

/// What one worker tests with.
pub struct Station {
    /// It runs in the workspace, so it must end first.
    pub interpreter: Option<Interpreter>,
    pub workspace: Workspace,
}

pub struct Interpreter {
    pub server: ForkServer,
    /// It stays mounted as long as the server lives, so it cannot be the workspace's own.
    pub layer: Option<Layer>,
    /// It holds the server's home, settings and bytecode.
    pub scratch: Scratch,
}
