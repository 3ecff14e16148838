//! Converts between text and token ids, in a way that is safe for source code.
//!
//! By default all text is plain, so a `</s>` in a source file is encoded as four characters and not
//! as a control token. To get control tokens, a caller passes its text through
//! [`Tokenizer::enable_controls`], which replaces each one with a secret alias that outside text
//! cannot contain. The `tokenizers` library still sees the whole prompt at once, so it splits the
//! text and handles spaces exactly as it does under transformers.

use std::collections::HashMap;
use std::ops::Range;

use regex::{Captures, Regex};
use serde_json::{Value, json};
use tokenizers::{AddedToken, Decoder, DecoderWrapper};

use super::infill::InfillTokens;
use crate::error::{Blame, Error, Result};

/// A character that merges with no other. It is put before a continuation, so that the tokenizer
/// does not treat that text as the start of a sequence and add a space.
const ANCHOR: &str = "\u{1}";

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    ends: Vec<u32>,
    pub infill: Option<InfillTokens>,
    /// Matches any control token.
    control: Regex,
    /// A random string that is part of every alias, so that no outside text can contain one.
    secret: String,
    /// Maps the id of each alias to the id of the real control token.
    aliases: HashMap<u32, u32>,
    /// The ids of [`ANCHOR`] if this tokenizer adds a space before a text, and otherwise empty.
    anchor: Vec<u32>,
    /// The text of added tokens that are not ASCII. They bypass the decoder, because a byte-level
    /// decoder would misread their characters as encoded bytes.
    literals: HashMap<u32, String>,
}

impl Tokenizer {
    /// `ends` are the ids that end a reply.
    pub fn new(mut inner: tokenizers::Tokenizer, ends: Vec<u32>) -> tokenizers::Result<Self> {
        inner.with_truncation(None)?.with_padding(None);
        let mut added = inner.get_added_tokens_decoder();
        // Some tokenizers do not mark their infilling tokens as special.
        let infill = InfillTokens::of(&inner);
        let is_control = |id: u32, token: &AddedToken| {
            token.special || ends.contains(&id) || infill.as_ref().is_some_and(|it| it.contains(id))
        };
        let literals = added
            .iter()
            .filter(|(id, token)| !is_control(**id, token) && !token.content.is_ascii());
        let mut literals: HashMap<_, _> =
            literals.map(|(&id, token)| (id, token.content.clone())).collect();
        added.retain(|id, token| is_control(*id, token));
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
        Ok(Self { inner, ends, infill, control, secret, aliases, anchor, literals })
    }

    pub fn is_end(&self, id: u32) -> bool {
        self.ends.contains(&id)
    }

    /// Escapes the control tokens in `text`, so that a later
    /// [`enable_controls`](Self::enable_controls) leaves them as plain text.
    pub fn escape_controls(&self, text: &str) -> String {
        let split = |found: &Captures| {
            let (first, rest) = found[0].split_at(found[0].ceil_char_boundary(1));
            format!("{first}{}!{rest}", self.secret)
        };
        self.control.replace_all(text, split).into_owned()
    }

    /// Rewrites `text` so that its unescaped control tokens are encoded as control tokens.
    pub fn enable_controls(&self, text: &str) -> String {
        let enabled =
            self.control.replace_all(text, |found: &Captures| alias(&self.secret, &found[0]));
        enabled.replace(&format!("{}!", self.secret), "")
    }

    /// Returns a placeholder that cannot occur in a template or in outside text. It must be removed
    /// before the text is encoded.
    pub fn marker(&self, name: &str) -> String {
        format!("{}{name}", self.secret)
    }

    /// Encodes the start of a sequence. If `framed` is set, the tokenizer adds its usual special
    /// tokens, such as BOS.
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

    /// Encodes text that follows other tokens, without adding a space before it.
    pub fn encode_continuation(&self, text: &str) -> Result<Vec<u32>> {
        if self.anchor.is_empty() {
            return self.encode(text, false);
        }
        let ids = self.encode(&format!("{ANCHOR}{text}"), false)?;
        Ok(ids.strip_prefix(&self.anchor[..]).unwrap_or(&ids).to_vec())
    }

