//! What one thread needs in order to run tests: a workspace and, for Python, a warm interpreter.

use crate::sandbox::ForkServer;
use crate::workspace::view::{OverlayLayer, Scratch, Workspace};

/// The resources that one thread runs tests with.
pub struct Worker {
    /// The interpreter runs in the workspace, so it must be dropped first.
    pub interpreter: Option<Interpreter>,
    pub workspace: Workspace,
}

pub struct Interpreter {
    pub server: ForkServer,
    /// This layer stays mounted as long as the server lives, so it is separate from the workspace's
    /// own.
    pub layer: Option<OverlayLayer>,
    /// It holds the server's home, settings and bytecode.
    pub scratch: Scratch,
}
