// A word cache: words to their ids, for one thread at a time.
//
// A slot is a key and a value of 16 bytes each. A word of up to 15 bytes is its own key, with its length in
// the last byte. A longer word's key is its hash and its length, and its value points to an entry that holds
// the whole word, in the arena.
//
// A key's hash names its home slot. The word may lie in any of the four slots, two cache lines, around that:
// its set. A word that is found away from home moves there, so most lookups read one slot, and none reads
// more than the set, whatever the words are.
#pragma once

#include "models/model.h"
#include "simd/dispatch.h"

enum { FT_WORD_BATCH = 4096, FT_LONGEST_KEY = 15, FT_INLINE_IDS = 4, FT_SPILLED = 0xFF };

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

enum { FT_HASHED = 0xFE, FT_NO_KEY = 0xFF }; // the last byte of a key, where it is not a length

typedef struct {
    uint64_t low, high; // `high` is zero in an empty slot alone
} ft_word_key;

typedef struct {
    ft_word_key key;
    ft_word_value value;
} ft_word_slot;

_Static_assert(sizeof(ft_word_slot) == 32, "two slots fill a cache line");

enum { FT_SET_SIZE = 4 * sizeof(ft_word_slot) };

// The arena is a list of chunks, which are filled in order. When all are full, the first becomes the last.
// Each has slack behind it.
typedef struct ft_arena_chunk {
    struct ft_arena_chunk *next;
    size_t size; // with this header
} ft_arena_chunk;

typedef struct {
    ft_word_slot *slots; // aligned to FT_SET_SIZE
    size_t table_size;   // in bytes, a power of two
    size_t filled;       // slots
    size_t missed;       // words, in all
    size_t added;        // words, since the owner last reset this

    ft_arena_chunk *first_chunk, *chunk;
    size_t chunk_used;
    size_t arena_size; // of all chunks
    size_t refused;    // words for which the arena had no room, since it last got some
    size_t recalled;   // long words that were found in it meanwhile
} ft_word_cache;

// The slots must be zero.
FT_INLINE ft_word_cache ft_empty_word_cache(void *slots, size_t table_size, void *arena, size_t arena_size) {
    assert((uintptr_t)slots % FT_SET_SIZE == 0 && (table_size & (table_size - 1)) == 0);
    *(ft_arena_chunk *)arena = (ft_arena_chunk){NULL, arena_size};
    return (ft_word_cache){.slots = slots,
                           .table_size = table_size,
                           .first_chunk = arena,
                           .chunk = arena,
                           .chunk_used = sizeof(ft_arena_chunk),
                           .arena_size = arena_size};
}

// Moves the words to a larger table, which is all zero, and leaves the old one to the caller.
FT_DECLARE_KERNEL(void, ft_move_words, (ft_word_cache * cache, ft_word_slot *slots, size_t table_size));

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

    // Filled in. They hold until the next lookup, and have slack.
    const ft_word_value *values;
    size_t misses;
} ft_word_batch;

FT_DECLARE_KERNEL(ft_status, ft_look_up_words,
                  (ft_word_cache * cache, const ft_word_model *model, ft_word_batch *batch,
                   ft_lookup_scratch *scratch));

// Writes the value's ids, and up to sixteen in any case. Returns their end.
FT_INLINE uint32_t *ft_put_ids(const ft_word_value *value, uint32_t *out) {
    size_t count = value->tag;
    if (FT_LIKELY(count != FT_SPILLED)) {
        *(ft_quad *)out = value->ids & (ft_quad){~0u, ~0u, ~0u, 0xFFFFFF};
        return out + count;
    }
    for (size_t i = 0; i < value->count; i += 16)
        memcpy(out + i, (const uint32_t *)value->data + i, 16 * sizeof *out);
    return out + value->count;
}

// The same for many values. Returns the number of ids, and may write sixteen more.
FT_DECLARE_KERNEL(size_t, ft_put_all_ids, (const ft_word_value *values, size_t count, uint32_t *out));
