// Merges many short words at once, one merge for each word in a round. Included by a kernel.
//
// A word's merges form a chain of dependent table reads, but the words are independent. A round therefore
// makes three passes with no branch on the data: choose each word's best pair, merge it and prefetch the two
// new pairs, then read them.
#pragma once

#include "models/bpe/bpe.h"
#include "simd/vector.h"

enum { FT_JOB_SYMBOLS = 62, FT_JOBS = 96, FT_PLACE_BITS = 6, FT_JOB_SIZES = 3 };

// The symbols stand at places 1 to n, between two that merge with nothing. A merged symbol stays at the left
// place. The offer at a place is its merge with the next live symbol, shifted left over the place itself, so
// the least offer is the best merge and the leftmost among equals.
typedef struct {
    _Alignas(64) uint32_t offers[64];
    uint32_t symbols[64];
    uint64_t live;
    ft_word *word;
} ft_job;

typedef struct {
    uint64_t key;
    uint32_t slot, place;
    uint32_t *offers;
} ft_lookup;

typedef struct {
    ft_job jobs[FT_JOBS];
    size_t job_count;
    ft_job *running[FT_JOB_SIZES][FT_JOBS]; // with offers at up to 16, 32 and 64 places
    size_t running_count[FT_JOB_SIZES];
    ft_lookup lookups[FT_JOBS * FT_JOB_SYMBOLS];
    size_t lookup_count;
} ft_lockstep;

static const uint32_t ft_no_offer = (uint32_t)FT_NO_SYMBOL << FT_PLACE_BITS;

// Withdraws the offer at a place, and lists a lookup for the new one unless the filter rules it out.
FT_INLINE ft_lookup *ft_ask(const ft_pairs *pairs, uint32_t left, uint32_t right, ft_job *job, uint32_t place,
                            ft_lookup *next) {
    uint64_t key = ft_pair_key(left, right);
    uint32_t slot, may_merge = ft_pair_slot(pairs, key, &slot);
    __builtin_prefetch(pairs->slots + (slot & -may_merge));
    job->offers[place] = UINT32_MAX;
    *next = (ft_lookup){key, slot, place, job->offers};
    return next + may_merge;
}

FT_INLINE void ft_answer(const ft_pairs *pairs, const ft_lookup *lookups, size_t count) {
    for (const ft_lookup *lookup = lookups; lookup < lookups + count; lookup++)
        lookup->offers[lookup->place] =
            ft_pair_in_slot(pairs->slots[lookup->slot], lookup->key) << FT_PLACE_BITS | lookup->place;
}

// Starts the next job, whose `count` symbols the caller has written from place 1 on. It has no offers yet.
FT_INLINE ft_job *ft_start_job(ft_lockstep *queue, ft_word *word, uint32_t count) {
    ft_job *job = queue->jobs + queue->job_count++;
    job->word = word;
    job->symbols[0] = job->symbols[count + 1] = 0;
    job->live = ~0ull >> (FT_JOB_SYMBOLS - count);
    unsigned size = (count >= 16) + (count >= 32);
    queue->running[size][queue->running_count[size]++] = job;
    for (int place = 0; place < 16; place++) job->offers[place] = UINT32_MAX;
    if (size) memset(job->offers, 0xFF, sizeof job->offers);
    return job;
}

FT_INLINE void ft_ask_first_offers(ft_lockstep *queue, const ft_pairs *pairs, ft_job *job, uint32_t count) {
    ft_lookup *next = queue->lookups + queue->lookup_count;
    for (uint32_t place = 1; place < count; place++)
        next = ft_ask(pairs, job->symbols[place], job->symbols[place + 1], job, place, next);
    queue->lookup_count = next - queue->lookups;
}

// Drops the jobs that have no offer left, and notes the best offer of the others.
FT_INLINE size_t ft_choose(ft_job **running, size_t count, unsigned places, uint32_t *best) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        ft_job *job = running[kept] = running[i];
        best[kept] = ft_least(job->offers, places);
        kept += best[kept] < ft_no_offer;
    }
    return kept;
}

FT_INLINE ft_lookup *ft_merge_best(const ft_pairs *pairs, ft_job *job, uint32_t offer, ft_lookup *lookups) {
    uint32_t place = offer % 64, merged = offer >> FT_PLACE_BITS;
    uint64_t after = job->live & ~1ull << place, before = job->live & ((1ull << place) - 1);
    uint32_t taken = __builtin_ctzll(after), next = __builtin_ctzll(after & (after - 1));
    uint32_t previous = 63 - __builtin_clzll(before);
    job->live ^= 1ull << taken;
    job->offers[taken] = UINT32_MAX;
    job->symbols[place] = merged;
    lookups = ft_ask(pairs, job->symbols[previous], merged, job, previous, lookups);
    return ft_ask(pairs, merged, job->symbols[next], job, place, lookups);
}

// Runs all jobs to their end, and appends their ids to their words in the order in which they were started.
static void ft_finish_jobs(ft_lockstep *queue, const ft_bpe *bpe) {
    const ft_pairs pairs = bpe->pairs;
    for (ft_lookup *asked = queue->lookups + queue->lookup_count;
         queue->running_count[0] | queue->running_count[1] | queue->running_count[2];) {
        ft_answer(&pairs, queue->lookups, asked - queue->lookups);
        asked = queue->lookups;
#pragma GCC unroll 3
        for (unsigned size = 0; size < FT_JOB_SIZES; size++) {
            uint32_t best[FT_JOBS];
            ft_job **running = queue->running[size];
            size_t count = queue->running_count[size] =
                ft_choose(running, queue->running_count[size], 16 << size, best);
            for (size_t i = 0; i < count; i++) asked = ft_merge_best(&pairs, running[i], best[i], asked);
        }
    }
    for (ft_job *job = queue->jobs; job < queue->jobs + queue->job_count; job++) {
        uint32_t *ids = job->word->ids + job->word->count, count = __builtin_popcountll(job->live) - 2;
        uint64_t live = job->live;
        for (uint32_t i = 0; i < count; i++)
            live &= live - 1, ids[i] = bpe->ids[job->symbols[__builtin_ctzll(live)]];
        job->word->count += count;
    }
    queue->job_count = queue->lookup_count = 0;
}
