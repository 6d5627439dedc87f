// The last steps of splitting: adding walls at seams (see fasttok/pipeline.h), and listing the walls as
// positions.
#include "simd/vector.h"
#include "split/blocks.h"

void FT_KERNEL(ft_split_seams)(const ft_masks *masks) {
    for (size_t b = 0; b < masks->count; b++) {
        const ft_block *block = masks->blocks + b;
        uint64_t seams = 0;
        for (int left = 0; left < 8; left += 2)
            seams |=
                ft_following(block->planes[left], b ? block[-1].planes[left] : 0) & block->planes[left + 1];
        masks->walls[b] |= seams & ~block->trail;
    }
}

size_t FT_KERNEL(ft_list_pieces)(const ft_masks *masks, uint32_t *starts, uint32_t *ends) {
    size_t last = masks->count - 1, start_count = 0, end_count = 0;
    const uint64_t *walls = masks->walls, *dropped = masks->dropped;
    uint64_t earlier_kept = 0;
    for (size_t b = 0; b <= last; b++) {
        uint64_t kept = (b < last ? ~0ull : ft_low_bits(masks->text.length % 64)) & ~dropped[b];
        start_count += ft_list_bits(walls[b] & kept, b * 64, starts + start_count);
        if (ends)
            end_count += ft_list_bits(walls[b] & ft_following(kept, earlier_kept), b * 64, ends + end_count);
        earlier_kept = kept;
    }
    starts[start_count] = masks->text.length;
    return start_count;
}
