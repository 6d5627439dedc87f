// The portable twin, and the definition of each vector operation.
#pragma once

#include "simd/compress.h"

typedef struct {
    uint8_t bytes[64];
} ft_vec;

FT_INLINE ft_vec ft_vec_load(const void *address) {
    ft_vec v;
    memcpy(&v, address, 64);
    return v;
}

FT_INLINE void ft_vec_store(void *address, ft_vec v) {
    memcpy(address, &v, 64);
}

// The bytes that have the given bit (0 to 7) set. The product gathers one bit from each of eight bytes.
FT_INLINE uint64_t ft_vec_bit(ft_vec v, unsigned bit) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i += 8)
        mask |= ((ft_load64(v.bytes + i) >> bit & 0x0101010101010101) * 0x0102040810204080 >> 56) << i;
    return mask;
}

// The bytes from low to high, both included.
FT_INLINE uint64_t ft_vec_between(ft_vec v, uint8_t low, uint8_t high) {
    for (int i = 0; i < 64; i++) v.bytes[i] = (uint8_t)(v.bytes[i] - low) <= (uint8_t)(high - low);
    return ft_vec_bit(v, 0);
}

FT_INLINE uint64_t ft_vec_equal(ft_vec v, uint8_t byte) {
    return ft_vec_between(v, byte, byte);
}

FT_INLINE uint64_t ft_vec_in_set(ft_vec v, const ft_byte_set *set) {
    for (int i = 0; i < 64; i++) v.bytes[i] = ft_byte_set_has(set, v.bytes[i]);
    return ft_vec_bit(v, 0);
}

// Each ASCII byte is replaced through the 128-entry table; other bytes stay.
FT_INLINE ft_vec ft_vec_map_ascii(ft_vec v, const uint8_t *table) {
    for (int i = 0; i < 64; i++) v.bytes[i] = v.bytes[i] < 128 ? table[v.bytes[i]] : v.bytes[i];
    return v;
}

// The bytes of `ascii` where `text` is ASCII, and of `other` elsewhere.
FT_INLINE ft_vec ft_vec_choose(ft_vec text, ft_vec ascii, ft_vec other) {
    for (int i = 0; i < 64; i++) ascii.bytes[i] = text.bytes[i] < 128 ? ascii.bytes[i] : other.bytes[i];
    return ascii;
}

// The least of `count` values, a multiple of 16.
FT_INLINE uint32_t ft_least(const uint32_t *values, unsigned count) {
    uint32_t least = UINT32_MAX;
    for (unsigned i = 0; i < count; i++) least = FT_MIN(least, values[i]);
    return least;
}
