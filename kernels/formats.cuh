// Weight formats: how GGML stores each, and how we repack it for tensor cores.
//
// The matrix products dequantise weights to bf16 in registers, two at a time. They need no
// conversion instruction, because the bf16 with the bits 0x4300 | n is exactly 128 + n for any n
// below 128. Each pair of weights is therefore repacked 16 bits apart, so that one mask extracts
// both.

#pragma once

#include "common.cuh"

// A tile has 16 rows of 256 columns, in 8 groups of 32 columns.
constexpr u32 TILE_ROWS = 16;
constexpr u32 TILE_COLUMNS = 256;
constexpr u32 GROUPS = 8;

// One lane's part of one row of a tile. From each group it holds the 4 pairs that start at column
// 8t, where t is the lane's index in its quad.
template <u32 BITS> struct Fragment {
    static constexpr u32 VECTORS = BITS / 2;
    u32 quants[2 * BITS];
    // These apply to the whole row, so all four lanes of a quad hold the same values.
    u32 scales[4], factors;
};

constexpr u32 both(u32 half) { return half << 16 | half; }
constexpr u32 ONES = both(0x3f80);
constexpr u32 MINUS_ZEROS = both(0x8000);
constexpr u32 PLUS_128 = both(0x4300);
constexpr u32 MINUS_128 = both(0xc300);
constexpr u32 MINUS_160 = both(0xc320);

__device__ inline u32 add_pair(u32 a, u32 b) { return fma_pair(a, ONES, b); }
__device__ inline u32 multiply_pair(u32 a, u32 b) { return fma_pair(a, b, MINUS_ZEROS); }
__device__ inline u32 spread(u32 pair, bool high) {
    return __byte_perm(pair, 0, high ? 0x3232 : 0x1010);
}

// These two functions write and read arrays whose elements are pairs of `BITS`-bit fields.
template <u32 BITS> __device__ inline void put_pair(u32* words, u32 index, u32 pair) {
    words[index * BITS / 16] |= pair << index * BITS % 16;
}
template <u32 BITS> __device__ inline u32 unmasked_pair(const u32* words, u32 index) {
    return words[index * BITS / 16] >> index * BITS % 16;
}

// Converts two signed bytes to bf16. Each is 128 plus its low seven bits, minus 256 if its sign bit
// is set and minus 128 otherwise.
__device__ inline u32 widen_bytes(u32 bits) {
    return add_pair(mask_and_set(bits, 0x007f007f, PLUS_128),
                    mask_and_set(bits, 0x00800080, MINUS_128));
}

__device__ inline float f16_at(const u8* bytes) {
    return from_f16(*reinterpret_cast<const u16*>(bytes));
}

// Every format has the same functions. `weight` and `quant` read a row as GGML stores it,
// `put_scales` and `put_quants` fill a fragment, and `widen` returns a group's four pairs as bf16.

// Only experts use bf16 tiles. Other bf16 matrices go to cuBLAS, which cannot follow a routing that
// is computed on the GPU.
struct Bf16 {
    using Lane = Fragment<16>;

    __device__ static u32 quant(const u8* row, u32 column) { return reinterpret_cast<const bf16*>(row)[column]; }
    __device__ static float weight(const u8* row, u32 column) { return low_half(quant(row, column)); }

    __device__ static void put_scales(Lane&, u32, const u8*, u32) {}
    __device__ static void put_quants(Lane& lane, u32 index, u32 pair) { lane.quants[index] = pair; }

    __device__ static void widen(const Lane& lane, u32 group, u32 (&pairs)[4]) {
        UNROLL for (u32 i = 0; i < 4; i++) pairs[i] = lane.quants[4 * group + i];
    }
};

// 32 weights in 34 bytes: f16 d, then signed bytes q. A weight is `d q`.
struct Q8 {
    using Lane = Fragment<8>;

    __device__ static u32 quant(const u8* row, u32 column) {
        return row[column / 32 * 34 + 2 + column % 32];
    }
    __device__ static float weight(const u8* row, u32 column) {
        return f16_at(row + column / 32 * 34) * static_cast<signed char>(quant(row, column));
    }

