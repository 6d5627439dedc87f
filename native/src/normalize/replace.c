// Replace, for literals and for patterns that never need to backtrack: see ft_alternative.
#include "normalize/pass.h"

// Whether an anchor holds, given the byte on its outer side, or NULL at the text's edge.
static bool anchored(ft_anchor anchor, const uint8_t *outer, bool cut) {
    return anchor == FT_ANCHOR_NONE || (outer ? anchor == FT_ANCHOR_LINE && *outer == '\n' : !cut);
}

// How many bytes, from 1 to 15, equal the first. Indentation is measured without a branch for each space.
FT_INLINE size_t count_equal(const uint8_t *bytes) {
    uint64_t repeated = bytes[0] * 0x0101010101010101ull;
    uint64_t low = ft_load64(bytes) ^ repeated, high = ft_load64(bytes + 8) ^ repeated;
    size_t in_low = __builtin_ctzll(low | 1ull << 63) / 8, in_high = __builtin_ctzll(high | 1ull << 63) / 8;
    return in_low + ((1 + in_high) & -(size_t)!low);
}

// The end of the alternative's match at `start`, which holds one of its heads, or 0. A repeat that fails
// would fail from anywhere in the same run; `retry` skips those positions, which keeps the cost linear.
FT_INLINE size_t match(const ft_step *step, size_t index, ft_view text, size_t start, unsigned cuts,
                       uint32_t *retry) {
    const ft_alternative *alternative = &step->alternatives[index];
    if (!anchored(alternative->start, start ? text.bytes + start - 1 : NULL, cuts & FT_CUT_BEFORE)) return 0;
    size_t end = start, heads = 0;
    do {
        bool runs = alternative->repeats && text.bytes[end] < 0x80;
        size_t count = runs ? FT_MIN(count_equal(text.bytes + end), text.length - end) : 1;
        end += runs ? count : ft_utf8_length(text.bytes[end]);
        heads += count;
    } while ((heads < alternative->heads || alternative->repeats) && end < text.length &&
             ft_entry_at(step, text.bytes + end) >> index & 1);
    if (alternative->repeats) *retry = end;
    ft_string tail = ft_step_string(step, 1 + index);
    if (heads < alternative->heads || tail.length > text.length - end) return 0;
    if (tail.length && memcmp(text.bytes + end, tail.bytes, tail.length)) return 0;
    end += tail.length;
    return anchored(alternative->end, end < text.length ? text.bytes + end : NULL, cuts & FT_CUT_AFTER) ? end
                                                                                                        : 0;
}

ft_status ft_normalize_replace(const ft_step *step, ft_view *text, unsigned cuts,
                               ft_normalizer_scratch *scratch) {
    uint32_t found[FT_SCAN_ROOM];
    uint32_t retry[FT_MAX_ALTERNATIVES] = {0};
    ft_pass pass = ft_pass_begin(step, *text, found, scratch);
    for (size_t at; ft_pass_next(&pass, &at);) {
        uint32_t entry = ft_entry_at(step, pass.source.bytes + at);
        size_t end = 0;
        for (size_t i = 0; i < step->alternative_count && !end; i++)
            if (entry >> i & 1 && at >= retry[i]) end = match(step, i, pass.source, at, cuts, &retry[i]);
        // The content comes from the match's last character.
        if (end) FT_TRY(ft_pass_replace(&pass, at, end, ft_step_string(step, 0), end - 1));
    }
    return ft_pass_end(&pass, text);
}