    /// Encodes the prompt that asks for the text between `prefix` and `suffix`.
    pub fn encode_infill(&self, prefix: &str, suffix: &str) -> Result<Vec<u32>> {
        let [first, second, third] =
            self.infill.as_ref().map(|it| it.markers).ok_or_else(|| {
                Error::Input(
                    "this model has no tokens for infilling; choose another --model".into(),
                )
            })?;
        let (prefix, suffix) = (self.encode(prefix, false)?, self.encode_continuation(suffix)?);
        Ok([self.encode("", true)?, vec![first], prefix, vec![second], suffix, vec![third]]
            .concat())
    }

    /// Decodes ids that follow other tokens, keeping any leading space. Control tokens are omitted.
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

    /// Returns the bytes that each of `ids` stands for, which may be part of a character. A control
    /// token has none, and nor has an id that is outside the vocabulary.
    pub fn token_bytes(&self, ids: Range<u32>) -> Vec<Vec<u8>> {
        let decoded = self.inner.get_decoder().and_then(|it| it.decode(vec!["aĠa".into()]).ok());
        let alphabet = (decoded.as_deref() == Some("a a")).then(byte_level_alphabet);
        let bytes = |id: u32| {
            let token = self.inner.id_to_token(id).filter(|_| !self.aliases.contains_key(&id))?;
            if self.is_end(id) || self.inner.get_added_vocabulary().is_special_token(&token) {
                return None;
            }
            Some(match &alphabet {
                _ if self.literals.contains_key(&id) => token.into_bytes(),
                Some(alphabet) => {
                    let bytes = token.chars().map(|it| alphabet.get(&it).copied());
                    bytes.collect::<Option<_>>().unwrap_or_else(|| token.into_bytes())
                }
                None => sentencepiece_bytes(&token),
            })
        };
        ids.map(|id| bytes(id).unwrap_or_default()).collect()
    }

    fn decode(&self, ids: &[u32]) -> String {
        // A model may have more logits than real tokens, so it can sample an id that was given to
        // an alias. Those ids are dropped.
        let real = ids.iter().filter(|id| !self.aliases.contains_key(id));
        let ids: Vec<u32> = self.anchor.iter().chain(real).copied().collect();
        let text = self.inner.decode(&ids, true).unwrap_or_default();
        match text.split_once(ANCHOR) {
            Some((_, rest)) if !self.anchor.is_empty() => rest.to_owned(),
            _ => text,
        }
    }
}

/// Returns the post-processor, as `tokenizer.json` would have it, that starts a text with the token `id`.
pub(super) fn bos_processor(id: u32) -> Value {
    let single = json!([
        { "SpecialToken": { "id": "bos", "type_id": 0 } },
        { "Sequence": { "id": "A", "type_id": 0 } },
    ]);
    json!({
        "type": "TemplateProcessing", "single": single, "pair": single,
        "special_tokens": { "bos": { "id": "bos", "ids": [id], "tokens": ["bos"] } },
    })
}

/// Maps the characters that byte-level BPE writes its tokens in to their bytes. A printable byte
/// stands for itself, and the others are numbered from U+0100.
fn byte_level_alphabet() -> HashMap<char, u8> {
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..));
    let printable = printable.into_iter().map(|byte| (char::from(byte), byte));
    printable.chain(('\u{100}'..).zip(others)).collect()
}

/// SentencePiece writes a space as `▁`, and a single byte in the form `<0x0A>`.
fn sentencepiece_bytes(token: &str) -> Vec<u8> {
    let digits = token.strip_prefix("<0x").and_then(|it| it.strip_suffix('>'));
    let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
    byte.map_or_else(|| token.replace('▁', " ").into_bytes(), |byte| vec![byte])
}

/// Returns the alias of a control token. The token is written in hex, so that searching for its
/// text does not find the alias.
fn alias(secret: &str, token: &str) -> String {
    let hex: String = token.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("{secret}:{hex};")
}