    __device__ static void put_scales(Lane& lane, u32 group, const u8* row, u32 column) {
        lane.scales[group / 2] |= pack(f16_at(row + column / 32 * 34), 0) << group % 2 * 16;
    }
    __device__ static void put_quants(Lane& lane, u32 index, u32 pair) {
        put_pair<8>(lane.quants, index, pair);
    }

    __device__ static void widen(const Lane& lane, u32 group, u32 (&pairs)[4]) {
        const u32 scale = spread(lane.scales[group / 2], group % 2);
        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 quants = widen_bytes(unmasked_pair<8>(lane.quants, 4 * group + i));
            pairs[i] = multiply_pair(quants, scale);
        }
    }
};

// 256 weights: f16 d and dmin, a 6-bit scale and min for each group in 12 bytes, the fifth bits of
// q in 32 bytes if it has five, then its nibbles. A weight is `d scale q - dmin min`.
template <u32 BITS> struct WithMins {
    using Lane = Fragment<BITS>;
    static constexpr u32 BYTES = 16 + 32 * BITS;

    __device__ static const u8* block(const u8* row, u32 column) { return row + column / 256 * BYTES; }
    __device__ static u32 quant(const u8* row, u32 column) {
        const u32 group = column / 32 % 8;
        const u8* bytes = block(row, column) + column % 32;
        const u32 low = bytes[BYTES - 128 + group / 2 * 32] >> group % 2 * 4 & 15;
        return BITS == 5 ? low | (bytes[16] >> group & 1) << 4 : low;
    }
    // Returns the group's scale in the low half and its minimum in the high half.
    __device__ static u32 scale_and_min(const u8* row, u32 column) {
        const u32 group = column / 32 % 8;
        const u8* bytes = block(row, column) + 4 + group % 4;
        const u32 early = bytes[0] | bytes[4] << 16;
        const u32 late = bytes[8] | bytes[8] << 12;
        return group < 4 ? early & 0x003f003f : (late & 0x000f000f) | (early >> 2 & 0x00300030);
    }
    __device__ static float weight(const u8* row, u32 column) {
        const u32 pair = scale_and_min(row, column);
        const float d = f16_at(block(row, column));
        const float dmin = f16_at(block(row, column) + 2);
        return d * (pair & 63) * quant(row, column) - dmin * (pair >> 16);
    }

    __device__ static void put_scales(Lane& lane, u32 group, const u8* row, u32 column) {
        put_pair<8>(lane.scales, group, scale_and_min(row, column));
        lane.factors = pack(f16_at(block(row, column)), -f16_at(block(row, column) + 2));
    }
    __device__ static void put_quants(Lane& lane, u32 index, u32 pair) {
        put_pair<4>(lane.quants, index, pair & 0x000f000f);
        if constexpr (BITS == 5) put_pair<1>(lane.quants + 8, index, pair >> 4 & 0x00010001);
    }

    __device__ static u32 widen_field(u32 bits, u32 mask) {
        return add_pair(mask_and_set(bits, mask, PLUS_128), MINUS_128);
    }
    __device__ static void widen(const Lane& lane, u32 group, u32 (&pairs)[4]) {
        const u32 small = widen_field(unmasked_pair<8>(lane.scales, group), 0x003f003f);
        const u32 line = multiply_pair(small, lane.factors);
        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 index = 4 * group + i;
            u32 quants = mask_and_set(unmasked_pair<4>(lane.quants, index), 0x000f000f, PLUS_128);
            if constexpr (BITS == 5) {
                const u32 word = lane.quants[8 + index / 16];
                const u32 at = index % 16;
                quants = mask_and_set(at < 4 ? word << (4 - at) : word >> (at - 4), 0x00100010, quants);
            }
            pairs[i] = fma_pair(add_pair(quants, MINUS_128), spread(line, false), spread(line, true));
        }
    }
};
using Q4K = WithMins<4>;
using Q5K = WithMins<5>;

