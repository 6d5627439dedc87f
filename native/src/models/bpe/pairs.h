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

FT_INLINE uint32_t ft_piloted_slot(uint64_t hash, uint16_t pilot, uint32_t slot_count) {
    return (uint64_t)(((uint32_t)(hash >> 16) ^ pilot) * 0x9E3779B1u) * slot_count >> 32;
}

FT_INLINE uint32_t ft_filter_bits(uint64_t hash) {
    return 0x10000u << (hash >> 36 & 15) | 0x10000u << (hash >> 40 & 15);
}

FT_INLINE const uint32_t *ft_pair_pilot(const ft_pairs *pairs, uint64_t key) {
    return pairs->pilots + (key * pairs->multiplier >> pairs->bucket_shift);
}

// Returns false if the pair surely does not merge.
FT_INLINE bool ft_pair_slot(const ft_pairs *pairs, uint64_t key, uint32_t *slot) {
    uint64_t hash = key * pairs->multiplier;
    uint32_t pilot = *ft_pair_pilot(pairs, key);
    *slot = ft_piloted_slot(hash, pilot, pairs->slot_count);
    return !(ft_filter_bits(hash) & ~pilot);
}

// The merged symbol, or FT_NO_SYMBOL. Any bit in which the keys differ rotates into the high bits.
FT_INLINE uint32_t ft_pair_in_slot(uint64_t slot, uint64_t key) {
    uint64_t difference = slot ^ key, rotated = difference << 22 | difference >> 42;
    return FT_MIN(rotated, FT_NO_SYMBOL);
}

FT_INLINE uint32_t ft_pair_find(const ft_pairs *pairs, uint32_t left, uint32_t right) {
    uint64_t key = ft_pair_key(left, right);
    uint32_t slot;
    return ft_pair_slot(pairs, key, &slot) ? ft_pair_in_slot(pairs->slots[slot], key) : FT_NO_SYMBOL;
}
