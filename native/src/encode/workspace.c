// Idle workspaces wait for any model. The first few keep much scratch and are lent first, the next ones keep
// little, and the rest end with their call.
#include "encode/workspace.h"

#include <pthread.h>

#include "cache/pool.h"
#include "cache/segments.h"

enum {
    LARGE_WORKSPACES = 6,
    LARGE_SCRATCH = 6 << 20,
    KEPT_WORKSPACES = 32,
    SMALL_SCRATCH = 3 << 19,
    SMALL_CALL = 16 << 10, // cannot grow the scratch past what is kept
    SMALLEST_CALL_TABLE = 2 << 10,
    LARGEST_CALL_TABLE = 4 << 20,
};

enum { LARGE, SMALL, SIZES };

static struct {
    pthread_mutex_t lock;
    ft_workspace *idle[SIZES]; // the latest first
    size_t kept_count;         // idle or borrowed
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
    pool.kept_count = 0;
    for (int size = LARGE; size < SIZES; size++)
        for (ft_workspace *idle = pool.idle[size]; idle; idle = idle->next) pool.kept_count++;
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, forget_borrowed);
}

// Frees the buffers, if together they hold more than `kept` bytes.
static void trim_scratch(ft_workspace *workspace, size_t kept) {
    enum { COUNT = sizeof(ft_scratch) / sizeof(ft_buffer), OTHERS = 12 };
    ft_sequence *first = workspace->sequences, *second = first + 1;
    ft_tokens *spool = &workspace->spool;
    ft_buffer *buffers[OTHERS + COUNT] = {&first->ids,      &first->places,       &first->labels,
                                          &first->texts,    &second->ids,         &second->places,
                                          &second->labels,  &second->texts,       &spool->ids,
                                          &spool->type_ids, &spool->special_mask, &spool->spans};
    for (size_t i = 0; i < COUNT; i++) buffers[OTHERS + i] = (ft_buffer *)&workspace->scratch + i;
    size_t total = 0;
    for (size_t i = 0; i < OTHERS + COUNT; i++) total += buffers[i]->capacity;
    for (size_t i = 0; total > kept && i < OTHERS + COUNT; i++) {
        if (buffers[i]->capacity <= kept / (OTHERS + COUNT)) continue;
        // Small workspaces serve many threads, and each thread's heap would keep the most that it ever held.
        if (kept == SMALL_SCRATCH) ft_buffer_drop_pages(buffers[i]);
        ft_buffer_free(buffers[i]);
    }
}

static void destroy(ft_workspace *workspace) {
    trim_scratch(workspace, 0);
    free(workspace);
}

static ft_workspace *create(void) {
    ft_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) return NULL;
    lock();
    if (pool.kept_count < KEPT_WORKSPACES) {
        workspace->kept_bytes = pool.kept_count < LARGE_WORKSPACES ? LARGE_SCRATCH : SMALL_SCRATCH;
        pool.kept_count++;
    }
    unlock();
    return workspace;
}

// The caller holds the lock. NULL if none is idle.
static ft_workspace *take_idle(void) {
    ft_workspace **list = pool.idle[LARGE] ? &pool.idle[LARGE] : &pool.idle[SMALL];
    ft_workspace *workspace = *list;
    if (workspace) *list = workspace->next;
    return workspace;
}

ft_workspace *ft_borrow_workspace(uint64_t model, const ft_options *options, size_t units) {
    lock();
    ft_workspace *workspace = take_idle();
    unlock();
    if (!workspace) workspace = create();
    if (!workspace) return NULL;
    assert(!workspace->pooled_cache && !workspace->call_cache.slots);
    workspace->expected_units = units;
    if (!options->private) workspace->pooled_cache = ft_borrow_cache(model, units);
    return workspace;
}

// About two slots for each distinct word. Nearly all words of a short text differ, and ever fewer of a long
// one.
static size_t call_table_size(size_t units) {
    size_t wanted = FT_MIN(8 * units, (256 << 10) + 2 * units), size = SMALLEST_CALL_TABLE;
    while (size < wanted && size < LARGEST_CALL_TABLE) size *= 2;
    return size;
}

ft_word_cache *ft_open_call_cache(ft_workspace *workspace) {
    size_t size = call_table_size(workspace->expected_units);
    uint8_t *memory = ft_buffer_reserve(&workspace->scratch.call_cache, size + size / 2 + FT_SET_SIZE);
    if (!memory) return NULL;
    uint8_t *slots = memset(memory + -(uintptr_t)memory % FT_SET_SIZE, 0, size);
    workspace->call_cache = ft_empty_word_cache(slots, size, slots + size, size / 2);
    return &workspace->call_cache;
}

void ft_return_workspace(ft_workspace *workspace) {
    if (workspace->pooled_cache) ft_return_cache(workspace->pooled_cache);
    ft_statistics added = workspace->statistics;
    bool may_have_grown =
        added.bytes + added.tokens > SMALL_CALL || workspace->call_cache.table_size > 8 * SMALL_CALL;
    workspace->pooled_cache = NULL;
    workspace->call_cache = (ft_word_cache){0};
    workspace->statistics = (ft_statistics){0};
    bool kept = workspace->kept_bytes;
    if (!kept)
        destroy(workspace);
    else if (may_have_grown)
        trim_scratch(workspace, workspace->kept_bytes);
    lock();
    for (size_t i = 0; i < sizeof added / sizeof(uint64_t); i++)
        ((uint64_t *)&pool.totals)[i] += ((uint64_t *)&added)[i];
    if (kept) {
        ft_workspace **list = &pool.idle[workspace->kept_bytes == LARGE_SCRATCH ? LARGE : SMALL];
        workspace->next = *list;
        *list = workspace;
    }
    unlock();
}

void ft_set_cache_budget(size_t bytes) {
    lock();
    for (ft_workspace *workspace = take_idle(); workspace; workspace = take_idle()) {
        pool.kept_count--;
        destroy(workspace);
    }
    unlock();
    ft_caches_set_budget(bytes);
    ft_segments_set_budget(bytes / 2);
}

ft_statistics ft_get_statistics(void) {
    lock();
    ft_statistics totals = pool.totals;
    unlock();
    return totals;
}
