// A vector filter on two bytes finds candidates. Each is checked by narrowing a range of the sorted tokens,
// byte by byte, so the cost is at most the text's length times the longest token's.
#include "added/added.h"

#include "base/utf8.h"

FT_INLINE size_t token_size(const ft_added *added, size_t token) {
    return added->offsets[token + 1] - added->offsets[token];
}

FT_INLINE const uint8_t *token_bytes(const ft_added *added, size_t token) {
    return added->bytes + added->offsets[token];
}

static bool sorts_before(const uint8_t *left, size_t left_size, const uint8_t *right, size_t right_size) {
    int order = memcmp(left, right, FT_MIN(left_size, right_size));
    return order < 0 || (!order && left_size < right_size);
}

static bool in_order(const ft_added *added, size_t token) {
    return sorts_before(token_bytes(added, token - 1), token_size(added, token - 1),
                        token_bytes(added, token), token_size(added, token));
}

// Checks the token and enters it in the filter.
static ft_status admit(ft_added *added, size_t token, uint32_t id_count) {
    const uint8_t *bytes = token_bytes(added, token);
    size_t size = token_size(added, token);
    if (!size || !ft_utf8_valid(bytes, size) || added->ids[token] >= id_count) return FT_BAD_TABLE;
    if (token && !in_order(added, token)) return FT_BAD_TABLE;
    ft_byte_set_add(&added->filter.first, bytes[0]);
    if (size > 1)
        ft_byte_set_add(&added->filter.second, bytes[1]);
    else
        ft_byte_set_add(&added->filter.alone, bytes[0]);
    return FT_OK;
}

ft_status ft_added_init(ft_added *added, const ft_added_spec *spec, uint32_t id_count) {
    size_t count = spec->tokens.count;
    if (!count) return FT_OK;
    if (!ft_strings_valid(&spec->tokens)) return FT_BAD_TABLE;
    added->bytes = ft_copy(spec->tokens.bytes, spec->tokens.size);
    added->offsets = ft_copy(spec->tokens.offsets, (count + 1) * sizeof(uint32_t));
    added->ids = ft_copy(spec->ids, count * sizeof(uint32_t));
    added->flags = ft_copy(spec->flags, count);
    if (!added->bytes || !added->offsets || !added->ids || !added->flags) return FT_NO_MEMORY;
    for (size_t token = 0; token < count; token++) {
        FT_TRY(admit(added, token, id_count));
        added->by_first_byte[token_bytes(added, token)[0] + 1]++;
    }
    for (int byte = 0; byte < 256; byte++) added->by_first_byte[byte + 1] += added->by_first_byte[byte];
    added->count = count;
    return FT_OK;
}

// A copy of the `size` old bytes with new ones at `position`, and the slack. NULL if memory has run out.
static void *with_inserted(const void *old, size_t size, size_t position, const void *new, size_t new_size) {
    uint8_t *copy = malloc(size + new_size + FT_SLACK);
    if (!copy) return NULL;
    if (size) memcpy(copy, old, position);
    memcpy(copy + position, new, new_size);
    if (size) memcpy(copy + position + new_size, (const uint8_t *)old + position, size - position);
    return copy;
}

// The first token that does not sort before the new one.
static size_t place_for(const ft_added *added, const ft_added_token *token) {
    size_t low = 0, high = added->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sorts_before(token_bytes(added, middle), token_size(added, middle), token->bytes, token->size))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

ft_status ft_added_insert(ft_added *added, const ft_added *old, const ft_added_token *token) {
    static const uint32_t no_offsets[] = {0};
    const uint32_t *offsets = old->count ? old->offsets : no_offsets;
    size_t count = old->count, at = place_for(old, token), word = sizeof(uint32_t);
    if (!token->size || token->size > UINT32_MAX - offsets[count]) return FT_BAD_TABLE;
    *added = *old;
    added->bytes = with_inserted(old->bytes, offsets[count], offsets[at], token->bytes, token->size);
    added->offsets = with_inserted(offsets, (count + 1) * word, at * word, offsets + at, word);
    added->ids = with_inserted(old->ids, count * word, at * word, &token->id, word);
    added->flags = with_inserted(old->flags, count, at, &token->flags, 1);
    if (!added->bytes || !added->offsets || !added->ids || !added->flags) return FT_NO_MEMORY;
    added->count++;
    for (size_t later = at + 1; later <= added->count; later++) added->offsets[later] += token->size;
    for (int byte = token->bytes[0]; byte < 256; byte++) added->by_first_byte[byte + 1]++;
    return at < count && !in_order(added, at + 1) ? FT_BAD_TABLE : admit(added, at, FT_MAX_IDS);
}

