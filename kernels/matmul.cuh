// Products with quantised weights, on tensor cores.
//
// A matrix is repacked once into tiles, laid out as `[strip][depth][warp]`. A strip is 128 outputs,
// and a depth is 256 columns. One strip at one depth is a unit of work, which has a tile for each
// of a block's 8 warps. Weights go directly from global memory to registers. They are the 16-row
// operand of `mma`, so a batch needs padding only to a multiple of 8 rows.
//
// The grid has as many blocks as the GPU runs at once, and each block takes an equal range of
// units, so no matrix shape leaves multiprocessors idle (Stream-K, arXiv 2301.03598). If several
// blocks share a strip, the last to finish adds their sums in a fixed order. No block has to wait,
// and the results are reproducible.

#pragma once

#include "formats.cuh"

constexpr u32 STRIP_WARPS = 8;
constexpr u32 STRIP = STRIP_WARPS * TILE_ROWS;
constexpr u32 STRIP_THREADS = STRIP_WARPS * WARP;

// Returns this lane's first output within a strip. Its second output is 8 further on.
__device__ inline u32 own_output() {
    return threadIdx.x / WARP * TILE_ROWS + threadIdx.x % WARP / 4;
}

// Returns the index of this warp's tile, in a grid of `[depths, strips]`.
__device__ inline u64 own_tile() {
    return u64(blockIdx.y * gridDim.x + blockIdx.x) * STRIP_WARPS + threadIdx.x / WARP;
}

// Makes tiles of `stored[outputs, columns]`, with zeros beyond its edges.
template <class Format>
__device__ void repack(const u8* stored, u32 row_bytes, u32 outputs, u32 columns,
                       Tile<Format>* tiles) {
    for (u32 h = 0; h < 2; h++) {
        const u32 output = blockIdx.y * STRIP + own_output() + 8 * h;
        const u8* row = stored + u64(output) * row_bytes;
        typename Format::Lane lane = {};
        UNROLL for (u32 group = 0; group < GROUPS; group++) {
            const u32 start = blockIdx.x * TILE_COLUMNS + 32 * group;
            if (output >= outputs || start >= columns) continue;
            Format::put_scales(lane, group, row, start);
            UNROLL for (u32 i = 0; i < 4; i++) {
                const u32 column = start + threadIdx.x % 4 * 8 + 2 * i;
                const u32 pair = Format::quant(row, column) | Format::quant(row, column + 1) << 16;
                Format::put_quants(lane, 4 * group + i, pair);
            }
        }
        tiles[own_tile()].store(h, lane);
    }
}

// Dequantises whole strips into `out[outputs, columns]`. This is for steps with so many rows that
// cuBLAS is faster.
template <class Format> __device__ void expand(const Tile<Format>* tiles, u32 columns, bf16* out) {
    UNROLL for (u32 h = 0; h < 2; h++) {
        const auto lane = tiles[own_tile()].load(h);
        bf16* row = out + u64(blockIdx.y * STRIP + own_output() + 8 * h) * columns;
        UNROLL for (u32 group = 0; group < GROUPS; group++) {
            const u32 column = blockIdx.x * TILE_COLUMNS + 32 * group + threadIdx.x % 4 * 8;
            u32 pairs[4];
            Format::widen(lane, group, pairs);
            if (column >= columns) continue;
            *reinterpret_cast<uint4*>(row + column) = {pairs[0], pairs[1], pairs[2], pairs[3]};
        }
    }
}

// The activations for one unit, in shared memory. Two adjacent quads each read 64 bytes, and the
// padding puts those in different banks.
template <u32 ROWS> struct Inputs {
    uint4 at[ROWS][TILE_COLUMNS / 8 + 4];

    __device__ void fetch(const bf16* input, u32 columns, u32 depth) {
        gather(input, columns, depth, ROWS, [](u32 i) { return i * STRIP_WARPS + threadIdx.x / WARP; });
    }

    // Loads the first `count` rows, rounded up to a multiple of eight. Each warp loads one row of
    // every eight, and `source(i)` says which row of `input` it loads in round `i`.
    template <class Source>
    __device__ void gather(const bf16* input, u32 columns, u32 depth, u32 count, Source source) {
        const u32 lane = threadIdx.x % WARP;
        const u32 column = depth * TILE_COLUMNS + 8 * lane;
        const bool real = column < columns;
        UNROLL for (u32 i = 0; i < ROWS / STRIP_WARPS; i++) {
            if (i * STRIP_WARPS >= count) continue;
            const u32 row = i * STRIP_WARPS + threadIdx.x / WARP;
            copy_async(&at[row][lane], input + source(i) * columns + (real ? column : 0), real);
        }
        commit_copies();
    }
};

