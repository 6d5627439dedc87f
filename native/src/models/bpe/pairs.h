// Two symbols to the symbol that they merge into: a perfect hash, so that a lookup is one read with no
// branch.
//
// A key's bucket holds a pilot: a number that is mixed into the hash, chosen at load so that no two keys land
// in one slot. A slot holds the key in its low 42 bits and the merged symbol above them. Most pairs do not
// merge, and their slots would be the coldest reads of all, so above its 16 bits a pilot carries a filter in
// which each key sets two bits.
#pragma once

#include "base/image.h"

// Symbols are numbered in merge order: a lower one is merged first.
enum { FT_SYMBOL_BITS = 21, FT_NO_SYMBOL = (1 << FT_SYMBOL_BITS) - 1 };

typedef struct {
    uint32_t left, right, merged;
} ft_merge;

typedef struct {
    uint64_t *slots;
    uint32_t *pilots;
    uint64_t multiplier;
    uint32_t slot_count, bucket_shift;
} ft_pairs;

// The pairs are distinct.
ft_status ft_pairs_init(ft_pairs *pairs, const ft_merge *merges, size_t count);
void ft_pairs_save(const ft_pairs *pairs, ft_image *image);
void ft_pairs_clear(ft_pairs *pairs);

FT_INLINE uint64_t ft_pair_key(uint32_t left, uint32_t right) {
    return (uint64_t)left << FT_SYMBOL_BITS | right;
}

// The top bits of a key's product name its bucket. These, from the middle, serve all else.
FT_INLINE uint32_t ft_pair_hash(const ft_pairs *pairs, uint64_t key) {
    return key * pairs->multiplier >> 16;
}

FT_INLINE size_t ft_pair_bucket(const ft_pairs *pairs, uint64_t key) {
    return key * pairs->multiplier >> pairs->bucket_shift;
}

FT_INLINE uint32_t ft_piloted_slot(uint32_t hash, uint32_t pilot, uint32_t slot_count) {
    return (uint64_t)((hash ^ (pilot & 0xFFFF)) * 0x9E3779B1u) * slot_count >> 32;
}

FT_INLINE uint32_t ft_filter_bits(uint32_t hash) {
    return 0x10000u << (hash >> 20 & 15) | 0x10000u << (hash >> 24 & 15);
}

// The slot to read. A pair that surely does not merge gets the first, which stays in the processor's cache.
FT_INLINE uint32_t ft_pair_slot(const ft_pairs *pairs, uint32_t hash, uint32_t pilot) {
    uint32_t may_merge = !(ft_filter_bits(hash) & ~pilot);
    return ft_piloted_slot(hash, pilot, pairs->slot_count) & -may_merge;
}

// The merged symbol, or FT_NO_SYMBOL. Any bit in which the keys differ rotates into the high bits.
FT_INLINE uint32_t ft_pair_in_slot(uint64_t slot, uint64_t key) {
    uint64_t difference = slot ^ key, rotated = difference << 22 | difference >> 42;
    return FT_MIN(rotated, FT_NO_SYMBOL);
}

FT_INLINE uint32_t ft_pair_find(const ft_pairs *pairs, uint32_t left, uint32_t right) {
    uint64_t key = ft_pair_key(left, right);
    uint32_t pilot = pairs->pilots[ft_pair_bucket(pairs, key)];
    return ft_pair_in_slot(pairs->slots[ft_pair_slot(pairs, ft_pair_hash(pairs, key), pilot)], key);
}

enum { FT_PAIR_STEP = 8, FT_MOST_PAIRS = 256 };

// The same for many keys, in whole steps: both arrays must have room for the last one. The passes that read
// the tables do nothing else, so many reads are under way at once. The compiler turns the others into vector
// code, unless it has unrolled them first.
FT_INLINE void ft_pairs_find(const ft_pairs *pairs, const uint64_t *restrict keys, size_t count,
                             uint32_t *restrict merged) {
    assert(count <= FT_MOST_PAIRS);
    uint32_t hashes[FT_MOST_PAIRS], pilots[FT_MOST_PAIRS], slots[FT_MOST_PAIRS];
    uint64_t found[FT_MOST_PAIRS];
    for (size_t first = 0; first < count; first += FT_PAIR_STEP) {
#pragma GCC unroll 8
        for (size_t i = first; i < first + FT_PAIR_STEP; i++) {
            hashes[i] = ft_pair_hash(pairs, keys[i]);
            pilots[i] = pairs->pilots[ft_pair_bucket(pairs, keys[i])];
        }
    }
    for (size_t first = 0; first < count; first += FT_PAIR_STEP) {
#pragma GCC unroll 1
        for (size_t i = first; i < first + FT_PAIR_STEP; i++)
            slots[i] = ft_pair_slot(pairs, hashes[i], pilots[i]);
    }
    for (size_t first = 0; first < count; first += FT_PAIR_STEP) {
#pragma GCC unroll 8
        for (size_t i = first; i < first + FT_PAIR_STEP; i++) found[i] = pairs->slots[slots[i]];
    }
    for (size_t first = 0; first < count; first += FT_PAIR_STEP) {
#pragma GCC unroll 1
        for (size_t i = first; i < first + FT_PAIR_STEP; i++) merged[i] = ft_pair_in_slot(found[i], keys[i]);
    }
}
