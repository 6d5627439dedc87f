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

// A token has a symbol just if its own bytes merge into it, so only the others need a whole-word lookup.
ft_status ft_list_lone_tokens(const ft_model *model, ft_buffer *tokens, size_t *count) {
    const ft_bpe *bpe = model->words.bpe;
    bool *has_symbol = calloc(FT_MAX_IDS, sizeof *has_symbol);
    if (!has_symbol) return FT_NO_MEMORY;
    for (size_t symbol = 1; symbol < bpe->symbol_count; symbol++) has_symbol[bpe->ids[symbol]] = true;
    *count = 0;
    for (size_t i = 0; i <= bpe->vocabulary.mask; i++) {
        if (!bpe->vocabulary.slots[i]) continue;
        const ft_record *record = ft_vocabulary_record(&bpe->vocabulary, bpe->vocabulary.slots[i]);
        if (!record->whole || has_symbol[record->id]) continue;
        ft_lone_token *list = ft_buffer_reserve(tokens, (*count + 1) * sizeof *list);
        if (!list) {
            free(has_symbol);
            return FT_NO_MEMORY;
        }
        list[*count] = (ft_lone_token){record->bytes, record->length, record->id};
        *count += 1;
    }
    free(has_symbol);
    return FT_OK;
}
