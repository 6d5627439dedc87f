// The entry point. Small rows are shared out among threads in groups; a row too large to share out fairly is
// spread over the threads by itself.
#include <time.h>

#include "base/threads.h"
#include "encode/call.h"

typedef struct {
    const ft_row *rows;
    int64_t *ends;
} batch;

static size_t weight(const ft_row *row) {
    return ft_units_of(row->first) + ft_units_of(row->second) + FT_ROW_OVERHEAD;
}

static ft_status encode_rows(ft_call *call, const ft_task *task, const void *job, ft_tokens *out) {
    const batch *all = job;
    return ft_encode_rows(call, all->rows + task->start, task->end - task->start, out,
                          all->ends + task->start);
}

static ft_status spread_rows(ft_call *call, const batch *all, size_t start, size_t end, size_t total,
                             ft_tokens *out) {
    if (total < 2 * FT_TASK_UNITS || end - start < 2)
        return encode_rows(call, &(ft_task){.start = start, .end = end}, all, out);
    ft_task *tasks =
        ft_buffer_reserve(&call->workspace->scratch.tasks, (total / FT_TASK_UNITS + 1) * sizeof *tasks);
    if (!tasks) return FT_NO_MEMORY;
    size_t count = 0;
    for (size_t row = start; row < end; count++) {
        tasks[count].start = row;
        for (size_t size = 0; row < end && size < FT_TASK_UNITS; row++) size += weight(all->rows + row);
        tasks[count].end = row;
    }
    FT_TRY(ft_spread(call, tasks, count, encode_rows, all, call->options, out));
    for (const ft_task *task = tasks; task < tasks + count; task++)
        for (size_t row = task->start; row < task->end; row++)
            all->ends[row] += (int64_t)task->placed_at - (int64_t)task->made_at;
    return FT_OK;
}

static ft_status encode_batch(ft_call *call, const batch *all, size_t count, ft_tokens *out) {
    if (count < 2) return encode_rows(call, &(ft_task){.end = count}, all, out);
    size_t total = 0;
    for (size_t row = 0; row < count; row++) total += weight(all->rows + row);
    // A guess that spares most batches the copies of growing. Pages that stay unused cost nothing.
    if (call->options->truncation == FT_KEEP_ALL) FT_TRY(ft_reserve_tokens(out, total / 3, call->options));
    // Threads hand back only the arrays that have one row for each of the caller's.
    if (ft_thread_count() == 1 || call->options->with_overflow)
        return encode_rows(call, &(ft_task){.end = count}, all, out);
    size_t too_large = FT_MAX(total / ft_thread_count() / 2, 8 * FT_TASK_UNITS);
    for (size_t start = 0, end; start < count; start = end) {
        size_t size = weight(all->rows + start);
        bool stands_alone = size >= too_large;
        for (end = start + 1; !stands_alone && end < count && weight(all->rows + end) < too_large; end++)
            size += weight(all->rows + end);
        FT_TRY(spread_rows(call, all, start, end, size, out));
    }
    return FT_OK;
}

// About how much of the rows will be read, since truncation may stop early.
static size_t expected_units(const ft_row *rows, size_t count, const ft_options *options) {
    size_t most = SIZE_MAX, total = 0;
    if (options->truncation != FT_KEEP_ALL && !options->with_overflow)
        most = FT_MIN(options->max_length, FT_MAX_TEXT_BYTES) * FT_UNITS_PER_TOKEN;
    for (size_t row = 0; row < count; row++)
        total += FT_MIN(ft_units_of(rows[row].first), most) + FT_MIN(ft_units_of(rows[row].second), most);
    return total;
}

// Reading the exact clock would cost a short call 3%. The coarse one gives it no time, or now and then a
// whole tick, which comes to the same total.
static uint64_t now(size_t units) {
    enum { SHORT_CALL = 1024 };
    struct timespec time;
    clock_gettime(units < SHORT_CALL ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

ft_status ft_encode(const ft_model *model, const ft_row *rows, size_t row_count, const ft_options *options,
                    ft_tokens *tokens, int64_t *ends) {
    if (options->with_details && !(options->with_overflow && options->with_spans)) return FT_DECLINED;
    size_t units = expected_units(rows, row_count, options);
    ft_call call = {.model = model,
                    .options = options,
                    .workspace = ft_borrow_workspace(model->serial, options, units),
                    .poll = {options->interrupted, options->context, 0},
                    .may_spread = true};
    if (!call.workspace) return FT_NO_MEMORY;
    uint64_t started = now(units);
    tokens->count = 0;
    tokens->part_count = 0;
    tokens->text_size = 0;
    ft_status status = encode_batch(&call, &(batch){rows, ends}, row_count, tokens);
    call.workspace->statistics.calls = 1;
    call.workspace->statistics.nanoseconds = now(units) - started;
    ft_return_workspace(call.workspace);
    return status;
}
