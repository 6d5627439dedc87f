// Each new cache takes a share of the budget that is left, so the first few are large. Once only small ones
// are left, a call may take over a larger one from another model, but only a stale one: clearing a table
// takes as long as a hundred short calls, so models that are used in turn must not keep taking each other's.
#include "cache/pool.h"

#include <pthread.h>

enum {
    LARGEST_TABLE = 8 << 20,
    ROOMY_TABLE = 1 << 20,
    SMALLEST_TABLE = 128 << 10,
    SHARES = 3,
    CLEARED_BYTES_PER_UNIT = 8, // encoding a unit of text costs far more than clearing this much
};

typedef struct pooled_cache {
    ft_word_cache cache;  // first, so that the two have one address
    uint64_t model;       // the serial number of the model whose words it holds
    uint64_t returned_at; // pool.cramped_units at the time
    struct pooled_cache *next;
} pooled_cache;

static struct {
    pthread_mutex_t lock;
    pooled_cache *idle; // the latest first
    size_t budget, used;
    uint64_t cramped_units; // the pool's clock: all text that found no roomy cache of its own
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock(void) {
    pthread_mutex_lock(&pool.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&pool.lock);
}

// The threads that had borrowed caches do not exist in the child.
static void forget_borrowed(void) {
    pool.used = 0;
    for (pooled_cache *idle = pool.idle; idle; idle = idle->next)
        pool.used += ft_word_cache_size(idle->cache.table_size);
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, forget_borrowed);
}

// The caller has counted the table as used.
static ft_word_cache *create(uint64_t model, size_t table_size) {
    pooled_cache *pooled = calloc(1, sizeof *pooled);
    uint8_t *table = pooled ? ft_table_new(ft_word_cache_size(table_size)) : NULL;
    if (table) {
        *pooled = (pooled_cache){.cache = ft_word_cache_in(table, table_size), .model = model};
        return &pooled->cache;
    }
    free(pooled);
    lock();
    pool.used -= ft_word_cache_size(table_size);
    unlock();
    return NULL;
}

static pooled_cache *unlink_idle(pooled_cache **link) {
    pooled_cache *pooled = *link;
    *link = pooled->next;
    return pooled;
}

static size_t table_size_at(pooled_cache **link) {
    return link ? (*link)->cache.table_size : 0;
}

// The size of the next table, or 0 if the budget has no room for one.
static size_t next_table_size(void) {
    size_t left = pool.budget - FT_MIN(pool.used, pool.budget), size = LARGEST_TABLE;
    while (size > SMALLEST_TABLE && ft_word_cache_size(size) > left / SHARES) size /= 2;
    return ft_word_cache_size(size) <= left ? size : 0;
}

// The link to the model's largest idle cache, or NULL.
static pooled_cache **find_own(uint64_t model) {
    pooled_cache **best = NULL;
    for (pooled_cache **link = &pool.idle; *link && table_size_at(best) < LARGEST_TABLE;
         link = &(*link)->next)
        if ((*link)->model == model && table_size_at(link) > table_size_at(best)) best = link;
    return best;
}

// The link to the largest cache that has been idle for so much text that clearing it is cheap beside that.
static pooled_cache **find_stale(void) {
    pooled_cache **best = NULL;
    for (pooled_cache **link = &pool.idle; *link; link = &(*link)->next) {
        bool stale =
            (pool.cramped_units - (*link)->returned_at) * CLEARED_BYTES_PER_UNIT > table_size_at(link);
        if (stale && table_size_at(link) > table_size_at(best)) best = link;
    }
    return best;
}

ft_word_cache *ft_borrow_cache(uint64_t model, size_t units) {
    lock();
    pooled_cache **link = find_own(model);
    size_t size = link ? table_size_at(link) : next_table_size();
    if (size < ROOMY_TABLE) {
        pooled_cache **stale = find_stale();
        if (table_size_at(stale) > size) link = stale;
        pool.cramped_units += units;
    }
    pooled_cache *pooled = link ? unlink_idle(link) : NULL;
    if (!pooled) pool.used += ft_word_cache_size(size);
    unlock();

    if (!pooled) return size ? create(model, size) : NULL;
    if (pooled->model != model) {
        ft_word_cache_clear(&pooled->cache);
        pooled->model = model;
    }
    return &pooled->cache;
}

void ft_return_cache(ft_word_cache *cache) {
    pooled_cache *pooled = (pooled_cache *)cache;
    lock();
    pooled->returned_at = pool.cramped_units;
    pooled->next = pool.idle;
    pool.idle = pooled;
    unlock();
}

static void destroy_idle(pooled_cache **link) {
    pooled_cache *pooled = unlink_idle(link);
    assert(pool.used >= ft_word_cache_size(pooled->cache.table_size));
    pool.used -= ft_word_cache_size(pooled->cache.table_size);
    ft_table_free(pooled->cache.slots);
    free(pooled);
}

void ft_drop_caches(uint64_t model) {
    lock();
    for (pooled_cache **link = &pool.idle; *link;) {
        if ((*link)->model == model)
            destroy_idle(link);
        else
            link = &(*link)->next;
    }
    unlock();
}

void ft_caches_set_budget(size_t bytes) {
    lock();
    pool.budget = bytes;
    while (pool.idle) destroy_idle(&pool.idle);
    unlock();
}
