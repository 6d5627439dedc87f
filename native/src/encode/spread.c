// Threads claim tasks in order and write to their own spools (token arrays in their workspaces), which are
// then copied into place.
#include <pthread.h>

#include "base/threads.h"
#include "encode/call.h"

enum { TASKS_COPIED_AT_ONCE = 4 };

typedef struct {
    ft_call *caller;
    pthread_t calling_thread;
    ft_task *tasks;
    size_t count;
    ft_task_function *run;
    const void *job;
    const ft_options *layout;
    ft_tokens *out;
    size_t helper_units; // about how much text each helper will read
    atomic_size_t claimed;
    _Atomic ft_status status;
    ft_workspace *_Atomic borrowed; // a list, held until the spools are copied
} shared_job;

static bool has_failed(void *context) {
    return ((shared_job *)context)->status != FT_OK;
}

static void run_tasks(void *context) {
    shared_job *shared = context;
    ft_call own = {
        .model = shared->caller->model, .options = shared->caller->options, .poll = {has_failed, shared, 0}};
    ft_call *call = shared->caller;
    if (!pthread_equal(pthread_self(), shared->calling_thread)) {
        if (shared->claimed >= shared->count) return;
        own.workspace = ft_borrow_workspace(own.model->serial, own.options, shared->helper_units);
        if (!own.workspace) return;
        own.workspace->next = atomic_exchange(&shared->borrowed, own.workspace);
        call = &own;
    }
    ft_tokens *spool = &call->workspace->spool;
    spool->count = 0;
    while (shared->status == FT_OK) {
        size_t i = shared->claimed++;
        if (i >= shared->count) break;
        ft_task *task = shared->tasks + i;
        task->made = spool;
        task->made_at = spool->count;
        ft_status status = shared->run(call, task, shared->job, spool), none = FT_OK;
        task->count = spool->count - task->made_at;
        // The caller's interruption outranks a helper's failure, since its exception is set already.
        if (status == FT_INTERRUPTED && call != &own) shared->status = status;
        if (status != FT_OK) atomic_compare_exchange_strong(&shared->status, &none, status);
    }
}

static void copy_array(ft_buffer *to, const ft_buffer *from, const ft_task *task, size_t size) {
    if (task->count)
        memcpy((uint8_t *)to->data + task->placed_at * size, (uint8_t *)from->data + task->made_at * size,
               task->count * size);
}

static void copy_spools(void *context, size_t start, size_t end) {
    shared_job *shared = context;
    for (const ft_task *task = shared->tasks + start; task < shared->tasks + end; task++) {
        copy_array(&shared->out->ids, &task->made->ids, task, sizeof(uint32_t));
        if (shared->layout->with_layout) copy_array(&shared->out->type_ids, &task->made->type_ids, task, 1);
        if (shared->layout->with_layout)
            copy_array(&shared->out->special_mask, &task->made->special_mask, task, 1);
        if (shared->layout->with_spans)
            copy_array(&shared->out->spans, &task->made->spans, task, sizeof(ft_span));
    }
}

static ft_status gather(shared_job *shared) {
    size_t added = 0;
    for (ft_task *task = shared->tasks; task < shared->tasks + shared->count; task++) {
        task->placed_at = shared->out->count + added;
        added += task->count;
    }
    FT_TRY(ft_reserve_tokens(shared->out, added, shared->layout));
    ft_run_ranges(copy_spools, shared, shared->count, TASKS_COPIED_AT_ONCE);
    shared->out->count += added;
    return FT_OK;
}

ft_status ft_spread(ft_call *call, ft_task *tasks, size_t count, ft_task_function *run, const void *job,
                    const ft_options *layout, ft_tokens *out) {
    size_t helper_units = call->workspace->expected_units / ft_thread_count();
    shared_job shared = {call, pthread_self(), tasks, count, run, job, layout,
                         out,  helper_units,   0,     FT_OK, NULL};
    call->may_spread = false;
    ft_run_parallel(run_tasks, &shared, count);
    call->may_spread = true;
    ft_status status = shared.status == FT_OK ? gather(&shared) : shared.status;
    for (ft_workspace *workspace = shared.borrowed, *next; workspace; workspace = next) {
        next = workspace->next;
        ft_return_workspace(workspace);
    }
    return status;
}
