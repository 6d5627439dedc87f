// Metaspace and add_prefix_space: replace one character, and give each piece a prefix unless it has one.
// New bytes take the origin of the character that they replace or precede, as in stock.
#include "base/hash.h"
#include "base/utf8.h"
#include "split/split.h"

typedef struct {
    uint8_t bytes[16];
    size_t size;
} character;

typedef struct {
    ft_view source;
    uint8_t *bytes;
    ft_span *origins;
    size_t length;
} writer;

static character character_of(uint32_t code) {
    character encoded = {{0}, 0};
    encoded.size = ft_utf8_encode(code, encoded.bytes);
    return encoded;
}

// Writes in any case, and keeps what it wrote only if `kept`.
FT_INLINE void put_character(writer *out, const character *put, size_t origin, bool kept) {
    memcpy(out->bytes + out->length, put->bytes, 4);
    for (size_t i = 0; out->origins && i < put->size; i++)
        out->origins[out->length + i] = out->source.origins[origin];
    out->length += kept ? put->size : 0;
}

FT_INLINE void put_text(writer *out, size_t start, size_t end) {
    memcpy(out->bytes + out->length, out->source.bytes + start, 32);
    if (end - start > 32) memcpy(out->bytes + out->length, out->source.bytes + start, end - start);
    if (out->origins)
        memcpy(out->origins + out->length, out->source.origins + start, (end - start) * sizeof(ft_span));
    out->length += end - start;
}

// Looks for the character's last byte, which in UTF-8 is the most telling.
static size_t find_character(ft_view text, size_t position, const character *wanted) {
    for (; position + wanted->size <= text.length; position++) {
        size_t skipped = position + wanted->size - 1;
        const uint8_t *last =
            memchr(text.bytes + skipped, wanted->bytes[wanted->size - 1], text.length - skipped);
        if (!last) break;
        position = last - text.bytes + 1 - wanted->size;
        if (ft_same_bytes(text.bytes + position, wanted->bytes, wanted->size)) return position;
    }
    return SIZE_MAX;
}

ft_status ft_prefix_words(const ft_split_spec *stage, ft_passage *passage, uint32_t *starts, ft_buffer *text,
                          ft_buffer *origins) {
    const ft_view source = passage->text;
    const character prefix = character_of(stage->prefix), replaced = character_of(stage->replaced);
    size_t next_replaced = stage->prefix == stage->replaced ? SIZE_MAX : find_character(source, 0, &replaced);
    size_t growth = next_replaced == SIZE_MAX ? 1 : (prefix.size + replaced.size - 1) / replaced.size;
    size_t room = source.length * growth + passage->word_count * prefix.size;
    writer out = {source, ft_buffer_reserve(text, room), NULL, 0};
    if (source.origins) out.origins = ft_buffer_reserve(origins, room * sizeof(ft_span));
    if (!out.bytes || (source.origins && !out.origins)) return FT_NO_MEMORY;

    ft_insertion *insertion = passage->insertions;
    size_t insertions_left = passage->insertion_count, text_start = SIZE_MAX;
    for (size_t i = 0; i < passage->word_count; i++) {
        size_t start = passage->starts[i], end = passage->ends[i];
        for (; insertions_left && insertion->position <= start; insertions_left--) {
            if (insertion->starts_text || insertion->count)
                text_start = insertion->starts_text ? insertion->position : SIZE_MAX;
            insertion->position = out.length;
            insertion++;
        }
        starts[i] = out.length;
        if (next_replaced < start) next_replaced = find_character(source, start, &replaced);
        bool wanted = stage->prepend == FT_PREPEND_ALWAYS;
        if (stage->prepend == FT_PREPEND_FIRST)
            wanted = source.origins ? !source.origins[start].start : start == text_start;
        bool present =
            (next_replaced == start) | ft_same_bytes(source.bytes + start, prefix.bytes, prefix.size);
        put_character(&out, &prefix, start, wanted & !present);
        for (; next_replaced < end; next_replaced = find_character(source, start, &replaced)) {
            put_text(&out, start, next_replaced);
            put_character(&out, &prefix, next_replaced, true);
            start = next_replaced + replaced.size;
        }
        put_text(&out, start, end);
    }
    for (size_t i = 0; i < insertions_left; i++) insertion[i].position = out.length;
    assert(out.length <= room);
    passage->text = (ft_view){out.bytes, out.length, out.origins};
    return out.length > FT_MAX_TEXT_BYTES ? FT_TOO_LONG : FT_OK;
}
