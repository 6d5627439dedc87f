// What one thread needs to encode: scratch and a word cache, borrowed for the length of a call.
#pragma once

#include "cache/words.h"
#include "encode/reuse.h"
#include "fasttok.h"
#include "normalize/normalizer.h"
#include "split/split.h"

// What only details need to know of a token.
typedef struct {
    uint32_t word;
    size_t text_start; // of its string, in the sequence's `texts`
} ft_label;

// One text's tokens, before truncation and the template.
typedef struct {
    size_t count;
    ft_buffer ids;
    ft_buffer places; // ft_place, with_spans

    // With details. One more label than there are tokens tells where the last string ends.
    ft_buffer labels, texts;
    size_t text_size;
    uint32_t word_count;
} ft_sequence;

// Memory that is kept only to save allocations: no call reads what another wrote. It consists of ft_buffers.
typedef struct {
    ft_buffer window, window_origins;
    ft_buffer passage, passage_origins, insertions, inserted_ids, token_texts;
    ft_chain_scratch chain;
    ft_normalizer_scratch normalizer;
    ft_split_scratch split;
    ft_lookup_scratch lookup;
    ft_buffer word_tokens;
    ft_buffer tasks;
    ft_buffer call_cache;
} ft_scratch;

typedef struct ft_workspace {
    ft_word_cache *pooled_cache; // NULL for a private call, or if the pool had none to spare
    ft_word_cache call_cache;    // serves then, and ends with the call; without slots until it is needed
    size_t expected_units;
    ft_statistics statistics; // since it was borrowed
    ft_sequence sequences[2];
    ft_tokens spool; // what this thread made of a shared job
    ft_scratch scratch;
    size_t kept_bytes; // how much scratch it may keep between calls; with 0 it is freed
    struct ft_workspace *next;
} ft_workspace;

// For about `units` of text and the model with this serial number. NULL if memory has run out.
ft_workspace *ft_borrow_workspace(uint64_t model, const ft_options *options, size_t units);
void ft_return_workspace(ft_workspace *workspace);

// Makes the empty cache of this one call. NULL if memory has run out.
ft_word_cache *ft_open_call_cache(ft_workspace *workspace);

FT_INLINE ft_word_cache *ft_cache_of(ft_workspace *workspace) {
    if (workspace->pooled_cache) return workspace->pooled_cache;
    return workspace->call_cache.slots ? &workspace->call_cache : ft_open_call_cache(workspace);
}
