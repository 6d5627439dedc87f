// The store is a ring of blocks, each an entry or free, and an index of buckets that maps a hash to a block.
// A hit compares the whole key.
//
// To make room, a hand goes round the ring, as in CLOCK. It takes a life from each entry that has one, and
// frees the others. A hit gives an entry all its lives back. A new entry gets a random number, often
// none: if conversations that take turns outgrow the store, evicting the oldest would evict each just
// before it returns. This way some live to be hit, and then stay.
#include "cache/segments.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/hash.h"

// Losing an entry loses all that follow it in its text, so a bucket has room for far more than the average.
enum { WAYS = 8, BYTES_PER_BUCKET = 1024 };

enum { MOST_LIVES = 8, BLOCK_ALIGNMENT = 64 };

// An entry is followed by its ids, its gap and its text.
typedef struct {
    uint64_t serial; // 0 if the block is free
    uint64_t size;   // of the whole block
    uint64_t previous, hash;
    uint32_t id_count, gap_size, text_size;
    uint8_t lives;
    bool starts_text;
} block;

_Static_assert(sizeof(block) <= BLOCK_ALIGNMENT, "whatever is left of a block can be a free one");

typedef struct {
    uint64_t hash;
    block *entry; // NULL if the slot is empty
} index_slot;

static struct {
    pthread_mutex_t lock;
    atomic_size_t budget;
    size_t ring_size, bucket_count;
    uint64_t last_serial;
    atomic_uint_fast64_t draws;
    uint8_t *ring;
    index_slot *index;
    size_t hand; // the offset of a block, or ring_size
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

_Static_assert((BYTES_PER_BUCKET - WAYS * sizeof(index_slot)) % BLOCK_ALIGNMENT == 0, "blocks fill the ring");

static void lock(void) {
    pthread_mutex_lock(&store.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&store.lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

void ft_segments_set_budget(size_t bytes) {
    lock();
    ft_table_free(store.ring);
    store.ring = NULL;
    store.budget = bytes;
    store.bucket_count = bytes / BYTES_PER_BUCKET;
    store.ring_size = store.bucket_count * (BYTES_PER_BUCKET - WAYS * sizeof(index_slot));
    unlock();
}

size_t ft_segments_budget(void) {
    return store.budget;
}

static uint64_t hash_of(const ft_segment_key *key) {
    uint64_t before = ft_fold(ft_hash(key->gap.bytes, key->gap.length) ^ key->previous, ft_hash_key[1]);
    return before + ft_hash(key->text.bytes, key->text.length);
}

static index_slot *bucket_of(uint64_t hash) {
    size_t bucket = (__uint128_t)(hash * ft_hash_key[0]) * store.bucket_count >> 64;
    return store.index + bucket * WAYS;
}

// An empty slot, or else that of the bucket's entry with the fewest lives.
static index_slot *slot_for(uint64_t hash) {
    index_slot *bucket = bucket_of(hash), *slot = bucket;
    for (int way = 1; way < WAYS && slot->entry; way++)
        if (!bucket[way].entry || bucket[way].entry->lives < slot->entry->lives) slot = bucket + way;
    return slot;
}

static void drop_from_index(const block *entry) {
    index_slot *bucket = bucket_of(entry->hash);
    for (int way = 0; way < WAYS; way++)
        if (bucket[way].entry == entry) bucket[way] = (index_slot){0};
}

static void mark_free(size_t offset, size_t size) {
    assert(offset + size <= store.ring_size && size % BLOCK_ALIGNMENT == 0);
    if (size) *(block *)(store.ring + offset) = (block){.size = size};
}

static bool make_ring(void) {
    store.ring = ft_table_new(store.bucket_count * BYTES_PER_BUCKET);
    if (!store.ring) return false;
    store.index = (index_slot *)(store.ring + store.ring_size);
    store.hand = 0;
    mark_free(0, store.ring_size);
    return true;
}

// Frees blocks from the hand on until `size` bytes lie together. It ends, since each pass takes a life.
static block *make_room(size_t size) {
    size_t start = store.hand, freed = 0;
    while (freed < size) {
        bool at_end = start + freed == store.ring_size;
        block *next = at_end ? NULL : (block *)(store.ring + start + freed);
        if (next && !next->lives) {
            if (next->serial) drop_from_index(next);
            freed += next->size;
            continue;
        }
        mark_free(start, freed);
        if (next) next->lives--;
        start = next ? start + freed + next->size : 0;
        freed = 0;
    }
    mark_free(start + size, freed - size);
    store.hand = start + size;
    return (block *)(store.ring + start);
}

static const block *add(const ft_segment_key *key, uint64_t hash, const uint32_t *ids, size_t count,
                        unsigned lives) {
    size_t size = sizeof(block) + count * sizeof *ids + key->gap.length + key->text.length;
    size = (size + BLOCK_ALIGNMENT - 1) / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT;
    if (size > store.ring_size / 4 || (!store.ring && !make_ring())) return NULL;
    block *entry = make_room(size);
    store.last_serial++;
    *entry = (block){.serial = store.last_serial,
                     .size = size,
                     .previous = key->previous,
                     .hash = hash,
                     .id_count = count,
                     .gap_size = key->gap.length,
                     .text_size = key->text.length,
                     .lives = lives,
                     .starts_text = key->starts_text};
    uint8_t *gap = mempcpy(entry + 1, ids, count * sizeof *ids);
    uint8_t *text = mempcpy(gap, key->gap.bytes, key->gap.length);
    memcpy(text, key->text.bytes, key->text.length);
    *slot_for(hash) = (index_slot){hash, entry};
    return entry;
}

static bool has_key(const block *entry, const ft_segment_key *key) {
    const uint8_t *gap = (const uint8_t *)(entry + 1) + entry->id_count * sizeof(uint32_t);
    return entry->previous == key->previous && entry->starts_text == key->starts_text &&
           entry->gap_size == key->gap.length && entry->text_size == key->text.length &&
           !memcmp(gap, key->gap.bytes, key->gap.length) &&
           !memcmp(gap + key->gap.length, key->text.bytes, key->text.length);
}

static block *find(const ft_segment_key *key, uint64_t hash) {
    for (int way = 0; store.ring && way < WAYS; way++) {
        const index_slot *slot = bucket_of(hash) + way;
        if (!slot->entry || slot->hash != hash) continue;
        assert(slot->entry->previous < slot->entry->serial && slot->entry->serial <= store.last_serial);
        if (has_key(slot->entry, key)) return slot->entry;
    }
    return NULL;
}

uint64_t ft_segments_find(const ft_segment_key *key, ft_buffer *ids, size_t *count) {
    uint64_t hash = hash_of(key), serial = 0;
    lock();
    block *found = find(key, hash);
    uint32_t *all = found ? ft_buffer_reserve(ids, (*count + found->id_count) * sizeof *all) : NULL;
    if (all) {
        memcpy(all + *count, found + 1, found->id_count * sizeof *all);
        *count += found->id_count;
        found->lives = MOST_LIVES;
        serial = found->serial;
    }
    unlock();
    return serial;
}

// None half of the time, one a quarter of the time, three an eighth of the time, and so on.
unsigned ft_segments_draw_lives(void) {
    uint64_t bits = ft_fold(++store.draws, 0x9E3779B97F4A7C15);
    uint64_t lives = (1ull << __builtin_clzll(bits | 1)) - 1;
    return FT_MIN(lives, MOST_LIVES);
}

uint64_t ft_segments_store(const ft_segment_key *key, const uint32_t *ids, size_t count, unsigned lives) {
    uint64_t hash = hash_of(key);
    lock();
    // Another call may have stored it meanwhile, and a second serial number would cut off what that one
    // added.
    const block *entry = find(key, hash);
    if (!entry) entry = add(key, hash, ids, count, lives);
    uint64_t serial = entry ? entry->serial : 0;
    unlock();
    return serial;
}
