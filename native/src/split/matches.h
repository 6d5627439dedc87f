// Finding the matches of a split pattern, before its behaviour turns them into walls.
#pragma once

#include "split/blocks.h"

FT_INLINE void ft_mark_match(const ft_masks *masks, size_t start, size_t end) {
    assert(start < end && end <= masks->text.length);
    masks->blocks[start / 64].match_starts |= 1ull << start % 64;
    uint64_t ahead = ~0ull << start % 64;
    for (size_t b = start / 64; b * 64 < end; b++) {
        masks->blocks[b].matched |= ahead & ft_low_bits(end - b * 64);
        ahead = ~0ull;
    }
}

// The first byte of a plane at or after `position`, or SIZE_MAX.
FT_INLINE size_t ft_next_in_plane(const ft_masks *masks, unsigned plane, size_t position) {
    uint64_t ahead = ~0ull << position % 64;
    for (size_t b = position / 64; b < masks->count; b++) {
        uint64_t found = ahead & masks->blocks[b].planes[plane];
        if (found) return b * 64 + __builtin_ctzll(found);
        ahead = ~0ull;
    }
    return SIZE_MAX;
}

// Checks the spec and copies it. `copy` starts as zeros, and is to be cleared whatever the result.
ft_status ft_choices_init(ft_choices *copy, const ft_choices *spec, bool bytewise);
void ft_choices_clear(ft_choices *choices);

void ft_find_choices(const ft_masks *masks, const ft_split_spec *stage);