// The division of units among blocks. There are no more blocks than units.
struct Division {
    u32 depths, units;

    __device__ u32 start(u32 block) const { return block * units / gridDim.x; }
    __device__ u32 owner(u32 unit) const { return ((unit + 1) * gridDim.x - 1) / units; }
};

// One warp's sums, `[16 outputs, ROWS]`, in the result layout of `mma`.
template <u32 ROWS> struct Sums {
    float at[ROWS / 8][4] = {};

    // Adds one unit's products. `inputs` holds `count` rows, starting at row `first`. The order of
    // a sum's terms does not matter, so each lane takes 8 consecutive columns of both operands,
    // rather than the separate pairs that the layout of `mma` would assign to it.
    template <class Format, u32 STAGED>
    __device__ void add(const typename Format::Lane (&weights)[2], const Inputs<STAGED>& inputs,
                        u32 count, u32 first = 0) {
        UNROLL for (u32 group = 0; group < GROUPS; group++) {
            u32 upper[4], lower[4];
            Format::widen(weights[0], group, upper);
            Format::widen(weights[1], group, lower);
            const u32 front[4] = {upper[0], lower[0], upper[1], lower[1]};
            const u32 back[4] = {upper[2], lower[2], upper[3], lower[3]};
            UNROLL for (u32 n = 0; n < STAGED / 8; n++) {
                if (8 * n >= count) continue;
                const uint4 x = inputs.at[8 * n + threadIdx.x % WARP / 4][4 * group + threadIdx.x % 4];
                mma(at[first / 8 + n], front, x.x, x.y);
                mma(at[first / 8 + n], back, x.z, x.w);
            }
        }
    }

    // Stores this block's sums for `done` units of a strip. If they complete the strip, it adds the
    // sums of all its blocks and returns true. `partial_sums` is laid out as
    // `[block][its first strip, its last][ROWS / 8][thread]`.
    __device__ bool combine(Division division, u32 strip, u32 done, float4* partial_sums,
                            u32* arrivals) {
        // Only a strip's first block can have worked on an earlier strip, so only that block may be
        // using its second entry.
        const u32 first = strip * division.depths;
        const u32 first_block = division.owner(first);
        const bool started_earlier = division.start(first_block) < first;
        const auto place = [&](u32 block) {
            const u32 index = 2 * block + (block == first_block && started_earlier);
            return partial_sums + index * (ROWS / 8) * STRIP_THREADS + threadIdx.x;
        };
        float4* own = place(blockIdx.x);
        UNROLL for (u32 n = 0; n < ROWS / 8; n++) {
            own[n * STRIP_THREADS] = {at[n][0], at[n][1], at[n][2], at[n][3]};
        }
        __threadfence();
        __syncwarp();
        u32* count = arrivals + strip * STRIP_WARPS + threadIdx.x / WARP;
        const u32 before = threadIdx.x % WARP == 0 ? atomicAdd(count, done) : 0;
        if (__shfl_sync(ALL_LANES, before, 0) + done < division.depths) return false;
        __threadfence();

        if (threadIdx.x % WARP == 0) *count = 0;  // For the next launch.
        *this = {};
        const u32 last = division.owner(first + division.depths - 1);
        // Load the sums of several blocks at once, so that their memory latencies overlap.
        constexpr u32 TOGETHER = ROWS <= 16 ? 64 / ROWS : 1;
        for (u32 block = first_block; block <= last; block += TOGETHER) {
            float4 parts[TOGETHER][ROWS / 8];
            UNROLL for (u32 i = 0; i < TOGETHER; i++) {
                UNROLL for (u32 n = 0; n < ROWS / 8; n++) {
                    parts[i][n] = block + i <= last ? __ldcg(place(block + i) + n * STRIP_THREADS) : float4{};
                }
            }
            UNROLL for (u32 i = 0; i < TOGETHER; i++) {
                UNROLL for (u32 n = 0; n < ROWS / 8; n++) {
                    const float4 part = parts[i][n];
                    at[n][0] += part.x, at[n][1] += part.y, at[n][2] += part.z, at[n][3] += part.w;
                }
            }
        }
        return true;
    }

    __device__ void store(u32 strip, u32 outputs, void* out, u32 stride, bool precise) const {
        UNROLL for (u32 n = 0; n < ROWS / 8; n++) {
            UNROLL for (u32 i = 0; i < 4; i++) {
                const u32 output = strip * STRIP + own_output() + i / 2 * 8;
                const u32 index = (8 * n + threadIdx.x % 4 * 2 + i % 2) * stride + output;
                if (output >= outputs) continue;
                if (precise) {
                    static_cast<float*>(out)[index] = at[n][i];
                } else {
                    static_cast<bf16*>(out)[index] = bf16(pack(at[n][i], 0));
                }
            }
        }
    }
};

