// Bytes to planes. ASCII takes one vector lookup; each other character takes one read of the flat table.
#include "base/utf8.h"
#include "simd/vector.h"
#include "split/blocks.h"

// Writes each character's entry on all of its bytes, which may reach three bytes into the next block. It is
// always written four times, and the next character overwrites what is too much.
FT_INLINE void look_up_characters(const uint8_t *bytes, ft_vec text, uint64_t leads, const uint8_t *table,
                                  uint8_t *entries) {
    uint16_t codes[64];
    ft_utf8_decode_everywhere(bytes, codes);
    for (uint64_t left = leads; left; left &= left - 1) {
        size_t i = __builtin_ctzll(left);
        memset(entries + i, table[codes[i]], 4);
    }
    uint64_t four = leads & ft_vec_bit(text, 5) & ft_vec_bit(text, 4);
    for (uint64_t left = four; left; left &= left - 1) {
        size_t i = __builtin_ctzll(left);
        memset(entries + i, table[ft_utf8_decode(bytes + i)], 4);
    }
}

FT_INLINE void classify_block(const uint8_t *bytes, uint64_t valid, const uint8_t *table, bool bytewise,
                              uint8_t *entries, ft_block *restrict block) {
    ft_vec text = ft_vec_load(bytes), planes = ft_vec_map_ascii(text, table);
    uint64_t high = ft_vec_bit(text, 7) & valid, trail = 0;
    if (high) {
        if (bytewise) {
            for (int i = 0; i < 64; i++) entries[i] = table[bytes[i]];
        } else {
            trail = high & ~ft_vec_bit(text, 6);
            memcpy(entries, entries + 64, 4);
            look_up_characters(bytes, text, high & ~trail, table, entries);
        }
        planes = ft_vec_choose(text, planes, ft_vec_load(entries));
    }
#pragma GCC unroll 8
    for (int plane = 0; plane < 8; plane++) block->planes[plane] = ft_vec_bit(planes, plane) & valid;
    block->high = high;
    block->trail = trail;
    block->newline = (ft_vec_equal(text, '\n') | ft_vec_equal(text, '\r')) & valid;
    block->blank = ft_vec_equal(text, ' ') & valid;
    block->apostrophe = ft_vec_equal(text, '\'') & valid;
    block->slash = ft_vec_equal(text, '/') & valid;
}

void FT_KERNEL(ft_classify)(const ft_masks *masks, const uint8_t *table, bool bytewise) {
    uint8_t entries[68] = {0};
    const uint8_t *bytes = masks->text.bytes;
    ft_block *blocks = masks->blocks;
    size_t last = masks->count - 1;
    for (size_t b = 0; b < last; b++)
        classify_block(bytes + b * 64, ~0ull, table, bytewise, entries, blocks + b);
    classify_block(bytes + last * 64, ft_low_bits(masks->text.length % 64), table, bytewise, entries,
                   blocks + last);
    blocks[last + 1] = (ft_block){0};
}
