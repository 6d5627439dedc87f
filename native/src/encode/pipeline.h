// The immutable model: every stage's tables.
#pragma once

#include "added/added.h"
#include "fasttok.h"
#include "models/model.h"
#include "normalize/normalizer.h"
#include "split/split.h"

// What a model frees, while the rest is borrowed. Each of the first three includes those before it. A model
// that was loaded from an image owns one block, with the image's records.
typedef enum { FT_OWNS_ADDED, FT_OWNS_EDITS, FT_OWNS_ALL, FT_OWNS_RECORDS } ft_ownership;

struct ft_model {
    // Never used twice in a process, unlike an address. Edited models keep it: the caches hold the ids of
    // words and of normalized segments, which no added token or template changes.
    uint64_t serial;
    ft_ownership owns;
    uint8_t *traits;
    bool can_cut;
    ft_added raw_added, normalized_added;
    ft_normalizer *normalizer;
    ft_splitter splitter;
    ft_word_model words;
    ft_template single, pair;
    ft_strings token_texts;
    bool types_every_slice, lacks_post_processor, exchanged_in_normalizer, exchanged_in_words;
    uint32_t width_count; // and of margins
    uint32_t *widths;
    ft_span *margins;
    uint32_t verbatim_id; // Unigram's unk, whose string and margins are those of the text that it stands for
    bool drops_bytes;     // a byte-level BPE that leaves out the bytes that it lacks
    bool keeps_prefix_margin, needs_origins, may_decline;
};

// String i, or an empty one if there are fewer.
FT_INLINE ft_view ft_string_at(const ft_strings *strings, size_t i) {
    if (i >= strings->count) return (ft_view){(const uint8_t *)"", 0, NULL};
    return (ft_view){strings->bytes + strings->offsets[i], strings->offsets[i + 1] - strings->offsets[i],
                     NULL};
}
