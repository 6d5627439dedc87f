#include "base/hash.h"

#include <unistd.h>

uint64_t ft_hash_key[4] = {0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93, 0xA0761D6478BD642F};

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

__attribute__((constructor)) static void draw_key(void) {
    uint64_t drawn[4];
    if (!getentropy(drawn, sizeof drawn)) memcpy(ft_hash_key, drawn, sizeof drawn);
}
