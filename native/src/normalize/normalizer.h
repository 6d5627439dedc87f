// The chain of normalizers.
#pragma once

#include "base/image.h"
#include "base/view.h"
#include "fasttok/normalizer.h"

typedef struct ft_normalizer ft_normalizer;

typedef struct {
    ft_buffer buffers[5];
} ft_normalizer_scratch;

// Copies what it needs from the spec.
ft_status ft_normalizer_new(const ft_normalizer_spec *spec, ft_normalizer **normalizer);
void ft_normalizer_save(ft_normalizer *const *field, ft_image *image);
void ft_normalizer_free(ft_normalizer *normalizer);

// Whether a segment's first characters can move all of its later origins; graphemes.c says how.
bool ft_normalizer_may_lag(const ft_normalizer *normalizer);

// Normalizes one segment. Afterwards `text` is the same view or a part of it if no byte had to be rewritten,
// and otherwise points into the scratch. `cuts` holds FT_CUT_BEFORE and FT_CUT_AFTER.
ft_status ft_normalize(const ft_normalizer *normalizer, ft_view *text, unsigned cuts,
                       ft_normalizer_scratch *scratch);
