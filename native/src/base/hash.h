// A keyed hash of bytes. The key is drawn at start, so nobody can choose words that collide.
#pragma once

#include "base/base.h"

extern uint64_t ft_hash_key[4];

void ft_draw_hash_key(uint64_t key[4]);

#define FT_LOW_BYTES(n) ((1ull << 8 * (n)) - 1)

// ft_first_bytes[n] keeps the first n of 16 bytes.
extern const uint64_t ft_first_bytes[17][2];

FT_INLINE uint64_t ft_fold(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

// Reads up to 32 bytes past the end.
FT_INLINE uint64_t ft_hash_with(const uint64_t key[4], const uint8_t *bytes, size_t length) {
    uint64_t state = key[0] ^ length, other = key[2];
    for (; length > 32; bytes += 32, length -= 32) {
        state = ft_fold(ft_load64(bytes) ^ key[1], ft_load64(bytes + 8) ^ state);
        other = ft_fold(ft_load64(bytes + 16) ^ key[3], ft_load64(bytes + 24) ^ other);
    }
    const uint64_t *head = ft_first_bytes[FT_MIN(length, 16)],
                   *tail = ft_first_bytes[FT_MAX(length, 16) - 16];
    state = ft_fold((ft_load64(bytes) & head[0]) ^ key[1], (ft_load64(bytes + 8) & head[1]) ^ state);
    other = ft_fold((ft_load64(bytes + 16) & tail[0]) ^ key[3], (ft_load64(bytes + 24) & tail[1]) ^ other);
    return state ^ other;
}

FT_INLINE uint64_t ft_hash(const uint8_t *bytes, size_t length) {
    return ft_hash_with(ft_hash_key, bytes, length);
}

// Reads up to 16 bytes past the end of both.
FT_INLINE bool ft_same_bytes(const uint8_t *a, const uint8_t *b, size_t length) {
    uint64_t difference = 0;
    for (; length > 16; a += 16, b += 16, length -= 16)
        difference |= (ft_load64(a) ^ ft_load64(b)) | (ft_load64(a + 8) ^ ft_load64(b + 8));
    return !(difference | ((ft_load64(a) ^ ft_load64(b)) & ft_first_bytes[length][0]) |
             ((ft_load64(a + 8) ^ ft_load64(b + 8)) & ft_first_bytes[length][1]));
}
