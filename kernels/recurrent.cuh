// Gated DeltaNet layers over the KV tree. In src/ops, `RecurrentShape` gives the formulas, and
// `Recall` explains trails and folds.
//
// A trace is `[channels before the convolution, keys, updates]`, and has a decay for each value
// head. A state is `[value head][key element][column]`. Columns are independent until the final
// norm, so each block takes 32 columns of one head through all the step's recalls, in order.

#pragma once

#include "rows.cuh"

constexpr u32 HEAD = 128;
constexpr u32 RECURRENT_WARPS = ROW_THREADS / WARP;
constexpr u32 LONGEST_TRAIL = 192;

struct Widths {
    u32 key_heads, value_heads;

    __device__ u32 keys() const { return key_heads * HEAD; }
    __device__ u32 values() const { return value_heads * HEAD; }
    __device__ u32 channels() const { return 2 * keys() + values(); }
    __device__ u32 strengths() const { return channels() + values(); }
    __device__ u64 input() const { return strengths() + 2 * value_heads; }
    __device__ u64 trace() const { return channels() + keys() + values(); }
};

// Starts each row's trace, with its channels and its decays.
KERNEL(ROW_THREADS)
start_traces(const Step* step, const bf16* input, const float* rates, const float* biases,
             u32 key_heads, u32 value_heads, bf16* traces, float* decays) {
    const Widths widths = {key_heads, value_heads};
    const u32 row = blockIdx.x;
    const u32 column = own_column();
    const u32 head = column / 8;
    if (row >= step->windows.count || column >= widths.channels()) return;
    const u32 trace = step->windows[row].traces[WINDOW - 1];
    input += row * widths.input();
    Eight::load(input + column).store(traces + trace * widths.trace() + column);
    if (head >= value_heads) return;
    const float logit = low_half(input[widths.strengths() + value_heads + head]) + biases[head];
    const float softplus = fmaxf(logit, 0) + log1pf(expf(-fabsf(logit)));
    decays[u64(trace) * value_heads + head] = expf(rates[head] * softplus);
}

// Applies the convolution to make `mixed[rows, channels]`, normalises the queries and keys, and
// stores the keys in the traces. Each head takes 16 adjacent lanes. Threads past the row's end must
// not return early, because they take part in the shuffles.
KERNEL(ROW_THREADS)
convolve(const Step* step, const float* weights, u32 key_heads, u32 value_heads, bf16* traces,
         float* mixed) {
    const Widths widths = {key_heads, value_heads};
    const u32 row = blockIdx.x;
    const u32 column = own_column();
    if (row >= step->windows.count) return;
    const Window window = step->windows[row];
    const bool inside = column < widths.channels();
    Eight x = {};
    UNROLL for (u32 tap = 0; tap < WINDOW; tap++) {
        if (!inside || window.traces[tap] == NOTHING) continue;
        const Eight earlier = Eight::load(traces + window.traces[tap] * widths.trace() + column);
        const Eight weight = Eight::load(weights + tap * widths.channels() + column);
        UNROLL for (u32 i = 0; i < 8; i++) x.at[i] += weight.at[i] * earlier.at[i];
    }
    float squares = 0;
    UNROLL for (u32 i = 0; i < 8; i++) {
        x.at[i] *= sigmoid(x.at[i]);
        squares += x.at[i] * x.at[i];
    }
    float scale = rsqrtf(across_lanes<HEAD / 8>(squares, Sum()) + 1e-6f);
    if (!inside) return;
    const u32 part = column / widths.keys();
    scale = part == 0 ? scale * rsqrtf(HEAD) : part == 1 ? scale : 1;
    UNROLL for (u32 i = 0; i < 8; i++) x.at[i] *= scale;
    x.store(mixed + u64(row) * widths.channels() + column);
    if (part != 1) return;
    const u32 own = window.traces[WINDOW - 1];
    x.store(traces + own * widths.trace() + widths.channels() + column - widths.keys());
}

// Returns the dot product of a stored key and another vector. Each lane holds four elements of
// both.
__device__ inline float overlap(uint2 key, float4 other) {
    const float front = low_half(key.x) * other.x + high_half(key.x) * other.y;
    return across_lanes<WARP>(front + low_half(key.y) * other.z + high_half(key.y) * other.w, Sum());
}

