// Attention over the KV tree, on tensor cores.
//
// The host flattens the tree into one list of keys, each with the span of rows that read it (see
// src/ops/cuda/attention.rs). A block takes one KV head of one task: up to 64 queries, 16 to a
// warp, against some tiles of 64 keys. A tile is fetched once for all those queries, whichever
// branches they belong to. Each task leaves a partial result for each of its rows, and `merge`
// combines a row's partials by their log-sum-exp.

#pragma once

#include "rows.cuh"

constexpr u32 KEY_TILE = 64, ATTENTION_THREADS = 128;
// Below any score but finite, so that a query which has seen no key yet makes no NaN.
constexpr float NO_PEAK = -1e30f;

// A tile of keys or of values in shared memory. The padding spreads a column over all banks.
template <u32 DIM> struct alignas(16) KvTile {
    bf16 at[KEY_TILE][DIM + 8];
};

// One thread's part in copying tiles out of the cache: the same eight values of several slots.
// Bytes are widened on the way, so their copy is over when it returns.
template <u32 DIM, bool BYTES> struct Fetcher {
    static constexpr u32 ENTRY = entry_bytes(DIM, BYTES);
    static constexpr u32 ABREAST = ATTENTION_THREADS / (DIM / 8), PASSES = KEY_TILE / ABREAST;
    u32 slots[PASSES];

    __device__ void aim(const Key* keys) {
        UNROLL for (u32 i = 0; i < PASSES; i++) {
            slots[i] = keys[i * ABREAST + threadIdx.x / (DIM / 8)].slot;
        }
    }

    __device__ void fetch(KvTile<DIM>& tile, const u8* slot_zero) const {
        const u32 key = threadIdx.x / (DIM / 8), column = threadIdx.x % (DIM / 8) * 8;
        UNROLL for (u32 i = 0; i < PASSES; i++) {
            const u8* entry = slot_zero + u64(slots[i]) * 2 * ENTRY;
            bf16* to = &tile.at[i * ABREAST + key][column];
            if constexpr (BYTES) {
                load_bytes(entry, DIM, column).store(to);
            } else {
                copy_async(to, entry + 2 * column);
            }
        }
    }
};

