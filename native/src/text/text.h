// The caller's text, in the width in which it is stored. UTF-8 may be invalid here, and another thread may
// be writing to it: what reads it stays in bounds whatever it finds, and only a checked copy goes further.
#pragma once

#include "base/view.h"
#include "fasttok.h"
#include "simd/dispatch.h"

FT_INLINE unsigned ft_unit_size(ft_encoding encoding) {
    return encoding == FT_UCS4 ? 4 : encoding == FT_UCS2 ? 2 : 1;
}

FT_INLINE ft_text ft_text_slice(ft_text text, size_t start, size_t end) {
    assert(start <= end && end <= text.length);
    return (ft_text){(const uint8_t *)text.units + start * ft_unit_size(text.encoding), end - start,
                     text.encoding};
}

// Writes the text as UTF-8, for which `out` has room, and returns its size; SIZE_MAX if it has a surrogate.
FT_DECLARE_KERNEL(size_t, ft_transcode, (ft_text text, uint8_t *out));
FT_DECLARE_KERNEL(bool, ft_has_surrogate, (ft_text text));

// What can be refused before a text is read.
ft_status ft_check_text(ft_text text, const ft_options *options);

// Whether the text has no surrogate and no bad UTF-8.
bool ft_is_unicode(ft_text text);

// A position soon after `position` where the pipeline allows a cut, or the text's length.
size_t ft_next_cut(ft_text text, size_t position, const uint8_t *traits);

// Gives each byte the span of its character, counting from `first`.
void ft_number_characters(ft_view text, uint32_t first, ft_span *origins);
