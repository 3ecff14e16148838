// Attention over the KV tree, on tensor cores.
//
// The host flattens the tree into one list of keys, each with the range of rows that read it (see
// src/ops/cuda/attention.rs). A thread block computes one KV head of one task, which has up to 64
// queries, 16 for each warp, and some tiles of 64 keys. A tile is loaded once for all those
// queries, even if they belong to different branches. Each task writes a partial result for each of
// its rows, and `merge` combines a row's partial results by their log-sum-exp.

#pragma once

#include "rows.cuh"

constexpr u32 KEY_TILE = 64;
constexpr u32 ATTENTION_THREADS = 128;
// The initial maximum. It is below any score but finite, so that a query which has seen no key yet
// does not produce NaN.
constexpr float NO_MAXIMUM = -1e30f;

// A tile of keys or values in shared memory. The padding spreads each column over all banks, which
// avoids bank conflicts.
template <u32 DIM> struct alignas(16) KvTile {
    bf16 at[KEY_TILE][DIM + 8];
};

// One thread's part in copying tiles from the cache: it copies the same eight values of several
// slots. An 8-bit cache must be converted to bf16 on the way, so that copy is synchronous.
template <u32 DIM, bool BYTES> struct Fetcher {
    static constexpr u32 ENTRY = entry_bytes(DIM, BYTES);
    static constexpr u32 KEYS_PER_PASS = ATTENTION_THREADS / (DIM / 8);
    static constexpr u32 PASSES = KEY_TILE / KEYS_PER_PASS;
    u32 slots[PASSES];

    __device__ void load_slots(const Key* keys) {
        UNROLL for (u32 i = 0; i < PASSES; i++) {
            slots[i] = keys[i * KEYS_PER_PASS + threadIdx.x / (DIM / 8)].slot;
        }
    }

    __device__ void fetch(KvTile<DIM>& tile, const u8* slot_zero) const {
        const u32 key = threadIdx.x / (DIM / 8);
        const u32 column = threadIdx.x % (DIM / 8) * 8;
        UNROLL for (u32 i = 0; i < PASSES; i++) {
            const u8* entry = slot_zero + u64(slots[i]) * 2 * ENTRY;
            bf16* to = &tile.at[i * KEYS_PER_PASS + key][column];
            if constexpr (BYTES) {
                load_bytes(entry, DIM, column).store(to);
            } else {
                copy_async(to, entry + 2 * column);
            }
        }
    }
};

