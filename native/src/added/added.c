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

static bool in_order(const ft_added *added, size_t token) {
    size_t before = token_size(added, token - 1), size = token_size(added, token);
    int order = memcmp(token_bytes(added, token - 1), token_bytes(added, token), FT_MIN(before, size));
    return order < 0 || (!order && before < size);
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
        const uint8_t *bytes = token_bytes(added, token);
        size_t size = token_size(added, token);
        if (!size || !ft_utf8_valid(bytes, size) || added->ids[token] >= id_count) return FT_BAD_TABLE;
        if (token && !in_order(added, token)) return FT_BAD_TABLE;
        added->by_first_byte[bytes[0] + 1]++;
        ft_byte_set_add(&added->filter.first, bytes[0]);
        if (size > 1)
            ft_byte_set_add(&added->filter.second, bytes[1]);
        else
            ft_byte_set_add(&added->filter.alone, bytes[0]);
    }
    for (int byte = 0; byte < 256; byte++) added->by_first_byte[byte + 1] += added->by_first_byte[byte];
    added->count = count;
    return FT_OK;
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
