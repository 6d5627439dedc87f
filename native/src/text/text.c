#include "text/text.h"

#include "base/utf8.h"

ft_status ft_check_text(ft_text text, const ft_options *options) {
    if (text.length > FT_MAX_TEXT_BYTES) return FT_TOO_LONG;
    if (text.encoding == FT_WORDS) return FT_BAD_TEXT; // a word that is made of words
    if (text.encoding == FT_UTF8 && options->with_spans) return FT_DECLINED;
    return FT_OK;
}

bool ft_is_unicode(ft_text text) {
    if (text.encoding == FT_UTF8) return ft_utf8_valid(text.units, text.length);
    return !FT_DISPATCH(ft_has_surrogate)(text);
}

// Reads the character at *position and steps over it. For bad UTF-8 it gives some code point.
static uint32_t take_character(ft_text text, size_t *position) {
    size_t i = (*position)++;
    if (text.encoding == FT_UCS2) return ((const uint16_t *)text.units)[i];
    if (text.encoding == FT_UCS4) return FT_MIN(((const uint32_t *)text.units)[i], FT_CODE_POINTS - 1u);
    const volatile uint8_t *bytes = (const uint8_t *)text.units + i; // each is read once
    uint8_t copy[4] = {bytes[0]};
    if (text.encoding != FT_UTF8 || copy[0] < 0x80) return copy[0];
    size_t size = FT_MIN(ft_utf8_length(copy[0]), text.length - i);
    for (size_t k = 1; k < size; k++) copy[k] = bytes[k];
    *position = i + size;
    return FT_MIN(ft_utf8_decode(copy), FT_CODE_POINTS - 1u);
}

static size_t find_cut(ft_text text, size_t position, size_t limit, const uint8_t *traits) {
    while (text.encoding == FT_UTF8 && position < limit &&
           ft_utf8_is_trail(((const uint8_t *)text.units)[position]))
        position++;
    unsigned before = 0, mark = 0;
    for (size_t mark_at = 0; position < limit;) {
        size_t here = position;
        unsigned after = traits[take_character(text, &position)];
        if (before & FT_BEFORE_CUT && mark & FT_CUT_MARK && after & FT_AFTER_MARK) return mark_at;
        before = mark;
        mark = after;
        mark_at = here;
    }
    return text.length;
}

// Where cuts are rare, reading every character would cost a good part of encoding it, so it reads samples.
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
