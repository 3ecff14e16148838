//! Checks the small files of a download to find out whether the model could be run, before its
//! weights are fetched.

use std::path::{Path, PathBuf};

use super::budget::MemoryBudget;
use super::{Chat, Config, Gguf, Message, ModelOptions, ReplyStart, Template, read_chat};
use crate::error::Result;
use crate::hub::Preflight;

#[derive(Default)]
pub struct PreflightCheck {
    budget: MemoryBudget,
    /// The file that takes the place of the model's own template.
    template: Option<PathBuf>,
}

impl PreflightCheck {
    pub fn new(options: &ModelOptions, budget: MemoryBudget) -> Result<Self> {
        // The user's template is compiled first, so that a mistake in it is not reported as a fault
        // of the model.
        options.template.as_deref().map(Template::read).transpose()?;
        Ok(Self { budget, template: options.template.clone() })
    }

    /// Renders a one-turn conversation twice: without a reply prefix, as `generate` does, and with
    /// one, as `fix` does.
    fn try_chat(&self, chat: Result<Chat>) -> Result<(), String> {
        let chat = chat.and_then(|chat| chat.with_template(self.template.as_deref()));
        let chat = chat.map_err(|why| why.to_string())?;
        let question = [Message { role: "user", content: "What is wrong here?".into() }];
        ["", "It"].into_iter().try_for_each(|prefix| {
            let rendered = chat.open(&question, ReplyStart { prefix, ..ReplyStart::default() });
            rendered.map(drop).map_err(|why| why.to_string())
        })
    }
}

impl Preflight for PreflightCheck {
    fn config(&self, json: &serde_json::Value) -> Result<(), String> {
        self.budget.check_fit(&Config::from_json(json)?)
    }

    fn folder(&self, folder: &Path) -> Result<(), String> {
        self.try_chat(read_chat(folder))
    }

    fn gguf(&self, start: &Path) -> Result<(), String> {
        Gguf::preflight(start)?.map_or(Ok(()), |file| self.try_chat(file.chat()))
    }
}
