//! Finds out from the small files of a download whether the model could be run, before its
//! weights are fetched.

use std::path::{Path, PathBuf};

use super::room::Room;
use super::{Chat, Config, Gguf, Message, ModelOptions, Start, Template, read_chat};
use crate::error::Result;
use crate::hub::Vet;

#[derive(Default)]
pub struct Vetting {
    room: Room,
    /// The file that takes the place of the model's own template.
    template: Option<PathBuf>,
}

impl Vetting {
    pub fn new(options: &ModelOptions, room: Room) -> Result<Self> {
        // A mistake in that file is the user's, and must not be blamed on the model.
        options.template.as_deref().map(Template::read).transpose()?;
        Ok(Self { room, template: options.template.clone() })
    }

    /// Renders one turn, as `generate` would and as `fix` would with a reply that it has begun.
    fn try_chat(&self, chat: Result<Chat>) -> Result<(), String> {
        let chat = chat.and_then(|chat| chat.with_template(self.template.as_deref()));
        let chat = chat.map_err(|why| why.to_string())?;
        let question = [Message { role: "user", content: "What is wrong here?".into() }];
        ["", "It"].into_iter().try_for_each(|prefix| {
            let rendered = chat.open(&question, Start { prefix, ..Start::default() });
            rendered.map(drop).map_err(|why| why.to_string())
        })
    }
}

impl Vet for Vetting {
    fn config(&self, json: &serde_json::Value) -> Result<(), String> {
        self.room.check_fit(&Config::from_json(json)?)
    }

    fn folder(&self, folder: &Path) -> Result<(), String> {
        self.try_chat(read_chat(folder))
    }

    fn gguf(&self, start: &Path) -> Result<(), String> {
        Gguf::vet(start)?.map_or(Ok(()), |file| self.try_chat(file.chat()))
    }
}
