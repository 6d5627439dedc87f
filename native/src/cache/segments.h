// The store of chat reuse: the ids of segments between added tokens, for the whole process and under one
// budget. Each entry has a serial number that is never used twice, and its key names the entry before it in
// the text. So a key matches only if the whole text up to the segment's end does, as in vLLM's prefix cache.
#pragma once

#include "base/view.h"

typedef struct {
    uint64_t previous; // the serial number of the entry before, or 0 for a text's first
    ft_view gap;       // what lies between that entry and the segment; encode/reuse.c has the format
    ft_view text;
    bool starts_text; // Metaspace may treat the first segment apart
} ft_segment_key;

// Empties the store.
void ft_segments_set_budget(size_t bytes);
size_t ft_segments_budget(void);

// Appends the segment's ids to the `*count` that `ids` holds. Returns its serial number, or 0 if it is
// unknown.
uint64_t ft_segments_find(const ft_segment_key *key, ft_buffer *ids, size_t *count);

// Returns the entry's serial number, or 0 if it is too large for the budget or memory has run out.
uint64_t ft_segments_store(const ft_segment_key *key, const uint32_t *ids, size_t count, unsigned lives);

// How long new entries last if nothing hits them. All of one text get the same, as each needs those before
// it.
unsigned ft_segments_draw_lives(void);
