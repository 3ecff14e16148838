//! SHA-256, as text.

use serde::Serialize;
use sha2::{Digest, Sha256};

pub fn hex(hash: impl Digest) -> String {
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Sixteen digits that tell values apart, short enough for a name or a message.
pub fn of_json(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("our own types are JSON");
    hex(Sha256::new().chain_update(json))[..16].into()
}
