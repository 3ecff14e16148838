//! Where models and tokens are kept. The variables mean what they do to Python's `huggingface_hub`.

use std::path::PathBuf;

/// `$XDG_CACHE_HOME`, or `~/.cache` on every system.
pub fn cache_home() -> PathBuf {
    variable("XDG_CACHE_HOME").unwrap_or_else(|| home().join(".cache"))
}

/// Where bundles are unpacked. It is no cache: in an air gap, nothing could fill it again.
pub fn unpacked_home() -> PathBuf {
    variable("XDG_DATA_HOME").unwrap_or_else(|| home().join(".local/share")).join("restitch/models")
}

/// The Hub's cache.
pub(super) fn cache() -> PathBuf {
    let named = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    named.unwrap_or_else(|| hf_home().join("hub"))
}

#[cfg(feature = "hub")]
pub(super) fn token_file() -> PathBuf {
    variable("HF_TOKEN_PATH").unwrap_or_else(|| hf_home().join("token"))
}

fn hf_home() -> PathBuf {
    variable("HF_HOME").unwrap_or_else(|| cache_home().join("huggingface"))
}

fn home() -> PathBuf {
    dirs::home_dir().unwrap_or_default()
}

/// No shell has expanded the `~` of a variable that a Dockerfile or a service file sets.
fn variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").map_or(path.clone(), |rest| home().join(rest)))
}
