// A word's first symbols, by stock's rules for units that the vocabulary lacks: fallback bytes if all are
// there, else unk, else nothing. Stock writes an unk only when it meets the next known unit, so
// fallback bytes in between come out before it.
#include "base/utf8.h"
#include "models/bpe/bpe.h"

static bool has_fallback(const ft_bpe *bpe, const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (!bpe->fallback_symbols[bytes[i]]) return false;
    return true;
}

typedef struct {
    uint32_t *symbols, *positions, count;
} writer;

static void add(writer *out, uint32_t symbol, uint32_t width) {
    if (out->positions) out->positions[out->count + 1] = out->positions[out->count] + width;
    out->symbols[out->count++] = symbol;
}

ft_status ft_first_symbols(const ft_bpe *bpe, const ft_word *word, uint32_t *symbols, uint32_t *positions,
                           uint32_t *count) {
    writer out = {symbols, positions, 0};
    uint32_t unk_width = 0;
    bool in_order = true;
    const uint32_t *inner = bpe->suffixed_symbols ? bpe->suffixed_symbols : bpe->unit_symbols;
    const uint32_t *last = inner + (bpe->suffixed_symbols ? ft_unit_count(bpe->byte_level) : 0);
    if (positions) positions[0] = 0;
    for (size_t i = 0, size; i < word->length; i += size) {
        const uint8_t *unit = word->bytes + i;
        size = bpe->byte_level ? 1 : ft_utf8_length(*unit);
        size_t code = bpe->byte_level ? *unit : ft_utf8_decode(unit);
        uint32_t symbol = (i + size < word->length ? inner : last)[code];
        if (!symbol && has_fallback(bpe, unit, size)) {
            in_order &= !unk_width;
            for (size_t k = 0; k < size; k++) add(&out, bpe->fallback_symbols[unit[k]], 1);
            continue;
        }
        if (unk_width && (symbol || !bpe->fuse_unk)) {
            add(&out, bpe->unk_symbol, unk_width);
            unk_width = 0;
        }
        if (symbol)
            add(&out, symbol, size);
        else if (!bpe->has_unk)
            in_order = false;
        else if (!bpe->unk_symbol)
            return FT_DECLINED;
        else
            unk_width += size;
    }
    if (unk_width) add(&out, bpe->unk_symbol, unk_width);
    *count = out.count;
    // When a unit is dropped or overtaken, stock's later offsets shift by its width in stock's rewritten text
    // (the byte-level alphabet, say), which the core never builds.
    return positions && !in_order ? FT_DECLINED : FT_OK;
}