ft_status ft_added_copy(ft_added *added, const ft_added *old) {
    if (!old->count) return FT_OK;
    *added = *old;
    added->bytes = ft_copy(old->bytes, old->offsets[old->count]);
    added->offsets = ft_copy(old->offsets, (old->count + 1) * sizeof(uint32_t));
    added->ids = ft_copy(old->ids, old->count * sizeof(uint32_t));
    added->flags = ft_copy(old->flags, old->count);
    return added->bytes && added->offsets && added->ids && added->flags ? FT_OK : FT_NO_MEMORY;
}

void ft_added_save(const ft_added *added, ft_image *image) {
    if (!added->count) return;
    ft_image_table(image, &added->bytes, added->offsets[added->count]);
    ft_image_table(image, &added->offsets, (added->count + 1) * sizeof *added->offsets);
    ft_image_table(image, &added->ids, added->count * sizeof *added->ids);
    ft_image_table(image, &added->flags, added->count);
}

void ft_added_clear(ft_added *added) {
    free(added->bytes);
    free(added->offsets);
    free(added->ids);
    free(added->flags);
}

// The first token in [low, high) whose byte at `depth` is at least `byte`.
static size_t first_from(const ft_added *added, size_t low, size_t high, size_t depth, unsigned byte) {
    if (low == high || token_bytes(added, low)[depth] >= byte) return low;
    if (token_bytes(added, high - 1)[depth] < byte) return high;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (token_bytes(added, middle)[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// The longest token that starts the text, or SIZE_MAX. Tokens in [low, high) share `depth` bytes with it.
static size_t longest_token(const ft_added *added, const uint8_t *text, size_t length) {
    size_t low = added->by_first_byte[text[0]], high = added->by_first_byte[text[0] + 1], best = SIZE_MAX;
    for (size_t depth = 1; low < high; depth++) {
        if (token_size(added, low) == depth) best = low++;
        if (depth == length) break;
        low = first_from(added, low, high, depth, text[depth]);
        high = first_from(added, low, high, depth, text[depth] + 1u);
    }
    return best;
}

static bool has_trait_at(ft_view text, size_t position, const uint8_t *traits, unsigned trait) {
    return position < text.length && traits[ft_utf8_decode(text.bytes + position)] & trait;
}

static bool has_trait_before(ft_view text, size_t position, const uint8_t *traits, unsigned trait) {
    return position && has_trait_at(text, ft_utf8_previous(text.bytes, position), traits, trait);
}

bool ft_added_next(const ft_added *added, ft_view text, const uint8_t *traits, unsigned ignored,
                   ft_added_scan *scan) {
    while (added->count) {
        size_t start = FT_DISPATCH(ft_added_candidate)(&added->filter, text.bytes, scan->resume, text.length);
        if (start >= text.length) break;
        size_t token = longest_token(added, text.bytes + start, text.length - start);
        size_t end = start + (token == SIZE_MAX ? 1 : token_size(added, token));
        assert(end <= text.length);
        scan->resume = end;
        if (token == SIZE_MAX || added->flags[token] & ignored) continue;
        unsigned flags = added->flags[token];
        if (flags & FT_SINGLE_WORD && (has_trait_before(text, start, traits, FT_WORD_CHAR) ||
                                       has_trait_at(text, end, traits, FT_WORD_CHAR)))
            continue;
        if (flags & FT_LSTRIP) {
            while (start > scan->end && has_trait_before(text, start, traits, FT_STRIP_CHAR))
                start = ft_utf8_previous(text.bytes, start);
            start = FT_MAX(start, scan->end);
        }
        if (flags & FT_RSTRIP) {
            end = FT_MAX(end, scan->space_end);
            while (has_trait_at(text, end, traits, FT_STRIP_CHAR)) end += ft_utf8_length(text.bytes[end]);
            scan->space_end = end;
        }
        scan->start = start;
        scan->end = end;
        scan->id = added->ids[token];
        return true;
    }
    return false;
}
