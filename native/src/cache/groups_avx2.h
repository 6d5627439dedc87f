// The first two steps of cache/groups.h, which says what they mean. A lane here is 16 bytes: one key or
// value.
#pragma once

#include <immintrin.h>

FT_INLINE __m256i ft_two_lanes(const void *first, const void *second) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(first)), _mm_loadu_si128(second),
                                   1);
}

FT_INLINE __m256i ft_home_products(const ft_homes *homes, __m256i keys) {
    __m256i sums = _mm256_add_epi32(
        keys, _mm256_broadcastsi128_si256(_mm_set_epi64x(homes->secret[1], homes->secret[0])));
    return _mm256_mul_epu32(sums, _mm256_srli_epi64(sums, 32));
}

// ft_home for four keys, from their products.
FT_INLINE __m256i ft_four_homes(const ft_homes *homes, __m256i first, __m256i last) {
    enum { MIDDLE_EXCHANGED = 0xD8 };
    __m256i sum = _mm256_unpacklo_epi64(first, last) + _mm256_unpackhi_epi64(first, last);
    sum = _mm256_permute4x64_epi64(sum, MIDDLE_EXCHANGED);
    __m256i hash = _mm256_mul_epu32(sum ^ _mm256_srli_epi64(sum, 32), _mm256_set1_epi64x(FT_SPREADER));
    return (_mm256_srli_epi64(hash, FT_WEAK_BITS) & _mm256_set1_epi64x(homes->offset_mask)) +
           _mm256_set1_epi64x((uintptr_t)homes->slots);
}

// The keys of two words. Each lane of `lengths` has its word's length, or FT_NO_KEY, in every byte. As a
// signed byte that is negative, so it keeps none of the word.
FT_INLINE __m256i ft_two_keys(const uint8_t *text, const uint32_t *starts, __m256i lengths) {
    __m256i positions = _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0F0E0D0C0B0A0908, 0x0706050403020100));
    __m256i last_bytes = lengths & _mm256_broadcastsi128_si256(_mm_set_epi64x(0xFFull << 56, 0));
    return (ft_two_lanes(text + starts[0], text + starts[1]) & _mm256_cmpgt_epi8(lengths, positions)) |
           last_bytes;
}

FT_INLINE void ft_key_group(const ft_homes *homes, const uint8_t *text, const uint32_t *starts,
                            const uint32_t *ends, size_t count, ft_word_key *keys, ft_word_slot **slots) {
    __m256i real = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    __m256i firsts = _mm256_loadu_si256((const void *)starts) & real;
    __m256i lengths = _mm256_sub_epi32(_mm256_loadu_si256((const void *)ends), firsts);
    __m256i tags = lengths | ~real | _mm256_cmpgt_epi32(lengths, _mm256_set1_epi32(FT_LONGEST_KEY));
    uint32_t padded[FT_GROUP];
    if (count < FT_GROUP) {
        _mm256_storeu_si256((void *)padded, firsts);
        starts = padded;
    }
    // Lane 0 gets the even words and lane 1 the odd ones, since bytes are shuffled only within a lane.
    tags = _mm256_permutevar8x32_epi32(tags, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    __m256i products[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        __m256i two = ft_two_keys(text, starts + 2 * i, _mm256_shuffle_epi8(tags, _mm256_set1_epi8(4 * i)));
        _mm256_storeu_si256((void *)(keys + 2 * i), two);
        products[i] = ft_home_products(homes, two);
    }
    _mm256_storeu_si256((void *)slots, ft_four_homes(homes, products[0], products[1]));
    _mm256_storeu_si256((void *)(slots + 4), ft_four_homes(homes, products[2], products[3]));
}

FT_INLINE uint8_t ft_probe_group(ft_word_slot *const *slots, const ft_word_key *keys, ft_word_value *values) {
    __m256i same[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        const ft_word_slot *first = slots[2 * i], *second = slots[2 * i + 1];
        same[i] = _mm256_cmpeq_epi64(ft_two_lanes(&first->key, &second->key),
                                     _mm256_loadu_si256((const void *)(keys + 2 * i)));
        _mm256_storeu_si256((void *)(values + 2 * i), ft_two_lanes(&first->value, &second->value));
    }
    // Packing makes 32 bits of each key's 128, with the even keys in lane 0 and the odd ones in lane 1.
    __m256i packed =
        _mm256_packs_epi16(_mm256_packs_epi32(same[0], same[1]), _mm256_packs_epi32(same[2], same[3]));
    __m256i whole = _mm256_permutevar8x32_epi32(_mm256_cmpeq_epi32(packed, _mm256_set1_epi32(-1)),
                                                _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    return ~_mm256_movemask_ps(_mm256_castsi256_ps(whole));
}
