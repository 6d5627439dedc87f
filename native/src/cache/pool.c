// A new cache takes a share of what is left of the budget, and grows as it fills. When the
// budget is spent, stale caches are freed: those that have been idle while the process encoded more text than
// they have bytes. Filling a cache again costs about that much work, so models that are used in turn cannot
// keep taking each other's memory.
#include "cache/pool.h"

#include <pthread.h>

enum {
    FIRST_TABLE = 8 * FT_SCALE * FT_MAX(FT_SCALE, 512),
    SMALLEST_TABLE = FT_MIN(FIRST_TABLE, 128 << 10),
    LARGEST_TABLE = 1 << 30,
    SHARES = 3,       // a new cache takes at most one of this many parts of what is left
    KEPT_FOR_NEW = 8, // growth leaves one of this many parts of the budget
    ARENA_PER_TABLE = 2,
};

typedef struct pooled_cache {
    ft_word_cache cache;  // first, so that the two have one address
    uint64_t model;       // the serial number of the model whose words it holds
    uint64_t returned_at; // pool.units at the time
    struct pooled_cache *next;
} pooled_cache;

static struct {
    pthread_mutex_t lock;
    pooled_cache *idle; // the latest first
    size_t budget, used;
    uint64_t units; // the pool's clock: all text for which a cache was asked
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock(void) {
    pthread_mutex_lock(&pool.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&pool.lock);
}

static size_t size_of(const pooled_cache *pooled) {
    return pooled->cache.table_size + pooled->cache.arena_size;
}

// The threads that had borrowed caches do not exist in the child.
static void forget_borrowed(void) {
    pool.used = 0;
    for (pooled_cache *idle = pool.idle; idle; idle = idle->next) pool.used += size_of(idle);
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, forget_borrowed);
}

// ---- With the lock held

static pooled_cache *unlink_idle(pooled_cache **link) {
    pooled_cache *pooled = *link;
    *link = pooled->next;
    return pooled;
}

static void destroy_idle(pooled_cache **link) {
    pooled_cache *pooled = unlink_idle(link);
    assert(pool.used >= size_of(pooled));
    pool.used -= size_of(pooled);
    for (ft_arena_chunk *chunk = pooled->cache.first_chunk, *next; chunk; chunk = next) {
        next = chunk->next;
        ft_table_free(chunk);
    }
    ft_table_free(pooled->cache.slots);
    free(pooled);
}

// What is left of the budget, after freeing stale caches until that is `wanted`. The longest idle go first.
static size_t make_room(size_t wanted) {
    while (pool.used + wanted > pool.budget) {
        pooled_cache **stale = NULL;
        for (pooled_cache **link = &pool.idle; *link; link = &(*link)->next)
            if (pool.units - (*link)->returned_at > size_of(*link)) stale = link;
        if (!stale) break;
        destroy_idle(stale);
    }
    return pool.budget - FT_MIN(pool.used, pool.budget);
}

// The link to the model's largest idle cache, or NULL.
static pooled_cache **find_own(uint64_t model) {
    pooled_cache **best = NULL;
    for (pooled_cache **link = &pool.idle; *link; link = &(*link)->next)
        if ((*link)->model == model && (!best || size_of(*link) > size_of(*best))) best = link;
    return best;
}

static size_t chunk_size_for(size_t table_size) {
    return ft_table_footprint(table_size / 4);
}

static size_t new_cache_size(size_t table_size) {
    return table_size + chunk_size_for(table_size);
}

// Counts a new cache as used, and returns the size of its table: 0 if the budget has no room.
static size_t grant_new_cache(void) {
    size_t left = make_room(new_cache_size(SMALLEST_TABLE));
    if (left < new_cache_size(SMALLEST_TABLE)) return 0;
    size_t size = FIRST_TABLE;
    while (size > SMALLEST_TABLE && (new_cache_size(size) > left / SHARES || ft_table_footprint(size) > size))
        size /= 2;
    pool.used += new_cache_size(size);
    return size;
}

// ---- Without it

static void give_back(size_t size) {
    lock();
    pool.used -= size;
    unlock();
}

static ft_word_cache *create(uint64_t model, size_t table_size) {
    size_t arena_size = chunk_size_for(table_size);
    pooled_cache *pooled = malloc(sizeof *pooled);
    void *slots = pooled ? ft_table_new(table_size) : NULL;
    void *arena = slots ? ft_table_new(arena_size) : NULL;
    if (!arena) {
        ft_table_free(slots);
        free(pooled);
        give_back(new_cache_size(table_size));
        return NULL;
    }
    *pooled = (pooled_cache){ft_empty_word_cache(slots, table_size, arena, arena_size), model, 0, NULL};
    return &pooled->cache;
}

ft_word_cache *ft_borrow_cache(uint64_t model, size_t units) {
    lock();
    pool.units += units;
    pooled_cache **link = find_own(model);
    pooled_cache *pooled = link ? unlink_idle(link) : NULL;
    size_t table_size = pooled ? 0 : grant_new_cache();
    unlock();
    if (pooled) return &pooled->cache;
    return table_size ? create(model, table_size) : NULL;
}

void ft_return_cache(ft_word_cache *cache) {
    pooled_cache *pooled = (pooled_cache *)cache;
    lock();
    pooled->returned_at = pool.units;
    pooled->next = pool.idle;
    pool.idle = pooled;
    unlock();
}

// Zeroed memory that replaces `replaced` bytes, or NULL. Both must fit the budget while words are moved.
static void *take_more(size_t size, size_t replaced) {
    lock();
    size_t wanted = size + FT_MAX(pool.budget / KEPT_FOR_NEW, replaced) - replaced;
    bool granted = make_room(wanted) >= wanted;
    if (granted) pool.used += size;
    unlock();
    void *memory = granted ? ft_table_new(size) : NULL;
    if (granted && !memory) give_back(size);
    return memory;
}

static void grow_table(ft_word_cache *cache) {
    ft_word_slot *old = cache->slots;
    size_t old_size = cache->table_size, size = ft_table_footprint(2 * old_size);
    ft_word_slot *slots = size <= LARGEST_TABLE ? take_more(size, old_size) : NULL;
    if (!slots) return;
    FT_DISPATCH(ft_move_words)(cache, slots, size);
    ft_table_free(old);
    give_back(old_size);
}

static void grow_arena(ft_word_cache *cache) {
    size_t size = chunk_size_for(cache->table_size);
    ft_arena_chunk *chunk = take_more(size, 0);
    if (!chunk) return;
    chunk->size = size;
    cache->chunk->next = chunk;
    cache->refused = 0;
    cache->arena_size += size;
}

void ft_grow_cache(ft_word_cache *cache) {
    size_t slot_count = cache->table_size / sizeof *cache->slots;
    bool is_crowded = cache->filled > slot_count / 8 * 3; // from here, new words begin to push old ones out
    // A job with fewer misses would not earn back what a larger table costs.
    bool has_earned_it = cache->missed > slot_count / 4 * 3;
    bool lacks_arena = !cache->chunk->next && cache->chunk_used > cache->chunk->size / 4 * 3;
    if (lacks_arena && cache->arena_size < ARENA_PER_TABLE * cache->table_size)
        grow_arena(cache);
    else if ((is_crowded || lacks_arena) && has_earned_it)
        grow_table(cache);
    cache->added = 0;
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
