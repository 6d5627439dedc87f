// Latin-1, UCS-2 and UCS-4 to UTF-8, in steps of 32 units. The loops over lanes have a fixed length and no
// branch, so the compiler turns them into vector code.
#include "simd/vector.h"
#include "text/text.h"

enum { STEP = 32, PREFETCH_BYTES = 4096 };

FT_INLINE uint32_t unit_at(const void *units, unsigned size, size_t i) {
    return size == 1   ? ((const uint8_t *)units)[i]
           : size == 2 ? ((const uint16_t *)units)[i]
                       : ((const uint32_t *)units)[i];
}

FT_INLINE bool all_ascii(const uint8_t *units, unsigned size) {
    uint64_t seen = 0;
    for (unsigned i = 0; i < STEP * size; i += 8) seen |= ft_load64(units + i);
    return !(seen & (size == 1 ? 0x8080808080808080 : size == 2 ? 0xFF80FF80FF80FF80 : 0xFFFFFF80FFFFFF80));
}

FT_INLINE uint32_t is_surrogate(uint32_t code) {
    return (code & ~0x7FFu) == 0xD800;
}

// The character's bytes, the first in the lowest bits.
FT_INLINE uint32_t utf8_lane(uint32_t code, unsigned size) {
    uint32_t last = code & 0x3F, middle = code >> 6 & 0x3F;
    uint32_t lane = code < 0x80 ? code : 0x80C0 | code >> 6 | last << 8;
    if (size > 1) lane = code < 0x800 ? lane : 0x8080E0 | code >> 12 | middle << 8 | last << 16;
    if (size > 2)
        lane = code < 0x10000 ? lane
                              : 0x808080F0 | code >> 18 | (code >> 4 & 0x3F00) | middle << 16 | last << 24;
    return lane;
}

FT_INLINE uint8_t *step(const uint8_t *restrict units, unsigned size, uint8_t *restrict out,
                        uint32_t *restrict surrogates) {
    for (unsigned line = 0; line < STEP * size; line += 64) ft_prefetch(units + PREFETCH_BYTES + line);
    if (all_ascii(units, size)) {
        for (int i = 0; i < STEP; i++) out[i] = unit_at(units, size, i);
        return out + STEP;
    }
    uint32_t lanes[STEP];
    for (int i = 0; i < STEP; i++) {
        lanes[i] = utf8_lane(unit_at(units, size, i), size);
        surrogates[i] |= is_surrogate(unit_at(units, size, i));
    }
    for (int i = 0; i < STEP; i += 16) out += ft_pack_lanes(lanes + i, out);
    return out;
}

FT_INLINE size_t transcode(const uint8_t *units, size_t length, unsigned size, uint8_t *out) {
    uint8_t *end = out;
    uint32_t surrogates[STEP] = {0}, tail[STEP] = {0}, found = 0;
    for (size_t line = 0; line < FT_MIN(length * size, PREFETCH_BYTES); line += 64) ft_prefetch(units + line);
    size_t rest = length % STEP;
    memcpy(tail, units + (length - rest) * size, rest * size);
    for (size_t i = 0; i <= length; i += STEP)
        end = step(i + STEP <= length ? units + i * size : (uint8_t *)tail, size, end, surrogates);
    for (int i = 0; i < STEP; i++) found |= surrogates[i];
    return found ? SIZE_MAX : (size_t)(end - out) - (STEP - rest); // each zero of the padding gave one byte
}

size_t FT_KERNEL(ft_transcode)(ft_text text, uint8_t *out) {
    switch (text.encoding) {
    case FT_LATIN1:
        return transcode(text.units, text.length, 1, out);
    case FT_UCS2:
        return transcode(text.units, text.length, 2, out);
    case FT_UCS4:
        return transcode(text.units, text.length, 4, out);
    default:
        memcpy(out, text.units, text.length);
        return text.length;
    }
}

bool FT_KERNEL(ft_has_surrogate)(ft_text text) {
    uint16_t found = 0;
    if (text.encoding == FT_UCS2)
        for (size_t i = 0; i < text.length; i++)
            found |= (uint16_t)(unit_at(text.units, 2, i) & 0xF800) == 0xD800;
    if (text.encoding == FT_UCS4)
        for (size_t i = 0; i < text.length; i++) found |= is_surrogate(unit_at(text.units, 4, i));
    return found;
}
