#include "base/hash.h"

#include <unistd.h>

uint64_t ft_hash_key[4];

// For a system that has no entropy to give.
static const uint64_t fixed_key[4] = {0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93,
                                      0xA0761D6478BD642F};

const uint64_t ft_first_bytes[17][2] = {
    {0, 0},
    {FT_LOW_BYTES(1), 0},
    {FT_LOW_BYTES(2), 0},
    {FT_LOW_BYTES(3), 0},
    {FT_LOW_BYTES(4), 0},
    {FT_LOW_BYTES(5), 0},
    {FT_LOW_BYTES(6), 0},
    {FT_LOW_BYTES(7), 0},
    {~0ull, 0},
    {~0ull, FT_LOW_BYTES(1)},
    {~0ull, FT_LOW_BYTES(2)},
    {~0ull, FT_LOW_BYTES(3)},
    {~0ull, FT_LOW_BYTES(4)},
    {~0ull, FT_LOW_BYTES(5)},
    {~0ull, FT_LOW_BYTES(6)},
    {~0ull, FT_LOW_BYTES(7)},
    {~0ull, ~0ull},
};

void ft_draw_hash_key(uint64_t key[4]) {
    if (getentropy(key, sizeof fixed_key)) memcpy(key, fixed_key, sizeof fixed_key);
}

__attribute__((constructor)) static void draw_process_key(void) {
    ft_draw_hash_key(ft_hash_key);
}
