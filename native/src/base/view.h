// Text on its way through the pipeline.
#pragma once

#include "base/base.h"

typedef struct {
    const uint8_t *bytes; // valid UTF-8, with FT_SLACK readable bytes behind it
    size_t length;
    const ft_span *origins; // for each byte, the characters that it came from; NULL unless offsets are wanted
} ft_view;

// A long text is encoded in windows. These flags mark the sides on which a view was cut from its
// neighbour, where a stage must not act as it does on a true start or end.
enum { FT_CUT_BEFORE = 1, FT_CUT_AFTER = 2 };

FT_INLINE ft_view ft_view_slice(ft_view view, size_t start, size_t end) {
    assert(start <= end && end <= view.length);
    return (ft_view){view.bytes + start, end - start, view.origins ? view.origins + start : NULL};
}
