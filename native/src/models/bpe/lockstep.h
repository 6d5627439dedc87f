// Merges many short words at once, one merge for each word in a round. Included by a kernel.
//
// A word's merges form a chain of dependent table reads, but the words are independent. A round therefore
// makes passes with no branch on the data, each prefetching for the next: choose each word's best pair, merge
// it, read the pilots of the two new pairs, and read their slots.
#pragma once

#include "models/bpe/bpe.h"
#include "simd/vector.h"

enum { FT_JOB_SYMBOLS = 62, FT_JOBS = 96, FT_POSITION_BITS = 6, FT_JOB_SIZES = 3 };

// A job is one word, or a piece of one. Its symbols stand at positions 1 to n, between two that merge with
// nothing, and a merged symbol takes the position of its left part. A position's offer is the merge that it
// could make with the next live symbol: merged symbol << FT_POSITION_BITS | position. So the least offer is
// the best merge, and the leftmost among equals.
typedef struct {
    _Alignas(64) uint32_t offers[64];
    uint32_t symbols[64];
    uint64_t live; // a bit for each position that still has a symbol
    ft_word *word;
    uint16_t number;
} ft_job;

typedef struct {
    uint64_t key;
    uint32_t slot;
    uint16_t job, position;
} ft_lookup;

typedef struct {
    ft_job jobs[FT_JOBS];
    size_t job_count;
    ft_job *running[FT_JOB_SIZES][FT_JOBS]; // with offers at up to 16, 32 and 64 positions
    size_t running_count[FT_JOB_SIZES];
    union {
        ft_lookup lookups[FT_JOBS * FT_JOB_SYMBOLS];
        uint32_t *written[FT_JOBS * FT_JOB_SYMBOLS]; // symbols in the words, soon to be ids
    };
    size_t lookup_count;
} ft_lockstep;

static const uint32_t ft_no_offer = (uint32_t)FT_NO_SYMBOL << FT_POSITION_BITS;

// Withdraws the offer at a position, and returns the lookup for the new one.
FT_INLINE ft_lookup ft_ask(const ft_pairs *pairs, uint32_t left, uint32_t right, ft_job *job,
                           uint32_t position) {
    uint64_t key = ft_pair_key(left, right);
    ft_prefetch(ft_pair_pilot(pairs, key));
    job->offers[position] = UINT32_MAX;
    return (ft_lookup){key, 0, job->number, position};
}

// Turns the lookups into offers.
FT_INLINE void ft_answer(const ft_pairs *pairs, ft_lookup *lookups, const ft_lookup *end, ft_job *jobs) {
    ft_lookup *kept = lookups;
    for (const ft_lookup *lookup = lookups; lookup < end; lookup++) {
        uint32_t slot;
        uint32_t may_merge = ft_pair_slot(pairs, lookup->key, &slot);
        ft_prefetch(pairs->slots + (slot & -may_merge));
        *kept = (ft_lookup){lookup->key, slot, lookup->job, lookup->position};
        kept += may_merge;
    }
    for (const ft_lookup *lookup = lookups; lookup < kept; lookup++)
        jobs[lookup->job].offers[lookup->position] =
            ft_pair_in_slot(pairs->slots[lookup->slot], lookup->key) << FT_POSITION_BITS | lookup->position;
}

// Starts the next job, whose `count` symbols the caller has written from position 1 on. It has no offers yet.
FT_INLINE ft_job *ft_start_job(ft_lockstep *queue, ft_word *word, uint32_t count) {
    assert(queue->job_count < FT_JOBS && count && count <= FT_JOB_SYMBOLS);
    ft_job *job = queue->jobs + queue->job_count;
    job->number = queue->job_count++;
    job->word = word;
    job->symbols[0] = job->symbols[count + 1] = 0;
    job->live = ~0ull >> (FT_JOB_SYMBOLS - count);
    unsigned size = (count >= 16) + (count >= 32);
    size_t turn = queue->running_count[size]++;
    queue->running[size][turn] = job;
    for (int position = 0; position < 16; position++) job->offers[position] = UINT32_MAX;
    if (size) memset(job->offers, 0xFF, sizeof job->offers);
    return job;
}

FT_INLINE void ft_ask_first_offers(ft_lockstep *queue, const ft_pairs *pairs, ft_job *job, uint32_t count) {
    ft_lookup *next = queue->lookups + queue->lookup_count;
    for (uint32_t position = 1; position < count; position++)
        *next++ = ft_ask(pairs, job->symbols[position], job->symbols[position + 1], job, position);
    queue->lookup_count = next - queue->lookups;
}

// Drops the jobs that have no offer left, and notes the best offer of the others.
FT_INLINE size_t ft_choose(ft_job **running, size_t count, unsigned positions, uint32_t *best) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        ft_job *job = running[i];
        running[kept] = job;
        best[kept] = ft_least(job->offers, positions);
        kept += best[kept] < ft_no_offer;
    }
    return kept;
}

FT_INLINE void ft_merge_best(const ft_pairs *pairs, ft_job *job, uint32_t offer, ft_lookup *lookups) {
    uint32_t position = offer % 64, merged = offer >> FT_POSITION_BITS;
    uint64_t after = job->live & ~1ull << position, before = job->live & ((1ull << position) - 1);
    assert(job->live >> position & 1 && before && after & (after - 1));
    uint32_t taken = __builtin_ctzll(after), next = __builtin_ctzll(after & (after - 1));
    uint32_t previous = 63 - __builtin_clzll(before);
    job->live ^= 1ull << taken;
    job->offers[taken] = UINT32_MAX;
    job->symbols[position] = merged;
    lookups[0] = ft_ask(pairs, job->symbols[previous], merged, job, previous);
    lookups[1] = ft_ask(pairs, merged, job->symbols[next], job, position);
}

// Appends each job's ids to its word, in the order in which the jobs were started.
FT_INLINE void ft_collect_ids(ft_lockstep *queue, const uint32_t *ids) {
    uint32_t **written = queue->written;
    for (ft_job *job = queue->jobs; job < queue->jobs + queue->job_count; job++) {
        uint32_t *out = job->word->ids + job->word->count, count = __builtin_popcountll(job->live) - 2;
        uint64_t live = job->live;
        for (uint32_t i = 0; i < count; i++) {
            live &= live - 1;
            out[i] = job->symbols[__builtin_ctzll(live)];
            ft_prefetch(ids + out[i]);
            *written++ = out + i;
        }
        job->word->count += count;
    }
    for (uint32_t **symbol = queue->written; symbol < written; symbol++) **symbol = ids[**symbol];
}

static void ft_finish_jobs(ft_lockstep *queue, const ft_bpe *bpe) {
    const ft_pairs pairs = bpe->pairs;
    ft_lookup *asked = queue->lookups + queue->lookup_count;
    do {
        ft_answer(&pairs, queue->lookups, asked, queue->jobs);
        asked = queue->lookups;
#pragma GCC unroll 3
        for (unsigned size = 0; size < FT_JOB_SIZES; size++) {
            uint32_t best[FT_JOBS];
            ft_job **running = queue->running[size];
            size_t count = ft_choose(running, queue->running_count[size], 16 << size, best);
            queue->running_count[size] = count;
            for (size_t i = 0; i < count; i++) {
                ft_merge_best(&pairs, running[i], best[i], asked);
                asked += 2;
            }
        }
    } while (asked > queue->lookups);
    ft_collect_ids(queue, bpe->ids);
    queue->job_count = 0;
    queue->lookup_count = 0;
}
