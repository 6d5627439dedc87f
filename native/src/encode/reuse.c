// A segment's gap records all that came since the segment before: an added token as its id, and a short
// segment as IS_TEXT | length and then its bytes. The first gap opens with a `root` and the salt. Equal keys
// along a chain thus mean equal ids from the text's start on.
#include "encode/reuse.h"

#include "cache/segments.h"

#define IS_TEXT 0x80000000u

_Static_assert(FT_MAX_IDS < IS_TEXT && FT_MAX_TEXT_BYTES < IS_TEXT, "tokens and texts differ");

typedef struct {
    uint64_t model, salt_size;
    uint64_t has_salt, add_special_tokens, split_special_tokens; // as wide as the rest, to leave no padding
} root;

typedef struct {
    size_t gap_start, text_start, text_end; // in the keys
    bool starts_text;
    size_t insertion;        // in its passage
    size_t first_id, end_id; // in the text's ids
} new_segment;

FT_INLINE void record(ft_chain *chain, const void *data, size_t size) {
    if (chain->ended) return;
    size_t total = chain->keys_size + size;
    uint8_t *keys = total <= chain->keys_limit ? ft_buffer_reserve(&chain->scratch->keys, total) : NULL;
    chain->ended = !keys;
    if (!keys) return;
    memcpy(keys + chain->keys_size, data, size);
    chain->keys_size = total;
}

static ft_view recorded(const ft_chain *chain, size_t start, size_t end) {
    assert(start <= end && end <= chain->keys_size);
    return (ft_view){(const uint8_t *)chain->scratch->keys.data + start, end - start, NULL};
}

void ft_chain_start(ft_chain *chain, ft_chain_scratch *scratch, uint64_t model, const ft_options *options) {
    // With more new text than this, the store would overwrite the start of the chain with its end.
    *chain = (ft_chain){.scratch = scratch, .keys_limit = ft_segments_budget() / 4};
    root first = {model, options->salt ? options->salt_size : 0, options->salt != NULL,
                  options->add_special_tokens, options->split_special_tokens};
    record(chain, &first, sizeof first);
    if (options->salt) record(chain, options->salt, options->salt_size);
}

void ft_chain_pass_token(ft_chain *chain, uint32_t id) {
    record(chain, &id, sizeof id);
}

void ft_chain_pass_text(ft_chain *chain, ft_view text) {
    uint32_t header = IS_TEXT | text.length;
    record(chain, &header, sizeof header);
    record(chain, text.bytes, text.length);
}

static void list_as_new(ft_chain *chain, ft_view segment, bool starts_text, size_t insertion) {
    size_t text_start = chain->keys_size;
    record(chain, segment.bytes, segment.length);
    new_segment *list =
        ft_buffer_reserve(&chain->scratch->new_segments, (chain->new_count + 1) * sizeof *list);
    if (!list) chain->ended = true;
    if (chain->ended) return;
    list[chain->new_count++] =
        (new_segment){chain->gap_start, text_start, chain->keys_size, starts_text, insertion, 0, 0};
    chain->gap_start = chain->keys_size;
}

bool ft_chain_find(ft_chain *chain, ft_view segment, bool starts_text, size_t insertion, ft_buffer *ids,
                   size_t *count) {
    if (!chain->ended && !chain->new_count) {
        ft_segment_key key = {chain->last_found, recorded(chain, 0, chain->keys_size), segment, starts_text};
        uint64_t serial = ft_segments_find(&key, ids, count);
        if (serial) {
            chain->last_found = serial;
            chain->keys_size = 0;
            return true;
        }
    }
    list_as_new(chain, segment, starts_text, insertion);
    return false;
}

void ft_chain_locate(ft_chain *chain, const ft_passage *passage) {
    new_segment *list = chain->scratch->new_segments.data;
    for (; chain->located_count < chain->new_count; chain->located_count++) {
        new_segment *segment = list + chain->located_count;
        assert(segment->insertion + 1 < passage->insertion_count);
        segment->first_id = passage->insertions[segment->insertion].emitted_at;
        segment->end_id = passage->insertions[segment->insertion + 1].emitted_at;
    }
}

void ft_chain_store(const ft_chain *chain, const uint32_t *ids, size_t kept) {
    assert(chain->located_count == chain->new_count);
    const new_segment *list = chain->scratch->new_segments.data;
    uint64_t previous = chain->last_found;
    unsigned lives = ft_segments_draw_lives();
    for (size_t i = 0; i < chain->new_count && list[i].end_id <= kept; i++) {
        const new_segment *segment = list + i;
        ft_segment_key key = {previous, recorded(chain, segment->gap_start, segment->text_start),
                              recorded(chain, segment->text_start, segment->text_end), segment->starts_text};
        previous =
            ft_segments_store(&key, ids + segment->first_id, segment->end_id - segment->first_id, lives);
        if (!previous) return;
    }
}
