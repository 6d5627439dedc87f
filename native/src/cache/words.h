// A word cache: words to their ids, for one thread at a time.
//
// A bucket is one cache line of two slots, and a slot is a key and a value of 16 bytes each. A word of up to
// 15 bytes is its own key, with its length in the last byte. A longer word's key is its hash, and its value
// points to an entry that holds the whole word, in the arena that follows the table. A new word pushes the
// older slot out, so a lookup reads one line whatever the words are.
#pragma once

#include "models/model.h"
#include "simd/dispatch.h"

enum { FT_WORD_BATCH = 4096, FT_INLINE_IDS = 4, FT_SPILLED = 0xFF };

typedef uint32_t ft_quad __attribute__((vector_size(16), aligned(4)));

// Up to four ids, with their count in the last byte; or FT_SPILLED there, and a pointer.
typedef union {
    ft_quad ids;
    struct {
        const void *data;
        uint32_t count;
        uint8_t unused[3], tag;
    };
} ft_word_value;

typedef struct {
    uint64_t key[2];
    ft_word_value value;
} ft_word_slot;

_Static_assert(sizeof(ft_word_slot) == 32, "two slots fill a cache line");

typedef struct {
    ft_word_slot *slots;
    size_t table_size;
    uint8_t *arena;
    size_t arena_used;
} ft_word_cache;

typedef struct {
    ft_buffer batch, missed_ids;
    ft_model_scratch model;
} ft_lookup_scratch;

typedef struct {
    const uint8_t *text;
    const uint32_t *starts, *ends;
    size_t count; // at most FT_WORD_BATCH
    bool read_only;
    ft_poll *poll;

    // Filled in. They hold until the next lookup.
    const ft_word_value *values;
    size_t misses;
} ft_word_batch;

// A table of `table_size` bytes, a power of two, comes with an arena of half that.
FT_INLINE size_t ft_word_cache_size(size_t table_size) {
    return ft_table_footprint(table_size + table_size / 2);
}

// The cache whose table and arena lie in `memory`, which is aligned to a cache line and has slack.
FT_INLINE ft_word_cache ft_word_cache_in(uint8_t *memory, size_t table_size) {
    assert((uintptr_t)memory % 64 == 0 && (table_size & (table_size - 1)) == 0);
    return (ft_word_cache){(ft_word_slot *)memory, table_size, memory + table_size, 0};
}

// The arena is reached only through the slots, so its bytes may stay.
FT_INLINE void ft_word_cache_clear(ft_word_cache *cache) {
    memset(cache->slots, 0, cache->table_size);
    cache->arena_used = 0;
}

FT_DECLARE_KERNEL(ft_status, ft_look_up_words,
                  (ft_word_cache * cache, const ft_word_model *model, ft_word_batch *batch,
                   ft_lookup_scratch *scratch));

// Writes the value's ids, and up to eight in any case. Returns their end.
FT_INLINE uint32_t *ft_put_ids(const ft_word_value *value, uint32_t *out) {
    size_t count = value->tag;
    if (FT_LIKELY(count != FT_SPILLED)) {
        *(ft_quad *)out = value->ids & (ft_quad){~0u, ~0u, ~0u, 0xFFFFFF};
        return out + count;
    }
    for (size_t i = 0; i < value->count; i += 8)
        memcpy(out + i, (const uint32_t *)value->data + i, 8 * sizeof *out);
    return out + value->count;
}
