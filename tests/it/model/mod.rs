//! Kernels, the decoder, tokenizers and model files.

mod chat;
mod files;
mod gguf;
mod logits;
mod products;
mod smollm2;
pub mod tiny;
