// Merges many short words at once, one merge for each word in a round. Included by a kernel.
//
// A word's merges form a chain of dependent table reads, but the words are independent. A round therefore
// makes passes with no branch on the data, so that their reads overlap: choose each word's best pair, merge
// it, read the pilots of the two new pairs, and read their slots.
#pragma once

#include "models/bpe/bpe.h"
#include "simd/vector.h"

enum { FT_JOB_SYMBOLS = 62, FT_JOBS = 256, FT_FEW_JOBS = 8, FT_POSITION_BITS = 6, FT_JOB_SIZES = 3 };
enum { FT_ASKED_AT_ONCE = 16, FT_LOOKUPS = FT_JOBS * FT_JOB_SYMBOLS + FT_ASKED_AT_ONCE };

// A job is one word, or a piece of one. Its symbols stand at positions 1 to n, between two that merge with
// nothing, and a merged symbol takes the position of its left part. A position's offer is the merge that it
// could make with the next live symbol: merged symbol << FT_POSITION_BITS | position. So the least offer is
// the best merge, and the leftmost among equals.
typedef struct {
    uint32_t symbols[64 + 2]; // the last step of asking reads past the positions
    uint64_t live;            // a bit for each position that still has a symbol
    ft_word *word;
    uint32_t first_offer; // the place of its position 0 among all jobs' offers
} ft_job;

typedef struct {
    _Alignas(64) uint32_t offers[FT_JOBS * 64];
    ft_job jobs[FT_JOBS];
    size_t job_count;
    ft_job *running[FT_JOB_SIZES][FT_JOBS]; // with offers at up to 16, 32 and 64 positions
    size_t running_count[FT_JOB_SIZES];
    // A lookup is the key of a pair, the place of the offer that it is for, and then the slot to read.
    union {
        uint64_t keys[FT_LOOKUPS];
        uint32_t *written[FT_LOOKUPS]; // symbols in the words, soon to be ids
    };
    uint32_t places[FT_LOOKUPS], slots[FT_LOOKUPS];
    size_t lookup_count;
} ft_lockstep;

static const uint32_t ft_no_offer = (uint32_t)FT_NO_SYMBOL << FT_POSITION_BITS;

// Withdraws the offer at a place, and writes lookup `n`, for the new one.
FT_INLINE void ft_ask(ft_lockstep *restrict queue, size_t n, uint32_t left, uint32_t right, uint32_t place) {
    queue->keys[n] = ft_pair_key(left, right);
    queue->places[n] = place;
    queue->offers[place] = UINT32_MAX;
}

// Turns the lookups into offers. Only the pairs that pass the filter have their slots read.
FT_INLINE void ft_answer(const ft_pairs *pairs, ft_lockstep *restrict queue, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t slot;
        uint64_t key = queue->keys[i];
        uint32_t may_merge = ft_pair_slot(pairs, key, &slot);
        queue->keys[kept] = key;
        queue->places[kept] = queue->places[i];
        queue->slots[kept] = slot;
        kept += may_merge;
    }
    for (size_t i = 0; i < kept; i++)
        queue->offers[queue->places[i]] = ft_pair_in_slot(pairs->slots[queue->slots[i]], queue->keys[i])
                                              << FT_POSITION_BITS |
                                          queue->places[i] % 64;
}

// Starts the next job, whose `count` symbols the caller has written from position 1 on. It has no offers yet.
FT_INLINE ft_job *ft_start_job(ft_lockstep *queue, ft_word *word, uint32_t count) {
    assert(queue->job_count < FT_JOBS && count && count <= FT_JOB_SYMBOLS);
    ft_job *job = queue->jobs + queue->job_count;
    job->first_offer = 64 * queue->job_count++;
    job->word = word;
    job->symbols[0] = job->symbols[count + 1] = 0;
    job->live = ~0ull >> (FT_JOB_SYMBOLS - count);
    unsigned size = (count >= 16) + (count >= 32);
    size_t turn = queue->running_count[size]++;
    queue->running[size][turn] = job;
    uint32_t *offers = queue->offers + job->first_offer;
    for (int position = 0; position < 16; position++) offers[position] = UINT32_MAX;
    if (size) memset(offers, 0xFF, 64 * sizeof *offers);
    return job;
}

// Writes whole steps of lookups, which the compiler turns into vector code.
FT_INLINE void ft_ask_first_offers(ft_lockstep *restrict queue, const ft_job *job, uint32_t count) {
    uint64_t *restrict keys = queue->keys + queue->lookup_count;
    uint32_t *restrict places = queue->places + queue->lookup_count, first = job->first_offer + 1;
    const uint32_t *symbols = job->symbols + 1;
    queue->lookup_count += count - 1;
    for (uint32_t done = 0; done < count - 1; done += FT_ASKED_AT_ONCE)
        for (size_t i = done; i < (size_t)done + FT_ASKED_AT_ONCE; i++) {
            keys[i] = ft_pair_key(symbols[i], symbols[i + 1]);
            places[i] = first + i;
        }
}

// Drops the jobs that have no offer left, and notes the best offer of the others.
FT_INLINE size_t ft_choose(const uint32_t *offers, ft_job **running, size_t count, unsigned positions,
                           uint32_t *best) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        ft_job *job = running[i];
        running[kept] = job;
        best[kept] = ft_least(offers + job->first_offer, positions);
        kept += best[kept] < ft_no_offer;
    }
    return kept;
}

FT_INLINE void ft_merge_best(ft_lockstep *queue, ft_job *job, uint32_t offer, size_t asked) {
    uint32_t position = offer % 64, merged = offer >> FT_POSITION_BITS;
    uint64_t after = job->live & ~1ull << position, before = job->live & ((1ull << position) - 1);
    assert(job->live >> position & 1 && before && after & (after - 1));
    uint32_t taken = __builtin_ctzll(after), next = __builtin_ctzll(after & (after - 1));
    uint32_t previous = 63 - __builtin_clzll(before);
    job->live ^= 1ull << taken;
    uint32_t first = job->first_offer;
    queue->offers[first + taken] = UINT32_MAX;
    job->symbols[position] = merged;
    ft_ask(queue, asked, job->symbols[previous], merged, first + previous);
    ft_ask(queue, asked + 1, merged, job->symbols[next], first + position);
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
    size_t asked = queue->lookup_count;
    do {
        ft_answer(&pairs, queue, asked);
        asked = 0;
#pragma GCC unroll 3
        for (unsigned size = 0; size < FT_JOB_SIZES; size++) {
            uint32_t best[FT_JOBS];
            ft_job **running = queue->running[size];
            size_t count = ft_choose(queue->offers, running, queue->running_count[size], 16 << size, best);
            queue->running_count[size] = count;
            for (size_t i = 0; i < count; i++) {
                ft_merge_best(queue, running[i], best[i], asked);
                asked += 2;
                // With few jobs nothing hides the wait for the ids at the end, so ask for them early.
                if (queue->job_count <= FT_FEW_JOBS) ft_prefetch(bpe->ids + (best[i] >> FT_POSITION_BITS));
            }
        }
    } while (asked);
    ft_collect_ids(queue, bpe->ids);
    queue->job_count = 0;
    queue->lookup_count = 0;
}
