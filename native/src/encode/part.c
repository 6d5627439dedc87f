// Writes one part of a row: the template's tokens, with a slice of each text in its place.
#include "base/threads.h"
#include "encode/call.h"

static void trim_spans(const ft_model *model, const ft_place *places, size_t count, ft_span *spans) {
    for (size_t i = 0; i < count; i++) {
        ft_span span = places[i].span, margins = model->margins ? places[i].margins : (ft_span){0, 0};
        if (model->keeps_prefix_margin && margins.start == 1 && (!i || !span.start)) margins.start = 0;
        if (margins.start) span.start = FT_MIN(span.start + margins.start, span.end);
        if (margins.end && span.end >= margins.end) span.end = FT_MAX(span.end - margins.end, span.start);
        spans[i] = span;
    }
}

// Tokens that stand in a row: a slice, or one token of the template.
typedef struct {
    size_t count;
    const uint32_t *ids;
    const ft_place *places; // with spans
    const ft_label *labels; // with details
    const uint8_t *texts;   // to which the labels point
    uint8_t type_id;
    bool is_special;
} run;

// The run's ids and spans are in place, and not yet counted.
static ft_status append_details(const run *tokens, ft_tokens *out) {
    ft_token *details = ft_buffer_reserve(&out->details, (out->count + tokens->count) * sizeof *details);
    if (!details) return FT_NO_MEMORY;
    const ft_label *labels = tokens->labels;
    const ft_span *spans = out->spans.data;
    for (size_t i = 0, at = out->count; i < tokens->count; i++, at++)
        details[at] = (ft_token){tokens->ids[i], labels[i].word, spans[at],
                                 labels[i + 1].text_start - labels[i].text_start, tokens->type_id};
    size_t start = labels[0].text_start, end = labels[tokens->count].text_start;
    return ft_append_text(&out->texts, &out->text_size, (ft_view){tokens->texts + start, end - start, NULL},
                          false);
}

FT_INLINE ft_status append(const ft_call *call, const run *tokens, ft_tokens *out) {
    const ft_options *options = call->options;
    size_t count = tokens->count;
    FT_TRY(ft_reserve_tokens(out, count, options));
    memcpy((uint32_t *)out->ids.data + out->count, tokens->ids, count * sizeof(uint32_t));
    if (options->with_layout) {
        memset((uint8_t *)out->type_ids.data + out->count, tokens->type_id, count);
        memset((uint8_t *)out->special_mask.data + out->count, tokens->is_special, count);
    }
    if (options->with_spans)
        trim_spans(call->model, tokens->places, count, (ft_span *)out->spans.data + out->count);
    if (options->with_details) FT_TRY(append_details(tokens, out));
    out->count += count;
    call->workspace->statistics.tokens += count;
    return FT_OK;
}

static ft_status append_special(const ft_call *call, const ft_template *template, size_t index,
                                ft_tokens *out) {
    static const ft_place nowhere;
    const ft_template_item *item = template->items + index;
    ft_view text = ft_string_at(&template->texts, index);
    ft_label labels[] = {{UINT32_MAX, 0}, {UINT32_MAX, text.length}};
    return append(call, &(run){1, &item->id, &nowhere, labels, text.bytes, item->type_id, true}, out);
}

static ft_status append_slice(const ft_call *call, const ft_slice *slice, uint8_t type_id, ft_tokens *out) {
    const ft_sequence *sequence = slice->sequence;
    run tokens = {
        .count = slice->count, .ids = (uint32_t *)sequence->ids.data + slice->start, .type_id = type_id};
    if (call->options->with_spans) tokens.places = (ft_place *)sequence->places.data + slice->start;
    if (call->options->with_details) {
        tokens.labels = (ft_label *)sequence->labels.data + slice->start;
        tokens.texts = sequence->texts.data;
    }
    return append(call, &tokens, out);
}

// Most calls want nothing else, and for a short text the rest would cost a tenth more.
static ft_status add_ids(const ft_call *call, const ft_template *template, const ft_slice slices[2],
                         ft_tokens *out) {
    size_t count = out->count;
    for (const ft_template_item *item = template->items; item < template->items + template->count; item++) {
        const ft_slice *slice = slices + (item->kind == FT_TEMPLATE_SECOND);
        size_t added = item->kind == FT_TEMPLATE_ID ? call->options->add_special_tokens : slice->count;
        uint32_t *ids = ft_buffer_reserve(&out->ids, (count + added) * sizeof *ids);
        if (!ids) return FT_NO_MEMORY;
        if (item->kind == FT_TEMPLATE_ID)
            ids[count] = item->id; // into the slack, if it is not wanted
        else if (added >= FT_LEAST_SPREAD_IDS && call->may_spread)
            ft_copy_shared(ids + count, (uint32_t *)slice->sequence->ids.data + slice->start,
                           added * sizeof *ids);
        else if (added)
            memcpy(ids + count, (uint32_t *)slice->sequence->ids.data + slice->start, added * sizeof *ids);
        count += added;
    }
    call->workspace->statistics.tokens += count - out->count;
    out->count = count;
    return FT_OK;
}

FT_OUT_OF_LINE ft_status add_all(const ft_call *call, bool is_pair, const ft_slice slices[2],
                                 ft_tokens *out) {
    const ft_model *model = call->model;
    const ft_options *options = call->options;
    const ft_template *template = is_pair ? &model->pair : &model->single;
    size_t start = out->count, text_start = out->text_size;
    ft_part part = {.slices = {slices[0].index, slices[1].index}};
    for (size_t i = 0; i < template->count; i++) {
        const ft_template_item *item = template->items + i;
        if (item->kind == FT_TEMPLATE_ID) {
            if (options->add_special_tokens) FT_TRY(append_special(call, template, i, out));
            continue;
        }
        int text = item->kind == FT_TEMPLATE_SECOND;
        const ft_slice *slice = slices + text;
        bool takes_type = !slice->index || (model->types_every_slice && options->add_special_tokens);
        part.has_range[text] = !model->lacks_post_processor || (is_pair && !slice->index);
        part.ranges[text] = (ft_span){out->count - start, out->count - start + slice->count};
        if (slice->count) FT_TRY(append_slice(call, slice, takes_type ? item->type_id : text, out));
    }
    if (!options->with_overflow) return FT_OK;

    if (out->count - start > UINT32_MAX || out->text_size - text_start > UINT32_MAX) return FT_TOO_LONG;
    part.count = out->count - start;
    part.text_size = out->text_size - text_start;
    ft_part *parts = ft_buffer_reserve(&out->parts, (out->part_count + 1) * sizeof *parts);
    if (!parts) return FT_NO_MEMORY;
    parts[out->part_count++] = part;
    return FT_OK;
}

ft_status ft_add_part(const ft_call *call, bool is_pair, const ft_slice slices[2], ft_tokens *out) {
    const ft_options *options = call->options;
    if (options->with_layout || options->with_spans || options->with_overflow)
        return add_all(call, is_pair, slices, out);
    return add_ids(call, is_pair ? &call->model->pair : &call->model->single, slices, out);
}
