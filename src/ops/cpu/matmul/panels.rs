//! A matrix as panels of sixteen outputs, each a line of [`Block`]s, and the loop that drives them.
//!
//! A thread walks a panel front to back, so weights stream from memory in order, once. Each block
//! meets every row while it is in the first-level cache.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use memmap2::MmapMut;
use rayon::prelude::*;

use super::Product;
use super::blocks::{ABREAST, Block};
use super::inputs::Input;
use crate::error::{Blame, Result};
use crate::ops::Stored;
use crate::ops::cpu::memory::huge_pages;
use crate::ops::cpu::rows::{Rows, Strip};
use crate::ops::cpu::simd::{Dot, LANES, prefetch};

/// Panels that one task takes. Tasks are small so that a core lost to a test run delays little.
const PANELS_A_TASK: usize = 3 * ABREAST;

pub struct Panels<S, B> {
    simd: S,
    /// `[matrix][panel][block]`; lanes past a matrix's last output are zero.
    memory: MmapMut,
    blocks_a_panel: usize,
    outputs: usize,
    format: PhantomData<B>,
}

impl<S: Dot, B: Block> Panels<S, B> {
    pub fn new(simd: S, stored: &Stored, count: usize) -> Result<Self> {
        let outputs = stored.rows / count;
        let panels = outputs.div_ceil(LANES);
        let blocks_a_panel = stored.columns / B::Input::WIDTH;
        let panel_bytes = blocks_a_panel * size_of::<B>();
        let bytes = count * panels * panel_bytes;
        let mut memory = huge_pages(bytes).or_environment(
            || "not enough memory for the weights; choose a smaller --quant or --model",
        )?;
        memory[..bytes].par_chunks_mut(panel_bytes).enumerate().for_each(|(panel, bytes)| {
            let blocks: &mut [B] = bytemuck::cast_slice_mut(bytes);
            let (matrix, first) = (panel / panels, panel % panels * LANES);
            for lane in 0..LANES.min(outputs - first) {
                let row = stored.row(matrix * outputs + first + lane);
                for (block, bytes) in blocks.iter_mut().zip(row.chunks(row.len() / blocks_a_panel))
                {
                    block.set(lane, bytes);
                }
            }
        });
        Ok(Self { simd, memory, blocks_a_panel, outputs, format: PhantomData })
    }

    fn panels(&self, first: usize, count: usize) -> &[B] {
        let bytes = self.blocks_a_panel * size_of::<B>();
        bytemuck::cast_slice(&self.memory[first * bytes..][..count * bytes])
    }

    /// Returns `[block][row]`: the order in which a panel reads them.
    fn prepare(&self, input: &Rows) -> Vec<B::Input> {
        let (rows, width) = (input.len(), B::Input::WIDTH);
        let mut prepared = vec![B::Input::zeroed(); self.blocks_a_panel * rows];
        let blocks = prepared.par_chunks_mut(rows).enumerate();
        blocks.with_min_len(Rows::GRAIN.div_ceil(rows * width)).for_each(|(block, prepared)| {
            self.simd.enter(
                #[inline(always)]
                || {
                    for (prepared, row) in prepared.iter_mut().zip(input.iter()) {
                        let values = &row[block * width..][..width];
                        // The processor cannot foresee the leap to a later row.
                        for line in values.chunks(16) {
                            prefetch(line.as_ptr().wrapping_add(2 * row.len()).cast());
                        }
                        *prepared = Input::new(self.simd, values);
                    }
                },
            );
        });
        prepared
    }
}

impl<S: Dot, B: Block> Product for Panels<S, B> {
    fn outputs(&self) -> usize {
        self.outputs
    }

    fn multiply(&self, index: usize, input: &Rows, out: Strip<'_>) -> Result<()> {
        let (inputs, start) = (self.prepare(input), index * self.outputs.div_ceil(LANES));
        out.par_split(PANELS_A_TASK * LANES).enumerate().for_each(|(task, mut out)| {
            let (rows, count) = (input.len(), out.width().div_ceil(LANES));
            let panels = self.panels(start + task * PANELS_A_TASK, count);
            let mut sums = vec![self.simd.splat(0.0); count * rows];
            let abreast = panels.chunks(ABREAST * self.blocks_a_panel);
            for (panels, sums) in abreast.zip(sums.chunks_mut(ABREAST * rows)) {
                self.simd.enter(
                    #[inline(always)]
                    || B::sweep(self.simd, panels, &inputs, rows, sums),
                );
            }
            for row in 0..rows {
                // Each row is far from the last, and a store would wait for its line.
                for line in out.row((row + 4).min(rows - 1)).chunks(LANES) {
                    prefetch(line.as_ptr().cast());
                }
                let (whole, rest) = out.row(row).as_chunks_mut();
                whole
                    .iter_mut()
                    .zip(sums[row..].iter().step_by(rows))
                    .for_each(|(out, sums)| *out = self.simd.store(*sums));
                rest.copy_from_slice(
                    &self.simd.store(sums[(count - 1) * rows + row])[..rest.len()],
                );
            }
        });
        Ok(())
    }
}
