#include "base/utf8.h"

bool ft_utf8_valid(const uint8_t *text, size_t length) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    for (size_t i = 0; i < length;) {
        if (length - i >= 16 && !((ft_load64(text + i) | ft_load64(text + i + 8)) & 0x8080808080808080)) {
            i += 16;
            continue;
        }
        uint8_t lead = ((const volatile uint8_t *)text)[i]; // read once, since it says how far to read
        if (lead < 0x80) {
            i++;
            continue;
        }
        unsigned size = ft_utf8_length(lead);
        if (ft_utf8_is_trail(lead) || lead > 0xF4 || size > length - i) return false;
        uint32_t code = lead & (0x7F >> size);
        for (unsigned k = 1; k < size; k++) {
            if (!ft_utf8_is_trail(text[i + k])) return false;
            code = code << 6 | (text[i + k] & 0x3F);
        }
        if (code < lowest[size] || code >= FT_CODE_POINTS || (code & ~0x7FFu) == 0xD800) return false;
        i += size;
    }
    return true;
}
