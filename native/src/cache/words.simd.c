// Looks a batch of words up in passes. Each pass prefetches for the next and has no branch on the data, so
// the reads overlap; the words that miss go to the model together.
#include "cache/words.h"

#include "base/hash.h"
#include "simd/vector.h"

enum { LONGEST_KEY = 15, LONGEST_CACHED = 128 };

typedef struct {
    ft_word_value value;
    uint8_t bytes[]; // the word, then its ids if they do not fit the value
} long_entry;

typedef struct {
    uint64_t keys[FT_WORD_BATCH][2];
    ft_word_value values[FT_WORD_BATCH];
    ft_word_slot *buckets[FT_WORD_BATCH];
    uint16_t misses[FT_WORD_BATCH + 1], long_words[FT_WORD_BATCH + 1];
    ft_word words[FT_WORD_BATCH];
} lookups;

// By length: the masks for a key's two halves, and the length in its place. All longer words get one key that
// no slot has.
#define BYTES(n) ((1ull << 8 * (n)) - 1)
#define SHORT(n) {BYTES(n), 0, (uint64_t)(n) << 56}
#define LONG(n) {~0ull, BYTES((n) - 8), (uint64_t)(n) << 56}
static const uint64_t key_shapes[LONGEST_KEY + 2][4] = {
    SHORT(0), SHORT(1), SHORT(2), SHORT(3), SHORT(4), SHORT(5), SHORT(6), SHORT(7),  LONG(8),
    LONG(9),  LONG(10), LONG(11), LONG(12), LONG(13), LONG(14), LONG(15), {0, 0, 1},
};

FT_INLINE ft_word_slot *bucket_of(ft_word_slot *slots, size_t table_size, uint64_t hash) {
    ft_word_slot *bucket = (ft_word_slot *)((uint8_t *)slots + (hash & (table_size - 64)));
    __builtin_prefetch(bucket, 0, 2);
    return bucket;
}

static void make_keys(const ft_word_cache *cache, const ft_word_batch *batch, lookups *restrict all) {
    const uint64_t secret[2] = {ft_hash_key[0], ft_hash_key[1]};
    for (size_t i = 0; i < batch->count; i++) {
        const uint8_t *word = batch->text + batch->starts[i];
        const uint64_t *shape = key_shapes[FT_MIN(batch->ends[i] - batch->starts[i], LONGEST_KEY + 1)];
        uint64_t low = all->keys[i][0] = ft_load64(word) & shape[0];
        uint64_t high = all->keys[i][1] = (ft_load64(word + 8) & shape[1]) | shape[2];
        all->buckets[i] =
            bucket_of(cache->slots, cache->table_size, ft_fold(low ^ secret[0], high ^ secret[1]));
    }
}

// Copies the value of the slot that may hold word i, and returns whether it does not.
FT_INLINE bool probe(lookups *all, size_t i) {
    const ft_word_slot *slot = all->buckets[i];
    slot += slot[1].key[0] == all->keys[i][0];
    all->values[i] = slot->value;
    return (slot->key[0] ^ all->keys[i][0]) | (slot->key[1] ^ all->keys[i][1]);
}

FT_INLINE uint32_t length_of(const ft_word_batch *batch, size_t i) {
    return batch->ends[i] - batch->starts[i];
}

// Takes the long words that the arena holds out of the misses, and returns how many misses are left.
static size_t find_long_words(const ft_word_cache *cache, const ft_word_batch *batch, lookups *restrict all,
                              size_t miss_count) {
    size_t left = 0, count = 0, candidates = 0;
    for (size_t m = 0; m < miss_count; m++) {
        size_t i = all->misses[left] = all->long_words[count] = all->misses[m];
        bool is_long = length_of(batch, i) - (LONGEST_KEY + 1) < LONGEST_CACHED - LONGEST_KEY;
        count += is_long;
        left += !is_long;
    }
    for (size_t w = 0; w < count; w++) {
        size_t i = all->long_words[w];
        all->keys[i][0] = ft_hash(batch->text + batch->starts[i], length_of(batch, i));
        all->keys[i][1] = (uint64_t)length_of(batch, i) << 56;
        all->buckets[i] = bucket_of(cache->slots, cache->table_size, all->keys[i][0]);
    }
    for (size_t w = 0; w < count; w++) {
        size_t i = all->misses[left] = all->long_words[candidates] = all->long_words[w];
        bool missed = probe(all, i);
        __builtin_prefetch(missed ? all : all->values[i].data);
        left += missed;
        candidates += !missed;
    }
    for (size_t w = 0; w < candidates; w++) {
        size_t i = all->misses[left] = all->long_words[w];
        const long_entry *entry = all->values[i].data;
        all->values[i] = entry->value;
        left += !ft_same_bytes(entry->bytes, batch->text + batch->starts[i], length_of(batch, i));
    }
    return left;
}

