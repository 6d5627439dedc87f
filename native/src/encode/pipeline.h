// The immutable model: every stage's tables.
#pragma once

#include "added/added.h"
#include "fasttok.h"
#include "models/model.h"
#include "normalize/normalizer.h"
#include "split/split.h"

struct ft_model {
    uint64_t serial; // never used twice in a process, unlike an address
    uint8_t *traits;
    bool can_cut;
    ft_added raw_added, normalized_added;
    ft_normalizer *normalizer;
    ft_splitter splitter;
    ft_word_model words;
    ft_template single, pair;
    uint32_t *widths;
    ft_span *margins;
    uint32_t verbatim_id; // Unigram's unk, whose margins are those of the text that it stands for
    bool keeps_prefix_margin, needs_origins, may_decline;
};
