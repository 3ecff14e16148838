//! Packs a prompt and its replies into one prefix tree of rows, so that a shared prefix is computed
//! once, as it is in the engine. The saving is large, because replies that repair the same code
//! have most of their tokens in common.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::learn::attention::Links;

#[derive(Default)]
pub struct PackedBatch {
    pub ids: Vec<u32>,
    pub positions: Vec<u32>,
    /// For each row, the row of the preceding token.
    parents: Vec<Option<usize>>,
    /// For each token of each reply, in order, the row that predicts it. `targets` has the ids of
    /// those tokens.
    pub predictors: Vec<u32>,
    pub targets: Vec<u32>,
    /// The range of each reply within `predictors` and `targets`.
    pub replies: Vec<Range<usize>>,
}

impl PackedBatch {
    /// Packs the sequences. The prompt and every reply must have at least one token.
    pub fn new(prompt: &[u32], replies: &[Vec<u32>]) -> Self {
        let mut pack = Self::default();
        let mut rows = HashMap::new();
        for reply in replies {
            let mut last = None;
            // A reply's last token predicts nothing, so it has no row.
            for (position, &id) in prompt.iter().chain(&reply[..reply.len() - 1]).enumerate() {
                let row = *rows.entry((last, id)).or_insert_with(|| {
                    pack.ids.push(id);
                    pack.positions.push(position as u32);
                    pack.parents.push(last);
                    pack.ids.len() - 1
                });
                pack.predictors.extend((position + 1 >= prompt.len()).then_some(row as u32));
                last = Some(row);
            }
            pack.replies.push(pack.targets.len()..pack.targets.len() + reply.len());
            pack.targets.extend(reply);
        }
        pack
    }

    pub(super) fn links(&self) -> Arc<Links> {
        let path = |row| std::iter::successors(Some(row), |&it| self.parents[it]);
        Links::new((0..self.ids.len()).map(|row| path(row).map(|key| (key, 0))))
    }
}
