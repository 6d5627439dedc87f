// Stock's first steps: take out the raw added tokens, normalize each segment between them, and take out the
// normalized added tokens. The segments are laid end to end, so that splitting and the cache see one long
// text however many tokens cut it up.
#include "base/utf8.h"
#include "encode/call.h"
#include "text/text.h"

enum { SHORTEST_REUSED = 48 }; // below this, encoding costs less than a lookup

typedef struct {
    const ft_model *model;
    const ft_options *options;
    ft_workspace *workspace;
    ft_passage *passage;
    ft_chain *chain; // NULL without reuse
    size_t inserted_count;
    bool at_text_start; // nothing of the text has been added yet
    size_t token_text_size;
} assembly;

// The next free item of a list in the workspace, or NULL.
static void *next_item(ft_buffer *list, size_t *count, size_t size) {
    uint8_t *items = ft_buffer_reserve(list, (*count + 1) * size);
    if (!items) return NULL;
    size_t index = (*count)++;
    return items + index * size;
}

// Inserts the ids that were listed from `first` on.
FT_INLINE ft_status insert(assembly *a, size_t first, ft_place place) {
    ft_insertion *added =
        next_item(&a->workspace->scratch.insertions, &a->passage->insertion_count, sizeof *added);
    if (!added) return FT_NO_MEMORY;
    *added = (ft_insertion){.position = a->passage->text.length,
                            .first = first,
                            .count = a->inserted_count - first,
                            .place = place};
    return FT_OK;
}

static ft_status start_text(assembly *a) {
    FT_TRY(insert(a, a->inserted_count, (ft_place){0}));
    ft_insertion *insertions = a->workspace->scratch.insertions.data;
    insertions[a->passage->insertion_count - 1].starts_text = true;
    a->at_text_start = true;
    return FT_OK;
}

ft_place ft_place_of(ft_view token, const uint8_t *traits) {
    ft_place place = {{token.origins[0].start, token.origins[token.length - 1].end}, {0, 0}};
    bool leading = true;
    for (size_t i = 0; i < token.length; i += ft_utf8_length(token.bytes[i])) {
        bool margin = traits[ft_utf8_decode(token.bytes + i)] & FT_MARGIN_CHAR;
        leading &= margin;
        place.margins.start += leading;
        place.margins.end = margin ? place.margins.end + 1 : 0;
    }
    return place;
}

// The string of the token just inserted is the text that it matched, with the whitespace that it strips.
static ft_status keep_token_text(assembly *a, ft_view token, bool normalized) {
    ft_scratch *scratch = &a->workspace->scratch;
    size_t start = a->token_text_size;
    FT_TRY(ft_append_text(&scratch->token_texts, &a->token_text_size, token,
                          normalized && a->model->exchanged_in_normalizer));
    if (a->token_text_size > FT_MAX_TEXT_BYTES) return FT_TOO_LONG;
    ft_insertion *insertions = scratch->insertions.data;
    insertions[a->passage->insertion_count - 1].text = (ft_span){start, a->token_text_size};
    return FT_OK;
}

static ft_status add_token(assembly *a, uint32_t id, ft_view token, bool normalized) {
    uint32_t *listed = next_item(&a->workspace->scratch.inserted_ids, &a->inserted_count, sizeof id);
    if (!listed) return FT_NO_MEMORY;
    *listed = id;
    if (a->chain) ft_chain_pass_token(a->chain, id);
    a->at_text_start = false;
    FT_TRY(insert(a, a->inserted_count - 1,
                  token.origins ? ft_place_of(token, a->model->traits) : (ft_place){0}));
    return a->options->with_details ? keep_token_text(a, token, normalized) : FT_OK;
}

