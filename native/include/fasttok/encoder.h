// Text to ids. A model is immutable, and any number of threads may encode with it at once.
#pragma once

#include "fasttok/pipeline.h"

typedef struct ft_model ft_model;

FT_API ft_status ft_model_new(const ft_model_spec *spec, ft_model **model);
FT_API void ft_model_free(ft_model *model);

typedef enum { FT_ASCII, FT_LATIN1, FT_UCS2, FT_UCS4, FT_UTF8 } ft_encoding;

// A unit is a character, or a byte of FT_UTF8. The core reads nothing outside the text, and if another thread
// overwrites FT_UTF8 meanwhile, the worst outcome is FT_BAD_TEXT or the ids of a mixture.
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

    // Keep the segments between added tokens, and reuse one if all the text before it is the same too. Pairs
    // and calls with spans do neither.
    bool reuse;
    const char *salt; // if not NULL, the call shares segments only with this salt and leaves no word behind
    size_t salt_size;
    // Neither read nor write any cache that outlives the call, whatever `reuse` says.
    bool private;

    bool with_layout, with_spans; // spans need texts that are not FT_UTF8

    // Asked now and then during a long call, on the calling thread. May be NULL.
    bool (*interrupted)(void *context);
    void *context;
} ft_options;

// Start from zeros. A call overwrites the contents and keeps the memory.
typedef struct {
    size_t count;
    ft_buffer ids;                    // uint32_t
    ft_buffer type_ids, special_mask; // uint8_t, with_layout
    ft_buffer spans;                  // ft_span, with_spans
} ft_tokens;

// Row i's tokens end at ends[i].
FT_API ft_status ft_encode(const ft_model *model, const ft_row *rows, size_t row_count,
                           const ft_options *options, ft_tokens *tokens, int64_t *ends);
FT_API void ft_tokens_clear(ft_tokens *tokens);
