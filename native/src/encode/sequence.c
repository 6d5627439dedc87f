// A text is encoded in windows that end at cuts. The compiler allows a cut only where it has proven that
// the two sides encode as they do together. Windows keep the scratch small and in cache, let truncation stop
// early, and are what threads share out.
#include "base/threads.h"
#include "base/utf8.h"
#include "encode/call.h"
#include "text/text.h"

enum {
    WINDOW_UNITS = 16 * FT_SCALE,
    REUSE_WINDOW_UNITS = 256 * FT_SCALE, // a segment is reused whole only if no window ends inside it
};

size_t ft_cut_after(const ft_model *model, ft_text text, size_t start, size_t size) {
    bool worth_it = ft_is_worth_cutting(model, text.length - start, size);
    return worth_it ? ft_next_cut(text, start + size, model->traits) : text.length;
}

static ft_status encode_window(ft_call *call, ft_text text, size_t start, size_t end, ft_sequence *out) {
    ft_passage passage;
    size_t new_count;
    FT_TRY(ft_prepare_passage(call, text, start, end, &passage, &new_count));
    FT_TRY(ft_emit_passage(call, &passage, out));
    for (const ft_new_segment *segment = call->workspace->scratch.new_segments.data; new_count--; segment++) {
        size_t first = passage.insertions[segment->insertion].emitted_at;
        size_t count = passage.insertions[segment->insertion + 1].emitted_at - first;
        ft_segments_store(&segment->key, (uint32_t *)out->ids.data + first, count);
    }
    return FT_OK;
}

// Encodes from *position towards `end`, until the sequence has `wanted` tokens.
static ft_status encode_forward(ft_call *call, ft_text text, size_t *position, size_t end, size_t wanted,
                                ft_sequence *out) {
    while (*position < end && out->count < wanted) {
        size_t size = call->options->reuse ? REUSE_WINDOW_UNITS : WINDOW_UNITS;
        if (wanted - out->count < size / FT_UNITS_PER_TOKEN)
            size = (wanted - out->count) * FT_UNITS_PER_TOKEN + 32;
        size_t cut = ft_cut_after(call->model, ft_text_slice(text, 0, end), *position, size);
        FT_TRY(encode_window(call, text, *position, cut, out));
        *position = cut;
    }
    return FT_OK;
}

static ft_status run_task(ft_call *call, const ft_task *task, const void *text, ft_tokens *spool) {
    ft_sequence out = {.count = spool->count, .ids = spool->ids};
    size_t position = task->start;
    ft_status status = encode_forward(call, *(const ft_text *)text, &position, task->end, SIZE_MAX, &out);
    spool->count = out.count, spool->ids = out.ids;
    return status;
}

static ft_status encode_to_end(ft_call *call, ft_text text, size_t start, ft_sequence *out) {
    const ft_options *options = call->options;
    if (text.length - start < 4 * FT_TASK_UNITS || !call->may_spread || !call->model->can_cut ||
        options->with_spans || options->reuse || ft_thread_count() == 1)
        return encode_forward(call, text, &start, text.length, SIZE_MAX, out);

    ft_task *tasks =
        ft_buffer_reserve(&call->workspace->scratch.tasks, (text.length / FT_TASK_UNITS + 1) * sizeof *tasks);
    if (!tasks) return FT_NO_MEMORY;
    size_t count = 0;
    for (; start < text.length; start = tasks[count++].end)
        tasks[count] =
            (ft_task){.start = start, .end = ft_cut_after(call->model, text, start, FT_TASK_UNITS)};
    ft_tokens tokens = {.ids = out->ids};
    ft_status status = ft_spread(call, tasks, count, run_task, &text, &(ft_options){0}, &tokens);
    out->count = tokens.count, out->ids = tokens.ids;
    return status;
}

// Tries ever longer tails, each four times the last, so that the wasted work is a third at most.
static ft_status encode_tail(ft_call *call, ft_text text, size_t wanted, ft_sequence *out, size_t *start) {
    for (size_t size = wanted * FT_UNITS_PER_TOKEN + 32;; size *= 4) {
        *start = size < text.length / 2 ? ft_next_cut(text, text.length - size, call->model->traits) : 0;
        out->count = 0;
        FT_TRY(encode_to_end(call, text, *start, out));
        if (!*start || out->count >= wanted) return FT_OK;
    }
}

ft_status ft_check_text(ft_text text, const ft_options *options) {
    if (text.length > FT_MAX_TEXT_BYTES) return FT_TOO_LONG;
    if (text.encoding == FT_UTF8 && options->with_spans) return FT_DECLINED;
    if (text.encoding == FT_UTF8 && !ft_utf8_valid(text.units, text.length)) return FT_BAD_TEXT;
    return FT_OK;
}

// Whether the part that truncation drops has no say in the rest.
static bool may_stop_early(const ft_model *model, const ft_options *options) {
    if (options->truncate_left && options->with_spans && ft_normalizer_may_lag(model->normalizer))
        return false;
    return model->can_cut && !model->may_decline;
}

ft_status ft_encode_sequence(ft_call *call, ft_text text, size_t wanted, ft_sequence *out, bool *whole) {
    FT_TRY(ft_check_text(text, call->options));
    size_t start = 0, end = 0;
    out->count = 0;
    *whole = true;
    if (wanted >= text.length / FT_UNITS_PER_TOKEN || !may_stop_early(call->model, call->options))
        return encode_to_end(call, text, 0, out);

    if (call->options->truncate_left) {
        FT_TRY(encode_tail(call, text, wanted, out, &end));
    } else {
        FT_TRY(encode_forward(call, text, &start, text.length, wanted, out));
        end = text.length;
    }
    // Stock refuses a lone surrogate also in the part that it cuts off.
    *whole = start == end;
    return FT_DISPATCH(ft_has_surrogate)(ft_text_slice(text, start, end)) ? FT_BAD_TEXT : FT_OK;
}
