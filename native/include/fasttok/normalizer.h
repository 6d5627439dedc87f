// What the compiler hands over for the normalizers.
#pragma once

#include "fasttok/common.h"

typedef struct {
    size_t step_count;
} ft_normalizer_spec;
