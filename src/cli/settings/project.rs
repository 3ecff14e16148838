//! What a project's `restitch.toml` may set. The file comes with a clone, so a stranger may have
//! written it. It can tighten the user's limits, and can never loosen them.

use std::ffi::OsStr;
use std::path::Path;

use bytesize::ByteSize;
use clap::builder::{FalseyValueParser, TypedValueParser};

use super::links;
use crate::cli::sandbox_args::duration;

/// The condition on which a project may set a key.
#[derive(Clone, Copy)]
pub enum Rule {
    /// Any value is allowed.
    Free,
    /// The value may not be higher than the user's or, if the user has none, than the ceiling.
    AtMost { amount: fn(&str) -> Option<f64>, ceiling: Option<&'static str> },
    /// The switch may not be turned off if the user has turned it on.
    StaysOn,
    /// The value may not differ from the user's, if the user has one.
    NoReplacing,
    /// The value is a name, or a path that starts at the project.
    NameOrPath,
    /// The value is a preset, or a folder inside the project.
    Prompts,
}

impl Rule {
    /// The error says why a project may not set the key at all. That holds for every key that is
    /// not listed, so a new flag is closed to projects until someone has thought about it.
    pub fn of(key: &str) -> Result<Self, &'static str> {
        let at_most = |amount, ceiling| Self::AtMost { amount, ceiling };
        Ok(match key {
            "candidates" | "device" | "isa" | "kv-bits" | "max-tokens" | "quant" | "seed"
            | "conversation" | "strategy" | "temperature" | "think" | "top-p" | "verbose"
            | "whole-budget" => Self::Free,
            "budget" => at_most(count, Some("32000")),
            "jobs" => at_most(count, Some("8")),
            "kv-memory" => at_most(bytes, Some("4GiB")),
            "max-output" => at_most(bytes, Some("16MiB")),
            "memory" => at_most(bytes, Some("8GiB")),
            "threads" => at_most(count, None),
            "time-limit" => at_most(seconds, None),
            "timeout" => at_most(seconds, Some("10m")),
            "offline" => Self::StaysOn,
            "check" => Self::NoReplacing,
            "adapter" | "model" | "ranker" => Self::NameOrPath,
            "prompts" => Self::Prompts,
            "server" => return Err("would send your code elsewhere"),
            "allow-network" | "allow-read" | "env" | "no-sandbox" | "sandbox-command"
            | "work-dir" => return Err("loosens the sandbox"),
            _ => return Err("changes a setting that is yours alone"),
        })
    }

    /// The value to use for a project's `value`, where `users` is that of the user's own file. The
    /// error says what is wrong with it.
    pub fn admit(self, value: &str, users: Option<&str>, project: &Path) -> Result<String, String> {
        match (self, users) {
            (Self::AtMost { amount, ceiling }, _) => match users.or(ceiling) {
                Some(most) if amount(value).is_none() || amount(value) > amount(most) => {
                    let whose = if users.is_some() { "your own" } else { "the ceiling of" };
                    Err(format!("raises the limit to {value}, past {whose} {most}"))
                }
                _ => Ok(value.into()),
            },
            (Self::StaysOn, Some(users)) if is_on(users) && !is_on(value) => {
                Err("turns off what your own settings turn on".into())
            }
            (Self::NoReplacing, Some(users)) if users != value => {
                Err("replaces the one in your own settings".into())
            }
            (Self::NameOrPath, _) => {
                let within = project.join(value);
                let path = if within.exists() { &within } else { Path::new(value) };
                stays_inside(path, project).map(|()| path.to_string_lossy().into())
            }
            (Self::Prompts, _) if !crate::search::Prompts::is_preset(value) => {
                let folder = project.join(value);
                stays_inside(&folder, project)?;
                match folder.canonicalize() {
                    Ok(real) if real.starts_with(project) => Ok(folder.to_string_lossy().into()),
                    _ => Err(format!("names {value}, where the project has no folder of its own")),
                }
            }
            _ => Ok(value.into()),
        }
    }
}

fn stays_inside(path: &Path, project: &Path) -> Result<(), String> {
    links::leading_out(path, project).map_or(Ok(()), |link| Err(format!("uses {link}")))
}

fn count(text: &str) -> Option<f64> {
    text.parse().ok()
}

fn bytes(text: &str) -> Option<f64> {
    text.parse::<ByteSize>().ok().map(|size| size.as_u64() as f64)
}

fn seconds(text: &str) -> Option<f64> {
    duration(text).ok().map(|time| time.as_secs_f64())
}

fn is_on(text: &str) -> bool {
    let parsed = FalseyValueParser::new().parse_ref(&Default::default(), None, OsStr::new(text));
    parsed.unwrap_or(false)
}
