// Byte-level BPE with the merging left to another processor: the tables that it needs, and texts as words.
#pragma once

#include "fasttok/encoder.h"

// ---- Tables

// Points into the model. models/bpe/pairs.h explains the perfect hash.
typedef struct {
    const uint64_t *slots;
    const uint32_t *pilots;
    uint64_t multiplier;
    uint32_t slot_count, bucket_shift;
    const uint32_t *byte_symbols; // 256, with 0 for a byte that the vocabulary lacks
    const uint32_t *last_symbols; // the same for a word's last byte, which may have a suffix
    const uint32_t *ids;          // by symbol
    size_t symbol_count;
} ft_merge_table;

// False unless the model is byte-level BPE.
FT_API bool ft_get_merge_table(const ft_model *model, ft_merge_table *table);

// A token that a whole word gives under ignore_merges, though no merges lead to it.
typedef struct {
    const uint8_t *bytes; // in the model
    uint32_t length, id;
} ft_lone_token;

// Fills the buffer with ft_lone_token. The model is byte-level BPE.
FT_API ft_status ft_list_lone_tokens(const ft_model *model, ft_buffer *tokens, size_t *count);

// ---- Texts

// Texts become a list of 32-bit items, and the bytes of their words go to a buffer called the area. A word's
// item is length << FT_OFFSET_BITS | offset in the area. An item with a length of zero is a finished id, or
// FT_ROW_END.
enum { FT_OFFSET_BITS = 23, FT_LONGEST_ITEM = 255, FT_ROW_END = 0x7FFFFF };

// A position in a batch: a text, an item of the template, and a cut in the text if that item stands for it.
typedef struct {
    size_t row, part, position;
} ft_cursor;

// A batch, exported a round at a time. Start from zeros apart from the input, and end by freeing `items`.
typedef struct {
    const ft_text *texts;
    size_t text_count;
    bool add_special_tokens, split_special_tokens;

    ft_cursor next; // the batch is done when next.row is text_count
    // Words that were merged here: too long, with a byte that the vocabulary lacks, or past the area's end.
    uint64_t host_words;

    ft_buffer items; // of the latest round
    size_t item_count, area_used;
} ft_export;

// Exports the next `units` of text, or more up to a cut, and copies the words to `area`. The model is
// byte-level BPE, and the area has at most 1 << FT_OFFSET_BITS bytes.
FT_API ft_status ft_export_words(const ft_model *model, ft_export *batch, size_t units, uint8_t *area,
                                 size_t area_size);
