// Rows, each one text or a pair: truncation and the template, by stock's rules.
#include "encode/call.h"

enum { LONGEST_JOINED = 4 << 10, JOINED_UNITS = 16 << 10, JOINED_ROWS = 1024 };

// The tokens of one text of a row.
typedef struct {
    const ft_sequence *sequence;
    size_t start; // in the sequence
    size_t count; // all of the text's tokens if `whole`, and otherwise more than the budget
    bool whole;
    size_t kept; // after truncation
} extent;

// The tokens that the texts may have together.
static ft_status find_budget(const ft_options *options, const ft_template *template, size_t *budget) {
    *budget = SIZE_MAX;
    if (options->truncation == FT_KEEP_ALL) return FT_OK;
    size_t specials = 0;
    for (size_t i = 0; options->add_special_tokens && i < template->count; i++)
        specials += template->items[i].kind == FT_TEMPLATE_ID;
    if (options->max_length < specials) return FT_DECLINED; // stock's subtraction wraps
    *budget = options->max_length - specials;
    return FT_OK;
}

static ft_status share_budget(ft_truncation truncation, bool is_pair, size_t budget, extent texts[2]) {
    for (int i = 0; i < 2; i++) texts[i].kept = budget ? texts[i].count : 0;
    if (!budget || texts[0].count + texts[1].count <= budget) return FT_OK;
    if (truncation == FT_LONGEST_FIRST) {
        bool second_is_shorter = texts[0].count > texts[1].count;
        extent *shorter = texts + second_is_shorter, *longer = texts + !second_is_shorter;
        shorter->kept = FT_MIN(shorter->count, budget / 2);
        longer->kept = budget - shorter->kept;
        return FT_OK;
    }
    bool second = truncation == FT_ONLY_SECOND;
    if ((second && !is_pair) || texts[!second].count >= budget) return FT_DECLINED;
    texts[second].kept = budget - texts[!second].count;
    return FT_OK;
}

// The longer text gets the odd token of a budget, so the shorter must be known to be the shorter.
static bool needs_more(const ft_options *options, size_t budget, const extent texts[2]) {
    return options->truncation == FT_LONGEST_FIRST && budget % 2 &&
           !texts[texts[0].count > texts[1].count].whole;
}

static ft_status encode_texts(ft_call *call, const ft_row *row, size_t budget, extent texts[2]) {
    size_t wanted = budget + (budget < SIZE_MAX);
    // In a pair, what comes before a text depends on the template and on the other text's truncation.
    bool reuse = ft_wants_reuse(call->options) && !row->second.units;
    texts[0] = (extent){0};
    texts[1] = (extent){.whole = !row->second.units};
    do {
        for (int i = 0; i < 2; i++) {
            if (texts[i].whole || texts[i].count >= wanted) continue;
            ft_sequence *sequence = call->workspace->sequences + i;
            FT_TRY(ft_encode_sequence(call, i ? row->second : row->first, wanted, reuse, sequence,
                                      &texts[i].whole));
            texts[i].sequence = sequence;
            texts[i].count = sequence->count;
        }
        wanted *= 4;
    } while (needs_more(call->options, budget, texts));
    return FT_OK;
}

static void trim_spans(const ft_model *model, const ft_place *places, size_t count, ft_span *spans) {
    for (size_t i = 0; i < count; i++) {
        ft_span span = places[i].span, margins = model->margins ? places[i].margins : (ft_span){0, 0};
        if (model->keeps_prefix_margin && margins.start == 1 && (!i || !span.start)) margins.start = 0;
        if (margins.start) span.start = FT_MIN(span.start + margins.start, span.end);
        if (margins.end && span.end >= margins.end) span.end = FT_MAX(span.end - margins.end, span.start);
        spans[i] = span;
    }
}

