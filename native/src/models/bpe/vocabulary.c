#include "models/bpe/vocabulary.h"

// Most words are not in a small table, and a sparse one says so at the first slot.
enum { FEWEST_SLOTS = 8 * FT_SCALE };

static size_t record_size(size_t length) {
    return sizeof(ft_record) + (length + 3) / 4 * 4;
}

// 0 for a token that gets no record.
static size_t kept_length(const ft_strings *tokens, const uint32_t *left_out, size_t id) {
    return left_out && left_out[id] ? 0 : tokens->offsets[id + 1] - tokens->offsets[id];
}

ft_status ft_vocabulary_init(ft_vocabulary *vocabulary, const ft_strings *tokens, const uint32_t *left_out) {
    size_t slot_count = FEWEST_SLOTS, count = 0, size = 4;
    for (size_t id = 0; id < tokens->count; id++) {
        size_t length = kept_length(tokens, left_out, id);
        if (!length) continue;
        vocabulary->longest = FT_MAX(vocabulary->longest, length);
        size += record_size(length);
        count++;
    }
    while (slot_count < count * 3) slot_count *= 2;
    if (vocabulary->longest > FT_MAX_TOKEN_BYTES || size >= 4u << 24) return FT_BAD_TABLE;
    vocabulary->slots = ft_table_new(slot_count * sizeof(uint32_t) + size);
    if (!vocabulary->slots) return FT_NO_MEMORY;
    vocabulary->records = (uint8_t *)(vocabulary->slots + slot_count);
    vocabulary->records_size = size;
    vocabulary->mask = slot_count - 1;
    ft_draw_hash_key(vocabulary->hash_key);

    for (size_t id = 0, offset = 4; id < tokens->count; id++) {
        size_t length = kept_length(tokens, left_out, id);
        if (!length) continue;
        ft_record *record = (ft_record *)(vocabulary->records + offset);
        *record = (ft_record){.id = id, .length = length, .whole = true};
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
