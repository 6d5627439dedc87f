// A text as bitmasks: one block for each 64 bytes, in which bit i stands for byte i.
//
// Each plane (a class of characters) has a mask, in which a character sets the bits of all its bytes. So "the
// character before is X" is one shift of X in any script, and the rules need to be written only once.
//
// A piece is a stretch of text that the stages so far have left whole, and a wall is the first byte of one:
// no rule looks across it. The text's end is a wall too, and an empty block follows the block that holds it.
#pragma once

#include "base/view.h"
#include "fasttok/pipeline.h"
#include "simd/dispatch.h"

typedef struct {
    uint64_t planes[8];
    uint64_t high, trail; // bytes that are not ASCII, and those of them that continue a character
    uint64_t newline, blank, apostrophe, slash;
    uint64_t matched, match_starts; // for the matchers that do not work a block at a time
} ft_block;

typedef struct {
    ft_view text;
    size_t count; // of blocks, without the empty one
    ft_block *blocks;
    uint64_t *walls;
    uint64_t *dropped; // pieces that a stage removed
} ft_masks;

FT_DECLARE_KERNEL(void, ft_classify, (const ft_masks *masks, const uint8_t *table, bool bytewise));

// Each stage adds walls.
FT_DECLARE_KERNEL(void, ft_split_grammar, (const ft_masks *masks, const ft_split_spec *stage));
FT_DECLARE_KERNEL(void, ft_split_matches, (const ft_masks *masks, const ft_split_spec *stage));
FT_DECLARE_KERNEL(void, ft_split_seams, (const ft_masks *masks));

// Lists the pieces that were not dropped, and returns how many. If `ends` is NULL, none was dropped, and
// each piece ends where the next starts; starts[count] is the text's length.
FT_DECLARE_KERNEL(size_t, ft_list_pieces, (const ft_masks *masks, uint32_t *starts, uint32_t *ends));

FT_INLINE bool ft_bit(const uint64_t *bits, size_t position) {
    return bits[position / 64] >> position % 64 & 1;
}

FT_INLINE void ft_set_bit(uint64_t *bits, size_t position) {
    bits[position / 64] |= 1ull << position % 64;
}

FT_INLINE bool ft_in_plane(const ft_masks *masks, unsigned plane, size_t position) {
    return masks->blocks[position / 64].planes[plane] >> position % 64 & 1;
}

// The bytes that follow a byte of `now`, where `earlier` is the same mask for the block before.
FT_INLINE uint64_t ft_following(uint64_t now, uint64_t earlier) {
    return now << 1 | earlier >> 63;
}

// The seeds, and the bits of `through` that follow them without a gap. The addition carries along each run.
FT_INLINE uint64_t ft_fill(uint64_t seeds, uint64_t through) {
    through |= seeds;
    return (((through + seeds) ^ through) & through) | seeds;
}

// The end of the run of a plane that starts at `position`: a byte outside it, a wall, or a newline if asked.
FT_INLINE size_t ft_run_end(const ft_masks *masks, unsigned plane, size_t position, bool stop_at_newline) {
    uint64_t ahead = ~1ull << position % 64;
    for (size_t b = position / 64;; b++) {
        assert(b < masks->count);
        const ft_block *block = masks->blocks + b;
        uint64_t stops =
            (~block->planes[plane] | masks->walls[b] | (stop_at_newline ? block->newline : 0)) & ahead;
        if (stops) return b * 64 + __builtin_ctzll(stops);
        ahead = ~0ull;
    }
}
