// Rows, each one text or a pair: truncation and overflow, by stock's rules.
#include "encode/call.h"

enum { LONGEST_JOINED = 16 << 10, JOINED_UNITS = 12 << 10, JOINED_ROWS = 1024 };

// The tokens of one text of a row.
typedef struct {
    const ft_sequence *sequence;
    size_t start; // in the sequence
    size_t count; // all of the text's tokens if `whole`, and otherwise more than the budget
    bool whole;
    size_t kept; // after truncation
} extent;

static size_t count_ids(const ft_template *template) {
    size_t count = 0;
    for (size_t i = 0; i < template->count; i++) count += template->items[i].kind == FT_TEMPLATE_ID;
    return count;
}

// The tokens that the texts may have together.
static ft_status find_budget(const ft_model *model, const ft_options *options, bool is_pair, size_t *budget) {
    *budget = SIZE_MAX;
    if (options->truncation == FT_KEEP_ALL) return FT_OK;
    // Stock checks the stride against the template for one text, whatever the call.
    if (options->stride && options->max_length - count_ids(&model->single) < options->stride)
        return FT_DECLINED;
    size_t specials = options->add_special_tokens ? count_ids(is_pair ? &model->pair : &model->single) : 0;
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
    size_t wanted = call->options->with_overflow ? SIZE_MAX : budget + (budget < SIZE_MAX);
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

// If truncation keeps nothing of a text, the whole text is its second slice.
static size_t count_slices(const ft_options *options, const extent *text) {
    if (text->kept == text->count) return 1;
    if (!text->kept) return 2;
    size_t step = text->kept - options->stride;
    return 1 + (text->count - text->kept + step - 1) / step;
}

FT_INLINE ft_slice slice_of(const ft_options *options, const extent *text, size_t index) {
    if (!text->kept) return (ft_slice){text->sequence, text->start, index ? text->count : 0, index};
    size_t passed = index * (text->kept - options->stride), count = FT_MIN(text->kept, text->count - passed);
    size_t start = options->truncate_left ? text->count - passed - count : passed;
    return (ft_slice){text->sequence, text->start + start, count, index};
}

// Which text the template has first, or -1 unless it has each once: stock's parts then multiply further.
static int leading_text(const ft_model *model, bool is_pair) {
    const ft_template *template = is_pair ? &model->pair : &model->single;
    int leading = -1, uses[2] = {0, 0};
    for (size_t i = 0; i < template->count; i++) {
        if (template->items[i].kind == FT_TEMPLATE_ID) continue;
        int text = template->items[i].kind == FT_TEMPLATE_SECOND;
        uses[text]++;
        if (leading < 0) leading = text;
    }
    return uses[0] == 1 && uses[1] == is_pair ? leading : -1;
}

// The parts after a row's first, in stock's order: each later slice of the leading text with every slice of
// the other, and then its first slice with each later one of the other.
FT_OUT_OF_LINE ft_status add_overflow(ft_call *call, bool is_pair, const extent texts[2], ft_tokens *out) {
    int leading = leading_text(call->model, is_pair);
    if (leading < 0) return FT_DECLINED;
    size_t leading_count = count_slices(call->options, texts + leading);
    size_t other_count = count_slices(call->options, texts + !leading);
    for (size_t turn = 1; turn <= leading_count; turn++) {
        size_t index = turn % leading_count;
        ft_slice slices[2];
        slices[leading] = slice_of(call->options, texts + leading, index);
        for (size_t other = index ? 0 : 1; other < other_count; other++) {
            slices[!leading] = slice_of(call->options, texts + !leading, other);
            FT_TRY(ft_add_part(call, is_pair, slices, out));
            FT_TRY(ft_poll_after(&call->poll, slices[0].count + slices[1].count));
        }
    }
    return FT_OK;
}

// Encodes the texts too, unless they are given.
static ft_status add_row(ft_call *call, const ft_row *row, extent *given, ft_tokens *out, int64_t *end) {
    const ft_options *options = call->options;
    bool is_pair = row->second.units;
    size_t budget;
    extent encoded[2], *texts = given ? given : encoded;
    FT_TRY(find_budget(call->model, options, is_pair, &budget));
    if (!given) FT_TRY(encode_texts(call, row, budget, texts));
    FT_TRY(share_budget(options->truncation, is_pair, budget, texts));
    ft_slice slices[2];
    for (int i = 0; i < 2; i++) {
        bool is_sliced = texts[i].kept && texts[i].kept < texts[i].count;
        if (is_sliced && options->stride >= texts[i].kept) return FT_DECLINED; // stock panics
        slices[i] = slice_of(options, texts + i, 0);
    }
    FT_TRY(ft_add_part(call, is_pair, slices, out));
    if (options->with_overflow) FT_TRY(add_overflow(call, is_pair, texts, out));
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
    if (ft_wants_reuse(options) || options->with_details) return 0;
    for (size_t units = 0; joined < FT_MIN(count, JOINED_ROWS) && units < JOINED_UNITS; joined++) {
        size_t length = rows[joined].first.length + rows[joined].second.length;
        if (rows[joined].first.encoding == FT_WORDS || rows[joined].second.encoding == FT_WORDS) break;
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
