//! Text to ids and back, without the traps that ruin code.
//!
//! Text is plain unless said otherwise: a `</s>` in a source file stays four characters. To ask
//! for a control token, a caller passes its text through [`Tokenizer::arm`], which swaps in an
//! alias that no outside text can hold. The library still sees the prompt whole, so it splits and
//! spaces it exactly as transformers does.

use std::collections::HashMap;
use std::ops::Range;

use regex::{Captures, Regex};
use tokenizers::{AddedToken, DecoderWrapper};

use crate::error::{Blame, Result};

/// A character that merges with nothing, to stand before text that continues other text.
const ANCHOR: &str = "\u{1}";

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    ends: Vec<u32>,
    /// Matches any control token.
    control: Regex,
    /// Part of every alias, and different in every process.
    secret: String,
    /// The true id for each alias's id.
    aliases: HashMap<u32, u32>,
    /// Where the tokenizer puts a space before a text, the ids of [`ANCHOR`]; otherwise empty.
    anchor: Vec<u32>,
    /// Added tokens that are not ASCII. A byte-level decoder would take their letters for bytes.
    literals: HashMap<u32, String>,
}

impl Tokenizer {
    /// `ends` are the ids that end a reply.
    pub fn new(mut inner: tokenizers::Tokenizer, ends: Vec<u32>) -> tokenizers::Result<Self> {
        inner.with_truncation(None)?.with_padding(None);
        let mut added = inner.get_added_tokens_decoder();
        let is_literal = |token: &AddedToken| !token.special && !token.content.is_ascii();
        let literals = added.iter().filter(|(id, token)| is_literal(token) && !ends.contains(id));
        let mut literals: HashMap<_, _> =
            literals.map(|(&id, token)| (id, token.content.clone())).collect();
        added.retain(|id, token| token.special || ends.contains(id));
        inner.add_special_tokens(added.values().map(|token| token.clone().special(true)))?;
        inner.set_encode_special_tokens(true);

        let secret = format!("\u{fdd0}{:016x}", fastrand::u64(..));
        let alias = |token: &AddedToken| alias(&secret, &token.content);
        inner.add_tokens(added.values().map(|token| AddedToken {
            content: alias(token),
            normalized: false,
            special: false,
            ..token.clone()
        }))?;
        let aliases =
            added.iter().filter_map(|(&id, token)| Some((inner.token_to_id(&alias(token))?, id)));
        let aliases = aliases.collect();

        let mut names: Vec<_> = added.values().map(|token| regex::escape(&token.content)).collect();
        names.sort_by_key(|name| std::cmp::Reverse(name.len()));
        names.push(r"[^\s\S]".into());
        let control = Regex::new(&names.join("|"))?;

        let adds_space = inner.encode("a", false)?.get_tokens() != ["a"];
        let anchor =
            if adds_space { inner.encode(ANCHOR, false)?.get_ids().to_vec() } else { vec![] };
        if !matches!(inner.get_decoder(), Some(DecoderWrapper::ByteLevel(_))) {
            literals.clear();
        }
        Ok(Self { inner, ends, control, secret, aliases, anchor, literals })
    }

    pub fn is_end(&self, id: u32) -> bool {
        self.ends.contains(&id)
    }

    /// Marks the control tokens in `text` so that a later [`arm`](Self::arm) passes over them.
    pub fn escape_controls(&self, text: &str) -> String {
        let split = |found: &Captures| {
            let (first, rest) = found[0].split_at(found[0].ceil_char_boundary(1));
            format!("{first}{}!{rest}", self.secret)
        };
        self.control.replace_all(text, split).into_owned()
    }

    /// Makes the unshielded control tokens in `text` encode as themselves.
    pub fn enable_controls(&self, text: &str) -> String {
        let enabled =
            self.control.replace_all(text, |found: &Captures| alias(&self.secret, &found[0]));
        enabled.replace(&format!("{}!", self.secret), "")
    }

    /// A string that no template or outside text holds, and that encoding must not see.
    pub fn marker(&self, name: &str) -> String {
        format!("{}{name}", self.secret)
    }

    /// Encodes the start of a sequence, with the tokens that the tokenizer adds if `framed`.
    pub fn encode(&self, text: &str, framed: bool) -> Result<Vec<u32>> {
        let encoding =
            self.inner.encode_fast(text, framed).or_input(|| "cannot tokenize the prompt")?;
        Ok(encoding.get_ids().iter().map(|id| *self.aliases.get(id).unwrap_or(id)).collect())
    }

    /// The ids of some plain text, each with the bytes that it stands for.
    pub fn encode_with_spans(&self, text: &str) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let encoding = self.inner.encode(text, false).or_input(|| "cannot tokenize the code")?;
        let spans = encoding.get_offsets().iter().map(|&(start, end)| start..end);
        Ok((encoding.get_ids().into(), spans.collect()))
    }

    /// Encodes text that follows other ids, so with no space put before it.
    pub fn encode_continuation(&self, text: &str) -> Result<Vec<u32>> {
        if self.anchor.is_empty() {
            return self.encode(text, false);
        }
        let ids = self.encode(&format!("{ANCHOR}{text}"), false)?;
        Ok(ids.strip_prefix(&self.anchor[..]).unwrap_or(&ids).to_vec())
    }

    /// Decodes ids that follow other ids, so with any leading space kept. Control tokens are left out.
    pub fn decode_continuation(&self, ids: &[u32]) -> String {
        let runs = ids.split_inclusive(|id| self.literals.contains_key(id));
        runs.map(|run| match run.split_last() {
            Some((last, before)) if let Some(literal) = self.literals.get(last) => {
                self.decode(before) + literal
            }
            _ => self.decode(run),
        })
        .collect()
    }

    fn decode(&self, ids: &[u32]) -> String {
        // A model may have more logits than tokens, and the aliases took some of those ids.
        let real = ids.iter().filter(|id| !self.aliases.contains_key(id));
        let ids: Vec<u32> = self.anchor.iter().chain(real).copied().collect();
        let text = self.inner.decode(&ids, true).unwrap_or_default();
        match text.split_once(ANCHOR) {
            Some((_, rest)) if !self.anchor.is_empty() => rest.to_owned(),
            _ => text,
        }
    }
}

/// In hex, so that the token's own text is not there to be found.
fn alias(secret: &str, token: &str) -> String {
    let hex: String = token.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("{secret}:{hex};")
}
