// The steps of cache/groups.h, which says what they mean. A lane here is 16 bytes: one key or one value.
#pragma once

#include <immintrin.h>

FT_INLINE __m512i ft_home_products(const ft_homes *homes, __m512i keys) {
    __m512i secret = _mm512_broadcast_i32x4(_mm_set_epi64x(homes->secret[1], homes->secret[0]));
    __m512i sums = _mm512_add_epi32(keys, secret);
    return _mm512_mul_epu32(sums, _mm512_srli_epi64(sums, 32));
}

// ft_home for eight keys.
FT_INLINE __m512i ft_eight_homes(const ft_homes *homes, __m512i first_keys, __m512i last_keys) {
    __m512i first = ft_home_products(homes, first_keys), last = ft_home_products(homes, last_keys);
    __m512i sum = _mm512_permutex2var_epi64(first, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), last) +
                  _mm512_permutex2var_epi64(first, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), last);
    __m512i hash = _mm512_mul_epu32(sum ^ _mm512_srli_epi64(sum, 32), _mm512_set1_epi64(FT_SPREADER));
    return (_mm512_srli_epi64(hash, FT_WEAK_BITS) & _mm512_set1_epi64(homes->offset_mask)) +
           _mm512_set1_epi64((uintptr_t)homes->slots);
}

// The keys of four words. Each lane of `lengths` has its word's length, or FT_NO_KEY, in every byte. As a
// signed byte that is negative, so it keeps none of the word.
FT_INLINE __m512i ft_four_keys(const uint8_t *text, const uint32_t *starts, __m512i lengths) {
    __m512i words = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(text + starts[0])));
    words = _mm512_inserti32x4(words, _mm_loadu_si128((const void *)(text + starts[1])), 1);
    words = _mm512_inserti32x4(words, _mm_loadu_si128((const void *)(text + starts[2])), 2);
    words = _mm512_inserti32x4(words, _mm_loadu_si128((const void *)(text + starts[3])), 3);
    __m512i positions = _mm512_broadcast_i32x4(_mm_set_epi64x(0x0F0E0D0C0B0A0908, 0x0706050403020100));
    __m512i last_bytes = lengths & _mm512_broadcast_i32x4(_mm_set_epi64x(0xFFull << 56, 0));
    return _mm512_mask_mov_epi8(last_bytes, _mm512_cmplt_epi8_mask(positions, lengths), words);
}

FT_INLINE void ft_key_group(const ft_homes *homes, const uint8_t *text, const uint32_t *starts,
                            const uint32_t *ends, size_t count, ft_word_key *keys, ft_word_slot **slots) {
    __mmask8 real = ft_low_bits(count);
    __m256i firsts = _mm256_maskz_loadu_epi32(real, starts);
    __m256i lengths = _mm256_sub_epi32(_mm256_maskz_loadu_epi32(real, ends), firsts);
    __mmask8 fitting = _mm256_mask_cmple_epu32_mask(real, lengths, _mm256_set1_epi32(FT_LONGEST_KEY));
    __m512i tags =
        _mm512_castsi256_si512(_mm256_mask_mov_epi32(_mm256_set1_epi32(FT_NO_KEY), fitting, lengths));
    uint32_t padded[FT_GROUP];
    if (count < FT_GROUP) {
        _mm256_storeu_si256((void *)padded, firsts);
        starts = padded;
    }
    const int64_t step = 0x0404040404040404; // lane i takes the byte at 4 * i
    __m512i spread = _mm512_setr_epi64(0, 0, step, step, 2 * step, 2 * step, 3 * step, 3 * step);
    __m512i first = ft_four_keys(text, starts, _mm512_permutexvar_epi8(spread, tags));
    __m512i last = ft_four_keys(text, starts + 4, _mm512_permutexvar_epi8(spread + 4 * step, tags));
    _mm512_storeu_si512(keys, first);
    _mm512_storeu_si512(keys + 4, last);
    _mm512_storeu_si512(slots, ft_eight_homes(homes, first, last));
}

FT_INLINE __m512i ft_two_slots(ft_word_slot *const *slots) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_load_si256((const void *)slots[0])),
                              _mm256_load_si256((const void *)slots[1]), 1);
}

// Two bits for each slot, which tell the halves of its key that differ.
FT_INLINE __mmask8 ft_probe_four(ft_word_slot *const *slots, const ft_word_key *keys, ft_word_value *values) {
    enum { EVEN_LANES = 0x88, ODD_LANES = 0xDD };
    __m512i first = ft_two_slots(slots), last = ft_two_slots(slots + 2);
    _mm512_storeu_si512(values, _mm512_shuffle_i64x2(first, last, ODD_LANES));
    return _mm512_cmpneq_epi64_mask(_mm512_shuffle_i64x2(first, last, EVEN_LANES), _mm512_loadu_si512(keys));
}

FT_INLINE uint8_t ft_probe_group(ft_word_slot *const *slots, const ft_word_key *keys, ft_word_value *values) {
    unsigned halves =
        _mm512_kunpackb(ft_probe_four(slots + 4, keys + 4, values + 4), ft_probe_four(slots, keys, values));
    return _pext_u32(halves | halves >> 1, 0x5555);
}

// Each value's tag, in each of its four ids.
FT_INLINE __m512i ft_four_tags(__m512i values) {
    return _mm512_srli_epi32(_mm512_shuffle_epi32(values, _MM_PERM_DDDD), 24);
}

FT_INLINE uint32_t *ft_put_four(__m512i values, uint32_t *out) {
    __mmask16 used =
        _mm512_cmplt_epu32_mask(_mm512_broadcast_i32x4(_mm_setr_epi32(0, 1, 2, 3)), ft_four_tags(values));
    __m512i ids = values & _mm512_set1_epi32(0xFFFFFF);
    _mm512_storeu_si512(out, _mm512_mask_compress_epi32(ids, used, ids));
    return out + __builtin_popcount(used);
}

FT_INLINE bool ft_put_group(const ft_word_value *values, uint32_t **out) {
    __m512i first = _mm512_loadu_si512(values), last = _mm512_loadu_si512(values + 4);
    if (_mm512_cmpeq_epi32_mask(ft_four_tags(first) | ft_four_tags(last), _mm512_set1_epi32(FT_SPILLED)))
        return false;
    *out = ft_put_four(last, ft_put_four(first, *out));
    return true;
}