// A segment that is `alone` in its window needs no copy.
static ft_status add_text(assembly *a, ft_view segment, bool alone) {
    ft_view *text = &a->passage->text;
    if (alone) {
        assert(!text->length);
        *text = segment;
        return FT_OK;
    }
    size_t length = text->length + segment.length;
    if (length > FT_MAX_TEXT_BYTES) return FT_TOO_LONG;
    uint8_t *bytes = ft_buffer_reserve(&a->workspace->scratch.passage, length);
    ft_span *origins =
        segment.origins ? ft_buffer_reserve(&a->workspace->scratch.passage_origins, length * sizeof(ft_span))
                        : NULL;
    if (!bytes || (segment.origins && !origins)) return FT_NO_MEMORY;
    memcpy(bytes + text->length, segment.bytes, segment.length);
    if (origins) memcpy(origins + text->length, segment.origins, segment.length * sizeof(ft_span));
    *text = (ft_view){bytes, length, origins};
    return FT_OK;
}

// No later stage looks outside a normalized segment, so its ids depend only on what its key holds.
static ft_status add_segment(assembly *a, ft_view segment, bool alone) {
    bool starts_text = a->at_text_start;
    a->at_text_start = false;
    if (!a->chain) return add_text(a, segment, alone);
    if (segment.origins || segment.length < SHORTEST_REUSED) {
        ft_chain_pass_text(a->chain, segment);
        return add_text(a, segment, alone);
    }

    size_t first = a->inserted_count;
    bool known = ft_chain_find(a->chain, segment, starts_text, a->passage->insertion_count,
                               &a->workspace->scratch.inserted_ids, &a->inserted_count);
    FT_TRY(insert(a, first, (ft_place){0}));
    if (known) {
        a->workspace->statistics.reused_bytes += segment.length;
        return FT_OK;
    }
    // Two empty insertions mark where a new segment's ids start and end.
    FT_TRY(add_text(a, segment, alone));
    return insert(a, a->inserted_count, (ft_place){0});
}

static ft_status add_around_tokens(assembly *a, ft_view text, bool normalized, unsigned cuts, bool alone);

static ft_status add_raw_segment(assembly *a, ft_view segment, unsigned cuts, bool alone) {
    FT_TRY(ft_normalize(a->model->normalizer, &segment, cuts, &a->workspace->scratch.normalizer));
    return a->model->normalized_added.count ? add_around_tokens(a, segment, true, cuts, alone)
                                            : add_segment(a, segment, alone);
}

static ft_status add_around_tokens(assembly *a, ft_view text, bool normalized, unsigned cuts, bool alone) {
    const ft_added *added = normalized ? &a->model->normalized_added : &a->model->raw_added;
    unsigned ignored = a->options->split_special_tokens ? FT_SPECIAL : 0;
    ft_added_scan scan = {0};
    for (size_t done = 0;; done = scan.end) {
        bool found = ft_added_next(added, text, a->model->traits, ignored, &scan);
        alone &= !found;
        if (done < (found ? scan.start : text.length)) {
            ft_view segment = ft_view_slice(text, done, found ? scan.start : text.length);
            FT_TRY(normalized ? add_segment(a, segment, alone)
                              : add_raw_segment(a, segment, found ? cuts & ~FT_CUT_AFTER : cuts, alone));
        }
        if (!found) return FT_OK;
        // The token before may have stripped the whitespace that this one is made of.
        if (scan.start > scan.end) return FT_DECLINED;
        if (scan.start < scan.end)
            FT_TRY(add_token(a, scan.id, ft_view_slice(text, scan.start, scan.end), normalized));
        cuts &= ~FT_CUT_BEFORE; // the next segment starts after a token
    }
}

