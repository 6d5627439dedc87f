// Writes a passage's ids in order: its words' from the cache, and the insertions between them.
#include "encode/call.h"

typedef struct {
    ft_call *call;
    const ft_passage *passage;
    uint32_t *ids;
    ft_place *places; // NULL unless spans are wanted
    size_t count, insertions_done;
} emitter;

// Emits the insertions up to a position, and returns the position of the next.
static uint32_t emit_insertions(emitter *out, uint32_t position) {
    for (; out->insertions_done < out->passage->insertion_count; out->insertions_done++) {
        ft_insertion *insertion = out->passage->insertions + out->insertions_done;
        if (insertion->position > position) return insertion->position;
        insertion->emitted_at = out->count;
        if (!insertion->count) continue;
        memcpy(out->ids + out->count, out->passage->inserted_ids + insertion->first,
               insertion->count * sizeof(uint32_t));
        if (out->places) out->places[out->count] = insertion->place;
        out->count += insertion->count;
    }
    return UINT32_MAX;
}

// Finds the bytes of the word that each of its tokens covers.
// The widths are lower bounds, so they are exact if they add up to the word. Otherwise the model is asked.
static ft_status find_ranges(ft_call *call, ft_view word, const uint32_t *ids, size_t count,
                             const ft_span **result) {
    ft_scratch *scratch = &call->workspace->scratch;
    ft_span *ranges =
        ft_buffer_reserve(&scratch->word_tokens, word.length * (sizeof(ft_span) + sizeof(uint32_t)));
    if (!ranges) return FT_NO_MEMORY;
    *result = ranges;
    const uint32_t *widths = call->model->widths;
    size_t covered = 0, i = 0;
    for (; i < count && widths[ids[i]]; i++) {
        ranges[i] = (ft_span){covered, covered + widths[ids[i]]};
        covered = ranges[i].end;
    }
    if (i == count && covered == word.length) return FT_OK;
    ft_word asked = {word.bytes, word.length, 0, (uint32_t *)(ranges + word.length), ranges};
    return ft_encode_words(&call->model->words, &asked, 1, &scratch->lookup.model, &call->poll);
}

static ft_status emit_placed_word(emitter *out, ft_view word, const ft_word_value *value) {
    const uint32_t *ids = out->ids + out->count;
    size_t count = ft_put_ids(value, out->ids + out->count) - ids;
    const ft_model *model = out->call->model;
    const ft_span *ranges, *margins = model->margins;
    FT_TRY(find_ranges(out->call, word, ids, count, &ranges));
    for (size_t i = 0; i < count; i++) {
        ft_span range = ranges[i];
        assert(range.start < word.length && range.end && range.end <= word.length);
        ft_place *place = out->places + out->count++;
        if (margins && ids[i] == model->verbatim_id) {
            *place = ft_place_of(ft_view_slice(word, range.start, range.end), model->traits);
        } else {
            place->span = (ft_span){word.origins[range.start].start, word.origins[range.end - 1].end};
            place->margins = margins ? margins[ids[i]] : (ft_span){0, 0};
        }
    }
    return FT_OK;
}

static ft_status emit_batch(emitter *out, const ft_word_batch *batch) {
    const uint32_t *starts = batch->starts;
    const ft_word_value *values = batch->values;
    for (size_t i = 0, count = batch->count; i < count;) {
        uint32_t limit = emit_insertions(out, starts[i]);
        if (out->places) {
            FT_TRY(emit_placed_word(out, ft_view_slice(out->passage->text, starts[i], batch->ends[i]),
                                    values + i));
            i++;
            continue;
        }
        uint32_t *end = out->ids + out->count;
        if (starts[count - 1] < limit)
            while (i < count) end = ft_put_ids(values + i++, end);
        else
            while (starts[i] < limit) end = ft_put_ids(values + i++, end);
        out->count = end - out->ids;
    }
    return FT_OK;
}

ft_status ft_emit_passage(ft_call *call, const ft_passage *passage, ft_sequence *sequence) {
    size_t most = sequence->count + passage->text.length; // a token covers a byte at least
    if (passage->insertion_count) {
        const ft_insertion *last = passage->insertions + passage->insertion_count - 1;
        most += last->first + last->count;
    }
    emitter out = {.call = call, .passage = passage, .count = sequence->count};
    out.ids = ft_buffer_reserve(&sequence->ids, most * sizeof(uint32_t));
    if (!out.ids) return FT_NO_MEMORY;
    if (call->options->with_spans) {
        out.places = ft_buffer_reserve(&sequence->places, most * sizeof(ft_place));
        if (!out.places) return FT_NO_MEMORY;
    }

    ft_workspace *workspace = call->workspace;
    for (size_t first = 0; first < passage->word_count; first += FT_WORD_BATCH) {
        ft_word_cache *cache = ft_cache_of(workspace);
        if (!cache) return FT_NO_MEMORY;
        assert(!call->options->private || cache == &workspace->call_cache);
        ft_word_batch batch = {.text = passage->text.bytes,
                               .starts = passage->starts + first,
                               .ends = passage->ends + first,
                               .count = FT_MIN(passage->word_count - first, FT_WORD_BATCH),
                               .read_only = call->options->salt && cache == workspace->pooled_cache,
                               .poll = &call->poll};
        FT_TRY(FT_DISPATCH(ft_look_up_words)(cache, &call->model->words, &batch, &workspace->scratch.lookup));
        FT_TRY(emit_batch(&out, &batch));
        workspace->statistics.words += batch.count;
        workspace->statistics.word_misses += batch.misses;
        FT_TRY(ft_poll_after(&call->poll, batch.ends[batch.count - 1] - batch.starts[0]));
    }
    emit_insertions(&out, UINT32_MAX);
    assert(out.count <= most && out.insertions_done == passage->insertion_count);
    sequence->count = out.count;
    return FT_OK;
}
