// Reads the two long lists of a tokenizer's JSON in one pass, and skips all else.
//
//     {..., "model": {..., "vocab": {"a": 0, ...}, "merges": [["a", "b"], ...]}}
//
// Unigram's vocabulary is [["a", -1.5], ...], and older files have the merges as ["a b", ...].
#include <locale.h>

#include "base/utf8.h"
#include "fasttok/vocabulary.h"

enum { LONGEST_NUMBER = 63, MOST_EXACT_POWER = 22 };

typedef struct {
    const uint8_t *start, *at, *end;
    ft_json_list *vocab, *merges;
    ft_score_reading scores;
    locale_t plain_locale; // the process's own may write a decimal comma
    bool has_model;
} reader;

typedef ft_status (*item_reader)(reader *r);

// The next byte that is not whitespace, or 0 at the end.
FT_INLINE uint8_t peek(reader *r) {
    const uint8_t *at = r->at;
    while (at < r->end && *at <= ' ') at++;
    r->at = at;
    return at < r->end ? *at : 0;
}

FT_INLINE bool take(reader *r, uint8_t byte) {
    bool is_next = peek(r) == byte;
    r->at += is_next;
    return is_next;
}

FT_INLINE ft_status expect(reader *r, uint8_t byte) {
    return take(r, byte) ? FT_OK : FT_BAD_TABLE;
}

static ft_status read_items(reader *r, const char brackets[2], item_reader read_item) {
    FT_TRY(expect(r, brackets[0]));
    if (take(r, brackets[1])) return FT_OK;
    do {
        FT_TRY(read_item(r));
    } while (take(r, ','));
    return expect(r, brackets[1]);
}

// ---- Strings

// What stands between the quotes.
typedef struct {
    const uint8_t *at, *end;
} literal;

FT_INLINE ft_status find_literal(reader *r, literal *text) {
    FT_TRY(expect(r, '"'));
    size_t size = 0, left = r->end - r->at;
    while (size < left && r->at[size] != '"') size += r->at[size] == '\\' ? 2 : 1;
    if (size >= left) return FT_BAD_TABLE;
    *text = (literal){r->at, r->at + size};
    r->at += size + 1;
    return FT_OK;
}

// The next three return FT_CODE_POINTS or more for what is not valid.

// The XXXX of a \uXXXX.
static uint32_t read_unit(literal *text) {
    if (text->end - text->at < 6 || text->at[0] != '\\' || text->at[1] != 'u') return FT_CODE_POINTS;
    char digits[5] = {0};
    memcpy(digits, text->at + 2, 4);
    text->at += 6;
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, NULL, 16) : FT_CODE_POINTS;
}

static uint32_t read_escape(literal *text) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, text->at[1], sizeof letters - 1);
    if (letter) {
        text->at += 2;
        return meanings[letter - letters];
    }
    uint32_t unit = read_unit(text);
    if (unit - 0xD800 >= 0x400) return unit;
    uint32_t low = read_unit(text) - 0xDC00;
    return low < 0x400 ? 0x10000 + ((unit - 0xD800) << 10) + low : FT_CODE_POINTS;
}

FT_INLINE uint32_t read_character(literal *text) {
    uint8_t lead = *text->at;
    if (lead == '\\') return read_escape(text);
    ptrdiff_t length = ft_utf8_length(lead);
    if (length > text->end - text->at) return FT_CODE_POINTS;
    uint32_t code = ft_utf8_decode(text->at);
    text->at += length;
    return code;
}

// Ends the list's next string at this offset.
FT_INLINE ft_status close_string(ft_json_list *list, uint32_t end) {
    uint32_t *offsets = ft_buffer_reserve(&list->offsets, (list->count + 2) * sizeof *offsets);
    if (!offsets) return FT_NO_MEMORY;
    list->count++;
    offsets[list->count] = end;
    return FT_OK;
}

// Adds a string to the list, or else those between its spaces.
FT_INLINE ft_status read_string(reader *r, ft_json_list *list, bool splits_at_spaces) {
    literal text;
    FT_TRY(find_literal(r, &text));
    uint32_t used = ((uint32_t *)list->offsets.data)[list->count];
    uint32_t *codes = ft_buffer_reserve(&list->codes, (used + (text.end - text.at)) * sizeof *codes);
    if (!codes) return FT_NO_MEMORY;
    while (text.at < text.end) {
        uint32_t code = read_character(&text);
        if (code >= FT_CODE_POINTS || code - 0xD800 < 0x800) return FT_BAD_TABLE;
        if (splits_at_spaces && code == ' ')
            FT_TRY(close_string(list, used));
        else
            codes[used++] = code;
    }
    return close_string(list, used);
}

// ---- The lists

static bool is_digit(uint8_t byte) {
    return byte >= '0' && byte <= '9';
}

// For the token that was read last.
static ft_status add_number(ft_json_list *vocab, double number) {
    double *numbers = ft_buffer_reserve(&vocab->numbers, vocab->count * sizeof *numbers);
    if (!numbers) return FT_NO_MEMORY;
    numbers[vocab->count - 1] = number;
    return FT_OK;
}

// Appends digits to the number while it surely stays within 64 bits, and returns how many. If any are left,
// the caller finds no comma or bracket after the number.
static int read_digits(reader *r, uint64_t *number) {
    int count = 0;
    for (; *number < UINT64_MAX / 10 && r->at < r->end && is_digit(*r->at); r->at++) {
        *number = *number * 10 + (*r->at - '0');
        count++;
    }
    return count;
}

