#include "base/utf8.h"
#include "fasttok/vocabulary.h"

// Each returns the number of bytes.

static size_t as_utf8(const ft_spelling *spelling, const uint32_t *codes, size_t count, uint8_t *bytes) {
    uint32_t first = spelling->exchanged[0], second = spelling->exchanged[1];
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t code = codes[i] == first ? second : codes[i] == second ? first : codes[i];
        size += ft_utf8_encode(code, bytes + size);
    }
    return size;
}

static size_t in_alphabet(const ft_spelling *spelling, const uint32_t *codes, size_t count, uint8_t *bytes) {
    for (size_t i = 0; i < count; i++) {
        if (codes[i] >= spelling->alphabet_size || spelling->alphabet[codes[i]] < 0) return 0;
        bytes[i] = spelling->alphabet[codes[i]];
    }
    return count;
}

void ft_spell(const ft_spelling *spelling, const uint32_t *codes, const uint32_t *offsets, size_t count,
              uint8_t *bytes, uint32_t *byte_offsets) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t *string = codes + offsets[i];
        size_t length = offsets[i + 1] - offsets[i];
        byte_offsets[i] = size;
        size += spelling->alphabet ? in_alphabet(spelling, string, length, bytes + size)
                                   : as_utf8(spelling, string, length, bytes + size);
    }
    byte_offsets[count] = size;
}
