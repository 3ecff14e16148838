//! Attention over the KV tree. This module holds a layer's cache and divides its heads among
//! threads.

mod product;
mod queries;
mod task;
mod tile;

use half::f16;
use rayon::prelude::*;

use self::task::AttentionTask;
use super::cache_element::{CacheElement, ScaledBytes};
use super::rows::Rows;
use crate::ops::simd::{Isa, LANES, Lanes, vectorised};
use crate::ops::{CacheType, Heads, Plan};

/// One layer's KV cache, laid out as `[kv head][slot][key, value]`. The system commits its pages
/// only when they are first written.
pub enum Cache {
    Full(Vec<Lanes<f32>>),
    Half(Vec<Lanes<f16>>),
    Bytes(Vec<ScaledBytes>),
}

impl Cache {
    /// Floats are f32 if `full`, and otherwise f16.
    pub fn new(heads: Heads, slots: usize, held_as: CacheType, full: bool) -> Option<Self> {
        let len = slots.checked_mul(heads.kv * 2 * heads.dim / LANES)?;
        match held_as {
            CacheType::Floats if full => bytemuck::try_zeroed_vec(len).map(Self::Full).ok(),
            CacheType::Floats => bytemuck::try_zeroed_vec(len).map(Self::Half).ok(),
            CacheType::Bytes => bytemuck::try_zeroed_vec(len).map(Self::Bytes).ok(),
        }
    }

    pub fn store(&mut self, heads: Heads, slots: &[u32], qkv: &Rows) {
        match self {
            Self::Full(cache) => store(cache, heads, slots, qkv),
            Self::Half(cache) => store(cache, heads, slots, qkv),
            Self::Bytes(cache) => store(cache, heads, slots, qkv),
        }
    }

    pub fn attend(
        &self,
        isa: Isa,
        heads: Heads,
        scale: f32,
        plan: &Plan,
        qkv: &Rows,
        out: &mut Rows,
    ) {
        match self {
            Self::Full(cache) => attend(cache, isa, heads, scale, plan, qkv, out),
            Self::Half(cache) => attend(cache, isa, heads, scale, plan, qkv, out),
            Self::Bytes(cache) => attend(cache, isa, heads, scale, plan, qkv, out),
        }
    }
}

fn store<T: CacheElement>(cache: &mut [T], heads: Heads, slots: &[u32], qkv: &Rows) {
    let dim = heads.dim;
    let n = heads.dim / LANES;
    let by_head = cache.par_chunks_mut(cache.len() / heads.kv).enumerate();
    by_head.with_min_len(Rows::GRAIN.div_ceil(slots.len() * 2 * dim)).for_each(|(head, cache)| {
        for (&slot, row) in slots.iter().zip(qkv.iter()) {
            let (key, value) = cache[slot as usize * 2 * n..][..2 * n].split_at_mut(n);
            T::store(key, &row[(heads.queries + head) * dim..][..dim]);
            T::store(value, &row[(heads.queries + heads.kv + head) * dim..][..dim]);
        }
    });
}

fn attend<T: CacheElement>(
    cache: &[T],
    isa: Isa,
    heads: Heads,
    scale: f32,
    plan: &Plan,
    qkv: &Rows,
    out: &mut Rows,
) {
    out.set_len(plan.rows());
    // A task takes all the query heads of one KV head, unless that would leave cores idle.
    let group = heads.queries / heads.kv;
    let together = if heads.kv >= 2 * rayon::current_num_threads() { group } else { 1 };
    let head_len = cache.len() / heads.kv;
    out.strip().par_split(together * heads.dim).enumerate().for_each(|(task, out)| {
        let first = task * together;
        let cache = &cache[first / group * head_len..][..head_len];
        let task = AttentionTask { plan, qkv, cache, scale, heads: first..first + together };
        vectorised!(isa, |simd| task.run(simd, heads.dim / LANES, out));
    });
}
