//! The control tokens with which each family of models was trained to fill a hole in a file.

/// Each family's markers, and the other tokens that may end its answer. The markers stand before the
/// prefix, before the suffix and before the answer.
const FAMILIES: [([&str; 3], &[&str]); 4] = [
    // CodeLlama.
    (["▁<PRE>", "▁<SUF>", "▁<MID>"], &["▁<EOT>"]),
    // Qwen.
    (
        ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
        &["<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>"],
    ),
    // Granite and StarCoder.
    (["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], &["<fim_pad>", "<|endoftext|>"]),
    // DeepSeek-Coder.
    (["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"], &["<｜end▁of▁sentence｜>"]),
];

pub struct InfillTokens {
    pub markers: [u32; 3],
    ends: Vec<u32>,
}

impl InfillTokens {
    /// Returns `None` unless the tokenizer has all the markers of some family.
    pub fn of(tokenizer: &tokenizers::Tokenizer) -> Option<Self> {
        FAMILIES.iter().find_map(|(markers, ends)| {
            let [prefix, suffix, answer] = markers.map(|it| tokenizer.token_to_id(it));
            let ends = ends.iter().filter_map(|it| tokenizer.token_to_id(it)).collect();
            Some(Self { markers: [prefix?, suffix?, answer?], ends })
        })
    }

    /// Whether `id` is one of these tokens. Any of them ends an answer.
    pub fn contains(&self, id: u32) -> bool {
        self.markers.contains(&id) || self.ends.contains(&id)
    }
}