// A warp's 16 queries and their online softmax, in the register layout of `mma`. Each lane holds
// parts of two queries, g and g + 8, and `h` selects between them.
template <u32 DIM> struct Softmax {
    u32 queries[DIM / 16][4];
    float scores[KEY_TILE / 8][4];
    float sums[DIM / 8][4] = {};
    // Weights are `exp2(scale * score - maximum)`, and `mass` is this lane's share of their sum.
    float maximum[2] = {NO_MAXIMUM, NO_MAXIMUM};
    float mass[2] = {};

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

    // Turns scores into weights. If the maximum rises, the earlier sums are rescaled to match.
    __device__ void weigh(float scale) {
        UNROLL for (u32 h = 0; h < 2; h++) {
            float best = -INFINITY;
            UNROLL for (u32 n = 0; n < KEY_TILE / 8; n++) {
                best = fmaxf(best, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
            }
            best = fmaxf(maximum[h], scale * across_lanes<4>(best, Largest()));
            const float shrink = fast_exp2(maximum[h] - best);
            maximum[h] = best;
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

    // Adds the weighted values to the sums. Two adjacent results of `mma` have the same layout as
    // its first operand, so the weights stay in their registers.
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

    // Writes one query's partial result. `total` is the sum of its weights over the quad's four
    // lanes, which is 0 if the task had no key for this query.
    __device__ void store(u32 h, float total, bf16* mean, float* log_mass) const {
        const float inverse = total > 0 ? 1 / total : 0;
        u32* pairs = reinterpret_cast<u32*>(mean) + threadIdx.x % 4;
        UNROLL for (u32 d = 0; d < DIM / 8; d++) {
            pairs[4 * d] = pack(sums[d][2 * h] * inverse, sums[d][2 * h + 1] * inverse);
        }
        if (threadIdx.x % 4 == 0) *log_mass = maximum[h] + log2f(total);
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
    const BlockTask task = step->tasks[blockIdx.y];
    const Visit* visits = &step->visits[task.first_visit];
    const Key* keys = step->keys.data();

    // The next keys are loaded while the values are in use, and the next values while the keys are
    // in use.
    Fetcher<DIM, BYTES> fetcher;
    cache += u64(blockIdx.x) * slots * 2 * fetcher.ENTRY;
    fetcher.load_slots(keys + visits[0].first_key);
    fetcher.fetch(key_tile, cache);
    commit_copies();
    fetcher.fetch(value_tile, cache + fetcher.ENTRY);
    commit_copies();

    // Query q is head `q % group` of the task's row `q / group`. Spare lanes repeat the last one.
    const u32 heads = gridDim.x * group;
    const u32 last = (task.rows.end() - task.rows.first()) * group - 1;
    const u32 first = threadIdx.x / WARP * 16;
    const u32 own = first + threadIdx.x % WARP / 4;
    const auto row_of = [&](u32 query) { return task.rows.first() + min(query, last) / group; };
    const auto head_of = [&](u32 query) { return blockIdx.x * group + query % group; };
    const u32 rows[2] = {row_of(own), row_of(own + 8)};
    const Span warp_rows = Span::of(row_of(first), row_of(first + 15) + 1);
    Softmax<DIM> softmax;
    UNROLL for (u32 h = 0; h < 2; h++) {
        const u64 head = u64(rows[h]) * (heads + 2 * gridDim.x) + head_of(own + 8 * h);
        softmax.load_query(h, qkv + head * DIM);
    }

    for (u32 index = 0; index < task.visit_count; index++) {
        const Visit visit = visits[index];
        const bool has_reader = first <= last && visit.any.meets(warp_rows);
        const bool more = index + 1 < task.visit_count;
        if (more) fetcher.load_slots(keys + visits[index + 1].first_key);

        await_copies<1>();
        __syncthreads();
        if (has_reader) softmax.score(key_tile);
        __syncthreads();
        if (more) fetcher.fetch(key_tile, cache);
        commit_copies();

        if (has_reader) {
            if (!visit.all.covers(warp_rows)) softmax.mask(keys + visit.first_key, rows);
            softmax.weigh(LOG2_E * scale);
        }

        await_copies<1>();
        __syncthreads();
        if (has_reader) softmax.gather(value_tile);
        __syncthreads();
        if (more) fetcher.fetch(value_tile, cache + fetcher.ENTRY);
        commit_copies();
    }

    UNROLL for (u32 h = 0; h < 2; h++) {
        const float total = across_lanes<4>(softmax.mass[h], Sum());
        const u32 partial = task.first_partial + rows[h] - task.rows.first();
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

// Sets `out[rows, heads dim]` to the mean of each row's partial results, weighted by their softmax
// sums. A padding row has no partial results, so it gets zeros.
KERNEL(ROW_THREADS)
merge(const Step* step, const bf16* means, const float* log_masses, u32 heads, u32 dim, bf16* out) {
    const u32 row = blockIdx.x;
    const u32 column = own_column();
    const u32 width = heads * dim;
    if (column >= width) return;
    const u32* merges = step->merges.data();
    const u32 end = step->merge_starts[row + 1];
    Eight sum = {};
    float maximum = NO_MAXIMUM;
    float mass = 0;
#pragma unroll 4
    for (u32 index = step->merge_starts[row]; index < end; index++) {
        const u64 partial = merges[index];
        const Eight mean = Eight::load(means + partial * width + column);
        const float log_mass = log_masses[partial * heads + column / dim];
        const float best = fmaxf(maximum, log_mass);
        const float shrink = fast_exp2(maximum - best);
        const float weight = fast_exp2(log_mass - best);
        UNROLL for (u32 i = 0; i < 8; i++) sum.at[i] = sum.at[i] * shrink + mean.at[i] * weight;
        mass = mass * shrink + weight;
        maximum = best;
    }
    const float inverse = mass > 0 ? 1 / mass : 0;
    UNROLL for (u32 i = 0; i < 8; i++) sum.at[i] *= inverse;
    sum.store(out + u64(row) * width + column);
}
