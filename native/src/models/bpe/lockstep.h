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

FT_INLINE ft_lookup ft_ask(const ft_pairs *pairs, uint32_t left, uint32_t right, ft_job *job,
                           uint32_t place) {
    uint64_t key = ft_pair_key(left, right);
    uint32_t slot = ft_pair_slot(pairs, key);
    __builtin_prefetch(pairs->slots + slot);
    return (ft_lookup){key, slot, place, job->offers};
}

FT_INLINE void ft_answer(const ft_pairs *pairs, const ft_lookup *lookups, size_t count) {
    for (const ft_lookup *lookup = lookups; lookup < lookups + count; lookup++)
        lookup->offers[lookup->place] =
            ft_pair_in_slot(pairs->slots[lookup->slot], lookup->key) << FT_PLACE_BITS | lookup->place;
}

// Starts the next job, whose `count` symbols the caller has written from place 1 on.
FT_INLINE void ft_start_job(ft_lockstep *queue, const ft_pairs *pairs, ft_word *word, uint32_t count) {
    ft_job *job = queue->jobs + queue->job_count++;
    job->word = word;
    job->symbols[0] = job->symbols[count + 1] = 0;
    job->live = ~0ull >> (FT_JOB_SYMBOLS - count);
    memset(job->offers, 0xFF, sizeof job->offers);
    unsigned size = (count >= 16) + (count >= 32);
    queue->running[size][queue->running_count[size]++] = job;
    ft_lookup *lookup = queue->lookups + queue->lookup_count;
    for (uint32_t place = 1; place < count; place++)
        *lookup++ = ft_ask(pairs, job->symbols[place], job->symbols[place + 1], job, place);
    queue->lookup_count = lookup - queue->lookups;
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

FT_INLINE void ft_merge_best(const ft_pairs *pairs, ft_job *job, uint32_t offer, ft_lookup *lookups) {
    uint32_t place = offer % 64, merged = offer >> FT_PLACE_BITS;
    uint64_t after = job->live & ~1ull << place, before = job->live & ((1ull << place) - 1);
    uint32_t taken = __builtin_ctzll(after), next = __builtin_ctzll(after & (after - 1));
    uint32_t previous = 63 - __builtin_clzll(before);
    job->live ^= 1ull << taken;
    job->offers[taken] = UINT32_MAX;
    job->symbols[place] = merged;
    lookups[0] = ft_ask(pairs, job->symbols[previous], merged, job, previous);
    lookups[1] = ft_ask(pairs, merged, job->symbols[next], job, place);
}

// Runs all jobs to their end, and appends their ids to their words in the order in which they were started.
static void ft_finish_jobs(ft_lockstep *queue, const ft_bpe *bpe) {
    const ft_pairs pairs = bpe->pairs;
    for (size_t asked = queue->lookup_count; asked;) {
        ft_answer(&pairs, queue->lookups, asked);
        asked = 0;
#pragma GCC unroll 3
        for (unsigned size = 0; size < FT_JOB_SIZES; size++) {
            uint32_t best[FT_JOBS];
            ft_job **running = queue->running[size];
            size_t count = queue->running_count[size] =
                ft_choose(running, queue->running_count[size], 16 << size, best);
            for (size_t i = 0; i < count; i++, asked += 2)
                ft_merge_best(&pairs, running[i], best[i], queue->lookups + asked);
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
    memset(queue->running_count, 0, sizeof queue->running_count);
}
