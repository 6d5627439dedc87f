#include "models/bpe/vocabulary.h"

static size_t record_size(size_t length) {
    return sizeof(ft_record) + (length + 3) / 4 * 4;
}

ft_status ft_vocabulary_init(ft_vocabulary *vocabulary, const ft_strings *tokens) {
    size_t slot_count = 16, size = 4;
    while (slot_count < tokens->count * 3) slot_count *= 2;
    for (size_t id = 0; id < tokens->count; id++) {
        size_t length = tokens->offsets[id + 1] - tokens->offsets[id];
        vocabulary->longest = FT_MAX(vocabulary->longest, length);
        size += record_size(length);
    }
    if (vocabulary->longest > FT_MAX_TOKEN_BYTES || size >= 4u << 24) return FT_BAD_TABLE;
    vocabulary->slots = ft_table_new(slot_count * sizeof(uint32_t) + size);
    if (!vocabulary->slots) return FT_NO_MEMORY;
    vocabulary->records = (uint8_t *)(vocabulary->slots + slot_count);
    vocabulary->records_size = size;
    vocabulary->mask = slot_count - 1;
    ft_draw_hash_key(vocabulary->hash_key);

    for (size_t id = 0, offset = 4; id < tokens->count; id++) {
        size_t length = tokens->offsets[id + 1] - tokens->offsets[id];
        if (!length) continue;
        ft_record *record = (ft_record *)(vocabulary->records + offset);
        *record = (ft_record){.id = id, .length = length};
        memcpy(record->bytes, tokens->bytes + tokens->offsets[id], length);
        uint64_t hash = ft_vocabulary_hash(vocabulary, record->bytes, length);
        if (ft_vocabulary_find(vocabulary, record->bytes, length, hash)) return FT_BAD_TABLE;
        size_t i = hash >> 8;
        while (vocabulary->slots[i & vocabulary->mask]) i++;
        vocabulary->slots[i & vocabulary->mask] = offset / 4 << 8 | (uint8_t)hash;
        offset += record_size(length);
    }
    return FT_OK;
}

void ft_vocabulary_save(const ft_vocabulary *vocabulary, ft_image *image) {
    ft_image_table(image, &vocabulary->slots, (vocabulary->mask + 1) * sizeof *vocabulary->slots);
    ft_image_table(image, &vocabulary->records, vocabulary->records_size);
}

void ft_vocabulary_clear(ft_vocabulary *vocabulary) {
    ft_table_free(vocabulary->slots);
}
