// The chain of pre-tokenizers: from a text with added tokens taken out, to words.
#pragma once

#include "split/blocks.h"

// A token's place: its span in the caller's text, and its margins, the characters that trim_offsets would
// take from each end of that.
typedef struct {
    ft_span span, margins;
} ft_place;

// Ids that are known already, such as an added token's, and go before the text from `position` on.
// No word spans one.
typedef struct {
    uint32_t position;
    uint32_t first, count; // in the list of inserted ids
    ft_place place;        // of an added token, if offsets are wanted
    ft_span text;          // with details: where an added token's string is, in the passage's token_texts
    bool starts_text;      // it has no ids, and one of the caller's texts starts here
    size_t emitted_at;     // filled in later: the index of its first token in the output
} ft_insertion;

// A passage is normalized text that is split and looked up in one go: the segments of a window, or of several
// short texts, laid end to end. What stood between them is kept beside it, as insertions in ascending order.
typedef struct {
    ft_view text;
    ft_insertion *insertions;
    size_t insertion_count;
    const uint32_t *inserted_ids;
    const uint8_t *token_texts;
    bool is_pre_split; // each of its texts is one of the caller's words
    bool tells_seams;  // set before splitting, to get `stock_walls`

    // After splitting, word i is text[starts[i] .. ends[i]).
    const uint32_t *starts, *ends;
    size_t word_count;
    // A bit for each byte at which a word starts in stock too, which knows no seams. NULL if all words do.
    const uint64_t *stock_walls;
} ft_passage;

typedef struct {
    ft_split_spec *stages;
    size_t count;
} ft_splitter;

typedef struct {
    ft_buffer blocks, bitmaps, stock_walls, starts, ends, texts[2], origins[2];
} ft_split_scratch;

ft_status ft_splitter_init(ft_splitter *splitter, const ft_split_spec *stages, size_t count);
void ft_splitter_clear(ft_splitter *splitter);

// Finds the passage's words. A prefix stage also replaces its text and moves its insertions.
ft_status ft_split(const ft_splitter *splitter, ft_passage *passage, ft_split_scratch *scratch);

// The prefix stage: copies the passage's words to `text` and `origins`, and writes where each now starts to
// `starts`, which may be the passage's own list.
ft_status ft_prefix_words(const ft_split_spec *stage, ft_passage *passage, uint32_t *starts, ft_buffer *text,
                          ft_buffer *origins);
