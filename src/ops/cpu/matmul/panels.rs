//! A matrix that is stored as panels, and the loop that multiplies by it. A panel is the sequence
//! of [`Block`]s for sixteen outputs.
//!
//! A thread reads three panels from start to end, so each weight is read from memory once and in
//! order. Each block is multiplied by every row while it is in the L1 cache.

use std::marker::PhantomData;

use memmap2::MmapMut;
use rayon::prelude::*;

use super::Product;
use super::blocks::{Block, PANELS_AT_ONCE};
use super::inputs::InputBlock;
use crate::error::{Blame, Result};
use crate::ops::Stored;
use crate::ops::cpu::memory::huge_pages;
use crate::ops::cpu::rows::{Rows, Strip};
use crate::ops::simd::{Dot, LANES, prefetch};

/// The most panels that one task takes. Tasks are small so that the step is not delayed much when a
/// test run takes over one of the cores.
const MAX_PANELS: usize = 3 * PANELS_AT_ONCE;
/// The number of tasks to give each thread, so that all threads finish at about the same time.
const TASKS_PER_THREAD: usize = 6;

pub struct Panels<S, B> {
    simd: S,
    /// The blocks, laid out as `[matrix][panel][block]`. Lanes past a matrix's last output are
    /// zero.
    memory: MmapMut,
    blocks_per_panel: usize,
    outputs: usize,
    format: PhantomData<B>,
}

impl<S: Dot, B: Block> Panels<S, B> {
    pub fn new(simd: S, stored: &Stored, count: usize) -> Result<Self> {
        let outputs = stored.rows / count;
        let panels = outputs.div_ceil(LANES);
        let blocks_per_panel = stored.columns / B::Input::WIDTH;
        let panel_bytes = blocks_per_panel * size_of::<B>();
        let bytes = count * panels * panel_bytes;
        let mut memory = huge_pages(bytes).or_environment(
            || "not enough memory for the weights; choose a smaller --quant or --model",
        )?;
        memory[..bytes].par_chunks_mut(panel_bytes).enumerate().for_each(|(panel, bytes)| {
            let blocks: &mut [B] = bytemuck::cast_slice_mut(bytes);
            let matrix = panel / panels;
            let first = panel % panels * LANES;
            for lane in 0..LANES.min(outputs - first) {
                let row = stored.row(matrix * outputs + first + lane);
                for (block, bytes) in
                    blocks.iter_mut().zip(row.chunks(row.len() / blocks_per_panel))
                {
                    block.set(lane, bytes);
                }
            }
        });
        Ok(Self { simd, memory, blocks_per_panel, outputs, format: PhantomData })
    }

    fn panels(&self, first: usize, count: usize) -> &[B] {
        let bytes = self.blocks_per_panel * size_of::<B>();
        bytemuck::cast_slice(&self.memory[first * bytes..][..count * bytes])
    }

    /// Converts the input to blocks in the order `[block][row]`, which is how a panel reads them.
    fn prepare(&self, input: &Rows) -> Vec<B::Input> {
        let rows = input.len();
        let width = B::Input::WIDTH;
        let prepare = |at: usize| {
            let values = &input.row(at % rows)[at / rows * width..][..width];
            // Prefetch a later row, because the hardware prefetcher does not predict so long a
            // jump.
            for line in values.chunks(LANES) {
                prefetch(line.as_ptr().wrapping_add(2 * input.width()).cast());
            }
            self.simd.enter(
                #[inline(always)]
                || InputBlock::new(self.simd, values),
            )
        };
        let all = (0..self.blocks_per_panel * rows).into_par_iter();
        all.with_min_len(Rows::GRAIN / width).map(prepare).collect()
    }
}

impl<S: Dot, B: Block> Product for Panels<S, B> {
    fn outputs(&self) -> usize {
        self.outputs
    }

    fn multiply(&self, index: usize, input: &Rows, out: Strip<'_>) -> Result<()> {
        let inputs = self.prepare(input);
        let all = self.outputs.div_ceil(LANES);
        let share = all / (TASKS_PER_THREAD * rayon::current_num_threads());
        let share = (share / PANELS_AT_ONCE * PANELS_AT_ONCE).clamp(PANELS_AT_ONCE, MAX_PANELS);
        out.par_split(share * LANES).enumerate().for_each(|(task, out)| {
            let rows = input.len();
            let count = out.width().div_ceil(LANES);
            let panels = self.panels(index * all + task * share, count);
            let mut sums = vec![self.simd.splat(0.0); count * rows];
            let panel_sets = panels.chunks(PANELS_AT_ONCE * self.blocks_per_panel);
            for (panels, sums) in panel_sets.zip(sums.chunks_mut(PANELS_AT_ONCE * rows)) {
                self.simd.enter(
                    #[inline(always)]
                    || B::sweep(self.simd, panels, &inputs, rows, sums),
                );
            }
            self.simd.enter(
                #[inline(always)]
                || store(self.simd, &sums, rows, out),
            );
        });
        Ok(())
    }
}

/// Copies `sums`, which are laid out as `[panel][row]`, to the output.
#[inline(always)]
fn store<S: Dot>(simd: S, sums: &[S::F32], rows: usize, mut out: Strip<'_>) {
    for row in 0..rows {
        // The rows are far apart, so without a prefetch each store would miss the cache.
        for line in out.row((row + 4).min(rows - 1)).chunks(LANES) {
            prefetch(line.as_ptr().cast());
        }
        let (whole, rest) = out.row(row).as_chunks_mut();
        for (panel, out) in whole.iter_mut().enumerate() {
            *out = simd.store(sums[panel * rows + row]);
        }
        rest.copy_from_slice(&simd.store(sums[sums.len() - rows + row])[..rest.len()]);
    }
}