// `out[ROWS, outputs] = input[ROWS, columns] · tilesᵀ`. Rows of `out` are `stride` apart, and f32
// if `precise`. `arrivals` has a count for each tile of outputs, zero before and after.
template <class Format, u32 ROWS>
__device__ void multiply(const Tile<Format>* tiles, const bf16* input, u32 outputs, u32 columns,
                         void* out, u32 stride, bool precise, float4* partial_sums, u32* arrivals) {
    const u32 depths = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const Division division = {depths, (outputs + STRIP - 1) / STRIP * depths};
    const u32 start = division.start(blockIdx.x);
    const u32 end = division.start(blockIdx.x + 1);
    // Shared memory holds two buffers of at most 64 rows. A larger batch is multiplied by each
    // unit's weights in two halves.
    constexpr u32 HALVES = ROWS > 64 ? 2 : 1;
    constexpr u32 STAGED = ROWS / HALVES;
    auto* inputs = reinterpret_cast<Inputs<STAGED>*>(launch_shared());
    const Tile<Format>* tile = tiles + u64(start) * STRIP_WARPS + threadIdx.x / WARP;

    // Each unit's weights and inputs are fetched while the unit before it is multiplied.
    typename Format::Lane next[2] = {tile->load(0), tile->load(1)};
    u32 depth = start % depths;
    u32 done = 0;
    u32 stage = 0;
    inputs[stage].fetch(input, columns, depth);
    Sums<ROWS> sums;
    for (u32 unit = start; unit < end; unit++) {
        const typename Format::Lane weights[2] = {next[0], next[1]};
        const bool more = unit + 1 < end;
        tile += STRIP_WARPS;
        if (more) next[0] = tile->load(0), next[1] = tile->load(1);
        UNROLL for (u32 half = 0; half < HALVES; half++, stage ^= 1) {
            await_copies<0>();
            __syncthreads();
            if (half + 1 < HALVES) {
                inputs[stage ^ 1].fetch(input + STAGED * columns, columns, depth);
            } else {
                depth = depth + 1 == depths ? 0 : depth + 1;
                if (more) inputs[stage ^ 1].fetch(input, columns, depth);
            }
            sums.template add<Format>(weights, inputs[stage], STAGED, half * STAGED);
        }
        done++;
        if (more && depth > 0) continue;
        const u32 strip = unit / depths;
        if (done == depths || sums.combine(division, strip, done, partial_sums, arrivals)) {
            sums.store(strip, outputs, out, stride, precise);
        }
        sums = {};
        done = 0;
    }
}

// The number of blocks to run on each multiprocessor. With two, a thread has 128 registers. If the
// sums and two units' weights do not fit in those, prefetched weights would be spilled, which
// forces an immediate wait for them. One block is used in that case.
template <class Format, u32 ROWS>
constexpr u32 BLOCKS = ROWS / 2 + sizeof(typename Format::Lane) < 96 && ROWS <= 32 ? 2 : 1;

#define MULTIPLY(name, Format, ROWS)                                                               \
    KERNEL(STRIP_THREADS, (BLOCKS<Format, ROWS>))                                                  \
    multiply_##name##_##ROWS(const Tile<Format>* tiles, const bf16* input, u32 outputs,            \
                             u32 columns, void* out, u32 stride, u32 precise,                      \
                             float4* partial_sums, u32* arrivals) {                                \
        multiply<Format, ROWS>(tiles, input, outputs, columns, out, stride, precise, partial_sums, \
                               arrivals);                                                          \
    }

#define REPACK(name, Format)                                                                       \
    KERNEL(STRIP_THREADS)                                                                          \
    repack_##name(const u8* stored, u32 row_bytes, u32 outputs, u32 columns, Tile<Format>* tiles) { \
        repack(stored, row_bytes, outputs, columns, tiles);                                        \
    }
REPACK(bf16, Bf16)

#define PRODUCTS(name, Format)                                                                     \
    REPACK(name, Format)                                                                           \
    KERNEL(STRIP_THREADS) expand_##name(const Tile<Format>* tiles, u32 columns, bf16* out) {       \
        expand(tiles, columns, out);                                                               \
    }                                                                                              \
    MULTIPLY(name, Format, 8)                                                                      \
    MULTIPLY(name, Format, 16)                                                                     \
    MULTIPLY(name, Format, 32)                                                                     \
    MULTIPLY(name, Format, 48)                                                                     \
    MULTIPLY(name, Format, 64)                                                                     \
    MULTIPLY(name, Format, 96)                                                                     \
    MULTIPLY(name, Format, 128)
QUANTISED_FORMATS(PRODUCTS)