// Stores each row's update in its trace, and replaces its value in `mixed` with the head's output.
// The grid is `[value heads, HEAD / WARP]`. Each lane takes one column, and the warps divide a
// state's key elements and a trail's traces among them.
KERNEL(ROW_THREADS)
recur(const Step* step, const bf16* input, u32 key_heads, u32 value_heads, u32 tiled, bf16* traces,
      const float* decays, float* states, float* mixed) {
    constexpr u32 ELEMENTS = HEAD / RECURRENT_WARPS;
    // `left` holds the total decay up to this row, first for the state and then for each trace.
    __shared__ float left[LONGEST_TRAIL + 1], steps[LONGEST_TRAIL + 1];
    __shared__ float by_key[RECURRENT_WARPS][WARP], by_query[RECURRENT_WARPS][WARP];
    const Widths widths = {key_heads, value_heads};
    const u32 head = blockIdx.x;
    const u32 lane = threadIdx.x % WARP;
    const u32 warp = threadIdx.x / WARP;
    const u32 key_head = tiled ? head % key_heads : head / (value_heads / key_heads);
    const u32 column = blockIdx.y * WARP + lane;
    const u32 first = warp * ELEMENTS;
    const auto key_of = [&](u32 trace) {
        return traces + trace * widths.trace() + widths.channels() + key_head * HEAD;
    };
    const auto update_of = [&](u32 trace) {
        return traces + trace * widths.trace() + widths.channels() + widths.keys() + head * HEAD + column;
    };
    const auto decay_of = [&](u32 trace) { return decays[u64(trace) * value_heads + head]; };
    const auto part_of = [&](u32 state) {
        return states + ((u64(state) * value_heads + head) * HEAD + first) * HEAD + column;
    };

    for (u32 index = 0; index < step->recalls.count; index++) {
        const Recall recall = step->recalls[index];
        const u32* trail = step->trails.data() + recall.first_trace;
        float state[ELEMENTS] = {};
        if (recall.state != NOTHING) {
            UNROLL for (u32 i = 0; i < ELEMENTS; i++) state[i] = part_of(recall.state)[i * HEAD];
        }
        // A thread reads only the elements of a state that it wrote, so a fold needs no barrier.
        if (recall.row == NOTHING) {
            for (u32 at = 0; at < recall.trace_count; at++) {
                const float decay = decay_of(trail[at]);
                const float update = low_half(*update_of(trail[at]));
                UNROLL for (u32 i = 0; i < ELEMENTS; i += 8) {
                    const Eight key = Eight::load(key_of(trail[at]) + first + i);
                    UNROLL for (u32 j = 0; j < 8; j++) state[i + j] = decay * state[i + j] + key.at[j] * update;
                }
            }
            UNROLL for (u32 i = 0; i < ELEMENTS; i++) part_of(recall.into)[i * HEAD] = state[i];
            continue;
        }

        const u32 own = step->windows[recall.row].traces[WINDOW - 1];
        const u32 count = recall.trace_count;
        if (threadIdx.x <= count) steps[threadIdx.x] = decay_of(threadIdx.x < count ? trail[threadIdx.x] : own);
        __syncthreads();
        if (threadIdx.x <= count) {
            float product = 1;
            for (u32 at = threadIdx.x; at <= count; at++) product *= steps[at];
            left[threadIdx.x] = product;
        }
        __syncthreads();

        float* row = mixed + u64(recall.row) * widths.channels();
        const float *query = row + key_head * HEAD, *key = query + widths.keys();
        float recalled = 0;
        float readout = 0;
        UNROLL for (u32 i = 0; i < ELEMENTS; i++) {
            recalled += state[i] * key[first + i];
            readout += state[i] * query[first + i];
        }
        recalled *= left[0], readout *= left[0];
        const float4 own_key = reinterpret_cast<const float4*>(key)[lane];
        const float4 own_query = reinterpret_cast<const float4*>(query)[lane];
        const auto share_of = [&](u32 trace) { return reinterpret_cast<const uint2*>(key_of(trace))[lane]; };
        for (u32 at = warp; at < count; at += RECURRENT_WARPS) {
            const uint2 earlier = share_of(trail[at]);
            const float update = left[at + 1] * low_half(*update_of(trail[at]));
            recalled += overlap(earlier, own_key) * update;
            readout += overlap(earlier, own_query) * update;
        }
        by_key[warp][lane] = recalled, by_query[warp][lane] = readout;
        __syncthreads();

        if (warp == 0) {
            UNROLL for (u32 other = 1; other < RECURRENT_WARPS; other++) {
                recalled += by_key[other][lane], readout += by_query[other][lane];
            }
            float* value = row + 2 * widths.keys() + head * HEAD + column;
            const float strength = sigmoid(low_half(input[recall.row * widths.input() + widths.strengths() + head]));
            const float update = strength * (*value - recalled);
            *update_of(own) = bf16(pack(update, 0));
            *value = readout + overlap(share_of(own), own_query) * update;
        }
        __syncthreads();
    }
}

// `out = rms_norm(readout) * gains * silu(gate)` for each head, and zeros for a padding row.
KERNEL(ROW_THREADS)
gate_readouts(const Step* step, const float* mixed, const bf16* input, const float* gains,
              float epsilon, u32 key_heads, u32 value_heads, bf16* out) {
    const Widths widths = {key_heads, value_heads};
    const u32 row = blockIdx.x;
    const u32 column = own_column();
    Eight x = {};
    Eight gate = {};
    if (column < widths.values() && row < step->windows.count) {
        x = Eight::load(mixed + u64(row) * widths.channels() + 2 * widths.keys() + column);
        gate = Eight::load(input + row * widths.input() + widths.channels() + column);
    }
    float squares = 0;
    UNROLL for (u32 i = 0; i < 8; i++) squares += x.at[i] * x.at[i];
    const float scale = rsqrtf(across_lanes<HEAD / 8>(squares, Sum()) / HEAD + epsilon);
    if (column >= widths.values()) return;
    const Eight gain = Eight::load(gains + column % HEAD);
    UNROLL for (u32 i = 0; i < 8; i++) x.at[i] *= scale * gain.at[i] * gate.at[i] * sigmoid(gate.at[i]);
    x.store(out + u64(row) * widths.values() + column);
}
