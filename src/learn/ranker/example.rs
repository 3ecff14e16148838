//! The input of a ranker: a function's syntax tree, its tokens, and the places where a token could
//! be swapped for another.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;

use crate::source::{AstNode, Edit, Slip, Syntax};

/// The number of rows in the embedding table. Words are hashed to rows, so no vocabulary has to be
/// stored.
pub const BUCKETS: usize = 8192;
/// Identifiers are numbered in order of first appearance, modulo this number.
const NAMES: usize = 32;

pub struct Example {
    pub code: String,
    pub ast: Vec<AstNode>,
    /// The indices of the tokens within `ast`.
    pub tokens: Vec<usize>,
    pub places: Vec<SwapPlace>,
    /// For each token, its neighbours in the attention graph, each with the kind of the edge. Only
    /// the graph encoder fills this in.
    pub edges: Vec<Vec<(usize, usize)>>,
}

/// A token that could be swapped, and the alternatives that could replace it.
pub struct SwapPlace {
    pub token: usize,
    pub slip: Slip,
    pub others: Vec<String>,
    /// If a mutation changed this token, the index in `others` of the original one.
    pub right: Option<usize>,
}

/// Hashes a feature to a row of the embedding table. `role` distinguishes kinds of feature that
/// have the same text.
pub fn bucket(role: u8, text: impl AsRef<[u8]>) -> usize {
    let mut crc = flate2::Crc::new();
    crc.update(&[role]);
    crc.update(text.as_ref());
    crc.sum() as usize % BUCKETS
}

impl Example {
    pub fn new(syntax: &Syntax, code: String) -> Self {
        let (ast, swaps) = syntax.dissect(&code);
        let tokens = Vec::from_iter((0..ast.len()).filter(|&at| ast[at].is_token));
        let place = |swaps: &[(Slip, Edit)]| {
            let (slip, Edit { span, replacement }) = &swaps[0];
            let token = tokens.binary_search_by_key(&span.start, |&at| ast[at].span.start).ok()?;
            let others =
                swaps.iter().map(|(_, it)| String::from_utf8_lossy(&it.replacement).into());
            // Skip deletions and the names `self` and `cls`. No swap restores those, so the
            // mutation would have no correct label.
            let is_one_way =
                replacement.is_empty() || ["self", "cls"].contains(&&code[span.clone()]);
            (!is_one_way).then(|| SwapPlace {
                token,
                slip: *slip,
                others: others.collect(),
                right: None,
            })
        };
        let places = swaps.chunk_by(|a, b| a.1.span == b.1.span).filter_map(place).collect();
        Self { code, ast, tokens, places, edges: Vec::new() }
    }

    pub fn span(&self, token: usize) -> Range<usize> {
        self.ast[self.tokens[token]].span.clone()
    }

    pub fn word(&self, token: usize) -> &str {
        &self.code[self.span(token)]
    }

    /// Returns a mutant with up to `count` swapped tokens. The mutant is parsed again, because the
    /// original tree would reveal the swaps. Returns `None` if one of the swaps cannot be reversed
    /// in the new tree.
    pub fn mutated(&self, syntax: &Syntax, count: usize, random: &mut Rng) -> Option<Self> {
        let mut left = Vec::from_iter(&self.places);
        let mut edits = Vec::new();
        while edits.len() < count && !left.is_empty() {
            // The kind of swap is drawn first, uniformly. Otherwise nearly all swaps would be of
            // variables.
            let mut slips = Vec::from_iter(left.iter().map(|it| it.slip));
            slips.sort();
            slips.dedup();
            let slip = random.choice(slips)?;
            let alike = Vec::from_iter((0..left.len()).filter(|&at| left[at].slip == slip));
            let place = left.swap_remove(random.choice(alike)?);
            let replacement = random.choice(&place.others)?.clone().into();
            edits.push(Edit { span: self.span(place.token), replacement });
        }
        edits.sort_by_key(|it| it.span.start);
        let code = String::from_utf8(Edit::apply(&edits, self.code.as_bytes())).ok()?;
        let mut mutated = Self::new(syntax, code);
        let mut shift = 0;
        for Edit { span, replacement } in edits {
            let start = span.start.checked_add_signed(shift)?;
            let at = mutated.places.iter().position(|it| mutated.span(it.token).start == start)?;
            let place = &mut mutated.places[at];
            place.right = Some(place.others.iter().position(|it| *it == self.code[span.clone()])?);
            shift += replacement.len() as isize - span.len() as isize;
        }
        Some(mutated)
    }

    /// Returns, for each token, the rows of the embedding table that are summed to embed it. They
    /// encode its syntax kind, its text, and whether it starts a line. An identifier also gets its
    /// first and last letters, its number within the function, and how often it occurs before and
    /// after this position.
    pub fn features(&self) -> Vec<Vec<usize>> {
        let mut names = HashMap::<&str, (usize, Vec<usize>)>::new();
        let kind = |token: usize| &self.ast[self.tokens[token]].kind;
        for token in (0..self.tokens.len()).filter(|&it| kind(it).ends_with("identifier")) {
            let number = names.len() % NAMES;
            names.entry(self.word(token)).or_insert((number, Vec::new())).1.push(token);
        }
        let features = |token: usize| {
            let word = self.word(token);
            let start = self.span(token).start;
            let mut rows = vec![bucket(b'k', kind(token)), bucket(b'w', word)];
            let gap = &self.code[token.checked_sub(1).map_or(0, |it| self.span(it).end)..start];
            rows.extend(gap.contains('\n').then(|| bucket(b'l', "")));
            if let Some((number, uses)) = names.get(word) {
                let before = uses.partition_point(|&it| it < token);
                let lower = word.to_lowercase();
                let stem = lower.trim_matches('_').as_bytes();
                let after = uses.len().saturating_sub(before + 1);
                let end = stem.len().min(3);
                rows.extend([bucket(b'^', &stem[..end]), bucket(b'$', &stem[stem.len() - end..])]);
                let counts = [(b'n', *number), (b'<', before.min(4)), (b'>', after.min(4))];
                rows.extend(counts.map(|(role, count)| bucket(role, [count as u8])));
            }
            rows
        };
        (0..self.tokens.len()).map(features).collect()
    }
}

/// Pairs each example with the index of its first token in the batch.
pub fn numbered(examples: &[Example]) -> impl Iterator<Item = (usize, &Example)> {
    examples.iter().scan(0, |next, it| Some((std::mem::replace(next, *next + it.tokens.len()), it)))
}
