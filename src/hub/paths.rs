//! The folders where models and access tokens are stored. The environment variables have the same
//! meanings as in Python's `huggingface_hub`.

use std::path::PathBuf;

/// `$XDG_CACHE_HOME`, or `~/.cache` on every system.
pub fn cache_home() -> PathBuf {
    variable("XDG_CACHE_HOME").unwrap_or_else(|| home().join(".cache"))
}

/// Returns the folder that bundles are unpacked into. It is a data folder and not a cache, because
/// a machine with no network could not fetch the models again.
pub fn unpacked_home() -> PathBuf {
    variable("XDG_DATA_HOME").unwrap_or_else(|| home().join(".local/share")).join("restitch/models")
}

/// The Hub's cache.
pub(super) fn cache() -> PathBuf {
    let named = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    named.unwrap_or_else(|| hf_home().join("hub"))
}

/// The user's access token. `hf-hub` looks in the same places, but it expands no `~`.
#[cfg(feature = "hub")]
pub(super) fn token() -> Option<String> {
    let file = variable("HF_TOKEN_PATH").unwrap_or_else(|| hf_home().join("token"));
    let found = [std::env::var("HF_TOKEN").ok(), std::fs::read_to_string(file).ok()];
    found.into_iter().flatten().map(|it| it.trim().to_owned()).find(|it| !it.is_empty())
}

/// Whether one of the Hub's switches, such as `HF_HUB_OFFLINE`, is on.
pub fn is_switched_on(name: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&&*std::env::var(name).unwrap_or_default().to_lowercase())
}

fn hf_home() -> PathBuf {
    variable("HF_HOME").unwrap_or_else(|| cache_home().join("huggingface"))
}

fn home() -> PathBuf {
    dirs::home_dir().unwrap_or_default()
}

/// Reads a path from an environment variable and expands a leading `~`, which no shell has done if
/// a Dockerfile or a service file set the variable.
fn variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").map_or(path.clone(), |rest| home().join(rest)))
}
