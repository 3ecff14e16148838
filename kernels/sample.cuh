// Sampling, as `Draw` in src/ops/plan.rs defines it.
//
// A block finds one nucleus and then makes all the draws from it, a thread to each, so twins share
// the work. Nothing is sorted: the edge of the nucleus is found by bisection. Every sum is taken in
// a fixed order or in integers, so the same logits and key always give the same id.

#pragma once

#include "step.cuh"

// The weight of the least likely id in the nucleus: the greatest such that it and all above it
// hold `top_p` of the total. Weights lie in [0, 1], where floats are ordered as their bits are.
__device__ inline float least_weight(const float* weights, u32 padded, float top_p) {
    const auto mass_from = [&](float least) {
        float mass = 0;
        for (u32 id = own_column(); id < padded; id += 8 * FULL_BLOCK) {
            const Eight some = Eight::load(weights + id);
            UNROLL for (u32 i = 0; i < 8; i++) mass += some.at[i] >= least ? some.at[i] : 0;
        }
        return across_block(mass, Sum());
    };
    if (top_p >= 1) return 0;
    const float needed = top_p * mass_from(0);
    u32 enough = 0, too_high = __float_as_uint(1) + 1;
    while (too_high - enough > 1) {
        const u32 middle = (enough + too_high) / 2;
        (mass_from(__uint_as_float(middle)) >= needed ? enough : too_high) = middle;
    }
    return __uint_as_float(enough);
}

// The sum of `value` over this thread and all before it.
__device__ inline u64 running_sum(u64 value) {
    __shared__ u64 by_warp[WARP];
    const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    UNROLL for (u32 apart = 1; apart < WARP; apart *= 2) {
        const u64 earlier = __shfl_up_sync(ALL_LANES, value, apart);
        if (lane >= apart) value += earlier;
    }
    if (lane == WARP - 1) by_warp[warp] = value;
    __syncthreads();
    return value + across_lanes<WARP>(lane < warp ? by_warp[lane] : 0, Sum());
}

// Makes `count` draws that differ only in their keys. `weights` is this block's scratch.
__device__ inline void draw_alike(const Draw* draws, u32 count, const Bias* biases,
                                  const float* logits, u32 vocabulary, float* weights, u32* ids) {
    __shared__ u64 run_ends[FULL_BLOCK];
    const Draw first = draws[0];
    const u32 thread = threadIdx.x, padded = (vocabulary + 7) / 8 * 8;
    logits += u64(first.output) * vocabulary;
    for (u32 id = thread; id < padded; id += FULL_BLOCK) {
        weights[id] = id < vocabulary ? logits[id] : -INFINITY;
    }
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
    const float peak = across_block(best, Largest());
    const u32 likeliest = across_block(best == peak ? best_id : ~0u, Least());
    if (first.temperature == 0 || isinf(peak)) {
        for (u32 index = thread; index < count; index += FULL_BLOCK) ids[index] = likeliest;
        return;
    }

    for (u32 id = thread; id < padded; id += FULL_BLOCK) {
        weights[id] = fmaxf(expf((weights[id] - peak) / first.temperature), 0);  // NaN becomes 0.
    }
    __syncthreads();
    const float least = least_weight(weights, padded, first.top_p);

    // Each thread sums a run of ids, in units of 2^-40. A vocabulary is below 2^24, so all fit.
    const auto units = [&](u32 id) { return weights[id] >= least ? u64(weights[id] * 0x1p40f) : 0; };
    const u32 run = (vocabulary + FULL_BLOCK - 1) / FULL_BLOCK;
    u64 own = 0;
    for (u32 id = thread * run; id < min((thread + 1) * run, vocabulary); id++) own += units(id);
    run_ends[thread] = running_sum(own);
    __syncthreads();

    // The likeliest id weighs 1, so the total is above every target.
    for (u32 index = thread; index < count; index += FULL_BLOCK) {
        const u64 target = __umul64hi(run_ends[FULL_BLOCK - 1], draws[index].key >> 40 << 40);
        u32 passed = 0;
        for (u32 leap = FULL_BLOCK / 2; leap > 0; leap /= 2) {
            if (run_ends[passed + leap - 1] <= target) passed += leap;
        }
        u32 id = passed * run;
        for (u64 sum = passed ? run_ends[passed - 1] : 0; (sum += units(id)) <= target;) id++;
        ids[index] = id;
    }
}

// `logits` is `[outputs, vocabulary]`, `scratch` is `[block, vocabulary rounded up to 8]`, and
// `ids` gets one for each draw.
KERNEL(FULL_BLOCK)
sample(const Step* step, const float* logits, u32 vocabulary, float* scratch, u32* ids) {
    float* weights = scratch + u64(blockIdx.x) * ((vocabulary + 7) / 8 * 8);
    for (u32 nucleus = blockIdx.x; nucleus + 1 < step->nucleus_starts.count; nucleus += gridDim.x) {
        const u32 first = step->nucleus_starts[nucleus], end = step->nucleus_starts[nucleus + 1];
        draw_alike(&step->draws[first], end - first, step->biases.data(), logits, vocabulary,
                   weights, ids + first);
        __syncthreads();
    }
}
