// AVX-512 with VBMI2: Ice Lake, Zen 4 and later.
#pragma once

#include <immintrin.h>

typedef __m512i ft_vec;

FT_INLINE ft_vec ft_vec_load(const void *address) {
    return _mm512_loadu_si512(address);
}

FT_INLINE void ft_vec_store(void *address, ft_vec v) {
    _mm512_storeu_si512(address, v);
}

FT_INLINE uint64_t ft_vec_bit(ft_vec v, unsigned bit) {
    return bit == 7 ? _mm512_movepi8_mask(v) : _mm512_test_epi8_mask(v, _mm512_set1_epi8(1 << bit));
}

FT_INLINE uint64_t ft_vec_between(ft_vec v, uint8_t low, uint8_t high) {
    return _mm512_cmple_epu8_mask(_mm512_sub_epi8(v, _mm512_set1_epi8(low)), _mm512_set1_epi8(high - low));
}

FT_INLINE uint64_t ft_vec_equal(ft_vec v, uint8_t byte) {
    return _mm512_cmpeq_epi8_mask(v, _mm512_set1_epi8(byte));
}

FT_INLINE ft_vec ft_vec_shuffle_row(const uint8_t *row, ft_vec index) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)row)), index);
}

FT_INLINE uint64_t ft_vec_in_set(ft_vec v, const ft_byte_set *set) {
    ft_vec rows =
        ft_vec_shuffle_row(set->rows[0], v) | ft_vec_shuffle_row(set->rows[1], v ^ _mm512_set1_epi8(-128));
    ft_vec bits = _mm512_permutexvar_epi8(_mm512_srli_epi16(v, 4), _mm512_set1_epi64(0x8040201008040201));
    return _mm512_test_epi8_mask(rows, bits);
}

FT_INLINE ft_vec ft_vec_map_ascii(ft_vec v, const uint8_t *table) {
    return _mm512_mask2_permutex2var_epi8(ft_vec_load(table), v, ~ft_vec_bit(v, 7), ft_vec_load(table + 64));
}

FT_INLINE ft_vec ft_vec_choose(ft_vec text, ft_vec ascii, ft_vec other) {
    return _mm512_mask_blend_epi8(ft_vec_bit(text, 7), ascii, other);
}

FT_INLINE unsigned ft_pack_lanes(const uint32_t *lanes, uint8_t *out) {
    ft_vec v = ft_vec_load(lanes);
    uint64_t kept = _mm512_test_epi8_mask(v | _mm512_set1_epi32(1), _mm512_set1_epi8(-1));
    ft_vec_store(out, _mm512_maskz_compress_epi8(kept, v));
    return __builtin_popcountll(kept);
}

FT_INLINE uint32_t ft_least(const uint32_t *values, unsigned count) {
    ft_vec least = ft_vec_load(values);
    for (unsigned i = 16; i < count; i += 16) least = _mm512_min_epu32(least, ft_vec_load(values + i));
    return _mm512_reduce_min_epu32(least);
}

FT_INLINE unsigned ft_list_bits(uint64_t mask, uint32_t base, uint32_t *out) {
    const ft_vec counting =
        _mm512_set_epi64(0x3F3E3D3C3B3A3938, 0x3736353433323130, 0x2F2E2D2C2B2A2928, 0x2726252423222120,
                         0x1F1E1D1C1B1A1918, 0x1716151413121110, 0x0F0E0D0C0B0A0908, 0x0706050403020100);
    unsigned count = __builtin_popcountll(mask);
    ft_vec positions = _mm512_maskz_compress_epi8(mask, counting);
    for (unsigned i = 0; i < 32 || i < count; i += 16) {
        ft_vec_store(out + i, _mm512_add_epi32(_mm512_cvtepu8_epi32(_mm512_castsi512_si128(positions)),
                                               _mm512_set1_epi32(base)));
        positions = _mm512_alignr_epi32(positions, positions, 4);
    }
    return count;
}
