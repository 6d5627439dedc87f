// A set of byte values, laid out for a lookup by nibbles: bit (byte >> 4 & 7) of rows[byte >> 7][byte & 15].
#pragma once

#include "base/base.h"

typedef struct {
    uint8_t rows[2][16];
} ft_byte_set;

FT_INLINE void ft_byte_set_add(ft_byte_set *set, uint8_t byte) {
    set->rows[byte >> 7][byte & 15] |= 1 << (byte >> 4 & 7);
}

FT_INLINE bool ft_byte_set_has(const ft_byte_set *set, uint8_t byte) {
    return set->rows[byte >> 7][byte & 15] >> (byte >> 4 & 7) & 1;
}
