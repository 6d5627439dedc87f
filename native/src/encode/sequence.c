// A text is encoded in windows that end at cuts. The compiler allows a cut only where it has proven that
// the two sides encode as they do together. Windows keep the scratch small and in cache, let truncation stop
// early, and are what threads share out.
#include "base/threads.h"
#include "encode/call.h"
#include "text/text.h"

enum {
    WINDOW_UNITS = 16 * FT_SCALE,
    REUSE_WINDOW_UNITS = 256 * FT_SCALE, // a segment is reused whole only if no window ends inside it
};

size_t ft_cut_after(const ft_model *model, ft_text text, size_t start, size_t size) {
    bool worth_it = model->can_cut && text.length - start > size + size / 4;
    return worth_it ? ft_next_cut(text, start + size, model->traits) : text.length;
}

// Cuts as soon as the text passes the size. Waiting until the rest is worth a window would later cut a
// growing chat inside an old turn, and all turns after that one would miss.
static size_t cut_for_reuse(const ft_model *model, ft_text text, size_t start, size_t size) {
    return model->can_cut ? ft_next_cut(text, start + size, model->traits) : text.length;
}

static ft_status encode_window(ft_call *call, ft_text text, size_t start, size_t end, ft_chain *chain,
                               ft_sequence *out) {
    ft_passage passage;
    FT_TRY(ft_prepare_passage(call, text, start, end, chain, &passage));
    FT_TRY(ft_emit_passage(call, &passage, out));
    if (chain) ft_chain_locate(chain, &passage);
    return FT_OK;
}

// Encodes from *position towards `end`, until the sequence has `wanted` tokens.
static ft_status encode_forward(ft_call *call, ft_text text, size_t *position, size_t end, size_t wanted,
                                ft_chain *chain, ft_sequence *out) {
    ft_text head = ft_text_slice(text, 0, end);
    while (*position < end && out->count < wanted) {
        size_t size = chain ? REUSE_WINDOW_UNITS : WINDOW_UNITS;
        if (wanted - out->count < size / FT_UNITS_PER_TOKEN)
            size = (wanted - out->count) * FT_UNITS_PER_TOKEN + 32;
        size_t cut = chain ? cut_for_reuse(call->model, head, *position, size)
                           : ft_cut_after(call->model, head, *position, size);
        assert(*position < cut && cut <= end);
        FT_TRY(encode_window(call, text, *position, cut, chain, out));
        *position = cut;
    }
    return FT_OK;
}

static ft_status run_task(ft_call *call, const ft_task *task, const void *text, ft_tokens *spool) {
    ft_sequence out = {.count = spool->count, .ids = spool->ids};
    size_t position = task->start;
    ft_status status =
        encode_forward(call, *(const ft_text *)text, &position, task->end, SIZE_MAX, NULL, &out);
    spool->count = out.count;
    spool->ids = out.ids;
    return status;
}

static ft_status encode_to_end(ft_call *call, ft_text text, size_t start, ft_chain *chain, ft_sequence *out) {
    assert(!out->count && !(chain && start));
    if (text.length - start < 4 * FT_TASK_UNITS || !call->may_spread || !call->model->can_cut ||
        call->options->with_spans || chain || ft_thread_count() == 1)
        return encode_forward(call, text, &start, text.length, SIZE_MAX, chain, out);

    ft_task *tasks =
        ft_buffer_reserve(&call->workspace->scratch.tasks, (text.length / FT_TASK_UNITS + 1) * sizeof *tasks);
    if (!tasks) return FT_NO_MEMORY;
    size_t count = 0;
    while (start < text.length) {
        size_t end = ft_cut_after(call->model, text, start, FT_TASK_UNITS);
        tasks[count++] = (ft_task){.start = start, .end = end};
        start = end;
    }
    ft_tokens tokens = {.ids = out->ids};
    ft_status status = ft_spread(call, tasks, count, run_task, &text, &(ft_options){0}, &tokens);
    out->count = tokens.count;
    out->ids = tokens.ids;
    return status;
}

// Tries ever longer tails, each four times the last, so that the wasted work is a third at most.
// Only a tail that is the whole text can follow the chain.
static ft_status encode_tail(ft_call *call, ft_text text, size_t wanted, ft_chain *chain, ft_sequence *out,
                             size_t *start) {
    for (size_t size = wanted * FT_UNITS_PER_TOKEN + 32;; size *= 4) {
        *start = size < text.length / 2 ? ft_next_cut(text, text.length - size, call->model->traits) : 0;
        out->count = 0;
        FT_TRY(encode_to_end(call, text, *start, *start ? NULL : chain, out));
        if (!*start || out->count >= wanted) return FT_OK;
    }
}

// Whether the part that truncation drops has no say in the rest.
static bool may_stop_early(const ft_model *model, const ft_options *options) {
    if (options->truncate_left && options->with_spans && ft_normalizer_may_lag(model->normalizer))
        return false;
    return model->can_cut && !model->may_decline;
}

static ft_status encode_wanted(ft_call *call, ft_text text, size_t wanted, ft_chain *chain, ft_sequence *out,
                               bool *whole) {
    if (wanted >= text.length / FT_UNITS_PER_TOKEN || !may_stop_early(call->model, call->options))
        return encode_to_end(call, text, 0, chain, out);

    size_t unread_start = 0, unread_end = text.length;
    if (call->options->truncate_left)
        FT_TRY(encode_tail(call, text, wanted, chain, out, &unread_end));
    else
        FT_TRY(encode_forward(call, text, &unread_start, text.length, wanted, chain, out));
    *whole = unread_start == unread_end;
    // Stock refuses bad text also in the part that it cuts off.
    return ft_is_unicode(ft_text_slice(text, unread_start, unread_end)) ? FT_OK : FT_BAD_TEXT;
}

// How many of the text's first tokens the model will see at the start of its prompt. What truncation drops or
// moves never reaches vLLM's prefix cache, so it is not stored either.
static size_t kept_prefix(const ft_options *options, size_t count, size_t wanted) {
    if (count < wanted) return count;
    return options->truncate_left ? 0 : wanted - 1;
}

// Many words share a passage, as short rows do.
static ft_status encode_words(ft_call *call, ft_text text, ft_sequence *out) {
    const ft_text *words = text.units;
    if (text.length > FT_MAX_TEXT_BYTES) return FT_TOO_LONG;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        for (size_t units = 0; end < text.length && units < WINDOW_UNITS; end++)
            units += words[end].length + 1;
        ft_passage passage;
        FT_TRY(ft_prepare_words(call, words + start, end - start, &passage));
        FT_TRY(ft_emit_passage(call, &passage, out));
    }
    return FT_OK;
}

ft_status ft_encode_sequence(ft_call *call, ft_text text, size_t wanted, bool reuse, ft_sequence *out,
                             bool *whole) {
    out->count = 0;
    out->text_size = 0;
    out->word_count = 0;
    *whole = true;
    if (text.encoding == FT_WORDS) return encode_words(call, text, out);
    FT_TRY(ft_check_text(text, call->options));
    // One window, since a cut may lie at a seam, inside what stock counts as one word.
    if (call->options->with_details) return encode_window(call, text, 0, text.length, NULL, out);
    ft_chain chain;
    if (reuse) ft_chain_start(&chain, &call->workspace->scratch.chain, call->model->serial, call->options);
    FT_TRY(encode_wanted(call, text, wanted, reuse ? &chain : NULL, out, whole));
    assert(*whole || out->count >= wanted);
    if (reuse) ft_chain_store(&chain, out->ids.data, kept_prefix(call->options, out->count, wanted));
    return FT_OK;
}
