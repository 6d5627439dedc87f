// ft_list_bits for instruction sets that cannot compress bytes.
#pragma once

// Writes more values than there are bits, so that the loop's trip count is easy to predict.
FT_INLINE unsigned ft_list_bits(uint64_t mask, uint32_t base, uint32_t *out) {
    unsigned count = __builtin_popcountll(mask);
    for (unsigned i = 0; i < 16 || i < count; i += 8)
        for (unsigned k = 0; k < 8; k++, mask &= mask - 1)
            out[i + k] = base + (mask ? __builtin_ctzll(mask) : 64);
    return count;
}
