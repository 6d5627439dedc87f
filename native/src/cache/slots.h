// Finding, storing and dropping one word of a cache. Included by a kernel.
#pragma once

#include "cache/groups.h"

enum { FT_LONGEST_CACHED = 512 };

typedef struct {
    ft_word_value value;
    uint8_t bytes[]; // the word, then its ids if they do not fit the value
} ft_long_entry;

// The slots of a set, in the order in which they fill: 0 is the home, 1 shares its cache line, and 2 and 3
// are the far line.
FT_INLINE ft_word_slot *ft_in_set(ft_word_slot *home, size_t which) {
    return (ft_word_slot *)((uintptr_t)home ^ which * sizeof *home);
}

FT_INLINE bool ft_same_key(ft_word_key a, ft_word_key b) {
    return !((a.low ^ b.low) | (a.high ^ b.high));
}

FT_INLINE bool ft_is_filled(const ft_word_slot *slot) {
    return slot->key.high;
}

FT_INLINE bool ft_line_is_full(ft_word_slot *slot) {
    return FT_MIN(slot->key.high, ft_in_set(slot, 1)->key.high);
}

// The first empty slot of the set. In a full set the far line gives way, so that a word that comes only once
// never displaces one that is at home.
FT_INLINE ft_word_slot *ft_claim_slot(ft_word_cache *cache, ft_word_slot *home) {
    ft_word_slot *slot = ft_in_set(home, ft_is_filled(home));
    if (ft_is_filled(slot)) {
        ft_word_slot *far = ft_in_set(home, 2 + cache->added % 2); // the two take turns
        slot = ft_in_set(far, ft_is_filled(far));
    }
    cache->filled += !ft_is_filled(slot);
    cache->added++;
    return slot;
}

// Values are made in a register: one put together in memory would stall the read of it.
FT_INLINE ft_quad ft_spilled_value(const void *data, uint32_t count) {
    return (ft_quad){(uintptr_t)data, (uint64_t)(uintptr_t)data >> 32, count, (uint32_t)FT_SPILLED << 24};
}

FT_INLINE ft_quad ft_value_of(const ft_word *word) {
    if (word->count > FT_INLINE_IDS) return ft_spilled_value(word->ids, word->count);
    return (*(const ft_quad *)word->ids & (ft_quad){~0u, ~0u, ~0u, 0xFFFFFF}) |
           (ft_quad){0, 0, 0, word->count << 24};
}

// Whether the word fits in the arena, in the next chunk if need be.
FT_INLINE bool ft_arena_has_room(ft_word_cache *cache, const ft_word *word) {
    enum { PADDING = 2 * 8 };
    size_t size = sizeof(ft_long_entry) + word->length + word->count * sizeof(uint32_t) + PADDING;
    if (FT_LIKELY(cache->chunk_used + size <= cache->chunk->size)) return true;
    if (!cache->chunk->next) {
        cache->refused++;
        return false;
    }
    cache->chunk = cache->chunk->next;
    cache->chunk_used = sizeof *cache->chunk;
    return true;
}

FT_INLINE void *ft_take_from_arena(ft_word_cache *cache, size_t size) {
    uint8_t *taken = (uint8_t *)cache->chunk + cache->chunk_used;
    cache->chunk_used += (size + 7) / 8 * 8;
    assert(cache->chunk_used <= cache->chunk->size);
    return taken;
}

// Copies in steps of 32 bytes, for which a chunk has slack.
FT_INLINE void *ft_put_in_arena(ft_word_cache *cache, const void *data, size_t size) {
    uint8_t *copy = ft_take_from_arena(cache, size);
    for (size_t i = 0; i < size; i += 32) memcpy(copy + i, (const uint8_t *)data + i, 32);
    return copy;
}

// A full arena holds the words that came first, and so most of the frequent ones. It takes new words only now
// and then, unless it has lately refused more than it recalled: then the text has turned to others.
FT_INLINE bool ft_arena_is_outdated(const ft_word_cache *cache) {
    enum { USUAL_ENTRY_SIZE = 64, ENOUGH_TO_TELL = 1024 };
    return cache->refused > FT_MIN(cache->recalled + ENOUGH_TO_TELL, cache->arena_size / USUAL_ENTRY_SIZE);
}

// Recalls count from the first refusal on, and cannot be saved up against many later ones.
FT_INLINE void ft_count_recalled(ft_word_cache *cache, size_t count) {
    enum { MOST_AHEAD = 4096 };
    cache->recalled = cache->refused ? FT_MIN(cache->recalled + count, cache->refused + MOST_AHEAD) : 0;
}

// Drops the words in the oldest chunk, and makes it the last. The frequent ones among them soon come back.
static void ft_recycle_chunk(ft_word_cache *cache) {
    assert(!cache->chunk->next);
    ft_arena_chunk *oldest = cache->first_chunk;
    size_t dropped = 0;
    for (ft_word_slot *slot = cache->slots; slot < cache->slots + cache->table_size / sizeof *slot; slot++) {
        bool is_inside = (uintptr_t)slot->value.data - (uintptr_t)oldest < oldest->size;
        if (!(is_inside & (slot->value.tag == FT_SPILLED))) continue;
        *slot = (ft_word_slot){0};
        dropped++;
    }
    cache->filled -= dropped;
    cache->refused = 0;
    if (oldest == cache->chunk) {
        cache->chunk_used = sizeof *oldest;
        return;
    }
    cache->first_chunk = oldest->next;
    cache->chunk->next = oldest;
    oldest->next = NULL;
}

FT_INLINE void ft_remember(ft_word_cache *cache, ft_word_slot *home, ft_word_key key, const ft_word *word,
                           ft_quad value) {
    if (word->length > FT_LONGEST_KEY || word->count > FT_INLINE_IDS) {
        if (word->length > FT_LONGEST_CACHED || !ft_arena_has_room(cache, word)) return;
        ft_long_entry *entry = NULL;
        if (word->length > FT_LONGEST_KEY) {
            entry = ft_take_from_arena(cache, sizeof *entry);
            ft_put_in_arena(cache, word->bytes, word->length);
        }
        if (word->count > FT_INLINE_IDS)
            value = ft_spilled_value(ft_put_in_arena(cache, word->ids, word->count * sizeof(uint32_t)),
                                     word->count);
        if (entry) {
            entry->value.ids = value;
            value = ft_spilled_value(entry, 0);
        }
    }
    ft_word_slot *slot = ft_claim_slot(cache, home);
    slot->key = key;
    slot->value.ids = value;
}
