// Helpers for all kernels: short type names, vector loads and stores of eight values, and
// reductions.

#pragma once

#include <math.h>

#include "ptx.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u64 = unsigned long long;
using bf16 = u16;

#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define UNROLL _Pragma("unroll")

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = ~0u;
constexpr float LOG2_E = 1.44269504f;

__device__ inline float low_half(u32 pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_half(u32 pair) { return __uint_as_float(pair & 0xffff0000); }

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + fast_exp2(-LOG2_E * x)); }

// Eight consecutive values, which move 16 bytes at a time. All widths are multiples of eight.
struct Eight {
    float at[8];

    __device__ static Eight load(const bf16* from) {
        const uint4 v = *reinterpret_cast<const uint4*>(from);
        return {{low_half(v.x), high_half(v.x), low_half(v.y), high_half(v.y), low_half(v.z),
                 high_half(v.z), low_half(v.w), high_half(v.w)}};
    }

    __device__ static Eight load(const float* from) {
        const float4* halves = reinterpret_cast<const float4*>(from);
        const float4 a = halves[0];
        const float4 b = halves[1];
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }

    __device__ void store(bf16* to) const {
        *reinterpret_cast<uint4*>(to) = {pack(at[0], at[1]), pack(at[2], at[3]), pack(at[4], at[5]),
                                         pack(at[6], at[7])};
    }

    __device__ void store(float* to) const {
        reinterpret_cast<float4*>(to)[0] = {at[0], at[1], at[2], at[3]};
        reinterpret_cast<float4*>(to)[1] = {at[4], at[5], at[6], at[7]};
    }
};

// Returns the first of this thread's eight columns, for kernels that spread a row over the grid's y
// dimension.
__device__ inline u32 own_column() { return 8 * (blockIdx.y * blockDim.x + threadIdx.x); }

struct Sum {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct Largest {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Least {
    __device__ u32 operator()(u32 a, u32 b) const { return min(a, b); }
};

// Reduces each group of `LANES` adjacent lanes, and returns the result in all of them.
template <u32 LANES, class T, class Op> __device__ inline T across_lanes(T value, Op op) {
    UNROLL for (u32 apart = LANES / 2; apart > 0; apart /= 2) {
        value = op(value, __shfl_xor_sync(ALL_LANES, value, apart));
    }
    return value;
}

// The block size at which one warp can combine the results of all warps.
constexpr u32 FULL_BLOCK = WARP * WARP;

// Reduces a block of `FULL_BLOCK` threads, and returns the result in all of them. The order is
// fixed, so the rounding is reproducible.
template <class T, class Op> __device__ inline T across_block(T value, Op op) {
    __shared__ T by_warp[WARP];
    value = across_lanes<WARP>(value, op);
    __syncthreads();  // The last call's results have been read.
    if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    return across_lanes<WARP>(by_warp[threadIdx.x % WARP], op);
}
