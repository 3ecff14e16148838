// A mixture-of-experts layer. The routing is done on the GPU, so that one CUDA graph works for any
// choice of experts.
//
// An assignment sends one row to one expert, and has the index `row * chosen + place`. Each
// expert's assignments are grouped into batches, and a thread block multiplies one batch by one
// strip of that expert's weights.

#pragma once

#include "matmul.cuh"
#include "rows.cuh"

// Padding rows are assigned to this, so that no weights are read for them.
constexpr u32 NO_EXPERT = ~0u;
constexpr u32 BATCH_SIZE = 32;

struct alignas(16) Batch {
    u32 expert, first, count, padding;
};

// Chooses a row's experts and their weights. Lane `i` holds the expert that ranks `i`th.
KERNEL(WARP)
route(const Step* step, const float* logits, u32 stride, u32 count, u32 chosen, u32 normalised,
      u32* experts, float* weights) {
    const u32 row = blockIdx.x;
    const u32 lane = threadIdx.x;
    logits += u64(row) * stride;
    float maximum = 0;
    float last = 0;
    float own_logit = -INFINITY;
    u32 last_expert = 0;
    u32 own = NO_EXPERT;
    for (u32 place = 0; place < chosen; place++) {
        float best = -INFINITY;
        u32 expert = NO_EXPERT;
        for (u32 other = lane; other < count; other += WARP) {
            const float logit = logits[other];
            const bool is_left = place == 0 || logit < last || (logit == last && other > last_expert);
            if (is_left && logit > best) best = logit, expert = other;
        }
        last = across_lanes<WARP>(best, Largest());
        last_expert = across_lanes<WARP>(best == last ? expert : NO_EXPERT, Least());
        if (place == 0) maximum = last;
        if (place == lane) own = last_expert, own_logit = last;
    }
    const float unnormalised = expf(own_logit - maximum);
    float total = normalised ? unnormalised : 0;
    for (u32 other = lane; other < count && !normalised; other += WARP) {
        total += expf(logits[other] - maximum);
    }
    total = across_lanes<WARP>(total, Sum());
    if (lane >= chosen) return;
    experts[row * chosen + lane] = step->slots[row] == NO_SLOT ? NO_EXPERT : own;
    weights[row * chosen + lane] = unnormalised / total;
}

// Groups the assignments by expert in `order`, and cuts that list into batches. The remaining
// batches, up to `most`, are left empty. It runs as one block with a thread for each expert. The
// order within a group differs from run to run, but that changes no result.
KERNEL(FULL_BLOCK)
batch_assignments(const u32* experts, u32 assignments, u32* order, Batch* batches, u32 most) {
    __shared__ u32 next[FULL_BLOCK], placed, made;
    const u32 own = threadIdx.x;
    next[own] = 0;
    if (own == 0) placed = made = 0;
    __syncthreads();
    for (u32 assignment = own; assignment < assignments; assignment += FULL_BLOCK) {
        if (experts[assignment] != NO_EXPERT) atomicAdd(&next[experts[assignment]], 1);
    }
    __syncthreads();
    if (const u32 count = next[own]) {
        const u32 first = next[own] = atomicAdd(&placed, count);
        Batch* batch = batches + atomicAdd(&made, (count + BATCH_SIZE - 1) / BATCH_SIZE);
        for (u32 done = 0; done < count; done += BATCH_SIZE) {
            *batch++ = {own, first + done, min(BATCH_SIZE, count - done), 0};
        }
    }
    __syncthreads();
    for (u32 assignment = own; assignment < assignments; assignment += FULL_BLOCK) {
        const u32 expert = experts[assignment];
        if (expert != NO_EXPERT) order[atomicAdd(&next[expert], 1)] = assignment;
    }
    for (u32 batch = made + own; batch < most; batch += FULL_BLOCK) batches[batch] = {};
}

