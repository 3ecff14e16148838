// The operations between the matrix products. Each treats its rows independently, and the grid's x
// dimension is the row.

#pragma once

#include "cache.cuh"
#include "formats.cuh"
#include "step.cuh"

constexpr u32 ROW_THREADS = 256;

// `table` is `[vocabulary, width]` as a file holds it, and `out` is `[rows, width]`.
template <class Format>
__device__ void embed(const Step* step, const u8* table, u32 row_bytes, float scale, u32 width,
                      float* out) {
    const u32 row = blockIdx.x;
    const u32 column = own_column();
    if (column >= width) return;
    const u8* stored = table + u64(step->tokens[row]) * row_bytes;
    Eight x;
    UNROLL for (u32 i = 0; i < 8; i++) x.at[i] = scale * Format::weight(stored, column + i);
    x.store(out + u64(row) * width + column);
}

#define EMBED(name, Format)                                                                        \
    KERNEL(ROW_THREADS)                                                                            \
    embed_##name(const Step* step, const u8* table, u32 row_bytes, float scale, u32 width,         \
                 float* out) {                                                                     \
        embed<Format>(step, table, row_bytes, scale, width, out);                                  \
    }
EMBED(bf16, Bf16)
QUANTISED_FORMATS(EMBED)

// `residual += delta` unless that is null, then `out = rms_norm(residual) * weight`.
KERNEL(FULL_BLOCK)
add_norm(float* residual, const bf16* delta, const float* weight, float epsilon, u32 width,
         bf16* out) {
    const u64 row = u64(blockIdx.x) * width;
    float squares = 0;
    for (u32 column = own_column(); column < width; column += 8 * FULL_BLOCK) {
        Eight x = Eight::load(residual + row + column);
        if (delta) {
            const Eight change = Eight::load(delta + row + column);
            UNROLL for (u32 i = 0; i < 8; i++) x.at[i] += change.at[i];
            x.store(residual + row + column);
        }
        UNROLL for (u32 i = 0; i < 8; i++) squares += x.at[i] * x.at[i];
    }
    const float scale = rsqrtf(across_block(squares, Sum()) / width + epsilon);
    for (u32 column = own_column(); column < width; column += 8 * FULL_BLOCK) {
        Eight x = Eight::load(residual + row + column);
        const Eight gain = Eight::load(weight + column);
        UNROLL for (u32 i = 0; i < 8; i++) x.at[i] *= scale * gain.at[i];
        x.store(out + row + column);
    }
}

// `qkv += bias`, then an RMS norm of each query and key head. `bias` and `gains` may each be null.
// A head takes 8, 16 or 32 adjacent lanes. Threads past the row's end must not return early,
// because they take part in the shuffles.
KERNEL(ROW_THREADS)
adjust_heads(const float* bias, const float* gains, float epsilon, u32 queries, u32 kv, u32 dim,
             bf16* qkv) {
    const u32 width = (queries + 2 * kv) * dim;
    const u32 column = own_column();
    const u32 head = column / dim;
    const bool inside = column < width;
    bf16* place = qkv + u64(blockIdx.x) * width + column;
    Eight x = {};
    if (inside) x = Eight::load(place);
    if (inside && bias) {
        const Eight shift = Eight::load(bias + column);
        UNROLL for (u32 i = 0; i < 8; i++) x.at[i] += shift.at[i];
    }
    if (gains) {
        float squares = 0;
        UNROLL for (u32 i = 0; i < 8; i++) squares += x.at[i] * x.at[i];
        for (u32 apart = dim / 16; apart > 0; apart /= 2) squares += __shfl_xor_sync(ALL_LANES, squares, apart);
        if (head < queries + kv) {
            const Eight gain = Eight::load(gains + (head < queries ? 0 : dim) + column % dim);
            const float scale = rsqrtf(squares / dim + epsilon);
            UNROLL for (u32 i = 0; i < 8; i++) x.at[i] *= scale * gain.at[i];
        }
    }
    if (inside) x.store(place);
}

