#include "text/text.h"

#include "base/utf8.h"

// Reads the character at *position and steps over it.
static uint32_t take_character(ft_text text, size_t *position) {
    size_t i = (*position)++;
    if (text.encoding == FT_UCS2) return ((const uint16_t *)text.units)[i];
    if (text.encoding == FT_UCS4) return FT_MIN(((const uint32_t *)text.units)[i], FT_CODE_POINTS - 1u);
    const uint8_t *bytes = (const uint8_t *)text.units + i;
    if (text.encoding != FT_UTF8) return *bytes;
    *position = i + ft_utf8_length(*bytes);
    return ft_utf8_decode(bytes);
}

static size_t find_cut(ft_text text, size_t position, size_t limit, const uint8_t *traits) {
    while (text.encoding == FT_UTF8 && position < text.length &&
           ft_utf8_is_trail(((const uint8_t *)text.units)[position]))
        position++;
    unsigned before = 0, mark = 0;
    for (size_t mark_at = 0; position < limit;) {
        size_t here = position;
        unsigned after = traits[take_character(text, &position)];
        if (before & FT_BEFORE_CUT && mark & FT_CUT_MARK && after & FT_AFTER_MARK) return mark_at;
        before = mark, mark = after, mark_at = here;
    }
    return text.length;
}

// Where cuts are rare, reading every character would cost a good part of encoding it.
size_t ft_next_cut(ft_text text, size_t position, const uint8_t *traits) {
    enum { SAMPLE = 256, STRIDE = 2048 };
    size_t cut = text.length;
    for (; cut == text.length && position < text.length; position += STRIDE)
        cut = find_cut(text, position, FT_MIN(position + SAMPLE, text.length), traits);
    return cut;
}

void ft_number_characters(ft_view text, uint32_t first, ft_span *origins) {
    for (size_t i = 0; i < text.length; i++) {
        first += !ft_utf8_is_trail(text.bytes[i]);
        origins[i] = (ft_span){first - 1, first};
    }
}
