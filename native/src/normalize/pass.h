// One step's way through a text: it visits the flagged characters in order, and replaces ranges around them.
// Nothing is copied before the first replacement. All of it is inline, so that a pass lives in registers.
#pragma once

#include "normalize/step.h"

// The scratch buffers. Steps write to whichever of two the text is not in.
enum { FT_BYTES_BUFFERS = 0, FT_ORIGINS_BUFFERS = 2, FT_WORK_BUFFER = 4 };

typedef struct {
    ft_view source;
    ft_normalizer_scratch *scratch;

    const ft_char_filter *filter;
    uint32_t *found, *unvisited, *found_end;
    size_t scanned;
    size_t resume; // characters before this are not visited

    size_t done;    // the output stands for the source up to here
    uint8_t *bytes; // NULL until the first replacement
    ft_span *origins;
    size_t length, room;
} ft_pass;

// `found` has room for FT_SCAN_ROOM positions.
FT_INLINE ft_pass ft_pass_begin(const ft_step *step, ft_view source, uint32_t *found,
                                ft_normalizer_scratch *scratch) {
    return (ft_pass){source, scratch, &step->filter, found, found, found, 0, 0, 0, NULL, NULL, 0, 0};
}

// Gives the position of the next character that passes the filter. It may not be flagged after all.
FT_INLINE bool ft_pass_next(ft_pass *pass, size_t *position) {
    do {
        while (FT_UNLIKELY(pass->unvisited == pass->found_end)) {
            size_t start = FT_MAX(pass->scanned, pass->resume);
            if (start >= pass->source.length) return false;
            ft_scanned scanned = FT_DISPATCH(ft_scan_flagged)(pass->filter, pass->source.bytes, start,
                                                              pass->source.length, pass->found);
            pass->scanned = scanned.end;
            pass->unvisited = pass->found;
            pass->found_end = pass->found + scanned.count;
        }
        *position = *pass->unvisited++;
    } while (*position < pass->resume);
    return true;
}

// The one of two buffers that `in_use` does not point into.
FT_INLINE ft_buffer *ft_spare_buffer(ft_buffer *two, const void *in_use) {
    return two + ((uintptr_t)in_use - (uintptr_t)two->data < two->capacity);
}

FT_INLINE ft_status ft_pass_grow(ft_pass *pass, size_t size) {
    if (size > FT_MAX_TEXT_BYTES) return FT_TOO_LONG;
    ft_buffer *buffer = ft_spare_buffer(pass->scratch->buffers + FT_BYTES_BUFFERS, pass->source.bytes);
    pass->bytes = ft_buffer_reserve(buffer, size);
    if (!pass->bytes) return FT_NO_MEMORY;
    pass->room = FT_MIN(buffer->capacity, FT_MAX_TEXT_BYTES);
    if (!pass->source.origins) return FT_OK;
    buffer = ft_spare_buffer(pass->scratch->buffers + FT_ORIGINS_BUFFERS, pass->source.origins);
    pass->origins = ft_buffer_reserve(buffer, size * sizeof(ft_span));
    if (!pass->origins) return FT_NO_MEMORY;
    pass->room = FT_MIN(pass->room, buffer->capacity / sizeof(ft_span));
    return FT_OK;
}

// Copies `size` bytes, and may run on into the slack.
FT_INLINE void ft_copy_short(uint8_t *to, const uint8_t *from, size_t size) {
    memcpy(to, from, 16);
    if (FT_LIKELY(size <= 16)) return;
    if (size <= 128)
        memcpy(to, from, 128);
    else
        memcpy(to, from, size);
}

// Keeps the source up to `start`, drops it from there to `end`, and makes room for `size` bytes in its place.
FT_INLINE ft_status ft_pass_drop(ft_pass *pass, size_t start, size_t end, size_t size) {
    assert(pass->done <= start && start <= end && end <= pass->source.length);
    size_t kept = start - pass->done, needed = pass->length + kept + size;
    if (FT_UNLIKELY(needed >= pass->room)) FT_TRY(ft_pass_grow(pass, needed));
    ft_copy_short(pass->bytes + pass->length, pass->source.bytes + pass->done, kept);
    if (pass->source.origins)
        memcpy(pass->origins + pass->length, pass->source.origins + pass->done, kept * sizeof(ft_span));
    pass->length += kept;
    pass->done = end;
    pass->resume = end;
    return FT_OK;
}

// Takes in `size` bytes that were written at the output's end, and that come from the source's byte `from`.
FT_INLINE void ft_pass_advance(ft_pass *pass, size_t size, size_t from) {
    if (pass->source.origins)
        for (size_t i = 0; i < size; i++) pass->origins[pass->length + i] = pass->source.origins[from];
    pass->length += size;
    assert(pass->length <= pass->room);
}

FT_INLINE ft_status ft_pass_replace(ft_pass *pass, size_t start, size_t end, ft_string string, size_t from) {
    FT_TRY(ft_pass_drop(pass, start, end, string.length));
    ft_copy_short(pass->bytes + pass->length, string.bytes, string.length);
    ft_pass_advance(pass, string.length, from);
    return FT_OK;
}

FT_INLINE ft_status ft_pass_end(ft_pass *pass, ft_view *text) {
    if (!pass->bytes) return FT_OK;
    FT_TRY(ft_pass_drop(pass, pass->source.length, pass->source.length, 0));
    *text = (ft_view){pass->bytes, pass->length, pass->origins};
    return FT_OK;
}