// 256 weights in 210 bytes: the low 4 bits of each q, the high 2 bits, a signed byte of scale for
// each 16 weights, then f16 d. A weight is `d scale (q - 32)`.
struct Q6K {
    using Lane = Fragment<6>;

    __device__ static const u8* block(const u8* row, u32 column) { return row + column / 256 * 210; }
    __device__ static u32 quant(const u8* row, u32 column) {
        const u32 half = column / 128 % 2;
        const u32 quarter = column / 32 % 4;
        const u32 low = block(row, column)[64 * half + column % 64] >> quarter / 2 * 4;
        const u32 high = block(row, column)[128 + 32 * half + column % 32] >> quarter * 2;
        return (low & 15) | (high & 3) << 4;
    }
    __device__ static u32 scale(const u8* row, u32 column) {
        return block(row, column)[192 + column / 16 % 16];
    }
    __device__ static float weight(const u8* row, u32 column) {
        const float d = f16_at(block(row, column) + 208);
        return d * static_cast<signed char>(scale(row, column)) * (int(quant(row, column)) - 32);
    }

    __device__ static void put_scales(Lane& lane, u32 group, const u8* row, u32 column) {
        put_pair<8>(lane.scales, group, scale(row, column) | scale(row, column + 16) << 16);
        const float d = f16_at(block(row, column) + 208);
        lane.factors = pack(d, d);
    }
    __device__ static void put_quants(Lane& lane, u32 index, u32 pair) {
        put_pair<4>(lane.quants, index, pair & 0x000f000f);
        put_pair<2>(lane.quants + 8, index, pair >> 4 & 0x00030003);
    }

    __device__ static void widen(const Lane& lane, u32 group, u32 (&pairs)[4]) {
        const u32 small = widen_bytes(unmasked_pair<8>(lane.scales, group));
        const u32 scale = spread(multiply_pair(small, lane.factors), threadIdx.x % 4 >= 2);
        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 index = 4 * group + i;
            const u32 word = lane.quants[8 + index / 8];
            const u32 at = index % 8 * 2;
            const u32 high = at < 4 ? word << (4 - at) : word >> (at - 4);
            const u32 low = mask_and_set(unmasked_pair<4>(lane.quants, index), 0x000f000f, PLUS_128);
            pairs[i] = multiply_pair(add_pair(mask_and_set(high, 0x00300030, low), MINUS_160), scale);
        }
    }
};

// The IQ4 formats. Each 4-bit code selects one of sixteen signed bytes, and 32 weights share a
// scale. `Layout` locates that scale and the group's 16 bytes of codes, whose low halves are its
// first sixteen weights.
template <class Layout> struct Iq4 {
    using Lane = Fragment<4>;

    // Returns the table entries for the low four nibbles of `codes`.
    __device__ static u32 look_up(u32 codes) {
        const u32 early = __byte_perm(0xbfad9881, 0xf6eaddcf, codes & 0x7777);
        const u32 late = __byte_perm(0x26190d01, 0x71594535, codes & 0x7777);
        return __byte_perm(early, late, 0x3210 | (codes & 0x8888) >> 1);
    }

    __device__ static u32 quant(const u8* row, u32 column) {
        return Layout::codes(row, column)[column % 16] >> column / 16 % 2 * 4 & 15;
    }
    __device__ static float weight(const u8* row, u32 column) {
        return Layout::scale(row, column) * static_cast<signed char>(look_up(quant(row, column)));
    }

    __device__ static void put_scales(Lane& lane, u32 group, const u8* row, u32 column) {
        lane.scales[group / 2] |= pack(Layout::scale(row, column), 0) << group % 2 * 16;
    }
    // Two pairs share 16 bits. They are ordered so that `look_up` returns their bytes in the layout
    // of Q8.
    __device__ static void put_quants(Lane& lane, u32 index, u32 pair) {
        lane.quants[index / 4] |= ((pair & 15) | pair >> 16 << 8) << (index / 2 % 2 * 16 + index % 2 * 4);
    }

    __device__ static void widen(const Lane& lane, u32 group, u32 (&pairs)[4]) {
        const u32 scale = spread(lane.scales[group / 2], group % 2);
        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 bytes = look_up(lane.quants[group] >> i / 2 * 16);
            pairs[i] = multiply_pair(widen_bytes(bytes >> i % 2 * 8), scale);
        }
    }
};

