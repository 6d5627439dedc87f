// What a model is asked: the words that the cache does not hold, many at a time, so that the model can
// overlap their memory accesses.
#pragma once

#include "base/base.h"

typedef struct {
    const uint8_t *bytes; // with FT_SLACK readable bytes behind it
    uint32_t length;      // never zero
    uint32_t count;       // out: the number of tokens, at most `length`
    uint32_t *ids;        // out: has room for `length`
    ft_span *ranges;      // out, unless NULL: each token's bytes within the word, as stock reports them
} ft_word;
