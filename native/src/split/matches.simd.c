// Splits on a run of a class or on choices: find the matches, then let the behaviour place the walls.
#include "split/matches.h"
#include "base/utf8.h"
#include "simd/vector.h"

// The end of the match that starts at `start` in a run that ends at `limit`, or `start` if there is none.
static size_t match_end(const ft_masks *masks, const ft_split_spec *stage, size_t start, size_t limit) {
    const uint8_t *text = masks->text.bytes;
    size_t end = start;
    uint32_t count = 0;
    for (; end < limit && count < FT_MAX(stage->least, stage->most); count++)
        end += stage->bytewise ? 1 : ft_utf8_length(text[end]);
    if (count < stage->least) return start;
    if (!stage->most) end = limit;
    if (stage->ends_line && !ft_bit(masks->walls, end))
        while (end > start && text[end] != '\n') end--;
    return end;
}

// Where one start in a run fails, all later ones do: too few characters are left, or no line ends there.
static void find_runs(const ft_masks *masks, const ft_split_spec *stage) {
    unsigned member = stage->first_plane + FT_MEMBER, prefix = stage->first_plane + FT_MEMBER_PREFIX;
    size_t taken = 0; // the end of the last match
    size_t start = ft_next_in_plane(masks, member, 0);
    while (start != SIZE_MAX) {
        size_t limit = ft_run_end(masks, member, start, false);
        while (start < limit) {
            size_t end = match_end(masks, stage, start, limit);
            if (end == start) break;
            if (stage->prefixed && start > taken && !ft_bit(masks->walls, start) &&
                ft_in_plane(masks, prefix, start - 1))
                start = stage->bytewise ? start - 1 : ft_utf8_previous(masks->text.bytes, start);
            ft_mark_match(masks, start, end);
            taken = end;
            start = end;
        }
        start = ft_next_in_plane(masks, member, limit);
    }
}

static void find_matches(const ft_masks *masks, const ft_split_spec *stage) {
    bool plain = stage->kind == FT_SPLIT_RUN && stage->least == 1 && stage->most <= 1 && !stage->prefixed &&
                 !stage->ends_line;
    uint64_t earlier = 0;
    for (size_t b = 0; b < masks->count; b++) {
        ft_block *block = masks->blocks + b;
        uint64_t members = plain ? block->planes[stage->first_plane + FT_MEMBER] : 0;
        block->matched = members;
        block->match_starts = members & ~(stage->most ? block->trail : ft_following(members, earlier));
        earlier = members;
    }
    if (stage->kind == FT_SPLIT_CHOICES)
        ft_find_choices(masks, stage);
    else if (!plain)
        find_runs(masks, stage);
}

void FT_KERNEL(ft_split_matches)(const ft_masks *masks, const ft_split_spec *stage) {
    find_matches(masks, stage);
    uint64_t earlier = 0, flip = stage->invert ? ~0ull : 0;
    for (size_t b = 0; b < masks->count; b++) {
        const ft_block *block = masks->blocks + b;
        uint64_t after_match = ft_following(block->matched, earlier);
        uint64_t edges = block->match_starts | (after_match & ~block->matched);
        uint64_t in_delimiter = block->matched ^ flip, after_delimiter = after_match ^ flip;
        earlier = block->matched;
        if (stage->behavior == FT_REMOVED) masks->dropped[b] |= in_delimiter;
        if (stage->behavior == FT_MERGED_WITH_PREVIOUS) edges &= ~in_delimiter | after_delimiter;
        if (stage->behavior == FT_MERGED_WITH_NEXT) edges &= in_delimiter | ~after_delimiter;
        if (stage->behavior == FT_CONTIGUOUS) edges &= in_delimiter ^ after_delimiter;
        masks->walls[b] |= edges;
    }
}
