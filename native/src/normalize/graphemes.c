// Precompiled. Stock replaces a whole grapheme of under six bytes if any key is a prefix of it, by the
// shortest such key, and treats all other text a character at a time. So graphemes need to be found only
// around a character that is a key, or the second of one.
#include "normalize/pass.h"

enum { SHORT_GRAPHEME = 5, ZERO_WIDTH_JOINER = 0x200D };

FT_INLINE unsigned class_at(const ft_step *step, const uint8_t *character) {
    return ft_entry_at(step, character) & FT_ENTRY_CLASS;
}

// Whether the text before `at` is a character of class `base` and then marks that all have the bit `within`,
// and between them the bit `needed`. A run of marks is walked only for the character after it.
static bool ends_sequence(const ft_step *step, const uint8_t *bytes, size_t at, unsigned base,
                          unsigned within, unsigned needed) {
    while (at) {
        at = ft_utf8_previous(bytes, at);
        unsigned kind = class_at(step, bytes + at);
        if (!(kind & within)) return kind == base && !needed;
        needed &= ~kind;
    }
    return false;
}

// Whether one grapheme holds the characters on both sides of `at`. Flag emoji are left out: a regional
// indicator has four bytes, so it is alone or in a long grapheme, and those are treated alike.
static bool joined(const ft_step *step, ft_view text, size_t at) {
    if (!at || at == text.length) return false;
    const uint8_t *bytes = text.bytes;
    size_t previous = ft_utf8_previous(bytes, at);
    unsigned before = class_at(step, bytes + previous), after = class_at(step, bytes + at);
    if (before == FT_GRAPHEME_CONTROL || after == FT_GRAPHEME_CONTROL)
        return bytes[previous] == '\r' && bytes[at] == '\n';
    if (after & FT_GRAPHEME_MARK || before == FT_GRAPHEME_PREPEND) return true;
    switch (after) {
    case FT_GRAPHEME_L:
    case FT_GRAPHEME_LV:
    case FT_GRAPHEME_LVT:
        return before == FT_GRAPHEME_L;
    case FT_GRAPHEME_V:
        return before == FT_GRAPHEME_L || before == FT_GRAPHEME_V || before == FT_GRAPHEME_LV;
    case FT_GRAPHEME_T:
        return before >= FT_GRAPHEME_V && before <= FT_GRAPHEME_LVT;
    case FT_GRAPHEME_CONSONANT:
        return ends_sequence(step, bytes, at, after, FT_GRAPHEME_IN_CONJUNCT, FT_GRAPHEME_LINKER);
    case FT_GRAPHEME_PICTOGRAPH:
        return ft_utf8_decode(bytes + previous) == ZERO_WIDTH_JOINER &&
               ends_sequence(step, bytes, previous, after, FT_GRAPHEME_IN_EMOJI, 0);
    default:
        return false;
    }
}

// The end of the short grapheme that starts at `start`. If none does, the end of that one character.
static size_t short_end(const ft_step *step, ft_view text, size_t start) {
    size_t next = start + ft_utf8_length(text.bytes[start]), end = next;
    while (end - start <= SHORT_GRAPHEME && joined(step, text, end)) end += ft_utf8_length(text.bytes[end]);
    return end == next || end - start > SHORT_GRAPHEME || joined(step, text, start) ? next : end;
}

// The string for a grapheme of two or three characters whose first is no key, or 0.
static uint32_t sequence_string(const ft_step *step, const uint8_t *at, const uint8_t *end) {
    uint32_t codes[3] = {0};
    for (size_t i = 0; i < 3 && at < end; i++) {
        codes[i] = ft_utf8_decode(at);
        at += ft_utf8_length(*at);
    }
    uint32_t index = ft_step_lookup(step, codes[0], codes[1], 0);
    return index ? index : ft_step_lookup(step, codes[0], codes[1], codes[2]);
}

// Stock pairs the new characters with the old by position, and any further ones come from the last old one.
// Returns whether there were further ones.
static bool pair_origins(ft_view old, ft_string string, ft_span *origins) {
    size_t from = 0, next = 0;
    bool further = false;
    for (size_t i = 0; i < string.length; i++) {
        bool starts_character = !ft_utf8_is_trail(string.bytes[i]);
        if (starts_character) further = next == old.length;
        if (starts_character && !further) {
            from = next;
            next += ft_utf8_length(old.bytes[next]);
        }
        origins[i] = old.origins[from];
    }
    return further;
}

// `lost` is how many bytes at the very start were removed.
static ft_status rewrite(const ft_step *step, ft_view *text, size_t *lost, ft_normalizer_scratch *scratch) {
    uint32_t found[FT_SCAN_ROOM];
    const ft_view source = *text;
    ft_pass pass = ft_pass_begin(step, source, found, scratch);
    size_t grown_until = SIZE_MAX; // the end of the last range that gave more characters than it had
    for (size_t at; ft_pass_next(&pass, &at);) {
        uint32_t entry = ft_entry_at(step, source.bytes + at), index = 0;
        size_t start = at, end = 0;
        if (entry & FT_ENTRY_FOLLOWS && at > pass.done) {
            start = ft_utf8_previous(source.bytes, at);
            end = short_end(step, source, start);
            if (end > at) index = sequence_string(step, source.bytes + start, source.bytes + end);
        }
        if (!index) {
            index = entry >> FT_ENTRY_STRING_SHIFT;
            if (!index) continue;
            start = at;
            end = at + ft_utf8_length(source.bytes[at]);
            // A short grapheme goes on from its first character only by CR LF, a Prepend or a mark.
            if (end < source.length &&
                (source.bytes[at] == '\r' || (entry & FT_ENTRY_CLASS) == FT_GRAPHEME_PREPEND ||
                 class_at(step, source.bytes + end) & FT_GRAPHEME_MARK))
                end = short_end(step, source, at);
        }
        ft_string string = ft_step_string(step, index);
        FT_TRY(ft_pass_replace(&pass, start, end, string, start));
        if (!source.origins) continue;
        if (!pass.length) *lost = end;
        // Stock records a removal as a change to the output character before it. If that was a further one
        // (see pair_origins), it thereby gets the origin of the removed character.
        if (!string.length && start == grown_until)
            for (size_t i = ft_utf8_previous(pass.bytes, pass.length); i < pass.length; i++)
                pass.origins[i] = source.origins[start];
        if (pair_origins(ft_view_slice(source, start, end), string,
                         pass.origins + pass.length - string.length))
            grown_until = end;
    }
    return ft_pass_end(&pass, text);
}

ft_status ft_normalize_graphemes(const ft_step *step, ft_view *text, unsigned cuts,
                                 ft_normalizer_scratch *scratch) {
    ft_view source = *text;
    size_t lost = 0;
    FT_TRY(rewrite(step, text, &lost, scratch));
    if (!lost) return FT_OK;

    // A removal at the very start has no character before it, so stock fails to record it, and all later
    // origins lag: they point as many characters too early. That would reach into the next window.
    if (cuts & FT_CUT_AFTER) return FT_DECLINED;
    ft_span *lagging = ft_buffer_reserve(&scratch->buffers[FT_WORK_BUFFER], source.length * sizeof(ft_span));
    if (!lagging) return FT_NO_MEMORY;
    for (size_t i = 0, from = 0; i < source.length; i++) {
        if (i > lost && !ft_utf8_is_trail(source.bytes[i])) from += ft_utf8_length(source.bytes[from]);
        lagging[i] = source.origins[from];
    }
    *text = (ft_view){source.bytes, source.length, lagging};
    return rewrite(step, text, &lost, scratch);
}
