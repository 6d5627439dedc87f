// The steps of a decoder chain, done plainly. They fill the decoder's tables, and serve the calls and the
// chains that those tables cannot.
#pragma once

#include "base/base.h"
#include "fasttok/decoder.h"

// Whether a list's tokens are one row in order, or a vocabulary in which each is treated as a row's first,
// inner or last token.
typedef enum { FT_IN_ORDER, FT_EACH_FIRST, FT_EACH_INNER, FT_EACH_LAST } ft_standing;

typedef struct {
    const uint8_t *bytes;
    size_t size;
} ft_piece;

FT_INLINE ft_piece ft_token_at(const ft_token_list *list, size_t index) {
    assert(index < list->count);
    const size_t *offsets = list->offsets.data;
    return (ft_piece){(const uint8_t *)list->bytes.data + offsets[index],
                      offsets[index + 1] - offsets[index]};
}

FT_INLINE ft_status ft_list_clear(ft_token_list *list) {
    if (!ft_buffer_reserve(&list->bytes, 0) || !ft_buffer_reserve(&list->offsets, sizeof(size_t)))
        return FT_NO_MEMORY;
    *(size_t *)list->offsets.data = 0;
    list->count = 0;
    list->size = 0;
    return FT_OK;
}

// Adds to the token being written. The bytes have slack behind them.
FT_INLINE ft_status ft_list_write(ft_token_list *list, ft_piece piece) {
    uint8_t *bytes = ft_buffer_reserve(&list->bytes, list->size + piece.size);
    if (!bytes) return FT_NO_MEMORY;
    if (FT_LIKELY(piece.size <= 32))
        memcpy(bytes + list->size, piece.bytes, 32);
    else
        memcpy(bytes + list->size, piece.bytes, piece.size);
    list->size += piece.size;
    return FT_OK;
}

// Ends the token being written.
FT_INLINE ft_status ft_list_close(ft_token_list *list) {
    size_t *offsets = ft_buffer_reserve(&list->offsets, (list->count + 2) * sizeof *offsets);
    if (!offsets) return FT_NO_MEMORY;
    list->count++;
    offsets[list->count] = list->size;
    return FT_OK;
}

FT_INLINE ft_status ft_list_add(ft_token_list *list, ft_piece piece) {
    FT_TRY(ft_list_write(list, piece));
    return ft_list_close(list);
}

void ft_list_free(ft_token_list *list);

// The byte that a token such as <0x0A> stands for, or -1.
int ft_fallback_byte(ft_piece token);

// Runs the steps on scratch->tokens, and leaves the result there.
ft_status ft_run_steps(const ft_decode_step *steps, size_t count, ft_standing standing,
                       ft_decode_scratch *scratch);
