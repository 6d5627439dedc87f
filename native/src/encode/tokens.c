// The arrays of a call's output.
#include "encode/call.h"

ft_status ft_reserve_tokens(ft_tokens *tokens, size_t added, const ft_options *options) {
    size_t count = tokens->count + added;
    if (!ft_buffer_reserve(&tokens->ids, count * sizeof(uint32_t))) return FT_NO_MEMORY;
    if (options->with_layout && !ft_buffer_reserve(&tokens->type_ids, count)) return FT_NO_MEMORY;
    if (options->with_layout && !ft_buffer_reserve(&tokens->special_mask, count)) return FT_NO_MEMORY;
    if (options->with_spans && !ft_buffer_reserve(&tokens->spans, count * sizeof(ft_span)))
        return FT_NO_MEMORY;
    return FT_OK;
}

ft_status ft_append_text(ft_buffer *texts, size_t *size, ft_view text, bool exchanged) {
    static const uint8_t symbol[] = {0xE2, 0x96, 0x81};
    uint8_t *bytes = ft_buffer_reserve(texts, *size + text.length * (exchanged ? sizeof symbol : 1));
    if (!bytes) return FT_NO_MEMORY;
    if (!exchanged) {
        memcpy(bytes + *size, text.bytes, text.length);
        *size += text.length;
        return FT_OK;
    }
    for (size_t i = 0; i < text.length; i++) {
        size_t length = text.bytes[i] == ' ' ? sizeof symbol : 1;
        memcpy(bytes + *size, length == 1 ? text.bytes + i : symbol, length);
        *size += length;
    }
    return FT_OK;
}

void ft_tokens_clear(ft_tokens *tokens) {
    ft_buffer_free(&tokens->ids);
    ft_buffer_free(&tokens->type_ids);
    ft_buffer_free(&tokens->special_mask);
    ft_buffer_free(&tokens->spans);
    ft_buffer_free(&tokens->parts);
    ft_buffer_free(&tokens->details);
    ft_buffer_free(&tokens->texts);
    *tokens = (ft_tokens){0};
}
