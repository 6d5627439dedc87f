// Merges many short words at once, one merge for each word in a round. Included by a kernel.
//
// A word's merges form a chain of dependent table reads, but the words are independent. A round therefore
// makes passes with no branch on the data, so that their reads overlap: choose each word's best pair, merge
// it, and look up the two new pairs. The last few words do without passes.
#pragma once

#include "models/bpe/bpe.h"
#include "simd/vector.h"

enum { FT_JOB_SYMBOLS = 62, FT_JOBS = 256, FT_FEW_JOBS = 7, FT_POSITION_BITS = 6, FT_JOB_SIZES = 3 };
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
    uint32_t width;       // how many of its offers are in use: 16, 32 or 64
} ft_job;

typedef struct {
    _Alignas(64) uint32_t offers[FT_JOBS * 64];
    ft_job jobs[FT_JOBS];
    size_t job_count;
    ft_job *running[FT_JOB_SIZES][FT_JOBS]; // by their width
    size_t running_count[FT_JOB_SIZES];
    // A lookup is the key of a pair, and the place of the offer that it is for.
    union {
        uint64_t keys[FT_LOOKUPS];
        uint32_t *written[FT_LOOKUPS]; // symbols in the words, soon to be ids
    };
    uint32_t places[FT_LOOKUPS];
    size_t lookup_count;
} ft_lockstep;

static const uint32_t ft_no_offer = (uint32_t)FT_NO_SYMBOL << FT_POSITION_BITS;

FT_INLINE uint32_t ft_offer(uint32_t merged, uint32_t position) {
    return merged << FT_POSITION_BITS | position;
}

// Turns the lookups into offers.
FT_INLINE void ft_answer(const ft_pairs *pairs, ft_lockstep *restrict queue, size_t total) {
    // The last step is filled up with a pair that does not merge, for a position 0.
    memset(queue->keys + total, 0, FT_PAIR_STEP * sizeof *queue->keys);
    memset(queue->places + total, 0, FT_PAIR_STEP * sizeof *queue->places);
    for (size_t done = 0; done < total; done += FT_MOST_PAIRS) {
        size_t count = FT_MIN(total - done, FT_MOST_PAIRS);
        const uint32_t *places = queue->places + done;
        uint32_t merged[FT_MOST_PAIRS];
        ft_pairs_find(pairs, queue->keys + done, count, merged);
        for (size_t first = 0; first < count; first += FT_PAIR_STEP) {
#pragma GCC unroll 8
            for (size_t i = first; i < first + FT_PAIR_STEP; i++)
                queue->offers[places[i]] = ft_offer(merged[i], places[i] % 64);
        }
    }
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
    job->width = 16 << size;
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
FT_INLINE size_t ft_choose(const uint32_t *offers, ft_job **running, size_t count, unsigned width,
                           uint32_t *best) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        ft_job *job = running[i];
        running[kept] = job;
        best[kept] = ft_least(offers + job->first_offer, width);
        kept += best[kept] < ft_no_offer;
    }
    return kept;
}

// Two neighbouring symbols of a job, and the position of the left one.
typedef struct {
    uint32_t left, right, position;
} ft_neighbours;

// Makes the merge that was offered, and gives the two new pairs, whose offers the caller must replace.
FT_INLINE void ft_merge_best(ft_job *job, uint32_t *offers, uint32_t offer, ft_neighbours new_pairs[2]) {
    uint32_t position = offer % 64, merged = offer >> FT_POSITION_BITS;
    uint64_t after = job->live & ~1ull << position, before = job->live & ((1ull << position) - 1);
    assert(job->live >> position & 1 && before && after & (after - 1));
    uint32_t taken = __builtin_ctzll(after), next = __builtin_ctzll(after & (after - 1));
    uint32_t previous = 63 - __builtin_clzll(before);
    job->live ^= 1ull << taken;
    offers[taken] = UINT32_MAX;
    job->symbols[position] = merged;
    new_pairs[0] = (ft_neighbours){job->symbols[previous], merged, previous};
    new_pairs[1] = (ft_neighbours){merged, job->symbols[next], position};
}

