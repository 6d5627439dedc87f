// Chat reuse for one text. A segment is the normalized text between two added tokens. The chain follows the
// text from its start, piece by piece: it finds the long segments in the store until one is missing, and from
// there on lists them, to be stored once it is known which tokens truncation keeps.
#pragma once

#include "fasttok.h"
#include "split/split.h"

typedef struct {
    ft_buffer keys, new_segments;
} ft_chain_scratch;

typedef struct {
    ft_chain_scratch *scratch;
    uint64_t last_found; // the serial number of the latest entry that matched, or 0
    size_t keys_size;    // the bytes in use in scratch->keys
    size_t gap_start;    // where in them the next segment's gap starts
    size_t keys_limit;
    size_t new_count, located_count;
    bool ended; // past the limit or out of memory: the rest of the text is neither found nor stored
} ft_chain;

// Whether a call with these options reuses segments. Stored ids come without offsets.
FT_INLINE bool ft_wants_reuse(const ft_options *options) {
    return options->reuse && !options->private && !options->with_spans;
}

void ft_chain_start(ft_chain *chain, ft_chain_scratch *scratch, uint64_t model, const ft_options *options);

// The pieces that are not reused, but that later segments must follow to match.
void ft_chain_pass_token(ft_chain *chain, uint32_t id);
void ft_chain_pass_text(ft_chain *chain, ft_view text);

// Appends the segment's ids to the `*count` that `ids` holds, if the store has them after this same text.
// Otherwise lists it as new: its ids will lie between the passage's insertion of that index and the next.
bool ft_chain_find(ft_chain *chain, ft_view segment, bool starts_text, size_t insertion, ft_buffer *ids,
                   size_t *count);

// Notes where the new segments of a passage got their ids, once it is emitted.
void ft_chain_locate(ft_chain *chain, const ft_passage *passage);

// Stores the new segments that lie within the text's first `kept` ids.
void ft_chain_store(const ft_chain *chain, const uint32_t *ids, size_t kept);
