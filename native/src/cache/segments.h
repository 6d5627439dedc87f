// Chat reuse: the ids of segments between added tokens, for the whole process and under one budget.
#pragma once

#include "base/view.h"

// All that a segment's ids depend on, and the salt that keeps tenants apart.
typedef struct {
    ft_view text;
    uint64_t model;   // its serial number
    bool starts_text; // Metaspace may treat the first segment apart
    const char *salt; // or NULL
    size_t salt_size;
} ft_segment_key;

void ft_segments_set_budget(size_t bytes);

// Appends the segment's ids to the `*count` that `ids` holds. False if they are not known.
bool ft_segments_find(const ft_segment_key *key, ft_buffer *ids, size_t *count);

// Does nothing if the segment is too large for the budget, or memory has run out.
void ft_segments_store(const ft_segment_key *key, const uint32_t *ids, size_t count);
