//! Kernels, the decoder, tokenizers and model files.

mod bundles;
pub mod chat;
pub mod conversations;
#[cfg(feature = "hub")]
mod downloads;
mod families;
mod fanformer;
mod files;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
pub mod infill;
mod logits;
mod products;
mod smollm2;
mod templates;
pub mod tiny;