// A warp's 16 queries and their running softmax, laid out as `mma` has them. A lane has a share in
// two queries, g and g + 8, which `h` indexes.
template <u32 DIM> struct Softmax {
    u32 queries[DIM / 16][4];
    float scores[KEY_TILE / 8][4];
    float sums[DIM / 8][4] = {};
    // Weights are `exp2(scale * score - peak)`, and `mass` is this lane's share of their sum.
    float peak[2] = {NO_PEAK, NO_PEAK}, mass[2] = {};

    __device__ void load_query(u32 h, const bf16* query) {
        const u32* pairs = reinterpret_cast<const u32*>(query) + threadIdx.x % 4;
        UNROLL for (u32 d = 0; d < DIM / 16; d++) {
            queries[d][h] = pairs[8 * d];
            queries[d][h + 2] = pairs[8 * d + 4];
        }
    }

    __device__ void score(const KvTile<DIM>& keys) {
        const u32 lane = threadIdx.x % WARP;
        UNROLL for (u32 n = 0; n < KEY_TILE / 8; n++) {
            UNROLL for (u32 i = 0; i < 4; i++) scores[n][i] = 0;
        }
        UNROLL for (u32 d = 0; d < DIM / 16; d++) {
            UNROLL for (u32 n = 0; n < KEY_TILE / 8; n += 2) {
                u32 b[4];
                load_matrices(b, &keys.at[8 * (n + lane / 16) + lane % 8][16 * d + (lane & 8)]);
                mma(scores[n], queries[d], b[0], b[1]);
                mma(scores[n + 1], queries[d], b[2], b[3]);
            }
        }
    }

    __device__ void mask(const Key* keys, const u32 (&rows)[2]) {
        UNROLL for (u32 n = 0; n < KEY_TILE / 8; n++) {
            UNROLL for (u32 i = 0; i < 2; i++) {
                const Span readers = keys[8 * n + threadIdx.x % 4 * 2 + i].readers;
                UNROLL for (u32 h = 0; h < 2; h++) {
                    if (!readers.holds(rows[h])) scores[n][2 * h + i] = -INFINITY;
                }
            }
        }
    }

    // Turns scores into weights, and shrinks all that came before if a peak rose.
    __device__ void weigh(float scale) {
        UNROLL for (u32 h = 0; h < 2; h++) {
            float best = -INFINITY;
            UNROLL for (u32 n = 0; n < KEY_TILE / 8; n++) {
                best = fmaxf(best, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
            }
            best = fmaxf(peak[h], scale * across_lanes<4>(best, Largest()));
            const float shrink = fast_exp2(peak[h] - best);
            peak[h] = best;
            mass[h] *= shrink;
            UNROLL for (u32 i = 2 * h; i < 2 * h + 2; i++) {
                UNROLL for (u32 d = 0; d < DIM / 8; d++) sums[d][i] *= shrink;
                UNROLL for (u32 n = 0; n < KEY_TILE / 8; n++) {
                    scores[n][i] = fast_exp2(scale * scores[n][i] - best);
                    mass[h] += scores[n][i];
                }
            }
        }
    }

    // Two results of `mma` side by side are laid out as its first operand is, so the weights never
    // leave their registers.
    __device__ void gather(const KvTile<DIM>& values) {
        const u32 lane = threadIdx.x % WARP;
        UNROLL for (u32 n = 0; n < KEY_TILE / 8; n += 2) {
            const float(&left)[4] = scores[n], (&right)[4] = scores[n + 1];
            const u32 weights[4] = {pack(left[0], left[1]), pack(left[2], left[3]),
                                    pack(right[0], right[1]), pack(right[2], right[3])};
            UNROLL for (u32 d = 0; d < DIM / 8; d += 2) {
                u32 b[4];
                load_matrices_transposed(b, &values.at[8 * n + lane % 16][8 * (d + lane / 16)]);
                mma(sums[d], weights, b[0], b[1]);
                mma(sums[d + 1], weights, b[2], b[3]);
            }
        }
    }

    // `total` is the mass of the whole quad. It is 0 if the task held no key for this query.
    __device__ void store(u32 h, float total, bf16* mean, float* log_mass) const {
        const float inverse = total > 0 ? 1 / total : 0;
        u32* pairs = reinterpret_cast<u32*>(mean) + threadIdx.x % 4;
        UNROLL for (u32 d = 0; d < DIM / 8; d++) {
            pairs[4 * d] = pack(sums[d][2 * h] * inverse, sums[d][2 * h + 1] * inverse);
        }
        if (threadIdx.x % 4 == 0) *log_mass = peak[h] + log2f(total);
    }
};

// The grid is `[kv heads, at least as many as the tasks]`. Each KV head serves `group` query heads.
// `means` is `[partial][head][DIM]` and `log_masses` is `[partial][head]`.
template <u32 DIM, bool BYTES>
__device__ void attend(const Step* step, const bf16* qkv, const u8* cache, u32 slots, u32 group,
                       float scale, bf16* means, float* log_masses) {
    KvTile<DIM>* tiles = reinterpret_cast<KvTile<DIM>*>(launch_shared());
    KvTile<DIM>&key_tile = tiles[0], &value_tile = tiles[1];
    if (blockIdx.y >= step->tasks.count) return;
    const Task task = step->tasks[blockIdx.y];
    const Visit* visits = &step->visits[task.first_visit];
    const Key* keys = step->keys.data();

    // Keys arrive while values are in use, and values while keys are.
    Fetcher<DIM, BYTES> fetcher;
    cache += u64(blockIdx.x) * slots * 2 * fetcher.ENTRY;
    fetcher.aim(keys + visits[0].first_key);
    fetcher.fetch(key_tile, cache);
    commit_copies();
    fetcher.fetch(value_tile, cache + fetcher.ENTRY);
    commit_copies();

    // Query q is head `q % group` of the task's row `q / group`. Spare lanes repeat the last one.
    const u32 heads = gridDim.x * group, last = (task.rows.end - task.rows.first) * group - 1;
    const u32 first = threadIdx.x / WARP * 16, own = first + threadIdx.x % WARP / 4;
    const auto row_of = [&](u32 query) { return task.rows.first + min(query, last) / group; };
    const auto head_of = [&](u32 query) { return blockIdx.x * group + query % group; };
    const u32 rows[2] = {row_of(own), row_of(own + 8)};
    const Span warp_rows = {u16(row_of(first)), u16(row_of(first + 15) + 1)};
    Softmax<DIM> softmax;
    UNROLL for (u32 h = 0; h < 2; h++) {
        const u64 head = u64(rows[h]) * (heads + 2 * gridDim.x) + head_of(own + 8 * h);
        softmax.load_query(h, qkv + head * DIM);
    }

    for (u32 index = 0; index < task.visit_count; index++) {
        const Visit visit = visits[index];
        const bool concerned = first <= last && visit.any.meets(warp_rows);
        const bool more = index + 1 < task.visit_count;
        if (more) fetcher.aim(keys + visits[index + 1].first_key);

        await_copies<1>();
        __syncthreads();
        if (concerned) softmax.score(key_tile);
        __syncthreads();
        if (more) fetcher.fetch(key_tile, cache);
        commit_copies();

        if (concerned) {
            if (!visit.all.covers(warp_rows)) softmax.mask(keys + visit.first_key, rows);
            softmax.weigh(LOG2_E * scale);
        }

        await_copies<1>();
        __syncthreads();
        if (concerned) softmax.gather(value_tile);
        __syncthreads();
        if (more) fetcher.fetch(value_tile, cache + fetcher.ENTRY);
        commit_copies();
    }

    UNROLL for (u32 h = 0; h < 2; h++) {
        const float total = across_lanes<4>(softmax.mass[h], Sum());
        const u32 partial = task.first_partial + rows[h] - task.rows.first;
        const u64 head = u64(partial) * heads + head_of(own + 8 * h);
        if (own + 8 * h <= last) softmax.store(h, total, means + head * DIM, log_masses + head);
    }
}

#define ATTEND(name, DIM, BYTES)                                                                   \
    KERNEL(ATTENTION_THREADS, DIM > 128 ? 1 : 3)                                                   \
    name(const Step* step, const bf16* qkv, const u8* cache, u32 slots, u32 group, float scale,    \
         bf16* means, float* log_masses) {                                                         \
        attend<DIM, BYTES>(step, qkv, cache, slots, group, scale, means, log_masses);              \
    }
#define ATTENTIONS(DIM) ATTEND(attend_##DIM, DIM, false) ATTEND(attend_bytes_##DIM, DIM, true)
ATTENTIONS(64)
ATTENTIONS(128)
ATTENTIONS(256)

// `out[rows, heads dim]` is the mean of each row's partials, weighted by their masses. A padding
// row has none, and gets zeros.
KERNEL(ROW_THREADS)
merge(const Step* step, const bf16* means, const float* log_masses, u32 heads, u32 dim, bf16* out) {
    const u32 row = blockIdx.x, column = own_column(), width = heads * dim;
    if (column >= width) return;
    const u32* merges = step->merges.data();
    const u32 end = step->merge_starts[row + 1];
    Eight sum = {};
    float peak = NO_PEAK, mass = 0;
#pragma unroll 4
    for (u32 index = step->merge_starts[row]; index < end; index++) {
        const u64 partial = merges[index];
        const Eight mean = Eight::load(means + partial * width + column);
        const float log_mass = log_masses[partial * heads + column / dim];
        const float best = fmaxf(peak, log_mass);
        const float shrink = fast_exp2(peak - best), weight = fast_exp2(log_mass - best);
        UNROLL for (u32 i = 0; i < 8; i++) sum.at[i] = sum.at[i] * shrink + mean.at[i] * weight;
        mass = mass * shrink + weight;
        peak = best;
    }
    const float inverse = mass > 0 ? 1 / mass : 0;
    UNROLL for (u32 i = 0; i < 8; i++) sum.at[i] *= inverse;
    sum.store(out + u64(row) * width + column);
}
