// The step that rewrites each character on its own. It declines, and leaves the text as it was, at a
// character whose image depends on its neighbours.
#include "normalize/pass.h"

FT_INLINE ft_status rewrite(const ft_step *step, ft_view source, ft_view *text,
                            ft_normalizer_scratch *scratch) {
    uint32_t found[FT_SCAN_ROOM];
    ft_pass pass = ft_pass_begin(step, source, found, scratch);
    const ft_entries *entries = step->entries;
    for (size_t at; ft_pass_next(&pass, &at);) {
        ft_char old = ft_char_at(entries, source.bytes + at);
        uint32_t index = old.entry >> FT_ENTRY_STRING_SHIFT;
        if (index) {
            FT_TRY(ft_pass_replace(&pass, at, at + old.size, ft_step_string(step, index), at));
        } else if (old.entry & FT_ENTRY_PADDED) {
            FT_TRY(ft_pass_drop(&pass, at, at + old.size, old.size + 2));
            uint8_t *out = pass.bytes + pass.length;
            memcpy(out + 1, source.bytes + at, 4);
            out[0] = out[old.size + 1] = ' ';
            ft_pass_advance(&pass, old.size + 2, at);
        } else if (old.entry & FT_ENTRY_FOLLOWS) {
            return FT_DECLINED;
        }
    }
    return ft_pass_end(&pass, text);
}

// In Chinese and Korean every character may change, so the loop is compiled apart for text without origins.
ft_status ft_normalize_map(const ft_step *step, ft_view *text, ft_normalizer_scratch *scratch) {
    if (text->origins) return rewrite(step, *text, text, scratch);
    return rewrite(step, (ft_view){text->bytes, text->length, NULL}, text, scratch);
}
