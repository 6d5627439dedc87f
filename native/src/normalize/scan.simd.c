#include "normalize/scan.h"

#include "simd/vector.h"

ft_scanned FT_KERNEL(ft_scan_flagged)(const ft_char_filter *filter, const uint8_t *text, size_t start,
                                      size_t length, uint32_t found[FT_SCAN_ROOM]) {
    const ft_byte_set leads = filter->leads, firsts = filter->firsts, seconds = filter->seconds;
    const bool paired = filter->paired;
    const uint64_t runs = filter->runs ? ~0ull : 0;
    size_t count = 0;
    for (; start < length && count <= FT_SCAN_ROOM - 64; start += 64) {
        ft_vec block = ft_vec_load(text + start);
        uint64_t mask = ft_vec_in_set(block, &leads);
        uint64_t first = paired ? ft_vec_in_set(block, &firsts) : 0;
        if (first)
            mask |= first & ~(first << 1 & runs) & ft_vec_in_set(ft_vec_load(text + start + 1), &seconds);
        if (length - start < 64) mask &= ft_low_bits(length - start);
        if (mask) count += ft_list_bits(mask, start, found + count);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *character = text + found[i];
        found[kept] = found[i];
        kept +=
            filter->thirds[FT_MAX(character[0], 0xC0) - 0xC0][character[1] & 63] >> (character[2] & 63) & 1;
    }
    return (ft_scanned){start, kept};
}

void FT_KERNEL(ft_map_ascii)(const uint8_t *table, const uint8_t *text, size_t length, uint8_t *out) {
    for (size_t i = 0; i < length; i += 64)
        ft_vec_store(out + i, ft_vec_map_ascii(ft_vec_load(text + i), table));
}
