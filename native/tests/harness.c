#include "harness.h"

#include "base/utf8.h"

_Thread_local const char *current_fixture;
_Thread_local size_t current_case;

bool next_instruction_set(size_t *index) {
    static const char *const names[] = {"scalar", "avx2", "avx512", "neon"};
    while (*index < COUNT_OF(names)) {
        const char *name = names[*index];
        *index += 1;
        if (ft_set_simd(name)) return true;
    }
    return false;
}

ft_text make_text(const uint32_t *codes, size_t count, ft_encoding encoding) {
    static const uint32_t limits[] = {0x80, 0x100, 0x10000, UINT32_MAX, UINT32_MAX};
    static const size_t widths[] = {1, 1, 2, 4, 4};
    for (size_t i = 0; i < count; i++)
        while (codes[i] >= limits[encoding]) encoding++;
    size_t width = widths[encoding], size = 0;
    uint8_t *units = malloc(count * width);
    for (size_t i = 0; i < count; i++) {
        memcpy(units + size, codes + i, width);
        size += encoding == FT_UTF8 ? ft_utf8_encode(codes[i], units + size) : width;
    }
    if (encoding != FT_UTF8) return (ft_text){units, count, encoding};
    return (ft_text){size ? realloc(units, size) : units, size, encoding};
}

ft_row make_row(const test_case *source, ft_encoding encoding) {
    ft_row row = {.first = make_text(source->first.data, source->first.size / 4, encoding)};
    if (source->second.size)
        row.second = make_text((uint32_t *)source->second.data + 1, source->second.size / 4 - 1, encoding);
    return row;
}

void free_row(ft_row row) {
    free((void *)row.first.units);
    free((void *)row.second.units);
}

ft_encoding pick_encoding(const ft_options *options, size_t number) {
    return number % (options->with_spans ? FT_UTF8 : FT_UTF8 + 1);
}

bool same_bytes(const void *data, size_t size, block expected) {
    return size == expected.size && (!size || !memcmp(data, expected.data, size));
}

static bool same_items(ft_buffer items, size_t start, size_t end, size_t size, block expected) {
    return same_bytes(start < end ? (char *)items.data + start * size : NULL, (end - start) * size, expected);
}

bool matches_stock(const ft_tokens *tokens, size_t start, size_t end, const ft_options *options,
                   const test_case *expected) {
    return same_items(tokens->ids, start, end, sizeof(uint32_t), expected->ids) &&
           (!options->with_layout ||
            (same_items(tokens->type_ids, start, end, 1, expected->type_ids) &&
             same_items(tokens->special_mask, start, end, 1, expected->special_mask))) &&
           (!options->with_spans || same_items(tokens->spans, start, end, sizeof(ft_span), expected->spans));
}

ft_status decode_checked(const ft_decoder *decoder, const uint32_t *ids, size_t count, bool skip_special,
                         ft_decode_scratch *scratch, ft_decoded *text) {
    FT_TRY(ft_decode(decoder, ids, count, skip_special, scratch, text));
    REQUIRE(ft_utf8_valid(text->bytes, text->size));
    size_t width = text->ceiling <= 0xFF ? 1 : text->ceiling <= 0xFFFF ? 2 : 4, length = 0;
    uint8_t *stored = malloc(text->length * width);
    ft_decoded_store(text, stored);
    uint32_t highest = 0;
    for (size_t i = 0; i < text->size; i += ft_utf8_length(text->bytes[i])) {
        uint32_t code = ft_utf8_decode(text->bytes + i);
        highest = FT_MAX(highest, code);
        REQUIRE(length < text->length && !memcmp(stored + length * width, &code, width));
        length++;
    }
    uint32_t ceiling = highest < 0x80 ? 0x7F : highest < 0x100 ? 0xFF : highest < 0x10000 ? 0xFFFF : 0x10FFFF;
    REQUIRE(length == text->length && text->ceiling == ceiling);
    free(stored);
    return FT_OK;
}

case_batch make_batch(const fixture *source) {
    case_batch batch = {0, calloc(source->case_count, sizeof(ft_row)),
                        calloc(source->case_count + 1, sizeof(int64_t))};
    const test_case *cases = source->cases;
    for (size_t i = 0; i < source->case_count; i++) {
        if (!same_bytes(cases[i].options.data, cases[i].options.size, cases->options)) break;
        batch.rows[i] = make_row(cases + i, pick_encoding(cases->options.data, i));
        batch.count++;
    }
    return batch;
}

void free_batch(case_batch batch) {
    for (size_t i = 0; i < batch.count; i++) free_row(batch.rows[i]);
    free(batch.rows);
    free(batch.offsets);
}

bool batch_matches_stock(const fixture *source, case_batch batch, const ft_tokens *tokens,
                         const ft_options *options) {
    for (current_case = 0; current_case < batch.count; current_case++) {
        const int64_t *offsets = batch.offsets + current_case;
        if (!matches_stock(tokens, offsets[0], offsets[1], options, source->cases + current_case))
            return false;
    }
    return (size_t)batch.offsets[batch.count] == tokens->count;
}
