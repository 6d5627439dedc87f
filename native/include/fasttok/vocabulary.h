// The compiler's work on whole vocabularies, which would be slow with a Python object for each token.
#pragma once

#include "fasttok/common.h"

// A list in a tokenizer's JSON. String i is the code points codes[offsets[i] .. offsets[i + 1]).
// Start from zeros, and free the buffers even after a failure.
typedef struct {
    ft_buffer codes, offsets; // uint32_t
    ft_buffer numbers;        // double: each token's id, or else its score
    size_t count;
    size_t start, end; // of the list in the JSON, with its brackets; both 0 if there is none
} ft_json_list;

// Stock writes a score so that it can be read back exactly, but its own reader misses some by one bit.
typedef enum { FT_SCORES_EXACT, FT_SCORES_AS_STOCK } ft_score_reading;

// Reads "vocab" and "merges" of "model". The merges come as their left and right parts in turn.
//
// It takes any bytes, and gives FT_BAD_TABLE for all but the plain forms. It is no check that stock accepts
// the JSON, but what it reads of one that stock accepts is what stock reads.
FT_API ft_status ft_read_vocabulary(const uint8_t *json, size_t size, ft_score_reading scores,
                                    ft_json_list *vocab, ft_json_list *merges);

// How code points become the bytes that the core meets in a text.
typedef struct {
    // If not NULL, the byte that each code point stands for, or -1. A string that has a character without a
    // byte comes out empty. If NULL, strings become UTF-8.
    const int16_t *alphabet;
    size_t alphabet_size;
    uint32_t exchanged[2]; // in UTF-8, each of these becomes the other
} ft_spelling;

// Spells `count` strings that are laid out as in ft_json_list. `bytes` has room for four to a code point.
FT_API void ft_spell(const ft_spelling *spelling, const uint32_t *codes, const uint32_t *offsets,
                     size_t count, uint8_t *bytes, uint32_t *byte_offsets);
