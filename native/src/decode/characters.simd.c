// UTF-8 to an array of characters, 64 bytes at a time: one pass checks and counts, a second converts.
#include "decode/characters.h"

#include "base/utf8.h"
#include "simd/vector.h"

// The lead bytes whose next byte makes an overlong form, a surrogate or a code past U+10FFFF.
FT_INLINE uint64_t out_of_range(ft_vec leads, ft_vec next) {
    uint64_t from_a0 = ft_vec_bit(next, 5), from_90 = from_a0 | ft_vec_bit(next, 4);
    return ft_vec_between(leads, 0xC0, 0xC1) | ft_vec_between(leads, 0xF5, 0xFF) |
           (ft_vec_equal(leads, 0xE0) & ~from_a0) | (ft_vec_equal(leads, 0xED) & from_a0) |
           (ft_vec_equal(leads, 0xF0) & ~from_90) | (ft_vec_equal(leads, 0xF4) & from_90);
}

bool FT_KERNEL(ft_measure_characters)(ft_decoded *text) {
    uint64_t errors = 0, past_latin1 = 0, past_bmp = 0;
    uint64_t owed = 0; // the trail bytes that the block before asks of this one
    size_t trail_count = 0;
    for (size_t at = 0; at < text->size; at += 64) {
        ft_vec block = ft_vec_load(text->bytes + at);
        uint64_t high = ft_vec_bit(block, 7) & ft_low_bits(text->size - at);
        if (!(high | owed)) continue;
        uint64_t two = high & ft_vec_bit(block, 6), three = two & ft_vec_bit(block, 5);
        uint64_t four = three & ft_vec_bit(block, 4), trails = high & ~two;
        errors |= trails ^ (owed | two << 1 | three << 2 | four << 3);
        errors |= high & out_of_range(block, ft_vec_load(text->bytes + at + 1));
        owed = two >> 63 | three >> 62 | four >> 61;
        past_latin1 |= high & ft_vec_between(block, 0xC4, 0xFF);
        past_bmp |= four;
        trail_count += __builtin_popcountll(trails);
    }
    text->length = text->size - trail_count;
    text->ceiling = past_bmp ? 0x10FFFF : past_latin1 ? 0xFFFF : trail_count ? 0xFF : 0x7F;
    return !(errors | owed);
}

FT_INLINE void put(void *restrict characters, unsigned width, size_t index, uint32_t code) {
    if (width == 1) ((uint8_t *)characters)[index] = code;
    if (width == 2) ((uint16_t *)characters)[index] = code;
    if (width == 4) ((uint32_t *)characters)[index] = code;
}

FT_INLINE void store(const uint8_t *restrict text, size_t size, void *restrict characters, unsigned width) {
    size_t length = 0;
    for (size_t at = 0; at < size; at += 64) {
        const uint8_t *bytes = text + at;
        ft_vec block = ft_vec_load(bytes);
        uint64_t inside = ft_low_bits(size - at), high = ft_vec_bit(block, 7);
        if (!(high | ~inside)) {
            for (int i = 0; i < 64; i++) put(characters, width, length + i, bytes[i]);
            length += 64;
            continue;
        }
        uint16_t codes[64];
        uint32_t positions[64];
        uint64_t starts = inside & (~high | ft_vec_bit(block, 6));
        unsigned count = ft_list_bits(starts, 0, positions);
        ft_utf8_decode_everywhere(bytes, codes);
        for (unsigned i = 0; i < count; i++) put(characters, width, length + i, codes[positions[i]]);
        uint64_t four = width == 4 ? inside & ft_vec_between(block, 0xF0, 0xFF) : 0;
        for (; four; four &= four - 1) {
            unsigned position = __builtin_ctzll(four),
                     before = __builtin_popcountll(starts & ft_low_bits(position));
            put(characters, width, length + before, ft_utf8_decode(bytes + position));
        }
        length += count;
    }
}

void FT_KERNEL(ft_store_characters)(const ft_decoded *text, void *characters) {
    if (text->ceiling <= 0xFF)
        store(text->bytes, text->size, characters, 1);
    else if (text->ceiling <= 0xFFFF)
        store(text->bytes, text->size, characters, 2);
    else
        store(text->bytes, text->size, characters, 4);
}
