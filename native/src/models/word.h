// What a model is asked: the words that the cache does not hold, many at a time, so that the model can
// overlap their memory accesses.
#pragma once

#include "base/poll.h"

typedef struct {
    const uint8_t *bytes; // with FT_SLACK readable bytes behind it
    uint32_t length;      // never zero
    uint32_t count;       // zero at first; out: the number of tokens, at most `length`
    uint32_t *ids;        // out: has room for `length`
    ft_span *ranges;      // out, unless NULL: each token's bytes within the word, as stock reports them
} ft_word;

// How many of the words to work on together: at least one, and as many as fit the limit. Sets *size to their
// bytes, plus one for each word.
FT_INLINE size_t ft_take_group(const ft_word *words, size_t count, size_t limit, size_t *size) {
    size_t taken = 1;
    *size = words[0].length + 1;
    for (; taken < count && *size + words[taken].length < limit; taken++) *size += words[taken].length + 1;
    return taken;
}
