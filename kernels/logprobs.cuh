// Log-probabilities and the likeliest ids, as `Logprobs` in src/ops/plan.rs defines them.

#pragma once

#include "common.cuh"

constexpr u32 LIKELIEST = 8;

struct Query {
    u32 output, id;
};

struct Logprobs {
    float logprob;
    u32 ids[LIKELIEST];
    float logprobs[LIKELIEST];
};

// Each block answers one query. For each rank it scans the row for the best logit that ranks after
// the previous one, so it needs no sort and no scratch memory.
KERNEL(FULL_BLOCK)
logprobs(const Query* queries, const float* logits, u32 vocabulary, Logprobs* answers) {
    const Query query = queries[blockIdx.x];
    Logprobs& answer = answers[blockIdx.x];
    logits += u64(query.output) * vocabulary;

    float last = INFINITY;
    float log_total = 0;
    u32 last_id = 0;
    for (u32 rank = 0; rank < LIKELIEST; rank++) {
        float best = -INFINITY;
        u32 best_id = 0;
        for (u32 id = threadIdx.x; id < vocabulary; id += FULL_BLOCK) {
            const float logit = logits[id];
            const bool is_left = logit < last || (logit == last && id > last_id);
            if (is_left && logit > best) best = logit, best_id = id;
        }
        last = across_block(best, Largest());
        last_id = across_block(best == last ? best_id : ~0u, Least());
        if (rank == 0) {
            float mass = 0;
            for (u32 id = threadIdx.x; id < vocabulary; id += FULL_BLOCK) {
                mass += expf(logits[id] - last);
            }
            log_total = last + logf(across_block(mass, Sum()));
        }
        if (threadIdx.x == 0) answer.ids[rank] = last_id, answer.logprobs[rank] = last - log_total;
    }
    if (threadIdx.x == 0) answer.logprob = logits[query.id] - log_total;
}
