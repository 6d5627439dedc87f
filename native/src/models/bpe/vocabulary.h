// A token's bytes to its id: open addressing over records that hold the bytes themselves.
#pragma once

#include "base/hash.h"
#include "base/image.h"

typedef struct {
    uint32_t id;
    uint16_t length;
    uint16_t whole; // a word with just these bytes is this one token
    uint8_t bytes[];
} ft_record;

// A slot is a record's offset in units of four bytes, shifted left over eight bits of the hash; 0 is empty.
typedef struct {
    uint32_t *slots;
    uint8_t *records;
    size_t mask, longest, records_size;
    uint64_t hash_key[4]; // its own, since a table that is saved outlives the process
} ft_vocabulary;

enum { FT_MAX_TOKEN_BYTES = 4096 };

ft_status ft_vocabulary_init(ft_vocabulary *vocabulary, const ft_strings *tokens);
void ft_vocabulary_save(const ft_vocabulary *vocabulary, ft_image *image);
void ft_vocabulary_clear(ft_vocabulary *vocabulary);

FT_INLINE uint64_t ft_vocabulary_hash(const ft_vocabulary *vocabulary, const uint8_t *bytes, size_t length) {
    return ft_hash_with(vocabulary->hash_key, bytes, length);
}

// The first slot to try.
FT_INLINE uint32_t *ft_vocabulary_home(const ft_vocabulary *vocabulary, uint64_t hash) {
    return vocabulary->slots + (hash >> 8 & vocabulary->mask);
}

FT_INLINE ft_record *ft_vocabulary_record(const ft_vocabulary *vocabulary, uint32_t slot) {
    return (ft_record *)(vocabulary->records + (size_t)(slot >> 8) * 4);
}

FT_INLINE ft_record *ft_vocabulary_find(const ft_vocabulary *vocabulary, const uint8_t *bytes, size_t length,
                                        uint64_t hash) {
    for (size_t i = hash >> 8;; i++) {
        uint32_t slot = vocabulary->slots[i & vocabulary->mask];
        if (!slot) return NULL;
        if ((uint8_t)slot != (uint8_t)hash) continue;
        ft_record *record = ft_vocabulary_record(vocabulary, slot);
        if (record->length == length && ft_same_bytes(record->bytes, bytes, length)) return record;
    }
}
