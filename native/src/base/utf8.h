// UTF-8 that is known to be valid. Text is checked once, where it enters the core.
#pragma once

#include "base/base.h"

FT_INLINE bool ft_utf8_is_trail(uint8_t byte) {
    return (byte & 0xC0) == 0x80;
}

FT_INLINE unsigned ft_utf8_length(uint8_t lead) {
    return 1u + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
}

FT_INLINE uint32_t ft_utf8_decode(const uint8_t *text) {
    uint32_t lead = text[0];
    if (lead < 0x80) return lead;
    if (lead < 0xE0) return (lead & 0x1F) << 6 | (text[1] & 0x3F);
    if (lead < 0xF0) return (lead & 0x0F) << 12 | (text[1] & 0x3F) << 6 | (text[2] & 0x3F);
    return (lead & 0x07) << 18 | (text[1] & 0x3F) << 12 | (text[2] & 0x3F) << 6 | (text[3] & 0x3F);
}

// Returns the number of bytes written.
FT_INLINE unsigned ft_utf8_encode(uint32_t code, uint8_t *out) {
    assert(code < FT_CODE_POINTS);
    if (code < 0x80) {
        out[0] = code;
        return 1;
    }
    unsigned length = 2u + (code >= 0x800) + (code >= 0x10000);
    for (unsigned i = length - 1; i; i--) {
        out[i] = 0x80 | (code & 0x3F);
        code >>= 6;
    }
    out[0] = (uint8_t)(0xF00 >> length | code);
    return length;
}

// The start of the character that ends just before `position`, which is not zero.
FT_INLINE size_t ft_utf8_previous(const uint8_t *text, size_t position) {
    assert(position);
    do position--;
    while (ft_utf8_is_trail(text[position]));
    return position;
}

// Checks bytes from outside, as strictly as Rust and Python do. Reads nothing past the end, even if
// another thread changes them meanwhile.
bool ft_utf8_valid(const uint8_t *text, size_t length);

// Decodes at each of 64 bytes as if a character of up to three bytes began there. The compiler vectorizes it.
FT_INLINE void ft_utf8_decode_everywhere(const uint8_t *restrict bytes, uint16_t *restrict codes) {
    for (int i = 0; i < 64; i++) {
        uint16_t lead = bytes[i], two = (lead & 0x1F) << 6 | (bytes[i + 1] & 0x3F);
        uint16_t three = two << 6 | (bytes[i + 2] & 0x3F);
        codes[i] = lead < 0x80 ? lead : lead < 0xE0 ? two : three;
    }
}
