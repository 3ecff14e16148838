//! Runs the searches of many problems at once. Their requests share the model's batch, and their
//! candidates share a pool of threads that run tests. A `fix` is a run with one problem.

mod driver;
mod footprint;
mod paths;
mod single;
mod testers;
mod writer;

pub use driver::{Event, RunContext, SearchJob, drive};
pub use paths::relative_path;
pub use single::{Findings, repair_one};
pub use writer::RunWriter;

use crate::record::Settings;
use crate::search::{ConversationMode, Method, Prompts};

/// Returns the settings that a run file records for a method and its prompts.
pub fn method_settings(method: &Method, prompts: &Prompts) -> Settings {
    let mut settings: Settings =
        serde_json::from_value(serde_json::json!(method)).expect("a method is an object");
    settings.insert("prompts".into(), prompts.digest(method.strategy).into());
    if method.conversation != ConversationMode::Off {
        settings.insert("conversation-prompts".into(), prompts.conversation_digest().into());
    }
    settings
}
