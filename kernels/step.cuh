// One step's plan, in the layout that src/ops/cuda/step.rs writes. It holds everything that changes
// between two replays of a graph. The Rust types of the same names document the fields.

#pragma once

#include "common.cuh"

template <class T> struct List {
    u32 offset;  // In bytes, from this very field.
    u32 count;

    __device__ const T* data() const {
        return reinterpret_cast<const T*>(reinterpret_cast<const u8*>(this) + offset);
    }
    __device__ const T& operator[](u32 index) const { return data()[index]; }
};

// Two 16-bit row numbers. They are loaded as one word because the assembler of CUDA 13.0
// miscompiles a load of two 16-bit fields: on compute capability 9.0 it took the second field from
// a register that it had not set. .ci/cuda refuses such loads.
struct Span {
    u32 bounds;

    __device__ static Span of(u32 first, u32 end) { return {first | end << 16}; }
    __device__ u32 first() const { return bounds & 0xffff; }
    __device__ u32 end() const { return bounds >> 16; }
    __device__ bool holds(u32 row) const { return first() <= row && row < end(); }
    __device__ bool meets(Span it) const { return first() < it.end() && it.first() < end(); }
    __device__ bool covers(Span it) const { return first() <= it.first() && it.end() <= end(); }
};

struct alignas(8) Key {
    u32 slot;
    Span readers;
};

struct Visit {
    u32 first_key;
    Span any, all;
};

struct alignas(16) BlockTask {
    Span rows;
    u32 first_visit, visit_count, first_partial;
};

struct Draw {
    u64 key;
    u32 output;
    float temperature, top_p;
    u32 first_bias, bias_count, padding;
};

struct Bias {
    u32 id;
    float amount;
};

constexpr u32 NO_SLOT = ~0u;
constexpr u32 NOTHING = ~0u;
constexpr u32 WINDOW = 4;

struct alignas(16) Window {
    u32 traces[WINDOW];
};

struct Recall {
    u32 state, first_trace, trace_count, row, into;
};

struct Step {
    List<u32> tokens, positions, slots, outputs;
    List<Key> keys;
    List<Visit> visits;
    List<BlockTask> tasks;
    List<u32> merge_starts, merges;
    List<Draw> draws;
    List<Bias> biases;
    List<u32> nucleus_starts;
    List<Window> windows;
    List<Recall> recalls;
    List<u32> trails;
};
