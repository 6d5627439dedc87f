// The pool. Each new cache takes a share of the budget that is left, so the first few threads get large ones
// and the sum stays within the budget. Once it is spent, a call takes over another model's idle workspace or
// else makes a tiny one that ends with the call; no call ever waits for another.
#include "encode/workspace.h"

#include <pthread.h>

#include "cache/segments.h"

enum {
    LARGEST_TABLE = 8 << 20,
    ROOMY_TABLE = 1 << 20,
    SMALLEST_POOLED_TABLE = 128 << 10,
    TRANSIENT_TABLE = 16 << 10,
    SHARES = 3,
    SMALL_CALL = 16 << 10, // cannot grow the scratch past what is kept
    KEPT_SCRATCH = 6 << 20,
};

static struct {
    pthread_mutex_t lock;
    ft_workspace *idle; // the latest first
    size_t budget, used;
    ft_statistics totals;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock(void) {
    pthread_mutex_lock(&pool.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&pool.lock);
}

// The threads that had workspaces do not exist in the child.
static void forget_borrowed(void) {
    pool.used = 0;
    for (ft_workspace *idle = pool.idle; idle; idle = idle->next)
        pool.used += ft_word_cache_size(idle->cache.table_size);
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, forget_borrowed);
}

// Frees the buffers, if together they hold more than `kept` bytes.
static void trim_scratch(ft_workspace *workspace, size_t kept) {
    enum { COUNT = sizeof(ft_scratch) / sizeof(ft_buffer), OTHERS = 8 };
    ft_sequence *sequences = workspace->sequences;
    ft_tokens *spool = &workspace->spool;
    ft_buffer *buffers[OTHERS + COUNT] = {&sequences[0].ids,    &sequences[0].places, &sequences[1].ids,
                                          &sequences[1].places, &spool->ids,          &spool->type_ids,
                                          &spool->special_mask, &spool->spans};
    for (size_t i = 0; i < COUNT; i++) buffers[OTHERS + i] = (ft_buffer *)&workspace->scratch + i;
    size_t total = 0;
    for (size_t i = 0; i < OTHERS + COUNT; i++) total += buffers[i]->capacity;
    for (size_t i = 0; total > kept && i < OTHERS + COUNT; i++)
        if (buffers[i]->capacity > kept / (OTHERS + COUNT)) ft_buffer_free(buffers[i]);
}

static void destroy(ft_workspace *workspace) {
    trim_scratch(workspace, 0);
    ft_table_free(workspace->cache.slots);
    free(workspace);
}

static ft_workspace *create(uint64_t model, size_t table_size, bool pooled) {
    ft_workspace *workspace = calloc(1, sizeof *workspace);
    uint8_t *table = ft_table_new(ft_word_cache_size(table_size));
    if (!workspace || !table) return free(workspace), ft_table_free(table), NULL;
    workspace->cache = (ft_word_cache){(ft_word_slot *)table, table_size, table + table_size, 0};
    workspace->model = model;
    workspace->pooled = pooled;
    return workspace;
}

static ft_workspace *unlink_idle(ft_workspace **link) {
    ft_workspace *workspace = *link;
    *link = workspace->next;
    return workspace;
}

// The size of the next table, or 0 if the budget has no room for one.
static size_t next_table_size(void) {
    size_t left = pool.budget - FT_MIN(pool.used, pool.budget), size = LARGEST_TABLE;
    while (size > SMALLEST_POOLED_TABLE && ft_word_cache_size(size) > left / SHARES) size /= 2;
    return ft_word_cache_size(size) <= left ? size : 0;
}

ft_workspace *ft_borrow_workspace(uint64_t model) {
    lock();
    ft_workspace **own = NULL, **oldest = NULL, *workspace = NULL;
    for (ft_workspace **link = &pool.idle; *link; link = &(*link)->next) {
        if ((*link)->model != model)
            oldest = link;
        else if (!own || (*link)->cache.table_size > (*own)->cache.table_size)
            own = link;
        if (own && (*own)->cache.table_size == LARGEST_TABLE) break;
    }
    size_t size = own ? 0 : next_table_size();
    if (own || (oldest && size < ROOMY_TABLE && size < (*oldest)->cache.table_size))
        workspace = unlink_idle(own ? own : oldest);
    else
        pool.used += ft_word_cache_size(size);
    unlock();

    if (workspace && workspace->model != model) {
        memset(workspace->cache.slots, 0, workspace->cache.table_size);
        workspace->cache.arena_used = 0;
        workspace->model = model;
    } else if (!workspace && !(workspace = create(model, size ? size : TRANSIENT_TABLE, size))) {
        lock();
        pool.used -= ft_word_cache_size(size);
        unlock();
    }
    return workspace;
}

void ft_return_workspace(ft_workspace *workspace) {
    ft_statistics added = workspace->statistics;
    workspace->statistics = (ft_statistics){0};
    bool pooled = workspace->pooled;
    if (!pooled)
        destroy(workspace);
    else if (added.bytes + added.tokens > SMALL_CALL)
        trim_scratch(workspace, FT_MIN(KEPT_SCRATCH, 4 * ft_word_cache_size(workspace->cache.table_size)));
    lock();
    for (size_t i = 0; i < sizeof added / sizeof(uint64_t); i++)
        ((uint64_t *)&pool.totals)[i] += ((uint64_t *)&added)[i];
    if (pooled) workspace->next = pool.idle, pool.idle = workspace;
    unlock();
}

// A model of 0 stands for all.
void ft_drop_workspaces(uint64_t model) {
    lock();
    for (ft_workspace **link = &pool.idle; *link;) {
        if (model && (*link)->model != model) {
            link = &(*link)->next;
        } else {
            pool.used -= ft_word_cache_size((*link)->cache.table_size);
            destroy(unlink_idle(link));
        }
    }
    unlock();
}

void ft_set_cache_budget(size_t bytes) {
    lock();
    pool.budget = bytes;
    unlock();
    ft_drop_workspaces(0);
    ft_segments_set_budget(bytes / 2);
}

ft_statistics ft_get_statistics(void) {
    lock();
    ft_statistics totals = pool.totals;
    unlock();
    return totals;
}