FT_INLINE ft_word_value spilled(const void *data, uint32_t count) {
    return (ft_word_value){.data = data, .count = count, .tag = FT_SPILLED};
}

FT_INLINE ft_word_value value_of(const ft_word *word) {
    typedef uint32_t quad __attribute__((vector_size(16), aligned(4)));
    if (word->count > FT_INLINE_IDS) return spilled(word->ids, word->count);
    quad ids =
        (*(const quad *)word->ids & (quad){~0u, ~0u, ~0u, 0xFFFFFF}) | (quad){0, 0, 0, word->count << 24};
    return *(ft_word_value *)&ids;
}

// Copies in steps of 32 bytes, for which the arena has slack.
FT_INLINE uint8_t *put_in_arena(ft_word_cache *cache, const void *data, size_t size) {
    uint8_t *place = cache->arena + cache->arena_used;
    for (size_t i = 0; i < size; i += 32) memcpy(place + i, (const uint8_t *)data + i, 32);
    cache->arena_used += (size + 7) / 8 * 8;
    return place;
}

static bool arena_is_full(const ft_word_cache *cache) {
    return cache->arena_used + sizeof(long_entry) + LONGEST_CACHED * (1 + sizeof(uint32_t)) >
           cache->table_size / 2;
}

// Drops the slots that point into the arena. Short words with few ids, most of any text, stay.
static void empty_arena(ft_word_cache *cache) {
    for (ft_word_slot *slot = cache->slots; slot < cache->slots + cache->table_size / sizeof *slot; slot++)
        if (slot->value.tag == FT_SPILLED) *slot = (ft_word_slot){0};
    cache->arena_used = 0;
}

FT_INLINE void remember(ft_word_cache *cache, const lookups *all, size_t i, const ft_word *word) {
    ft_word_value value = all->values[i];
    if (word->length > LONGEST_KEY || word->count > FT_INLINE_IDS) {
        if (word->length > LONGEST_CACHED || arena_is_full(cache)) return;
        long_entry *entry = NULL;
        if (word->length > LONGEST_KEY) {
            entry = (long_entry *)(cache->arena + cache->arena_used);
            cache->arena_used += sizeof *entry;
            put_in_arena(cache, word->bytes, word->length);
        }
        if (word->count > FT_INLINE_IDS)
            value.data = put_in_arena(cache, word->ids, word->count * sizeof(uint32_t));
        if (entry) entry->value = value, value = spilled(entry, 0);
    }
    // The second slot is tried first, so it must not hide the first by starting with the same eight bytes.
    ft_word_slot *bucket = all->buckets[i];
    bucket[1] = bucket[bucket[0].key[0] == all->keys[i][0]];
    bucket[0] = (ft_word_slot){{all->keys[i][0], all->keys[i][1]}, value};
    if (FT_UNLIKELY(bucket[1].key[0] == all->keys[i][0])) bucket[1] = bucket[0];
}

static ft_status ask_model(const ft_word_model *model, const ft_word_batch *batch, lookups *all,
                           ft_lookup_scratch *scratch) {
    size_t bytes = batch->ends[batch->count - 1] - batch->starts[0];
    uint32_t *ids = ft_buffer_reserve(&scratch->missed_ids, bytes * sizeof(uint32_t));
    if (!ids) return FT_NO_MEMORY;
    for (size_t m = 0; m < batch->misses; m++) {
        size_t i = all->misses[m];
        all->words[m] =
            (ft_word){.bytes = batch->text + batch->starts[i], .length = length_of(batch, i), .ids = ids};
        ids += length_of(batch, i);
    }
    return ft_encode_words(model, all->words, batch->misses, &scratch->model);
}

ft_status FT_KERNEL(ft_look_up_words)(ft_word_cache *cache, const ft_word_model *model, ft_word_batch *batch,
                                      ft_lookup_scratch *scratch) {
    lookups *all = ft_buffer_reserve(&scratch->batch, sizeof *all);
    if (!all) return FT_NO_MEMORY;
    if (arena_is_full(cache) && !batch->read_only) empty_arena(cache);
    batch->values = all->values;
    make_keys(cache, batch, all);
    size_t miss_count = 0;
    for (size_t i = 0, count = batch->count; i < count; i++) {
        all->misses[miss_count] = i;
        miss_count += probe(all, i);
    }
    if (!(batch->misses = find_long_words(cache, batch, all, miss_count))) return FT_OK;

    FT_TRY(ask_model(model, batch, all, scratch));
    for (size_t m = 0; m < batch->misses; m++) {
        all->values[all->misses[m]] = value_of(all->words + m);
        if (!batch->read_only) remember(cache, all, all->misses[m], all->words + m);
    }
    return FT_OK;
}
