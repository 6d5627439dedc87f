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

void ft_tokens_clear(ft_tokens *tokens) {
    ft_buffer_free(&tokens->ids);
    ft_buffer_free(&tokens->type_ids);
    ft_buffer_free(&tokens->special_mask);
    ft_buffer_free(&tokens->spans);
    tokens->count = 0;
}
