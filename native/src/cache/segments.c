// Entries go into a ring, where the newest overwrite the oldest. An index of buckets maps a hash to the
// position at which an entry was written; positions only grow, so an overwritten entry is known by its age.
// A hit compares the whole key, and is written again if it is about to be overwritten.
#include "cache/segments.h"

#include <pthread.h>

#include "base/hash.h"

enum { WAYS = 4, BYTES_PER_BUCKET = 1024 };

typedef struct {
    uint64_t model, salt_size; // the size is UINT64_MAX without a salt
    uint32_t starts_text, text_size;
} key_header;

// Followed by the ids, the text and the salt.
typedef struct {
    key_header key;
    uint64_t id_count;
} entry;

typedef struct {
    uint64_t hash, position;
} index_slot;

static struct {
    pthread_mutex_t lock;
    size_t ring_size, bucket_count;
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
    store.bucket_count = bytes / BYTES_PER_BUCKET;
    store.ring_size = store.bucket_count * (BYTES_PER_BUCKET - WAYS * sizeof(index_slot));
    unlock();
}

static key_header header_of(const ft_segment_key *key) {
    return (key_header){key->model, key->salt ? key->salt_size : UINT64_MAX, key->starts_text,
                        key->text.length};
}

static uint64_t hash_of(const ft_segment_key *key) {
    uint64_t hash =
        ft_hash(key->text.bytes, key->text.length) + key->model + ((uint64_t)key->starts_text << 32);
    for (size_t i = 0; key->salt && i < key->salt_size; i++)
        hash = ft_fold(hash ^ (uint8_t)key->salt[i], ft_hash_key[1]);
    return hash;
}

static index_slot *bucket_of(uint64_t hash) {
    return store.index + (size_t)((__uint128_t)(hash * ft_hash_key[0]) * store.bucket_count >> 64) * WAYS;
}

static void append(const ft_segment_key *key, uint64_t hash, const uint32_t *ids, size_t count) {
    size_t size = (sizeof(entry) + count * sizeof *ids + key->text.length + key->salt_size + 7) / 8 * 8;
    if (size > store.ring_size / 4) return;
    if (!store.ring) {
        if (!(store.ring = ft_table_new(store.bucket_count * BYTES_PER_BUCKET))) return;
        store.index = (index_slot *)(store.ring + store.ring_size);
        store.head = 2 * store.ring_size;
    }
    size_t room = store.ring_size - store.head % store.ring_size;
    if (size > room) store.head += room;
    entry *added = (entry *)(store.ring + store.head % store.ring_size);
    *added = (entry){header_of(key), count};
    uint8_t *salt = mempcpy(mempcpy(added + 1, ids, count * sizeof *ids), key->text.bytes, key->text.length);
    if (key->salt) memcpy(salt, key->salt, key->salt_size);

    index_slot *bucket = bucket_of(hash), *slot = bucket;
    for (int way = 1; way < WAYS && slot->hash != hash; way++)
        if (bucket[way].hash == hash || bucket[way].position < slot->position) slot = bucket + way;
    *slot = (index_slot){hash, store.head};
    store.head += size;
}

static const entry *find(const ft_segment_key *key, uint64_t hash, uint64_t *age) {
    key_header header = header_of(key);
    for (int way = 0; store.ring && way < WAYS; way++) {
        const index_slot *slot = bucket_of(hash) + way;
        if (slot->hash != hash || (*age = store.head - slot->position) > store.ring_size) continue;
        const entry *found = (const entry *)(store.ring + slot->position % store.ring_size);
        const uint8_t *text = (const uint8_t *)(found + 1) + found->id_count * sizeof(uint32_t);
        if (!memcmp(&found->key, &header, sizeof header) &&
            !memcmp(text, key->text.bytes, header.text_size) &&
            (!key->salt || !memcmp(text + header.text_size, key->salt, key->salt_size)))
            return found;
    }
    return NULL;
}

bool ft_segments_find(const ft_segment_key *key, ft_buffer *ids, size_t *count) {
    uint64_t hash = hash_of(key), age;
    lock();
    const entry *found = find(key, hash, &age);
    uint32_t *out = found ? ft_buffer_reserve(ids, (*count + found->id_count) * sizeof *out) : NULL;
    if (out) {
        out = memcpy(out + *count, found + 1, found->id_count * sizeof *out);
        *count += found->id_count;
        if (age > store.ring_size / 2) append(key, hash, out, found->id_count);
    }
    unlock();
    return out;
}

void ft_segments_store(const ft_segment_key *key, const uint32_t *ids, size_t count) {
    uint64_t hash = hash_of(key);
    lock();
    append(key, hash, ids, count);
    unlock();
}