static ft_status read_token_with_id(reader *r) {
    FT_TRY(read_string(r, r->vocab, false));
    FT_TRY(expect(r, ':'));
    peek(r);
    uint64_t id = 0;
    return read_digits(r, &id) ? add_number(r->vocab, id) : FT_BAD_TABLE;
}

static ft_status read_exact_score(reader *r) {
    peek(r);
    char text[LONGEST_NUMBER + 1] = {0}, *end;
    memcpy(text, r->at, FT_MIN(r->end - r->at, LONGEST_NUMBER));
    double score = strtod_l(text, &end, r->plain_locale);
    r->at += end - text;
    return end > text ? add_number(r->vocab, score) : FT_BAD_TABLE;
}

// Stock rounds twice: all the digits to a double, and then their quotient by a power of ten.
static ft_status read_score_as_stock(reader *r) {
    bool is_negative = take(r, '-');
    uint64_t digits = 0;
    if (!read_digits(r, &digits)) return FT_BAD_TABLE;
    int decimals = take(r, '.') ? read_digits(r, &digits) : 0;
    if (decimals > MOST_EXACT_POWER) return FT_BAD_TABLE;
    double power = 1;
    for (int i = 0; i < decimals; i++) power *= 10;
    double size = (double)digits / power;
    return add_number(r->vocab, is_negative ? -size : size);
}

static ft_status read_token_with_score(reader *r) {
    FT_TRY(expect(r, '['));
    FT_TRY(read_string(r, r->vocab, false));
    FT_TRY(expect(r, ','));
    FT_TRY(r->scores == FT_SCORES_EXACT ? read_exact_score(r) : read_score_as_stock(r));
    return expect(r, ']');
}

static ft_status read_merge(reader *r) {
    if (take(r, '[')) {
        FT_TRY(read_string(r, r->merges, false));
        FT_TRY(expect(r, ','));
        FT_TRY(read_string(r, r->merges, false));
        return expect(r, ']');
    }
    size_t first = r->merges->count;
    FT_TRY(read_string(r, r->merges, true));
    if (r->merges->count != first + 2) return FT_BAD_TABLE;
    // Stock takes a line that starts with this for a comment.
    static const uint32_t comment[] = U"#version";
    size_t length = sizeof comment / sizeof *comment - 1;
    const uint32_t *codes = r->merges->codes.data, *offsets = (uint32_t *)r->merges->offsets.data + first;
    if (offsets[1] - offsets[0] < length) return FT_OK;
    return memcmp(codes + offsets[0], comment, length * sizeof *codes) ? FT_OK : FT_BAD_TABLE;
}

static ft_status read_list(reader *r, ft_json_list *list, const char brackets[2], item_reader read_item) {
    if (list->start) return FT_BAD_TABLE; // its key came twice
    peek(r);
    list->start = r->at - r->start;
    FT_TRY(read_items(r, brackets, read_item));
    list->end = r->at - r->start;
    return FT_OK;
}

// ---- The objects around them

// Stops before the comma or the bracket that follows the value.
static ft_status skip_value(reader *r) {
    size_t depth = 0;
    for (uint8_t byte = peek(r); byte; byte = peek(r)) {
        if (byte == '"') {
            FT_TRY(find_literal(r, &(literal){0}));
            continue;
        }
        bool closes = byte == '}' || byte == ']';
        if (!depth && (closes || byte == ',')) return FT_OK;
        depth += byte == '{' || byte == '[';
        depth -= closes;
        r->at++;
    }
    return FT_BAD_TABLE;
}

// An escape is refused, since it could spell one of the keys that we look for.
static ft_status read_key(reader *r, literal *key) {
    FT_TRY(find_literal(r, key));
    return memchr(key->at, '\\', key->end - key->at) ? FT_BAD_TABLE : expect(r, ':');
}

static bool is_key(literal key, const char *name) {
    return (size_t)(key.end - key.at) == strlen(name) && !memcmp(key.at, name, strlen(name));
}

static ft_status read_member_of_model(reader *r) {
    literal key;
    FT_TRY(read_key(r, &key));
    if (is_key(key, "merges")) return read_list(r, r->merges, "[]", read_merge);
    if (!is_key(key, "vocab")) return skip_value(r);
    if (peek(r) == '[') return read_list(r, r->vocab, "[]", read_token_with_score);
    return read_list(r, r->vocab, "{}", read_token_with_id);
}

static ft_status read_member_of_tokenizer(reader *r) {
    literal key;
    FT_TRY(read_key(r, &key));
    if (!is_key(key, "model")) return skip_value(r);
    if (r->has_model) return FT_BAD_TABLE;
    r->has_model = true;
    return read_items(r, "{}", read_member_of_model);
}

static bool start_list(ft_json_list *list) {
    uint32_t *offsets = ft_buffer_reserve(&list->offsets, sizeof *offsets);
    if (offsets) offsets[0] = 0;
    return offsets && ft_buffer_reserve(&list->codes, 0) && ft_buffer_reserve(&list->numbers, 0);
}

ft_status ft_read_vocabulary(const uint8_t *json, size_t size, ft_score_reading scores, ft_json_list *vocab,
                             ft_json_list *merges) {
    if (size > FT_MAX_TEXT_BYTES) return FT_BAD_TABLE;
    if (!start_list(vocab) || !start_list(merges)) return FT_NO_MEMORY;
    reader r = {json, json, json + size, vocab, merges, scores, newlocale(LC_ALL_MASK, "C", NULL), false};
    if (!r.plain_locale) return FT_NO_MEMORY;
    ft_status status = read_items(&r, "{}", read_member_of_tokenizer);
    freelocale(r.plain_locale);
    return status == FT_OK && !vocab->start ? FT_BAD_TABLE : status;
}