// Applies RoPE to the queries in place, and writes rotated keys and unchanged values to `cache`,
// which is `[kv head][slot][key, value]`. A thread takes eight elements from each half of one head.
// Threads past the row's end must not return early, because they take part in the shuffles.
KERNEL(ROW_THREADS)
rotate_and_store(const Step* step, const float* frequencies, u32 queries, u32 kv, u32 dim,
                 bf16* qkv, u8* cache, u32 slots, u32 as_bytes) {
    __shared__ float sines[128], cosines[128];
    const u32 row = blockIdx.x;
    const u32 half = dim / 2;
    const u32 slot = step->slots[row];
    if (slot == NO_SLOT) return;
    if (threadIdx.x < half) {
        const float angle = float(step->positions[row]) * frequencies[threadIdx.x];
        sincosf(angle, &sines[threadIdx.x], &cosines[threadIdx.x]);
    }
    __syncthreads();

    const u32 heads = queries + 2 * kv;
    const u32 head = own_column() / half;
    const u32 column = own_column() % half;
    bf16* place = qkv + (u64(row) * heads + head) * dim + column;
    Eight front = {};
    Eight back = {};
    if (head < heads) front = Eight::load(place), back = Eight::load(place + half);
    const bool is_value = head >= queries + kv;
    if (!is_value) {
        UNROLL for (u32 i = 0; i < 8; i++) {
            const float x = front.at[i];
            const float y = back.at[i];
            front.at[i] = x * cosines[column + i] - y * sines[column + i];
            back.at[i] = y * cosines[column + i] + x * sines[column + i];
        }
    }
    const float front_scale = as_bytes ? byte_scale(front) : 0;
    const float back_scale = as_bytes ? byte_scale(back) : 0;
    if (head >= heads) return;
    if (head >= queries) {
        const u64 index = u64((head - queries) % kv) * slots + slot;
        u8* entry = cache + (2 * index + is_value) * entry_bytes(dim, as_bytes);
        if (as_bytes) {
            store_bytes(front, front_scale, entry, dim, column);
            store_bytes(back, back_scale, entry, dim, column + half);
            return;
        }
        place = reinterpret_cast<bf16*>(entry) + column;
    }
    front.store(place);
    back.store(place + half);
}

// `out[rows, width] = silu(gate) * up`, where `gate_up` is `[rows][gate, up][width]`.
KERNEL(ROW_THREADS) gate(const bf16* gate_up, u32 width, bf16* out) {
    const u64 row = u64(blockIdx.x) * width;
    const u32 column = own_column();
    if (column >= width) return;
    Eight x = Eight::load(gate_up + 2 * row + column);
    const Eight up = Eight::load(gate_up + 2 * row + width + column);
    UNROLL for (u32 i = 0; i < 8; i++) {
        x.at[i] = __fdividef(x.at[i], 1 + fast_exp2(-LOG2_E * x.at[i])) * up.at[i];
    }
    x.store(out + row + column);
}

// `out[rows, width] = [cos p, sin p, g]`, where a row of `input + bias` is `[p, g]` and `p` has
// `periodic` elements.
KERNEL(ROW_THREADS) fan(const float* input, const float* bias, u32 periodic, u32 width, bf16* out) {
    const u32 column = own_column();
    if (column >= width) return;
    const float* row = input + u64(blockIdx.x) * (width - periodic);
    Eight x;
    UNROLL for (u32 i = 0; i < 8; i++) {
        const u32 to = column + i;
        const u32 from = to < periodic ? to : to - periodic;
        const float sum = row[from] + bias[from];
        x.at[i] = to < periodic ? cosf(sum) : to < 2 * periodic ? sinf(sum) : sum;
    }
    x.store(out + u64(blockIdx.x) * width + column);
}

// `rows *= sigmoid(gates)`.
KERNEL(ROW_THREADS) attenuate(const bf16* gates, u32 width, bf16* rows) {
    const u64 place = u64(blockIdx.x) * width + own_column();
    if (own_column() >= width) return;
    Eight x = Eight::load(rows + place);
    const Eight gate = Eight::load(gates + place);
    UNROLL for (u32 i = 0; i < 8; i++) x.at[i] *= sigmoid(gate.at[i]);
    x.store(rows + place);
}

KERNEL(ROW_THREADS) add_rows(const bf16* delta, u32 width, bf16* rows) {
    const u64 place = u64(blockIdx.x) * width + own_column();
    if (own_column() >= width) return;
    Eight x = Eight::load(rows + place);
    const Eight more = Eight::load(delta + place);
    UNROLL for (u32 i = 0; i < 8; i++) x.at[i] += more.at[i];
    x.store(rows + place);
}

// Moves the output rows to the start, in place. `width` is in units of 16 bytes. A row only ever
// moves to a lower index, so a thread can copy its column in order without overwriting a row that
// it still needs. The padded number of outputs is a multiple of eight.
KERNEL(ROW_THREADS) keep_outputs(const Step* step, uint4* rows, u32 width) {
    const u32 column = blockIdx.x * ROW_THREADS + threadIdx.x;
    const u32 count = step->outputs.count;
    const u32* outputs = step->outputs.data();
    if (column >= width) return;
    for (u32 first = 0; first < count; first += 8) {
        u32 from[8];
        bool moves = false;
        UNROLL for (u32 i = 0; i < 8; i++) {
            from[i] = outputs[first + i];
            moves |= from[i] != first + i;
        }
        if (!moves) continue;
        uint4 held[8];
        UNROLL for (u32 i = 0; i < 8; i++) held[i] = rows[u64(from[i]) * width + column];
        UNROLL for (u32 i = 0; i < 8; i++) rows[u64(first + i) * width + column] = held[i];
    }
}
