//! Activations, and a way for threads to fill different columns of them at once.

use std::marker::PhantomData;

use rayon::prelude::*;

/// A matrix of f32, row after row.
#[derive(Debug, Clone)]
pub struct Rows {
    values: Vec<f32>,
    width: usize,
}

impl Rows {
    /// The fewest values of elementwise work that are worth handing to another thread.
    pub const GRAIN: usize = 16 * 1024;

    pub fn new(values: Vec<f32>, width: usize) -> Self {
        Self { values, width }
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn set_len(&mut self, rows: usize) {
        self.values.resize(rows * self.width, 0.0);
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.width)
    }

    pub fn par_iter_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [f32]> {
        self.values.par_chunks_exact_mut(self.width).with_min_len(Self::GRAIN.div_ceil(self.width))
    }

    /// Keeps only the given rows, which must be in ascending order.
    pub fn keep(&mut self, rows: &[u32]) {
        for (to, &from) in rows.iter().enumerate() {
            let from = from as usize * self.width;
            self.values.copy_within(from..from + self.width, to * self.width);
        }
        self.set_len(rows.len());
    }

    pub fn strip(&mut self) -> Strip<'_> {
        let rows = self.len();
        let width = self.width;
        Strip { first: self.values.as_mut_ptr(), rows, width, stride: width, owner: PhantomData }
    }
}

/// Exclusive access to a range of columns in every row.
pub struct Strip<'a> {
    first: *mut f32,
    rows: usize,
    width: usize,
    stride: usize,
    owner: PhantomData<&'a mut [f32]>,
}

// SAFETY: a strip is equivalent to one `&mut [f32]` for each row, and those are `Send`.
unsafe impl Send for Strip<'_> {}

impl<'a> Strip<'a> {
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn row(&mut self, index: usize) -> &mut [f32] {
        assert!(index < self.rows);
        // SAFETY: the row exists and these columns lie within it. No other strip covers them,
        // because `take` removes the columns that it returns from the original strip.
        unsafe { std::slice::from_raw_parts_mut(self.first.add(index * self.stride), self.width) }
    }

    /// Splits off the first `width` columns.
    pub fn take(&mut self, width: usize) -> Strip<'a> {
        assert!(width <= self.width);
        let taken = Strip { width, ..*self };
        self.first = self.first.wrapping_add(width);
        self.width -= width;
        taken
    }

    /// Splits into strips of `width` columns, the last of which may be narrower.
    pub fn par_split(mut self, width: usize) -> impl IndexedParallelIterator<Item = Strip<'a>> {
        let count = self.width.div_ceil(width);
        let strips: Vec<_> = (0..count).map(|_| self.take(width.min(self.width))).collect();
        strips.into_par_iter().with_max_len(1)
    }
}
