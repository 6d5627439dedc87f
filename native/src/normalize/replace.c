// Replace, for literals and for patterns that never need to backtrack: see ft_alternative.
#include "normalize/pass.h"

// Whether an anchor holds, given the byte on its outer side, or NULL at the text's edge.
static bool anchored(ft_anchor anchor, const uint8_t *outer, bool cut) {
    return anchor == FT_ANCHOR_NONE || (outer ? anchor == FT_ANCHOR_LINE && *outer == '\n' : !cut);
}

// The end of the alternative's match at `start`, which holds one of its heads, or 0. A repeat that fails
// would fail from anywhere in the same run; `retry` skips those places, which keeps the cost linear.
FT_INLINE size_t match(const ft_step *step, size_t index, ft_view text, size_t start, unsigned cuts,
                       size_t *retry) {
    const ft_alternative *alternative = &step->alternatives[index];
    if (!anchored(alternative->start, start ? text.bytes + start - 1 : NULL, cuts & FT_CUT_BEFORE)) return 0;
    size_t end = start, heads = 0;
    do end += ft_utf8_length(text.bytes[end]);
    while ((++heads < alternative->heads || alternative->repeats) && end < text.length &&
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
    size_t retry[FT_MAX_ALTERNATIVES] = {0};
    ft_pass pass = ft_pass_begin(step, text, found, scratch);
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
