// Looks a batch of words up in passes. Each pass prefetches for the next and has no branch on the data, so
// the reads overlap; the words that miss go to the model together.
#include "cache/words.h"

#include "base/hash.h"
#include "simd/vector.h"

enum { LONGEST_KEY = 15, LONGEST_CACHED = 128, PREFETCH_DISTANCE = 64 };

typedef struct {
    ft_word_value value;
    uint8_t bytes[]; // the word, then its ids if they do not fit the value
} long_entry;

typedef struct {
    uint64_t keys[FT_WORD_BATCH][2];
    ft_word_value values[FT_WORD_BATCH];
    ft_word_slot *buckets[FT_WORD_BATCH];
    uint16_t misses[FT_WORD_BATCH + 1], long_words[FT_WORD_BATCH + 1];
    uint16_t first_miss[FT_WORD_BATCH]; // by a few bits of the bucket's address
    uint16_t repeats[FT_WORD_BATCH];    // misses that equal an earlier one
    uint16_t originals[FT_WORD_BATCH];  // and that one, for each
    ft_word words[FT_WORD_BATCH];
} lookups;

// By length: the masks for a key's two halves, and the length as its last byte. All longer words get one key
// that no slot has.
#define SHORT(n) {FT_LOW_BYTES(n), 0, (uint64_t)(n) << 56}
#define LONG(n) {~0ull, FT_LOW_BYTES((n) - 8), (uint64_t)(n) << 56}
static const uint64_t key_shapes[LONGEST_KEY + 2][4] = {
    SHORT(0), SHORT(1), SHORT(2), SHORT(3), SHORT(4), SHORT(5), SHORT(6), SHORT(7),  LONG(8),
    LONG(9),  LONG(10), LONG(11), LONG(12), LONG(13), LONG(14), LONG(15), {0, 0, 1},
};

FT_INLINE ft_word_slot *bucket_of(ft_word_slot *slots, size_t table_size, uint64_t hash) {
    ft_word_slot *bucket = (ft_word_slot *)((uint8_t *)slots + (hash & (table_size - 64)));
    ft_prefetch(bucket);
    return bucket;
}

FT_INLINE void make_key(const ft_word_cache *cache, const ft_word_batch *batch, const uint64_t *secret,
                        lookups *all, size_t i) {
    const uint8_t *word = batch->text + batch->starts[i];
    const uint64_t *shape = key_shapes[FT_MIN(batch->ends[i] - batch->starts[i], LONGEST_KEY + 1)];
    uint64_t low = ft_load64(word) & shape[0];
    uint64_t high = (ft_load64(word + 8) & shape[1]) | shape[2];
    all->keys[i][0] = low;
    all->keys[i][1] = high;
    all->buckets[i] = bucket_of(cache->slots, cache->table_size, ft_fold(low ^ secret[0], high ^ secret[1]));
}

// Copies the value of the slot that may hold word i, and returns whether it does not.
FT_INLINE bool probe(lookups *all, size_t i) {
    const ft_word_slot *slot = all->buckets[i];
    slot += slot[1].key[0] == all->keys[i][0];
    all->values[i] = slot->value;
    return (slot->key[0] ^ all->keys[i][0]) | (slot->key[1] ^ all->keys[i][1]);
}

// Returns the number of misses. The copies keep the loop's invariants in registers.
static __attribute__((noinline)) size_t find_short_words(ft_word_cache cache, ft_word_batch batch,
                                                         lookups *restrict all) {
    const uint64_t secret[2] = {ft_hash_key[0], ft_hash_key[1]};
    size_t ahead = FT_MIN(batch.count, PREFETCH_DISTANCE), i = 0, miss_count = 0;
    for (size_t first = 0; first < ahead; first++) make_key(&cache, &batch, secret, all, first);
    for (; i + PREFETCH_DISTANCE < batch.count; i++) {
        make_key(&cache, &batch, secret, all, i + PREFETCH_DISTANCE);
        all->misses[miss_count] = i;
        miss_count += probe(all, i);
    }
    for (; i < batch.count; i++) {
        all->misses[miss_count] = i;
        miss_count += probe(all, i);
    }
    return miss_count;
}

FT_INLINE uint32_t length_of(const ft_word_batch *batch, size_t i) {
    return batch->ends[i] - batch->starts[i];
}

// Takes the long words that the arena holds out of the misses, and returns how many misses are left.
// To sort without a branch, each loop writes a word to both lists, and advances only the one that it belongs
// to.
static size_t find_long_words(const ft_word_cache *cache, const ft_word_batch *batch, lookups *restrict all,
                              size_t miss_count) {
    size_t left = 0, count = 0, candidates = 0;
    for (size_t m = 0; m < miss_count; m++) {
        size_t i = all->misses[m];
        all->misses[left] = i;
        all->long_words[count] = i;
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
        size_t i = all->long_words[w];
        all->misses[left] = i;
        all->long_words[candidates] = i;
        bool missed = probe(all, i);
        ft_prefetch(missed ? all : all->values[i].data);
        left += missed;
        candidates += !missed;
    }
    for (size_t w = 0; w < candidates; w++) {
        size_t i = all->long_words[w];
        all->misses[left] = i;
        const long_entry *entry = all->values[i].data;
        all->values[i] = entry->value;
        left += !ft_same_bytes(entry->bytes, batch->text + batch->starts[i], length_of(batch, i));
    }
    return left;
}

