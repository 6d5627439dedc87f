// What one thread needs to encode: a word cache and scratch, borrowed from the process's pool.
#pragma once

#include "cache/words.h"
#include "fasttok.h"
#include "normalize/normalizer.h"
#include "split/split.h"

// One text's tokens, before truncation and the template.
typedef struct {
    size_t count;
    ft_buffer ids;
    ft_buffer places; // ft_place, with_spans
} ft_sequence;

typedef struct {
    ft_buffer window, window_origins;
    ft_buffer passage, passage_origins, insertions, inserted_ids, new_segments;
    ft_normalizer_scratch normalizer;
    ft_split_scratch split;
    ft_lookup_scratch lookup;
    ft_buffer word_tokens;
    ft_buffer tasks;
} ft_scratch;

typedef struct ft_workspace {
    ft_word_cache cache;
    uint64_t model;           // the serial number of the model whose words the cache holds
    ft_statistics statistics; // since it was borrowed
    ft_sequence sequences[2];
    ft_tokens spool; // what this thread made of a shared job
    ft_scratch scratch;
    struct ft_workspace *next;
    bool pooled;
} ft_workspace;

// NULL if memory has run out.
ft_workspace *ft_borrow_workspace(uint64_t model);
void ft_return_workspace(ft_workspace *workspace);

// Frees the idle workspaces of a model that is going away.
void ft_drop_workspaces(uint64_t model);