// `out[assignment] = input[assignment / uses_per_input] · expertᵀ`. The grid is `[an expert's strips, batches]`.
template <class Format>
__device__ void multiply_experts(const Tile<Format>* tiles, const Batch* batches, const u32* order,
                                 const bf16* input, u32 uses_per_input, u32 columns, bf16* out,
                                 u32 stride) {
    const Batch batch = batches[blockIdx.y];
    if (batch.count == 0) return;
    const u32* assignments = order + batch.first;
    const u32 depths = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const u32 warp = threadIdx.x / WARP;
    const u64 strip = u64(batch.expert) * gridDim.x + blockIdx.x;
    const Tile<Format>* tile = tiles + strip * depths * STRIP_WARPS + warp;
    typename Format::Lane next[2] = {tile->load(0), tile->load(1)};

    // If the batch is not full, its last assignment is repeated as padding.
    u32 sources[BATCH_SIZE / STRIP_WARPS];
    UNROLL for (u32 i = 0; i < BATCH_SIZE / STRIP_WARPS; i++) {
        sources[i] = assignments[min(i * STRIP_WARPS + warp, batch.count - 1)] / uses_per_input;
    }
    const auto source = [&](u32 i) { return sources[i]; };
    auto* inputs = reinterpret_cast<Inputs<BATCH_SIZE>*>(launch_shared());
    inputs[0].gather(input, columns, 0, batch.count, source);
    Sums<BATCH_SIZE> sums;
    for (u32 depth = 0; depth < depths; depth++) {
        const typename Format::Lane weights[2] = {next[0], next[1]};
        const bool more = depth + 1 < depths;
        tile += STRIP_WARPS;
        if (more) next[0] = tile->load(0), next[1] = tile->load(1);
        await_copies<0>();
        __syncthreads();
        if (more) inputs[(depth + 1) % 2].gather(input, columns, depth + 1, batch.count, source);
        sums.template add<Format>(weights, inputs[depth % 2], batch.count);
    }

    UNROLL for (u32 n = 0; n < BATCH_SIZE / 8; n++) {
        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 row = 8 * n + threadIdx.x % 4 * 2 + i % 2;
            const u32 output = blockIdx.x * STRIP + own_output() + i / 2 * 8;
            if (row >= batch.count) continue;
            out[u64(assignments[row]) * stride + output] = bf16(pack(sums.at[n][i], 0));
        }
    }
}

#define EXPERTS(name, Format)                                                                      \
    KERNEL(STRIP_THREADS)                                                                          \
    multiply_experts_##name(const Tile<Format>* tiles, const Batch* batches, const u32* order,     \
                            const bf16* input, u32 uses_per_input, u32 columns, bf16* out,         \
                            u32 stride) {                                                          \
        multiply_experts(tiles, batches, order, input, uses_per_input, columns, out, stride);      \
    }
EXPERTS(bf16, Bf16)
QUANTISED_FORMATS(EXPERTS)

// Sums each row's `results` by weight. If `shared_logits` is not null, `out` already holds a shared
// expert's result, which is weighted by the sigmoid of the row's shared logit.
KERNEL(ROW_THREADS)
mix_experts(const u32* experts, const float* weights, const bf16* results, u32 chosen,
            const float* shared_logits, u32 stride, u32 width, bf16* out) {
    const u32 row = blockIdx.x;
    const u32 column = own_column();
    if (column >= width) return;
    out += u64(row) * width + column;
    Eight sum = {};
    if (shared_logits) {
        const float weight = sigmoid(shared_logits[u64(row) * stride]);
        sum = Eight::load(out);
        UNROLL for (u32 i = 0; i < 8; i++) sum.at[i] *= weight;
    }
    for (u32 assignment = row * chosen; assignment < (row + 1) * chosen; assignment++) {
        if (experts[assignment] == NO_EXPERT) continue;
        const Eight result = Eight::load(results + u64(assignment) * width + column);
        UNROLL for (u32 i = 0; i < 8; i++) sum.at[i] += weights[assignment] * result.at[i];
    }
    sum.store(out);
}
