// What the compiler hands over for the Unigram and WordPiece models.
#pragma once

#include "fasttok/common.h"

typedef struct {
    ft_strings tokens; // by id
} ft_unigram_spec;

typedef struct {
    ft_strings tokens; // by id
} ft_wordpiece_spec;
