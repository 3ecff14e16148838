//! A linear layer with an optional LoRA adapter, which is applied as two extra products and is not
//! merged into the weights.

use crate::error::Result;
use crate::model::weights::LowRank;
use crate::ops::{Backend, Stored};

/// An adapter's rank is padded to a multiple of this, because every matrix kernel accepts such an
/// inner dimension.
const DEPTH: usize = 32;

pub struct Linear<B: Backend> {
    matrix: B::Matrix,
    lora: Option<Lora<B>>,
}

struct Lora<B: Backend> {
    down: B::Matrix,
    up: B::Matrix,
    /// The index of this adapter's buffers in [`LoraBuffers`].
    rows: usize,
}

/// Scratch buffers for the two products of adapters. All adapters with the same two widths share
/// one pair.
pub struct LoraBuffers<B: Backend>(Vec<([usize; 2], [B::Rows; 2])>);

impl<B: Backend> Default for LoraBuffers<B> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A weight matrix and its adapter, which supply some of the outputs of a fused linear layer.
pub struct Slice {
    pub weights: Stored,
    pub low_rank: Option<LowRank>,
}

impl Slice {
    /// Returns a slice with only the given output rows, in the given order.
    pub fn select(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let chosen =
            |it: &LowRank| LowRank { down: it.down.clone(), up: it.up.select(rows.clone()) };
        Self { low_rank: self.low_rank.as_ref().map(chosen), weights: self.weights.select(rows) }
    }
}

impl<B: Backend> Linear<B> {
    pub fn new(
        backend: &mut B,
        lora_buffers: &mut LoraBuffers<B>,
        slices: Vec<Slice>,
    ) -> Result<Self> {
        let mut lora = None;
        if let Some(LowRank { down, up }) = joined(&slices)? {
            let widths = [down.rows, up.rows];
            if lora_buffers.0.iter().all(|(known, _)| *known != widths) {
                lora_buffers.0.push((widths, [backend.rows(down.rows)?, backend.rows(up.rows)?]));
            }
            let rows = lora_buffers.0.iter().take_while(|(known, _)| *known != widths).count();
            lora = Some(Lora {
                down: backend.matrix(vec![down])?,
                up: backend.matrix(vec![up])?,
                rows,
            });
        }
        Ok(Self {
            matrix: backend.matrix(slices.into_iter().map(|it| it.weights).collect())?,
            lora,
        })
    }

    pub fn project(
        &self,
        ops: &mut B,
        lora_buffers: &mut LoraBuffers<B>,
        input: &B::Rows,
        out: &mut B::Rows,
    ) -> Result<()> {
        ops.project(&self.matrix, input, out)?;
        let Some(Lora { down, up, rows }) = &self.lora else { return Ok(()) };
        let (_, [narrow, wide]) = &mut lora_buffers.0[*rows];
        ops.project(down, input, narrow)?;
        ops.project(up, narrow, wide)?;
        ops.add(wide, out)
    }
}

/// Combines the adapters of fused slices into one, by stacking their `down` matrices and arranging
/// their `up` matrices as a block diagonal.
fn joined(slices: &[Slice]) -> Result<Option<LowRank>> {
    let rank: usize = slices.iter().flat_map(|it| &it.low_rank).map(|it| it.down.rows).sum();
    if rank == 0 {
        return Ok(None);
    }
    let rank = rank.next_multiple_of(DEPTH);
    let inputs = slices[0].weights.columns;
    let mut downs = Vec::new();
    let mut ups = Vec::new();
    for Slice { weights, low_rank } in slices {
        let first_row = ups.len();
        let first_column = downs.len() / inputs;
        ups.resize(first_row + weights.rows * rank, 0.0);
        let Some(LowRank { down, up }) = low_rank else { continue };
        downs.extend(down.to_f32(0..down.rows)?);
        for (row, own) in
            ups[first_row..].chunks_mut(rank).zip(up.to_f32(0..up.rows)?.chunks(up.columns))
        {
            row[first_column..][..own.len()].copy_from_slice(own);
        }
    }
    downs.resize(rank * inputs, 0.0);
    Ok(Some(LowRank { down: Stored::from_f32(&downs, inputs), up: Stored::from_f32(&ups, rank) }))
}