// One merge for each job that has an offer left. Returns the number of lookups that this has asked for.
FT_INLINE size_t ft_merge_round(ft_lockstep *restrict queue) {
    size_t asked = 0;
#pragma GCC unroll 3
    for (unsigned size = 0; size < FT_JOB_SIZES; size++) {
        uint32_t best[FT_JOBS];
        ft_job **running = queue->running[size];
        size_t count = ft_choose(queue->offers, running, queue->running_count[size], 16 << size, best);
        queue->running_count[size] = count;
        for (size_t i = 0; i < count; i++) {
            uint32_t first = running[i]->first_offer;
            ft_neighbours new_pairs[2];
            ft_merge_best(running[i], queue->offers + first, best[i], new_pairs);
            for (const ft_neighbours *pair = new_pairs; pair < new_pairs + 2; pair++) {
                queue->keys[asked] = ft_pair_key(pair->left, pair->right);
                queue->places[asked] = first + pair->position;
                asked++;
            }
        }
    }
    return asked;
}

// Makes a job's best merge, and returns its next best offer. The least of the offers that stay is found while
// the two new ones are being read.
FT_INLINE uint32_t ft_merge_and_choose(const ft_pairs *pairs, ft_job *job, uint32_t *offers, uint32_t offer) {
    ft_neighbours new_pairs[2];
    ft_merge_best(job, offers, offer, new_pairs);
    for (int i = 0; i < 2; i++) offers[new_pairs[i].position] = UINT32_MAX;
    uint32_t best_old = ft_least(offers, job->width), best_new = UINT32_MAX;
    for (const ft_neighbours *pair = new_pairs; pair < new_pairs + 2; pair++) {
        uint32_t new_offer = ft_offer(ft_pair_find(pairs, pair->left, pair->right), pair->position);
        offers[pair->position] = new_offer;
        best_new = FT_MIN(best_new, new_offer);
    }
    return FT_MIN(best_old, best_new);
}

// With few jobs a round has little work, and passes would only add to the wait from one merge to the next.
FT_OUT_OF_LINE void ft_merge_few(ft_lockstep *restrict queue, const ft_pairs *restrict pairs,
                                 const uint32_t *ids) {
    ft_job *jobs[FT_FEW_JOBS];
    uint32_t best[FT_FEW_JOBS];
    size_t count = 0;
    for (unsigned size = 0; size < FT_JOB_SIZES; size++) {
        for (size_t i = 0; i < queue->running_count[size]; i++) {
            assert(count < FT_FEW_JOBS);
            jobs[count] = queue->running[size][i];
            best[count] = ft_least(queue->offers + jobs[count]->first_offer, 16 << size);
            count += best[count] < ft_no_offer;
        }
        queue->running_count[size] = 0;
    }
    while (count) {
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            ft_job *job = jobs[i];
            ft_prefetch(ids + (best[i] >> FT_POSITION_BITS)); // nothing would hide that wait at the end
            jobs[kept] = job;
            best[kept] = ft_merge_and_choose(pairs, job, queue->offers + job->first_offer, best[i]);
            kept += best[kept] < ft_no_offer;
        }
        count = kept;
    }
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

FT_INLINE size_t ft_count_running(const ft_lockstep *queue) {
    size_t count = 0;
    for (unsigned size = 0; size < FT_JOB_SIZES; size++) count += queue->running_count[size];
    return count;
}

static void ft_finish_jobs(ft_lockstep *queue, const ft_bpe *bpe) {
    const ft_pairs pairs = bpe->pairs;
    for (size_t asked = queue->lookup_count;; asked = ft_merge_round(queue)) {
        if (asked) ft_answer(&pairs, queue, asked);
        if (ft_count_running(queue) <= FT_FEW_JOBS) break;
    }
    ft_merge_few(queue, &bpe->pairs, bpe->ids);
    ft_collect_ids(queue, bpe->ids);
    queue->job_count = 0;
    queue->lookup_count = 0;
}
