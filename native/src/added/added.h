// Finds added tokens as stock does: leftmost and longest, and a match that its flags reject is still
// consumed.
#pragma once

#include "base/image.h"
#include "base/view.h"
#include "fasttok/pipeline.h"
#include "simd/byte_set.h"
#include "simd/dispatch.h"

// A match starts at a byte in `alone`, or at a byte in `first` that has a byte in `second` after it.
typedef struct {
    ft_byte_set alone, first, second;
} ft_added_filter;

typedef struct {
    size_t count;
    uint8_t *bytes, *flags;
    uint32_t *offsets, *ids;
    uint32_t by_first_byte[257]; // where each byte's tokens begin in the sorted list
    ft_added_filter filter;
} ft_added;

// The state of one pass over a text. Start from zeros.
typedef struct {
    size_t start, end; // the latest token, with the whitespace that it strips
    uint32_t id;
    size_t resume;    // where the search goes on
    size_t space_end; // the end of the latest whitespace that rstrip walked, so that none is walked twice
} ft_added_scan;

ft_status ft_added_init(ft_added *added, const ft_added_spec *spec, uint32_t id_count);
ft_status ft_added_copy(ft_added *added, const ft_added *old);
// A copy of `old` with one more token.
ft_status ft_added_insert(ft_added *added, const ft_added *old, const ft_added_token *token);
void ft_added_save(const ft_added *added, ft_image *image);
void ft_added_clear(ft_added *added);

// Moves to the next token. Tokens with any of the flags in `ignored` stay text.
bool ft_added_next(const ft_added *added, ft_view text, const uint8_t *traits, unsigned ignored,
                   ft_added_scan *scan);

// The first position from `start` on that passes the filter, or one at or past the end.
FT_DECLARE_KERNEL(size_t, ft_added_candidate,
                  (const ft_added_filter *filter, const uint8_t *bytes, size_t start, size_t end));
