//! A matrix as panels of sixteen outputs, each a line of [`Block`]s, and the loop that drives them.
//!
//! A thread walks three panels front to back, so weights stream from memory in order, once. Each block
//! meets every row while it is in the first-level cache.

use std::marker::PhantomData;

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

/// The most panels that one task takes. Tasks are small so that a core lost to a test run delays little.
const MOST_PANELS: usize = 3 * ABREAST;
/// The tasks that each thread should have, so that all finish at about the same time.
const TASKS_A_THREAD: usize = 6;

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
        let prepare = |at: usize| {
            let values = &input.row(at % rows)[at / rows * width..][..width];
            // The processor cannot foresee the leap to a later row.
            for line in values.chunks(LANES) {
                prefetch(line.as_ptr().wrapping_add(2 * input.width()).cast());
            }
            self.simd.enter(
                #[inline(always)]
                || Input::new(self.simd, values),
            )
        };
        let all = (0..self.blocks_a_panel * rows).into_par_iter();
        all.with_min_len(Rows::GRAIN / width).map(prepare).collect()
    }
}

impl<S: Dot, B: Block> Product for Panels<S, B> {
    fn outputs(&self) -> usize {
        self.outputs
    }

    fn multiply(&self, index: usize, input: &Rows, out: Strip<'_>) -> Result<()> {
        let (inputs, all) = (self.prepare(input), self.outputs.div_ceil(LANES));
        let share = all / (TASKS_A_THREAD * rayon::current_num_threads());
        let share = (share / ABREAST * ABREAST).clamp(ABREAST, MOST_PANELS);
        out.par_split(share * LANES).enumerate().for_each(|(task, out)| {
            let (rows, count) = (input.len(), out.width().div_ceil(LANES));
            let panels = self.panels(index * all + task * share, count);
            let mut sums = vec![self.simd.splat(0.0); count * rows];
            let abreast = panels.chunks(ABREAST * self.blocks_a_panel);
            for (panels, sums) in abreast.zip(sums.chunks_mut(ABREAST * rows)) {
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

/// `sums` are `[panel][row]`.
#[inline(always)]
fn store<S: Dot>(simd: S, sums: &[S::F32], rows: usize, mut out: Strip<'_>) {
    for row in 0..rows {
        // Each row is far from the last, and a store would wait for its line.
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