static ft_status append(const ft_call *call, const ft_template_item *item, const extent texts[2],
                        ft_tokens *out) {
    static const ft_place nowhere;
    const ft_options *options = call->options;
    const uint32_t *ids = &item->id;
    const ft_place *places = &nowhere;
    size_t count = options->add_special_tokens;
    if (item->kind != FT_TEMPLATE_ID) {
        int text = item->kind == FT_TEMPLATE_SECOND;
        count = texts[text].kept;
        assert(count <= texts[text].count);
        if (!count) return FT_OK;
        size_t first = texts[text].start + (options->truncate_left ? texts[text].count - count : 0);
        ids = (uint32_t *)texts[text].sequence->ids.data + first;
        if (options->with_spans) places = (ft_place *)texts[text].sequence->places.data + first;
    }
    FT_TRY(ft_reserve_tokens(out, count, options));
    memcpy((uint32_t *)out->ids.data + out->count, ids, count * sizeof *ids);
    if (options->with_layout) {
        memset((uint8_t *)out->type_ids.data + out->count, item->type_id, count);
        memset((uint8_t *)out->special_mask.data + out->count, item->kind == FT_TEMPLATE_ID, count);
    }
    if (options->with_spans) trim_spans(call->model, places, count, (ft_span *)out->spans.data + out->count);
    out->count += count;
    call->workspace->statistics.tokens += count;
    return FT_OK;
}

// Encodes the texts too, unless they are given.
static ft_status add_row(ft_call *call, const ft_row *row, extent *given, ft_tokens *out, int64_t *end) {
    const ft_template *template = row->second.units ? &call->model->pair : &call->model->single;
    size_t budget;
    extent encoded[2], *texts = given ? given : encoded;
    FT_TRY(find_budget(call->options, template, &budget));
    if (!given) FT_TRY(encode_texts(call, row, budget, texts));
    FT_TRY(share_budget(call->options->truncation, row->second.units, budget, texts));
    for (size_t i = 0; i < template->count; i++) FT_TRY(append(call, template->items + i, texts, out));
    *end = out->count;
    return FT_OK;
}

// A short text has too few new words for their reads to overlap, so short rows share one passage.
static ft_status add_joined_rows(ft_call *call, const ft_row *rows, size_t count, ft_tokens *out,
                                 int64_t *ends) {
    ft_sequence *sequence = call->workspace->sequences;
    ft_passage passage;
    sequence->count = 0;
    FT_TRY(ft_prepare_rows(call, rows, count, &passage));
    FT_TRY(ft_emit_passage(call, &passage, sequence));
    const ft_insertion *next = passage.insertions, *last = next + passage.insertion_count;
    for (size_t row = 0; row < count; row++) {
        extent texts[2] = {{0}};
        for (int i = 0; i <= (rows[row].second.units != NULL); i++) {
            assert(next < last && next->starts_text);
            size_t start = next->emitted_at;
            do next++;
            while (next < last && !next->starts_text);
            texts[i] = (extent){sequence, start, (next < last ? next->emitted_at : sequence->count) - start,
                                true, 0};
        }
        FT_TRY(add_row(call, rows + row, texts, out, ends + row));
    }
    return FT_OK;
}

// How many of the first rows are short, and would not gain from stopping early.
static size_t count_joinable(const ft_options *options, const ft_row *rows, size_t count) {
    size_t joined = 0;
    for (size_t units = 0;
         !ft_wants_reuse(options) && joined < FT_MIN(count, JOINED_ROWS) && units < JOINED_UNITS; joined++) {
        size_t length = rows[joined].first.length + rows[joined].second.length;
        if (length > LONGEST_JOINED ||
            (options->truncation != FT_KEEP_ALL && length / FT_UNITS_PER_TOKEN / 2 > options->max_length))
            break;
        units += length;
    }
    return joined;
}

ft_status ft_encode_rows(ft_call *call, const ft_row *rows, size_t count, ft_tokens *out, int64_t *ends) {
    for (size_t row = 0, taken; row < count; row += taken) {
        taken = count - row > 1 ? count_joinable(call->options, rows + row, count - row) : 1;
        taken = FT_MAX(taken, 1);
        FT_TRY(taken > 1 ? add_joined_rows(call, rows + row, taken, out, ends + row)
                         : add_row(call, rows + row, NULL, out, ends + row));
    }
    return FT_OK;
}