// Values are made in a register: one put together in memory would stall the read of it.
FT_INLINE ft_quad spilled(const void *data, uint32_t count) {
    return (ft_quad){(uintptr_t)data, (uint64_t)(uintptr_t)data >> 32, count, (uint32_t)FT_SPILLED << 24};
}

FT_INLINE ft_quad value_of(const ft_word *word) {
    if (word->count > FT_INLINE_IDS) return spilled(word->ids, word->count);
    return (*(const ft_quad *)word->ids & (ft_quad){~0u, ~0u, ~0u, 0xFFFFFF}) |
           (ft_quad){0, 0, 0, word->count << 24};
}

// Copies in steps of 32 bytes, for which the arena has slack.
FT_INLINE uint8_t *put_in_arena(ft_word_cache *cache, const void *data, size_t size) {
    uint8_t *copy = cache->arena + cache->arena_used;
    for (size_t i = 0; i < size; i += 32) memcpy(copy + i, (const uint8_t *)data + i, 32);
    cache->arena_used += (size + 7) / 8 * 8;
    assert(cache->arena_used <= cache->table_size / 2);
    return copy;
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

FT_INLINE void remember(ft_word_cache *cache, const lookups *all, size_t i, const ft_word *word,
                        ft_quad value) {
    if (word->length > LONGEST_KEY || word->count > FT_INLINE_IDS) {
        if (word->length > LONGEST_CACHED || arena_is_full(cache)) return;
        long_entry *entry = NULL;
        if (word->length > LONGEST_KEY) {
            entry = (long_entry *)(cache->arena + cache->arena_used);
            cache->arena_used += sizeof *entry;
            put_in_arena(cache, word->bytes, word->length);
        }
        if (word->count > FT_INLINE_IDS)
            value = spilled(put_in_arena(cache, word->ids, word->count * sizeof(uint32_t)), word->count);
        if (entry) {
            entry->value.ids = value;
            value = spilled(entry, 0);
        }
    }
    // The second slot is tried first, so it must not hide the first by starting with the same eight bytes.
    ft_word_slot *bucket = all->buckets[i];
    const uint64_t *key = all->keys[i];
    if (FT_LIKELY(bucket[0].key[0] != key[0]))
        bucket[1] = bucket[0];
    else if (bucket[1].key[0] == key[0])
        bucket[1] = (ft_word_slot){0};
    bucket[0].key[0] = key[0];
    bucket[0].key[1] = key[1];
    bucket[0].value.ids = value;
}

// A word that is new to the cache often recurs within its batch. Returns how many distinct misses are left.
// `first_miss` is never cleared, since an entry counts only if it names a miss of this batch with the same
// bytes.
static size_t drop_repeats(const ft_word_batch *batch, lookups *restrict all, size_t miss_count) {
    size_t distinct = 0;
    for (size_t m = 0; m < miss_count; m++) {
        size_t i = all->misses[m];
        uint16_t *first = all->first_miss + (uintptr_t)all->buckets[i] / 64 % FT_WORD_BATCH;
        size_t earlier = *first < distinct ? all->misses[*first] : i;
        if ((earlier != i) & (all->buckets[earlier] == all->buckets[i]) &&
            length_of(batch, earlier) == length_of(batch, i) &&
            ft_same_bytes(batch->text + batch->starts[earlier], batch->text + batch->starts[i],
                          length_of(batch, i))) {
            all->repeats[m - distinct] = i;
            all->originals[m - distinct] = earlier;
        } else {
            *first = distinct;
            all->misses[distinct++] = i;
        }
    }
    return distinct;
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
    return ft_encode_words(model, all->words, batch->misses, &scratch->model, batch->poll);
}

ft_status FT_KERNEL(ft_look_up_words)(ft_word_cache *cache, const ft_word_model *model, ft_word_batch *batch,
                                      ft_lookup_scratch *scratch) {
    assert(batch->count && batch->count <= FT_WORD_BATCH);
    bool is_new = !scratch->batch.data;
    lookups *all = ft_buffer_reserve(&scratch->batch, sizeof *all);
    if (!all) return FT_NO_MEMORY;
    if (is_new) memset(all->first_miss, 0, sizeof all->first_miss);
    if (arena_is_full(cache) && !batch->read_only) empty_arena(cache);
    batch->values = all->values;
    size_t miss_count = find_long_words(cache, batch, all, find_short_words(*cache, *batch, all));
    batch->misses = 0;
    if (!miss_count) return FT_OK;

    batch->misses = drop_repeats(batch, all, miss_count);
    FT_TRY(ask_model(model, batch, all, scratch));
    for (size_t m = 0; m < batch->misses; m++) {
        __builtin_prefetch(all->buckets[all->misses[FT_MIN(m + 8, batch->misses - 1)]]);
        assert(all->words[m].count <= all->words[m].length);
        ft_quad value = value_of(all->words + m);
        all->values[all->misses[m]].ids = value;
        if (!batch->read_only) remember(cache, all, all->misses[m], all->words + m, value);
    }
    for (size_t r = 0; r < miss_count - batch->misses; r++)
        all->values[all->repeats[r]] = all->values[all->originals[r]];
    return FT_OK;
}
