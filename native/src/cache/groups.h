// The steps that every word takes, for a group of eight words at once. Included by a kernel.
//
// This is the portable form, and says what each step means. AVX2 and AVX-512 have their own, with two or four
// keys in a register. They hash in another way, so a word that the portable form has cached is new to them.
#pragma once

#include "base/hash.h"
#include "cache/words.h"

enum { FT_GROUP = 8 };

// What turns a key into its home slot.
typedef struct {
    uint8_t *slots;
    uint64_t offset_mask;
    uint64_t secret[2];
} ft_homes;

FT_INLINE ft_homes ft_homes_of(const ft_word_cache *cache) {
    return (ft_homes){
        (uint8_t *)cache->slots, cache->table_size - sizeof(ft_word_slot), {ft_hash_key[0], ft_hash_key[1]}};
}

#ifdef __AVX2__
enum { FT_SPREADER = 0x61C88647, FT_WEAK_BITS = 22 };

// A hash that vectors can compute. Adds the secret to each 32 bits of the key, multiplies them in pairs and
// sums the two products: NH, the universal hash of UMAC. One more product spreads its bits.
FT_INLINE ft_word_slot *ft_home(const ft_homes *homes, ft_word_key key) {
    uint64_t halves[] = {key.low, key.high}, sum = 0;
    for (int i = 0; i < 2; i++) {
        uint32_t low = halves[i] + homes->secret[i], high = (halves[i] >> 32) + (homes->secret[i] >> 32);
        sum += (uint64_t)low * high;
    }
    uint64_t hash = (uint64_t)(uint32_t)(sum ^ sum >> 32) * FT_SPREADER;
    return (ft_word_slot *)(homes->slots + (hash >> FT_WEAK_BITS & homes->offset_mask));
}
#endif

#if defined(__AVX512VBMI2__)
#include "cache/groups_avx512.h"
#elif defined(__AVX2__)
#include "cache/groups_avx2.h"
#else
FT_INLINE ft_word_slot *ft_home(const ft_homes *homes, ft_word_key key) {
    uint64_t hash = ft_fold(key.low ^ homes->secret[0], key.high ^ homes->secret[1]);
    return (ft_word_slot *)(homes->slots + (hash & homes->offset_mask));
}

// Writes the keys and homes of a group, in which the first `count` words are real. The others, and all words
// that are too long to be keys, get one that no slot has: FT_NO_KEY in its last byte.
FT_INLINE void ft_key_group(const ft_homes *homes, const uint8_t *text, const uint32_t *starts,
                            const uint32_t *ends, size_t count, ft_word_key *keys, ft_word_slot **slots) {
    // By length: the masks for a key's two halves, and its last byte.
#define SHORT(n) {FT_LOW_BYTES(n), 0, (uint64_t)(n) << 56}
#define LONG(n) {~0ull, FT_LOW_BYTES((n) - 8), (uint64_t)(n) << 56}
    static const uint64_t shapes[FT_LONGEST_KEY + 2][4] = {SHORT(0),
                                                           SHORT(1),
                                                           SHORT(2),
                                                           SHORT(3),
                                                           SHORT(4),
                                                           SHORT(5),
                                                           SHORT(6),
                                                           SHORT(7),
                                                           LONG(8),
                                                           LONG(9),
                                                           LONG(10),
                                                           LONG(11),
                                                           LONG(12),
                                                           LONG(13),
                                                           LONG(14),
                                                           LONG(15),
                                                           {0, 0, (uint64_t)FT_NO_KEY << 56}};
#undef SHORT
#undef LONG
#pragma GCC unroll 8
    for (size_t i = 0; i < FT_GROUP; i++) {
        const uint8_t *word = text + (i < count ? starts[i] : 0);
        const uint64_t *shape = shapes[FT_MIN(i < count ? ends[i] - starts[i] : ~0u, FT_LONGEST_KEY + 1)];
        ft_word_key key = {ft_load64(word) & shape[0], (ft_load64(word + 8) & shape[1]) | shape[2]};
        keys[i] = key;
        slots[i] = ft_home(homes, key);
    }
}

// Copies each slot's value, and returns a bit for each slot that has another key.
FT_INLINE uint8_t ft_probe_group(ft_word_slot *const *slots, const ft_word_key *keys, ft_word_value *values) {
    unsigned others = 0;
#pragma GCC unroll 8
    for (int i = FT_GROUP - 1; i >= 0; i--) {
        const ft_word_slot *slot = slots[i];
        others = 2 * others + (((slot->key.low ^ keys[i].low) | (slot->key.high ^ keys[i].high)) != 0);
        values[i] = slot->value;
    }
    return others;
}
#endif

#ifndef __AVX512VBMI2__
// Writes the ids of a group's values and moves *out on. May return false instead, if one is spilled.
FT_INLINE bool ft_put_group(const ft_word_value *values, uint32_t **out) {
#pragma GCC unroll 8
    for (int i = 0; i < FT_GROUP; i++) *out = ft_put_ids(values + i, *out);
    return true;
}
#endif
