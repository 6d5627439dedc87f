// Entries go into a ring, where the newest overwrite the oldest. An index of buckets maps a hash to the
// position at which an entry was written; positions only grow, so an overwritten entry is known by its age.
// A hit compares the whole key, and is written again, with the same serial number, if it is about to
// be overwritten.
#include "cache/segments.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/hash.h"

// Losing an entry loses all that follow it in its text, so a bucket has room for far more than the average.
enum { WAYS = 8, BYTES_PER_BUCKET = 1024 };

// Followed by the ids, the gap and the text.
typedef struct {
    uint64_t serial, previous;
    uint32_t id_count, gap_size, text_size;
    bool starts_text;
} entry;

typedef struct {
    uint64_t hash, position;
} index_slot;

static struct {
    pthread_mutex_t lock;
    atomic_size_t budget;
    size_t ring_size, bucket_count;
    uint64_t last_serial;
    uint8_t *ring;
    index_slot *index;
    uint64_t head; // starts past one whole ring, so that an empty slot looks overwritten
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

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

// The slot that has this hash already, or else the bucket's oldest.
static index_slot *slot_for(uint64_t hash) {
    index_slot *bucket = bucket_of(hash), *slot = bucket;
    for (int way = 1; way < WAYS && slot->hash != hash; way++)
        if (bucket[way].hash == hash || bucket[way].position < slot->position) slot = bucket + way;
    return slot;
}

static bool make_ring(void) {
    store.ring = ft_table_new(store.bucket_count * BYTES_PER_BUCKET);
    if (!store.ring) return false;
    store.index = (index_slot *)(store.ring + store.ring_size);
    store.head = 2 * store.ring_size;
    return true;
}

static bool append(const ft_segment_key *key, uint64_t hash, uint64_t serial, const uint32_t *ids,
                   size_t count) {
    size_t size = (sizeof(entry) + count * sizeof *ids + key->gap.length + key->text.length + 7) / 8 * 8;
    if (size > store.ring_size / 4 || (!store.ring && !make_ring())) return false;
    size_t room = store.ring_size - store.head % store.ring_size;
    if (size > room) store.head += room; // an entry never wraps around
    entry *added = (entry *)(store.ring + store.head % store.ring_size);
    assert((uint8_t *)added + size <= (uint8_t *)store.index);
    *added = (entry){serial, key->previous, count, key->gap.length, key->text.length, key->starts_text};
    uint8_t *gap = mempcpy(added + 1, ids, count * sizeof *ids);
    uint8_t *text = mempcpy(gap, key->gap.bytes, key->gap.length);
    memcpy(text, key->text.bytes, key->text.length);
    *slot_for(hash) = (index_slot){hash, store.head};
    store.head += size;
    return true;
}

static bool has_key(const entry *stored, const ft_segment_key *key) {
    const uint8_t *gap = (const uint8_t *)(stored + 1) + stored->id_count * sizeof(uint32_t);
    return stored->previous == key->previous && stored->starts_text == key->starts_text &&
           stored->gap_size == key->gap.length && stored->text_size == key->text.length &&
           !memcmp(gap, key->gap.bytes, key->gap.length) &&
           !memcmp(gap + key->gap.length, key->text.bytes, key->text.length);
}

// Sets *age to the bytes that were written since the entry.
static const entry *find(const ft_segment_key *key, uint64_t hash, uint64_t *age) {
    for (int way = 0; store.ring && way < WAYS; way++) {
        const index_slot *slot = bucket_of(hash) + way;
        *age = store.head - slot->position;
        if (slot->hash != hash || *age > store.ring_size) continue;
        const entry *found = (const entry *)(store.ring + slot->position % store.ring_size);
        assert(found->previous < found->serial && found->serial <= store.last_serial);
        if (has_key(found, key)) return found;
    }
    return NULL;
}

uint64_t ft_segments_find(const ft_segment_key *key, ft_buffer *ids, size_t *count) {
    uint64_t hash = hash_of(key), age, serial = 0;
    lock();
    const entry *found = find(key, hash, &age);
    uint32_t *all = found ? ft_buffer_reserve(ids, (*count + found->id_count) * sizeof *all) : NULL;
    if (all) {
        uint32_t *copy = memcpy(all + *count, found + 1, found->id_count * sizeof *all);
        *count += found->id_count;
        serial = found->serial;
        if (age > store.ring_size / 2) append(key, hash, serial, copy, found->id_count);
    }
    unlock();
    return serial;
}

uint64_t ft_segments_store(const ft_segment_key *key, const uint32_t *ids, size_t count) {
    uint64_t hash = hash_of(key), age;
    lock();
    // Another call may have stored it meanwhile, and a second serial number would cut off what that one
    // added.
    const entry *found = find(key, hash, &age);
    uint64_t serial = found ? found->serial : ++store.last_serial;
    if (!found && !append(key, hash, serial, ids, count)) serial = 0;
    unlock();
    return serial;
}
