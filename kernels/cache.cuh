// The layout of one head's key or value in the KV cache. It is either bf16, or signed bytes
// followed by one bf16 scale for every sixteen.

#pragma once

#include "common.cuh"

__device__ constexpr u32 entry_bytes(u32 dim, bool as_bytes) { return as_bytes ? dim + dim / 8 : 2 * dim; }

// Returns the scale for the sixteen values of two adjacent lanes. It uses a shuffle, so every lane
// of the warp must call it.
__device__ inline float byte_scale(const Eight& x) {
    float largest = 0;
    UNROLL for (u32 i = 0; i < 8; i++) largest = fmaxf(largest, fabsf(x.at[i]));
    return low_half(pack(across_lanes<2>(largest, Largest()) / 127, 0));
}

__device__ inline void store_bytes(const Eight& x, float scale, u8* entry, u32 dim, u32 column) {
    u32 words[2] = {};
    UNROLL for (u32 i = 0; i < 8; i++) {
        const float quant = scale > 0 ? fminf(rintf(x.at[i] / scale), 127) : 0;
        words[i / 4] |= (u32(int(quant)) & 255) << i % 4 * 8;
    }
    *reinterpret_cast<uint2*>(entry + column) = {words[0], words[1]};
    if (column % 16 == 0) reinterpret_cast<bf16*>(entry + dim)[column / 16] = bf16(pack(scale, 0));
}

__device__ inline Eight load_bytes(const u8* entry, u32 dim, u32 column) {
    const uint2 words = *reinterpret_cast<const uint2*>(entry + column);
    const float scale = low_half(reinterpret_cast<const bf16*>(entry + dim)[column / 16]);
    Eight x;
    UNROLL for (u32 i = 0; i < 8; i++) {
        x.at[i] = scale * static_cast<signed char>((i < 4 ? words.x : words.y) >> i % 4 * 8);
    }
    return x;
}
