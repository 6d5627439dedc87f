// What the compiler hands over for the Unigram and WordPiece models.
#pragma once

#include "fasttok/common.h"

typedef struct {
    ft_strings tokens;    // by id; of equal ones the last counts
    const double *scores; // by id
    size_t score_count;   // tokens past this are not the model's
    int32_t unknown_id;   // or -1
    bool byte_fallback;
} ft_unigram_spec;

typedef struct {
    ft_strings tokens;     // by id
    const uint8_t *prefix; // of a token that continues a word
    size_t prefix_size;
    uint32_t max_characters; // a longer word is unknown
    int32_t unknown_id;      // or -1
} ft_wordpiece_spec;
