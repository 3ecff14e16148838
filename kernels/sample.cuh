// Sampling, as `Draw` in src/ops/plan.rs defines it.
//
// Draws that differ only in their random key share a nucleus. A block computes one nucleus, and
// then each thread makes one draw from it. The edge of the nucleus is found by radix selection, so
// nothing is sorted. All sums are in integers, so the same logits and key always give the same id.

#pragma once

#include "step.cuh"

// The sum of `value` over this thread and all before it.
__device__ inline u64 running_sum(u64 value) {
    __shared__ u64 by_warp[WARP];
    const u32 lane = threadIdx.x % WARP;
    const u32 warp = threadIdx.x / WARP;
    UNROLL for (u32 apart = 1; apart < WARP; apart *= 2) {
        const u64 earlier = __shfl_up_sync(ALL_LANES, value, apart);
        if (lane >= apart) value += earlier;
    }
    if (lane == WARP - 1) by_warp[warp] = value;
    __syncthreads();
    return value + across_lanes<WARP>(lane < warp ? by_warp[lane] : 0, Sum());
}

// A weight in units of 2^-40. Weights are at most 1 and a vocabulary is below 2^24, so any sum fits.
__device__ inline u64 units(float weight) { return u64(weight * 0x1p40f); }

// Returns the weight of the least likely id in the nucleus. That is the largest weight such that
// all weights at or above it add up to `top_p` of the total. Weights lie in [0, 1], where floats
// have the same order as their low 30 bits. Each of three passes finds ten of those bits, from a
// histogram of the total weight for each value of them.
__device__ inline float least_weight(const float* weights, u32 vocabulary, float top_p) {
    constexpr u32 BITS = 10;
    constexpr u32 LAST = (1 << BITS) - 1;
    static_assert(LAST + 1 == FULL_BLOCK);
    __shared__ u64 masses[FULL_BLOCK], still_needed;
    __shared__ u32 edge;
    if (top_p >= 1) return 0;
    // The total is at least 1, so the ids below this weight add up to less than top-p excludes.
    const float negligible = (1 - top_p) / (2 * vocabulary);
    u32 known = 0;
    u64 needed = 0;
    for (u32 below = 3 * BITS; below > 0; below -= BITS) {
        masses[threadIdx.x] = 0;
        __syncthreads();
        u64 all = 0;
        for (u32 id = threadIdx.x; id < vocabulary; id += FULL_BLOCK) {
            const u32 bits = __float_as_uint(weights[id]);
            all += units(weights[id]);
            if (weights[id] < negligible || bits >> below != known) continue;
            atomicAdd(&masses[LAST - (bits >> (below - BITS) & LAST)], units(weights[id]));
        }
        if (below == 3 * BITS) needed = u64(ceil(double(top_p) * across_block(all, Sum())));
        __syncthreads();
        const u64 own = masses[threadIdx.x];
        const u64 above = running_sum(own) - own;
        if (above < needed && needed <= above + own) edge = LAST - threadIdx.x, still_needed = needed - above;
        __syncthreads();
        known = known << BITS | edge, needed = still_needed;
    }
    return __uint_as_float(known);
}

// Makes `count` draws that differ only in their keys. `weights` is this block's scratch.
__device__ inline void draw_alike(const Draw* draws, u32 count, const Bias* biases,
                                  const float* logits, u32 vocabulary, float* weights, u32* ids) {
    __shared__ u64 run_ends[FULL_BLOCK];
    const Draw first = draws[0];
    const u32 thread = threadIdx.x;
    logits += u64(first.output) * vocabulary;
    for (u32 id = thread; id < vocabulary; id += FULL_BLOCK) weights[id] = logits[id];
    __syncthreads();
    for (u32 i = 0; thread == 0 && i < first.bias_count; i++) {  // An id may be listed twice.
        weights[biases[first.first_bias + i].id] += biases[first.first_bias + i].amount;
    }
    __syncthreads();

    float best = -INFINITY;
    u32 best_id = 0;
    for (u32 id = thread; id < vocabulary; id += FULL_BLOCK) {
        if (weights[id] > best) best = weights[id], best_id = id;
    }
    const float maximum = across_block(best, Largest());
    const u32 likeliest = across_block(best == maximum ? best_id : ~0u, Least());
    if (first.temperature == 0 || isinf(maximum)) {
        for (u32 index = thread; index < count; index += FULL_BLOCK) ids[index] = likeliest;
        return;
    }

    for (u32 id = thread; id < vocabulary; id += FULL_BLOCK) {
        weights[id] = fmaxf(expf((weights[id] - maximum) / first.temperature), 0);  // NaN becomes 0.
    }
    __syncthreads();
    const float least = least_weight(weights, vocabulary, first.top_p);

    // Each thread sums a run of ids.
    const auto mass = [&](u32 id) { return weights[id] >= least ? units(weights[id]) : 0; };
    const u32 run = (vocabulary + FULL_BLOCK - 1) / FULL_BLOCK;
    u64 own = 0;
    for (u32 id = thread * run; id < min((thread + 1) * run, vocabulary); id++) own += mass(id);
    run_ends[thread] = running_sum(own);
    __syncthreads();

    // The most likely id has weight 1, so the total is never zero and always exceeds the target.
    for (u32 index = thread; index < count; index += FULL_BLOCK) {
        const u64 target = __umul64hi(run_ends[FULL_BLOCK - 1], draws[index].key >> 40 << 40);
        u32 passed = 0;
        for (u32 stride = FULL_BLOCK / 2; stride > 0; stride /= 2) {
            if (run_ends[passed + stride - 1] <= target) passed += stride;
        }
        u32 id = passed * run;
        for (u64 sum = passed ? run_ends[passed - 1] : 0; (sum += mass(id)) <= target;) id++;
        ids[index] = id;
    }
}

// `logits` is `[outputs, vocabulary]`, `scratch` is `[block, vocabulary]`, and
// `ids` gets one for each draw.
KERNEL(FULL_BLOCK)
sample(const Step* step, const float* logits, u32 vocabulary, float* scratch, u32* ids) {
    float* weights = scratch + u64(blockIdx.x) * vocabulary;
    for (u32 nucleus = blockIdx.x; nucleus + 1 < step->nucleus_starts.count; nucleus += gridDim.x) {
        const u32 first = step->nucleus_starts[nucleus];
        const u32 end = step->nucleus_starts[nucleus + 1];
        draw_alike(&step->draws[first], end - first, step->biases.data(), logits, vocabulary,
                   weights, ids + first);
        __syncthreads();
    }
}
