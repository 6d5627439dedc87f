// Ids to text.
#pragma once

#include "fasttok/common.h"

// A decoder is a chain of steps, each of which turns a list of tokens into another.
typedef enum {
    FT_DECODE_REPLACE,       // each `pattern` becomes `content`
    FT_DECODE_CONTINUE,      // a token loses its prefix `pattern`, or else gains the prefix `content`
    FT_DECODE_STRIP,         // up to `start` leading and `stop` trailing copies of `pattern` go
    FT_DECODE_BYTE_ALPHABET, // a token wholly in the byte-level alphabet becomes the bytes that it stands for
    FT_DECODE_BYTE_FALLBACK, // a run of <0xNN> becomes one token or, if it is not UTF-8, a U+FFFD for each
    FT_DECODE_FUSE,          // all become one token, with U+FFFD for what is not UTF-8
} ft_decode_action;

typedef enum {
    FT_ALL_TOKENS,
    FT_FIRST_TOKEN,
    FT_ALL_BUT_FIRST_TOKEN,
    FT_LAST_TOKEN,
    FT_ALL_BUT_LAST_TOKEN,
} ft_decode_scope;

typedef struct {
    ft_decode_action action;
    ft_decode_scope scope; // not read for FT_DECODE_BYTE_FALLBACK and FT_DECODE_FUSE
    const uint8_t *pattern, *content;
    size_t pattern_size, content_size;
    size_t start, stop;
} ft_decode_step;

enum { FT_ID_SPECIAL = 1, FT_ID_UNUSED = 2 };

typedef struct {
    ft_strings tokens;           // by id
    const uint8_t *flags;        // by id: FT_ID_SPECIAL and FT_ID_UNUSED
    const ft_decode_step *steps; // a last FT_DECODE_FUSE is implied
    size_t step_count;
} ft_decoder_spec;

typedef struct ft_decoder ft_decoder;

FT_API ft_status ft_decoder_new(const ft_decoder_spec *spec, ft_decoder **decoder);
FT_API void ft_decoder_free(ft_decoder *decoder);

// Token i is bytes[offsets[i] .. offsets[i + 1]), with offsets of type size_t.
typedef struct {
    ft_buffer bytes, offsets;
    size_t count, size;
} ft_token_list;

// The memory of one call at a time. Start from zeros.
typedef struct {
    ft_token_list tokens, spare;
} ft_decode_scratch;

FT_API void ft_decode_scratch_free(ft_decode_scratch *scratch);

// Valid UTF-8 in an ft_buffer, and what it takes to store it as an array of characters.
typedef struct {
    const uint8_t *bytes;
    size_t size;
    size_t length;    // in characters
    uint32_t ceiling; // the least of 0x7F, 0xFF, 0xFFFF and 0x10FFFF that no character exceeds
} ft_decoded;

// Ids without a token are left out. The text lives in the scratch.
FT_API ft_status ft_decode(const ft_decoder *decoder, const uint32_t *ids, size_t count, bool skip_special,
                           ft_decode_scratch *scratch, ft_decoded *text);

// Decodes the rows ids[offsets[i] .. offsets[i + 1]), on several threads if they are many. The offsets
// ascend; row i becomes text[text_offsets[i] .. text_offsets[i + 1]).
FT_API ft_status ft_decode_rows(const ft_decoder *decoder, const uint32_t *ids, const int64_t *offsets,
                                size_t rows, bool skip_special, ft_buffer *text, int64_t *text_offsets);

// Fills in `length` and `ceiling`, or returns false if the bytes are not UTF-8.
FT_API bool ft_decoded_measure(ft_decoded *text);

// Writes exactly `length` characters of 1, 2 or 4 bytes, the narrowest that holds `ceiling`.
FT_API void ft_decoded_store(const ft_decoded *text, void *characters);
