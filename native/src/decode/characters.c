#include "decode/characters.h"

#include "base/base.h"

bool ft_decoded_measure(ft_decoded *text) {
    return FT_DISPATCH(ft_measure_characters)(text);
}

void ft_decoded_store(const ft_decoded *text, void *characters) {
    if (text->ceiling < 0x80)
        memcpy(characters, text->bytes, text->size);
    else
        FT_DISPATCH(ft_store_characters)(text, characters);
}
