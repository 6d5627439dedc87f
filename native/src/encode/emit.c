// Writes a passage's ids in order: its words' from the cache, and the insertions between them.
#include "cache/pool.h"
#include "encode/call.h"

typedef struct {
    ft_call *call;
    const ft_passage *passage;
    uint32_t *ids;
    ft_place *places; // NULL unless spans are wanted
    size_t count, insertions_done;
    ft_sequence *labelled;  // NULL unless details are wanted
    uint32_t next_position; // of the first insertion that is not done
} emitter;

// Records the word and the string of the token at `index`.
FT_INLINE ft_status label(ft_sequence *sequence, size_t index, ft_view text, bool exchanged) {
    enum { SHORT = 32 }; // both sides have the slack for a copy of this size
    ft_label *labels = sequence->labels.data;
    labels[index] = (ft_label){sequence->word_count - 1, sequence->text_size};
    if (text.length && text.length <= SHORT && !exchanged &&
        sequence->text_size + SHORT < sequence->texts.capacity) {
        memcpy((uint8_t *)sequence->texts.data + sequence->text_size, text.bytes, SHORT);
        sequence->text_size += text.length;
        return FT_OK;
    }
    return ft_append_text(&sequence->texts, &sequence->text_size, text, exchanged);
}

// Stock counts an added token as a word, unless the caller has said what the words are.
FT_OUT_OF_LINE ft_status label_insertion(emitter *out, const ft_insertion *insertion) {
    out->labelled->word_count += out->passage->is_pre_split ? insertion->starts_text : insertion->count;
    if (!insertion->count) return FT_OK;
    assert(insertion->count == 1); // details reuse no segments
    ft_view text = {out->passage->token_texts + insertion->text.start,
                    insertion->text.end - insertion->text.start, NULL};
    return label(out->labelled, out->count, text, false);
}

// Emits the insertions up to a position.
FT_INLINE ft_status emit_insertions(emitter *out, uint32_t position) {
    for (; out->insertions_done < out->passage->insertion_count; out->insertions_done++) {
        ft_insertion *insertion = out->passage->insertions + out->insertions_done;
        out->next_position = insertion->position;
        if (insertion->position > position) return FT_OK;
        insertion->emitted_at = out->count;
        if (out->labelled) FT_TRY(label_insertion(out, insertion));
        if (!insertion->count) continue;
        memcpy(out->ids + out->count, out->passage->inserted_ids + insertion->first,
               insertion->count * sizeof(uint32_t));
        if (out->places) out->places[out->count] = insertion->place;
        out->count += insertion->count;
    }
    out->next_position = UINT32_MAX;
    return FT_OK;
}

// How many bytes of UTF-8 a byte's character has in the byte-level alphabet.
static size_t size_in_alphabet(uint8_t byte) {
    return byte > ' ' && byte < 0x7F ? 1 : 2;
}

// Stock lays the tokens' strings end to end over the word as the alphabet writes it, though bytes were
// dropped in between. So each token after a dropped byte lies too far to the left.
static void shift_ranges(const ft_model *model, ft_view word, const uint32_t *ids, size_t count,
                         ft_span *ranges) {
    size_t byte = 0, byte_end = size_in_alphabet(word.bytes[0]), position = 0; // the last two in the alphabet
    for (size_t i = 0; i < count; i++) {
        if (byte_end <= position && byte + 1 < word.length) byte_end += size_in_alphabet(word.bytes[++byte]);
        ranges[i].start = byte;
        position += ft_string_at(&model->token_texts, ids[i]).length;
        while (byte_end < position && byte + 1 < word.length)
            byte_end += size_in_alphabet(word.bytes[++byte]);
        ranges[i].end = byte + 1;
    }
}

// Finds the bytes of the word that each of its tokens covers.
// The widths are lower bounds, so they are exact if they add up to the word. Otherwise the model is asked.
FT_OUT_OF_LINE ft_status find_ranges(ft_call *call, ft_view word, const uint32_t *ids, size_t count,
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
    if (call->model->drops_bytes && i == count) {
        shift_ranges(call->model, word, ids, count, ranges);
        return FT_OK;
    }
    ft_word asked = {word.bytes, word.length, 0, (uint32_t *)(ranges + word.length), ranges};
    return ft_encode_words(&call->model->words, &asked, 1, false, &scratch->lookup.model, &call->poll);
}

