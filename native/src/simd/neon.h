// NEON. The load deals bytes out to four registers in turn, which makes masks cheap to form.
#pragma once

#include <arm_neon.h>

#include "simd/compress.h"

typedef uint8x16x4_t ft_vec;

FT_INLINE ft_vec ft_vec_load(const void *address) {
    return vld4q_u8(address);
}

FT_INLINE void ft_vec_store(void *address, ft_vec v) {
    vst4q_u8(address, v);
}

// Every byte of `v` is 0 or 255.
FT_INLINE uint64_t ft_vec_to_mask(ft_vec v) {
    uint8x16_t nibbles = vsriq_n_u8(vsriq_n_u8(v.val[3], v.val[2], 1), vsriq_n_u8(v.val[1], v.val[0], 1), 2);
    uint16x8_t pairs = vreinterpretq_u16_u8(vsriq_n_u8(nibbles, nibbles, 4));
    return vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(pairs, 4)), 0);
}

FT_INLINE uint64_t ft_vec_bit(ft_vec v, unsigned bit) {
    for (int q = 0; q < 4; q++) v.val[q] = vtstq_u8(v.val[q], vdupq_n_u8(1 << bit));
    return ft_vec_to_mask(v);
}

FT_INLINE uint64_t ft_vec_between(ft_vec v, uint8_t low, uint8_t high) {
    for (int q = 0; q < 4; q++)
        v.val[q] = vcleq_u8(vsubq_u8(v.val[q], vdupq_n_u8(low)), vdupq_n_u8(high - low));
    return ft_vec_to_mask(v);
}

FT_INLINE uint64_t ft_vec_equal(ft_vec v, uint8_t byte) {
    for (int q = 0; q < 4; q++) v.val[q] = vceqq_u8(v.val[q], vdupq_n_u8(byte));
    return ft_vec_to_mask(v);
}

FT_INLINE uint64_t ft_vec_in_set(ft_vec v, const ft_byte_set *set) {
    uint8x16x2_t rows = {{vld1q_u8(set->rows[0]), vld1q_u8(set->rows[1])}};
    uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    for (int q = 0; q < 4; q++) {
        uint8x16_t index = vsliq_n_u8(v.val[q], vshrq_n_u8(v.val[q], 7), 4);
        v.val[q] = vtstq_u8(vqtbl2q_u8(rows, index), vqtbl1q_u8(bits, vshrq_n_u8(v.val[q], 4)));
    }
    return ft_vec_to_mask(v);
}

FT_INLINE ft_vec ft_vec_map_ascii(ft_vec v, const uint8_t *table) {
    uint8x16x4_t low = vld1q_u8_x4(table), high = vld1q_u8_x4(table + 64);
    for (int q = 0; q < 4; q++)
        v.val[q] = vqtbx4q_u8(vqtbx4q_u8(v.val[q], low, v.val[q]), high, vsubq_u8(v.val[q], vdupq_n_u8(64)));
    return v;
}

FT_INLINE ft_vec ft_vec_choose(ft_vec text, ft_vec ascii, ft_vec other) {
    for (int q = 0; q < 4; q++)
        ascii.val[q] = vbslq_u8(vcltq_u8(text.val[q], vdupq_n_u8(128)), ascii.val[q], other.val[q]);
    return ascii;
}

FT_INLINE uint32_t ft_least(const uint32_t *values, unsigned count) {
    uint32x4_t least = vld1q_u32(values);
    for (unsigned i = 4; i < count; i += 4) least = vminq_u32(least, vld1q_u32(values + i));
    return vminvq_u32(least);
}
