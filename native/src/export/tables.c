#include "encode/pipeline.h"

bool ft_get_merge_table(const ft_model *model, ft_merge_table *table) {
    const ft_bpe *bpe = model->words.bpe;
    if (!bpe || !bpe->byte_level) return false;
    const uint32_t *suffixed = bpe->suffixed_symbols;
    *table = (ft_merge_table){.slots = bpe->pairs.slots,
                              .pilots = bpe->pairs.pilots,
                              .multiplier = bpe->pairs.multiplier,
                              .slot_count = bpe->pairs.slot_count,
                              .bucket_shift = bpe->pairs.bucket_shift,
                              .byte_symbols = suffixed ? suffixed : bpe->unit_symbols,
                              .last_symbols = suffixed ? suffixed + 256 : bpe->unit_symbols,
                              .ids = bpe->ids,
                              .symbol_count = bpe->symbol_count};
    return true;
}

ft_status ft_list_lone_tokens(const ft_model *model, ft_buffer *tokens, size_t *count) {
    const ft_vocabulary *lone_tokens = &model->words.bpe->lone_tokens;
    *count = 0;
    for (size_t i = 0; lone_tokens->slots && i <= lone_tokens->mask; i++) {
        if (!lone_tokens->slots[i]) continue;
        const ft_record *record = ft_vocabulary_record(lone_tokens, lone_tokens->slots[i]);
        ft_lone_token *list = ft_buffer_reserve(tokens, (*count + 1) * sizeof *list);
        if (!list) return FT_NO_MEMORY;
        list[*count] = (ft_lone_token){record->bytes, record->length, record->id};
        *count += 1;
    }
    return FT_OK;
}