static ft_status read_window(ft_call *call, ft_text text, size_t start, size_t end, ft_view *window) {
    static const uint8_t most_bytes[] = {
        [FT_ASCII] = 1, [FT_LATIN1] = 2, [FT_UCS2] = 3, [FT_UCS4] = 4, [FT_UTF8] = 1};
    ft_scratch *scratch = &call->workspace->scratch;
    uint8_t *bytes = ft_buffer_reserve(&scratch->window, (end - start) * most_bytes[text.encoding]);
    if (!bytes) return FT_NO_MEMORY;
    *window = (ft_view){bytes, FT_DISPATCH(ft_transcode)(ft_text_slice(text, start, end), bytes), NULL};
    // A refused window counts too, since the count decides whether the scratch is trimmed.
    call->workspace->statistics.bytes += window->length == SIZE_MAX ? end - start : window->length;
    if (window->length > FT_MAX_TEXT_BYTES) return window->length == SIZE_MAX ? FT_BAD_TEXT : FT_TOO_LONG;
    // Another thread may be writing to the caller's bytes, so it is the copy that is checked.
    if (text.encoding == FT_UTF8 &&
        !ft_decoded_measure(&(ft_decoded){.bytes = bytes, .size = window->length}))
        return FT_BAD_TEXT;
    assert(ft_utf8_valid(bytes, window->length));
    if (!call->options->with_spans && !(call->model->needs_origins && !start)) return FT_OK;

    ft_span *origins = ft_buffer_reserve(&scratch->window_origins, window->length * sizeof *origins);
    if (!origins) return FT_NO_MEMORY;
    ft_number_characters(*window, start, origins);
    window->origins = origins;
    return FT_OK;
}

static ft_status find_words(assembly *a) {
    ft_scratch *scratch = &a->workspace->scratch;
    ft_passage *passage = a->passage;
    passage->insertions = scratch->insertions.data;
    passage->inserted_ids = scratch->inserted_ids.data;
    passage->token_texts = scratch->token_texts.data;
    passage->tells_seams = a->options->with_details;
    return ft_split(&a->model->splitter, passage, &scratch->split);
}

ft_status ft_prepare_passage(ft_call *call, ft_text text, size_t start, size_t end, ft_chain *chain,
                             ft_passage *passage) {
    assert(start <= end && end <= text.length);
    ft_view window;
    FT_TRY(read_window(call, text, start, end, &window));
    *passage = (ft_passage){.text = ft_view_slice(window, 0, 0)};
    assembly a = {call->model, call->options, call->workspace, passage, chain, 0, false, 0};
    if (!start) FT_TRY(start_text(&a));
    unsigned cuts = (start ? FT_CUT_BEFORE : 0) | (end < text.length ? FT_CUT_AFTER : 0);
    FT_TRY(add_around_tokens(&a, window, false, cuts, true));
    return find_words(&a);
}

static ft_status start_joining(ft_call *call, ft_passage *passage, assembly *a) {
    *passage = (ft_passage){.text.bytes = ft_buffer_reserve(&call->workspace->scratch.passage, 0)};
    *a = (assembly){call->model, call->options, call->workspace, passage, NULL, 0, false, 0};
    return passage->text.bytes ? FT_OK : FT_NO_MEMORY;
}

FT_INLINE ft_status join_text(ft_call *call, assembly *a, ft_text text) {
    ft_view window;
    FT_TRY(ft_check_text(text, call->options));
    FT_TRY(read_window(call, text, 0, text.length, &window));
    FT_TRY(start_text(a));
    return add_around_tokens(a, window, false, 0, false);
}

ft_status ft_prepare_rows(ft_call *call, const ft_row *rows, size_t count, ft_passage *passage) {
    assembly a;
    FT_TRY(start_joining(call, passage, &a));
    for (const ft_row *row = rows; row < rows + count; row++) {
        FT_TRY(join_text(call, &a, row->first));
        if (row->second.units) FT_TRY(join_text(call, &a, row->second));
    }
    return find_words(&a);
}

ft_status ft_prepare_words(ft_call *call, const ft_text *words, size_t count, ft_passage *passage) {
    assembly a;
    FT_TRY(start_joining(call, passage, &a));
    passage->is_pre_split = true;
    for (size_t i = 0; i < count; i++) FT_TRY(join_text(call, &a, words[i]));
    return find_words(&a);
}
