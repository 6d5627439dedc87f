// AVX2 with BMI: Haswell, Zen and later.
#pragma once

#include <immintrin.h>

#include "simd/compress.h"

typedef struct {
    __m256i half[2];
} ft_vec;

FT_INLINE ft_vec ft_vec_load(const void *address) {
    return (ft_vec){{_mm256_loadu_si256(address), _mm256_loadu_si256((const __m256i *)address + 1)}};
}

FT_INLINE void ft_vec_store(void *address, ft_vec v) {
    for (int h = 0; h < 2; h++) _mm256_storeu_si256((__m256i *)address + h, v.half[h]);
}

FT_INLINE uint64_t ft_vec_bit(ft_vec v, unsigned bit) {
    uint64_t low = (uint32_t)_mm256_movemask_epi8(_mm256_slli_epi16(v.half[0], 7 - bit));
    return low | (uint64_t)_mm256_movemask_epi8(_mm256_slli_epi16(v.half[1], 7 - bit)) << 32;
}

FT_INLINE uint64_t ft_vec_between(ft_vec v, uint8_t low, uint8_t high) {
    for (int h = 0; h < 2; h++) {
        __m256i shifted = _mm256_sub_epi8(v.half[h], _mm256_set1_epi8(low));
        v.half[h] = _mm256_cmpeq_epi8(_mm256_min_epu8(shifted, _mm256_set1_epi8(high - low)), shifted);
    }
    return ft_vec_bit(v, 7);
}

FT_INLINE uint64_t ft_vec_equal(ft_vec v, uint8_t byte) {
    for (int h = 0; h < 2; h++) v.half[h] = _mm256_cmpeq_epi8(v.half[h], _mm256_set1_epi8(byte));
    return ft_vec_bit(v, 7);
}

FT_INLINE __m256i ft_vec_shuffle_row(const uint8_t *row, __m256i index) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)row)), index);
}

FT_INLINE uint64_t ft_vec_in_set(ft_vec v, const ft_byte_set *set) {
    for (int h = 0; h < 2; h++) {
        __m256i bytes = v.half[h];
        __m256i rows = ft_vec_shuffle_row(set->rows[0], bytes) |
                       ft_vec_shuffle_row(set->rows[1], bytes ^ _mm256_set1_epi8(-128));
        __m256i bits = _mm256_shuffle_epi8(_mm256_set1_epi64x(0x8040201008040201),
                                           _mm256_srli_epi16(bytes, 4) & _mm256_set1_epi8(7));
        v.half[h] = _mm256_cmpeq_epi8(rows & bits, bits);
    }
    return ft_vec_bit(v, 7);
}

// One shuffle for each row of 16. The saturating add sets the top bit, which zeroes, outside that row.
FT_INLINE ft_vec ft_vec_map_ascii(ft_vec v, const uint8_t *table) {
    for (int h = 0; h < 2; h++) {
        __m256i mapped = _mm256_min_epi8(v.half[h], _mm256_setzero_si256());
        for (int row = 0; row < 128; row += 16)
            mapped |= ft_vec_shuffle_row(
                table + row, _mm256_adds_epu8(v.half[h] ^ _mm256_set1_epi8(row), _mm256_set1_epi8(0x70)));
        v.half[h] = mapped;
    }
    return v;
}

FT_INLINE ft_vec ft_vec_choose(ft_vec text, ft_vec ascii, ft_vec other) {
    for (int h = 0; h < 2; h++)
        ascii.half[h] = _mm256_blendv_epi8(ascii.half[h], other.half[h], text.half[h]);
    return ascii;
}

FT_INLINE uint32_t ft_least(const uint32_t *values, unsigned count) {
    __m256i wide = _mm256_loadu_si256((const void *)values);
    for (unsigned i = 8; i < count; i += 8)
        wide = _mm256_min_epu32(wide, _mm256_loadu_si256((const void *)(values + i)));
    __m128i least = _mm_min_epu32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    least = _mm_min_epu32(least, _mm_shuffle_epi32(least, 0x4E));
    return _mm_cvtsi128_si32(_mm_min_epu32(least, _mm_shuffle_epi32(least, 0xB1)));
}