FT_INLINE ft_status label_word(emitter *out, ft_view word, const ft_span *ranges, size_t count) {
    const ft_model *model = out->call->model;
    const ft_passage *passage = out->passage;
    bool follows_seam =
        passage->stock_walls && !ft_bit(passage->stock_walls, word.bytes - passage->text.bytes);
    out->labelled->word_count += !passage->is_pre_split && !follows_seam;
    for (size_t i = 0; i < count; i++) {
        uint32_t id = out->ids[out->count + i];
        bool is_verbatim = id == model->verbatim_id;
        ft_view text = is_verbatim ? ft_view_slice(word, ranges[i].start, ranges[i].end)
                                   : ft_string_at(&model->token_texts, id);
        FT_TRY(label(out->labelled, out->count + i, text, is_verbatim && model->exchanged_in_words));
    }
    return FT_OK;
}

FT_INLINE ft_status emit_placed_word(emitter *out, ft_view word, const ft_word_value *value) {
    const uint32_t *ids = out->ids + out->count;
    size_t count = ft_put_ids(value, out->ids + out->count) - ids;
    const ft_model *model = out->call->model;
    const ft_span *ranges, *margins = model->margins;
    const ft_span whole = {0, word.length};
    if (count == 1 && model->widths[*ids] == word.length)
        ranges = &whole;
    else
        FT_TRY(find_ranges(out->call, word, ids, count, &ranges));
    if (out->labelled) FT_TRY(label_word(out, word, ranges, count));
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

// Placing reads tables by id, one token after the other. This starts all those reads at once. The ids go
// where they will be written anyway.
static void prefetch_tables(const emitter *out, const ft_word_batch *batch) {
    const ft_model *model = out->call->model;
    const ft_strings *texts = &model->token_texts;
    uint32_t *start = out->ids + out->count;
    const uint32_t *end = start + FT_DISPATCH(ft_put_all_ids)(batch->values, batch->count, start);
    for (const uint32_t *id = start; id < end; id++) {
        ft_prefetch(model->widths + *id);
        if (out->labelled && *id < texts->count) ft_prefetch(texts->bytes + texts->offsets[*id]);
    }
}

FT_OUT_OF_LINE ft_status emit_placed_batch(emitter *out, const ft_word_batch *batch) {
    prefetch_tables(out, batch);
    const ft_view text = out->passage->text;
    for (size_t i = 0; i < batch->count; i++) {
        if (out->next_position <= batch->starts[i]) FT_TRY(emit_insertions(out, batch->starts[i]));
        FT_TRY(
            emit_placed_word(out, ft_view_slice(text, batch->starts[i], batch->ends[i]), batch->values + i));
    }
    return FT_OK;
}

// The first word from `first` on that starts at `position` or later, or the batch's count. The steps double,
// since insertions may be a word or a thousand words apart.
static size_t first_word_from(const ft_word_batch *batch, size_t first, uint32_t position) {
    if (batch->starts[batch->count - 1] < position) return batch->count;
    size_t step = 8;
    while (first + step < batch->count && batch->starts[first + step] < position) step *= 2;
    for (step /= 2; step; step /= 2)
        first += batch->starts[FT_MIN(first + step, batch->count - 1)] < position ? step : 0;
    return first + 1;
}

static ft_status emit_batch(emitter *out, const ft_word_batch *batch) {
    if (out->places) return emit_placed_batch(out, batch);
    for (size_t first = 0, end; first < batch->count; first = end) {
        if (out->next_position <= batch->starts[first]) FT_TRY(emit_insertions(out, batch->starts[first]));
        end = first_word_from(batch, first, out->next_position);
        assert(first < end && end <= batch->count && batch->starts[end - 1] < out->next_position);
        out->count += FT_DISPATCH(ft_put_all_ids)(batch->values + first, end - first, out->ids + out->count);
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
    if (call->options->with_details) {
        out.labelled = sequence;
        if (!ft_buffer_reserve(&sequence->labels, (most + 1) * sizeof(ft_label))) return FT_NO_MEMORY;
    }

    ft_workspace *workspace = call->workspace;
    for (size_t first = 0; first < passage->word_count; first += FT_WORD_BATCH) {
        ft_word_cache *cache = ft_cache_of(workspace);
        if (!cache) return FT_NO_MEMORY;
        assert(!call->options->private || cache == &workspace->call_cache);
        if (cache == workspace->pooled_cache && ft_cache_may_need_room(cache)) ft_grow_cache(cache);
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
    FT_TRY(emit_insertions(&out, UINT32_MAX));
    if (out.labelled) FT_TRY(label(sequence, out.count, (ft_view){passage->text.bytes, 0, NULL}, false));
    assert(out.count <= most && out.insertions_done == passage->insertion_count);
    sequence->count = out.count;
    return FT_OK;
}
