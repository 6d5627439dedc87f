// The operations that close gaps, for instruction sets that cannot compress bytes.
#pragma once

// Writes base + i for each set bit i, in order, and returns how many. It may write up to 64 values in any
// case, which makes the loop's trip count easy to predict.
FT_INLINE unsigned ft_list_bits(uint64_t mask, uint32_t base, uint32_t *out) {
    unsigned count = __builtin_popcountll(mask);
    for (unsigned i = 0; i < 16 || i < count; i += 8)
        for (unsigned k = 0; k < 8; k++) {
            out[i + k] = base + (mask ? __builtin_ctzll(mask) : 64);
            mask &= mask - 1;
        }
    return count;
}

// Writes 16 lanes, each without its high zero bytes but one byte at least, and returns the total. A lane has
// no zero between other bytes. It may write up to 64 bytes in any case.
FT_INLINE unsigned ft_pack_lanes(const uint32_t *lanes, uint8_t *out) {
    uint32_t sizes[16], total = 0;
    for (int i = 0; i < 16; i++)
        sizes[i] = 1 + (lanes[i] > 0xFF) + (lanes[i] > 0xFFFF) + (lanes[i] > 0xFFFFFF);
    for (int i = 0; i < 16; i++) {
        memcpy(out + total, lanes + i, 4);
        total += sizes[i];
    }
    return total;
}
