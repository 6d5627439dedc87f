// A decoder's tables.
//
// Most chains have the form: steps on single tokens (the head), perhaps byte fallback, a fuse, and steps on
// the fused text (the tail). The head is run on the whole vocabulary at load, so a call only joins the
// results. Any other chain is run step by step.
#pragma once

#include "decode/steps.h"

enum { FT_SLOT_BYTES = 15, FT_SLOT_SHIFT = 4, FT_SLOT_LONG = 4 };

typedef struct {
    uint8_t bytes[FT_SLOT_BYTES]; // or, with FT_SLOT_LONG, a uint32_t offset into `long_bytes` and a size
    uint8_t tag;                  // the size, and above FT_SLOT_SHIFT the id's flags and FT_SLOT_LONG
} ft_decode_slot;

_Static_assert(sizeof(ft_decode_slot) == 16, "a slot is copied whole, as one vector");

struct ft_decoder {
    ft_decode_slot *slots; // by id, as an inner token; slot `count` is unused and stands for all later ids
    uint32_t count;
    bool joins;         // the slots hold text, and not just flags
    bool byte_fallback; // and in them <0xNN> is one raw byte
    ft_standing edge;   // the end of the list at which the head acts differently, or FT_EACH_INNER
    ft_token_list long_bytes;
    ft_token_list edge_tokens; // by id, at that end
    ft_token_list tokens;      // by id, before any step; kept only if a call may need all the steps
    ft_decode_step *steps;     // the last is a fuse
    size_t step_count;
    bool is_loaded;    // from an image, which holds its tables
    size_t tail_start; // the tail is steps[tail_start .. step_count - 1)
};
