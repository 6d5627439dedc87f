// Text to ids. A model is immutable, and any number of threads may encode with it at once.
#pragma once

#include "fasttok/pipeline.h"

typedef struct ft_model ft_model;

// Replaces a model's added tokens and templates. The fields are those of ft_model_spec.
typedef struct {
    const ft_model *base; // from ft_model_new
    const uint8_t *traits;
    ft_added_spec raw_added, normalized_added;
    ft_template single, pair;
    bool types_every_slice, lacks_post_processor;
    uint32_t id_count;
} ft_edit_spec;

FT_API ft_status ft_model_new(const ft_model_spec *spec, ft_model **model);
FT_API void ft_model_free(ft_model *model);

// An edited model borrows all that the edit leaves alone, and shares the caches. The model from ft_model_new
// or ft_model_edit that it goes back to must outlive it.
FT_API ft_status ft_model_edit(const ft_edit_spec *spec, ft_model **model);

// A cheaper edit, which keeps the traits. FT_BAD_TABLE if the model seeks the same text already.
FT_API ft_status ft_model_add_token(const ft_model *base, const ft_added_token *token, ft_model **model);

typedef enum { FT_ASCII, FT_LATIN1, FT_UCS2, FT_UCS4, FT_UTF8, FT_WORDS } ft_encoding;

// A unit is a character, or a byte of FT_UTF8. The core reads nothing outside the text, and if another thread
// overwrites FT_UTF8 meanwhile, the worst outcome is FT_BAD_TEXT or the ids of a mixture.
// FT_WORDS is a text that the caller has split: its units are ft_texts, which are encoded one by one.
typedef struct {
    const void *units;
    size_t length; // in units
    ft_encoding encoding;
} ft_text;

typedef struct {
    ft_text first, second; // second.units is NULL unless the row is a pair
} ft_row;

typedef enum { FT_KEEP_ALL, FT_LONGEST_FIRST, FT_ONLY_FIRST, FT_ONLY_SECOND } ft_truncation;

typedef struct {
    bool add_special_tokens, split_special_tokens;
    ft_truncation truncation;
    size_t max_length;
    bool truncate_left;
    size_t stride; // how many tokens a slice shares with the slice before

    // Keep the segments between added tokens, and reuse one if all the text before it is the same too. Pairs
    // and calls with spans do neither.
    bool reuse;
    const char *salt; // if not NULL, the call shares segments only with this salt and leaves no word behind
    size_t salt_size;
    // Neither read nor write any cache that outlives the call, whatever `reuse` says.
    bool private;

    bool with_layout, with_spans; // spans need texts that are not FT_UTF8

    // Truncation cuts a text into slices and keeps the first. With this, a row gives a part for each slice,
    // or for each two slices of a pair. Without it, a row is its first part.
    bool with_overflow;
    bool with_details; // needs with_overflow and with_spans

    // Asked now and then during a long call, on the calling thread. May be NULL.
    bool (*interrupted)(void *context);
    void *context;
} ft_options;

// One input for the model, made of the template and one slice of each text.
typedef struct {
    uint32_t count;     // of tokens
    uint32_t slices[2]; // of the first and the second text; both are 0 in a row's first part

    // With details:
    uint32_t text_size;    // of its tokens' strings together
    uint32_t has_range[2]; // whether stock records where the text's tokens are
    ft_span ranges[2];     // where they are, as indices of tokens
} ft_part;

// All that stock knows of a token.
typedef struct {
    uint32_t id;
    uint32_t word; // the index of its word in its text, or UINT32_MAX for a token of the template
    ft_span span;
    uint32_t text_size; // of its string, in UTF-8
    uint32_t type_id;
} ft_token;

// Start from zeros. A call overwrites the contents and keeps the memory.
typedef struct {
    size_t count;
    ft_buffer ids;                    // uint32_t
    ft_buffer type_ids, special_mask; // uint8_t, with_layout
    ft_buffer spans;                  // ft_span, with_spans

    size_t part_count, text_size;
    ft_buffer parts;          // ft_part, with_overflow
    ft_buffer details, texts; // ft_token and the tokens' strings end to end, with_details
} ft_tokens;

// Row i's tokens end at ends[i].
FT_API ft_status ft_encode(const ft_model *model, const ft_row *rows, size_t row_count,
                           const ft_options *options, ft_tokens *tokens, int64_t *ends);
FT_API void ft_tokens_clear(ft_tokens *tokens);