// 32 weights in 18 bytes: an f16 scale, then the codes.
struct ShortBlocks {
    __device__ static float scale(const u8* row, u32 column) { return f16_at(row + column / 32 * 18); }
    __device__ static const u8* codes(const u8* row, u32 column) { return row + column / 32 * 18 + 2; }
};

// 256 weights in 136 bytes: f16 d, the high 2 bits of each group's s, their low 4 bits, then the
// codes. A scale is `d (s - 32)`.
struct LongBlocks {
    __device__ static float scale(const u8* row, u32 column) {
        const u8* block = row + column / 256 * 136;
        const u32 group = column / 32 % 8;
        const u32 high = block[2 + group / 4] >> group % 4 * 2 & 3;
        return f16_at(block) * (int(high << 4 | (block[4 + group / 2] >> group % 2 * 4 & 15)) - 32);
    }
    __device__ static const u8* codes(const u8* row, u32 column) {
        return row + column / 256 * 136 + 8 + column / 32 % 8 * 16;
    }
};
using Iq4Nl = Iq4<ShortBlocks>;
using Iq4Xs = Iq4<LongBlocks>;

#define QUANTISED_FORMATS(X)                                                                       \
    X(q8_0, Q8) X(q4_k, Q4K) X(q5_k, Q5K) X(q6_k, Q6K) X(iq4_nl, Iq4Nl) X(iq4_xs, Iq4Xs)

// With an odd number of bits per weight, a fragment has two words that do not fill a 16-byte
// vector. They are stored here.
template <class Lane> struct Remainder {};
template <> struct Remainder<Fragment<5>> {
    uint2 remainder[2][WARP];
};

// A tile in global memory, laid out so that each load by a warp is contiguous. Each lane has
// fragments of rows g and g + 8, and `h` selects between them.
template <class Format> struct Tile : Remainder<typename Format::Lane> {
    using Lane = typename Format::Lane;
    static constexpr bool IS_ODD = sizeof(Lane::quants) % 16 != 0;
    uint4 quants[2][Lane::VECTORS][WARP];
    uint4 scales[TILE_ROWS];
    u32 factors[TILE_ROWS];

    // Each weight is read only once in a step, so `__ldcs` marks it as the first to be evicted from
    // the caches.
    __device__ Lane load(u32 h) const {
        const u32 row = threadIdx.x % WARP / 4 + 8 * h;
        const auto unpack = [](u32* to, uint4 v) { to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w; };
        Lane lane;
        UNROLL for (u32 i = 0; i < Lane::VECTORS; i++) {
            unpack(lane.quants + 4 * i, __ldcs(&quants[h][i][threadIdx.x % WARP]));
        }
        if constexpr (IS_ODD) {
            const uint2 rest = __ldcs(&this->remainder[h][threadIdx.x % WARP]);
            lane.quants[8] = rest.x, lane.quants[9] = rest.y;
        }
        unpack(lane.scales, __ldcs(&scales[row]));
        lane.factors = __ldcs(&factors[row]);
        return lane;
    }

    __device__ void store(u32 h, const Lane& lane) {
        const u32 row = threadIdx.x % WARP / 4 + 8 * h;
        const auto vector = [](const u32* from) { return uint4{from[0], from[1], from[2], from[3]}; };
        UNROLL for (u32 i = 0; i < Lane::VECTORS; i++) {
            quants[h][i][threadIdx.x % WARP] = vector(lane.quants + 4 * i);
        }
        if constexpr (IS_ODD) this->remainder[h][threadIdx.x % WARP] = {lane.quants[8], lane.quants[9]};
        if (threadIdx.x % 4 == 0) scales[row] = vector(lane.scales), factors[row] = lane.factors;
    }
};
