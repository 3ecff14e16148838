//! A matrix that is stored as panels, and the loop that multiplies by it. A panel is the sequence
//! of [`Block`]s for sixteen outputs.
//!
//! A thread reads three panels from start to end, so each weight is read from memory once and in
//! order. Each block is multiplied by every row while it is in the L1 cache.

use std::marker::PhantomData;

use memmap2::MmapMut;
use rayon::prelude::*;

use super::Product;
use super::blocks::{Block, BlockOrder, PANELS_AT_ONCE};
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
    /// The blocks, laid out as `[matrix][set]`, and in `order` within a set. A matrix's last set
    /// may have fewer panels. Lanes past its last output are zero.
    memory: MmapMut,
    order: BlockOrder,
    blocks_per_panel: usize,
    outputs: usize,
    format: PhantomData<B>,
}

impl<S: Dot, B: Block> Panels<S, B> {
    pub fn new(simd: S, stored: &Stored, count: usize, order: BlockOrder) -> Result<Self> {
        let outputs = stored.rows / count;
        let panels = outputs.div_ceil(LANES);
        let blocks_per_panel = stored.columns / B::Input::WIDTH;
        let panel_bytes = blocks_per_panel * size_of::<B>();
        let bytes = count * panels * panel_bytes;
        let mut memory = huge_pages(bytes).or_environment(
            || "not enough memory for the weights; choose a smaller --quant or --model",
        )?;
        let matrices = memory[..bytes].par_chunks_mut(panels * panel_bytes);
        matrices.enumerate().for_each(|(matrix, bytes)| {
            bytes.par_chunks_mut(PANELS_AT_ONCE * panel_bytes).enumerate().for_each(
                |(set, bytes)| {
                    let places = order.places(bytes.len() / panel_bytes, blocks_per_panel);
                    let blocks: &mut [B] = bytemuck::cast_slice_mut(bytes);
                    let first = set * PANELS_AT_ONCE * LANES;
                    for output in 0..(PANELS_AT_ONCE * LANES).min(outputs - first) {
                        let row = stored.row(matrix * outputs + first + output);
                        for (at, bytes) in row.chunks(row.len() / blocks_per_panel).enumerate() {
                            blocks[places.of(output / LANES, at)].set(output % LANES, bytes);
                        }
                    }
                },
            );
        });
        Ok(Self { simd, memory, order, blocks_per_panel, outputs, format: PhantomData })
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
                let places = self.order.places(sums.len() / rows, self.blocks_per_panel);
                self.simd.enter(
                    #[inline(always)]
                    || B::sweep(self.simd, panels, places, &inputs, rows, sums),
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::super::blocks::Q4K;
    use super::*;
    use crate::ops::Dtype;
    use crate::ops::simd::Isa;

    /// Other tests check only the order that suits the processor which runs them.
    #[test]
    fn both_orders_of_blocks_give_the_same_products() {
        let Some(Isa::Avx2(simd)) =
            Isa::available().into_iter().find(|it| matches!(it, Isa::Avx2(_)))
        else {
            return;
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = |count| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
        // Each of the two matrices has a whole set, and then a set of two panels with spare lanes.
        let (outputs, columns) = (70, 768);
        let weights = Stored::from_f32(&values(2 * outputs * columns), columns);
        let weights = weights.convert(Dtype::Q4K).unwrap();
        for rows in [1, 12] {
            let input = Rows::new(values(rows * columns), columns);
            let product = |order| {
                let panels = Panels::<_, Q4K>::new(simd, &weights, 2, order).unwrap();
                let mut out = Rows::new(vec![0.0; rows * outputs], outputs);
                panels.multiply(1, &input, out.strip()).unwrap();
                out.values().to_vec()
            };
            let by_panel = product(BlockOrder::ByPanel);
            assert!(by_panel.iter().all(|&it| it != 0.0));
            assert_eq!(by_panel, product(BlockOrder::Interleaved));
        }
    }
}
