#include "decode/steps.h"

#include "base/utf8.h"

static const uint8_t replacement_bytes[FT_SLACK] = "\xEF\xBF\xBD";
static const ft_piece replacement = {replacement_bytes, 3};

void ft_list_free(ft_token_list *list) {
    ft_buffer_free(&list->bytes);
    ft_buffer_free(&list->offsets);
}

void ft_decode_scratch_free(ft_decode_scratch *scratch) {
    ft_list_free(&scratch->tokens);
    ft_list_free(&scratch->spare);
}

static ft_piece slice(ft_piece piece, size_t start, size_t end) {
    return (ft_piece){piece.bytes + start, end - start};
}

FT_INLINE bool has_pattern(const ft_decode_step *step, ft_piece token, size_t at) {
    if (token.size - at < step->pattern_size) return false;
    for (size_t i = 0; i < step->pattern_size; i++)
        if (token.bytes[at + i] != step->pattern[i]) return false;
    return true;
}

static ft_status replace(const ft_decode_step *step, ft_piece token, ft_token_list *out) {
    size_t copied = 0;
    for (size_t at = 0; at + step->pattern_size <= token.size;) {
        if (!has_pattern(step, token, at)) {
            at++;
            continue;
        }
        FT_TRY(ft_list_write(out, slice(token, copied, at)));
        FT_TRY(ft_list_write(out, (ft_piece){step->content, step->content_size}));
        at += step->pattern_size;
        copied = at;
    }
    return ft_list_add(out, slice(token, copied, token.size));
}

static ft_status continue_word(const ft_decode_step *step, ft_piece token, ft_token_list *out) {
    if (has_pattern(step, token, 0)) return ft_list_add(out, slice(token, step->pattern_size, token.size));
    FT_TRY(ft_list_write(out, (ft_piece){step->content, step->content_size}));
    return ft_list_add(out, token);
}

// Stock panics when it runs off the token's front, or when the two cuts cross.
static ft_status strip(const ft_decode_step *step, ft_piece token, ft_token_list *out) {
    size_t start = 0, end = token.size, size = step->pattern_size;
    for (size_t i = 0; i < step->start && has_pattern(step, token, start); i++) start += size;
    for (size_t i = 0; i < step->stop; i++) {
        if (!end) return FT_DECLINED;
        if (end < size || !has_pattern(step, token, end - size)) break;
        end -= size;
    }
    return start > end ? FT_DECLINED : ft_list_add(out, slice(token, start, end));
}

// The byte that a character of the byte-level alphabet stands for, or -1.
static int alphabet_byte(uint32_t code) {
    if (code < 0x100) return code <= 0x20 || (code >= 0x7F && code <= 0xA0) || code == 0xAD ? -1 : (int)code;
    if (code <= 0x120) return code - 0x100;
    if (code <= 0x142) return code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}

static ft_status alphabet_to_bytes(ft_piece token, ft_token_list *out) {
    uint8_t *bytes = ft_buffer_reserve(&out->bytes, out->size + token.size);
    if (!bytes) return FT_NO_MEMORY;
    size_t size = out->size;
    for (size_t at = 0; at < token.size; at += ft_utf8_length(token.bytes[at])) {
        int byte = alphabet_byte(ft_utf8_decode(token.bytes + at));
        if (byte < 0) return ft_list_add(out, token);
        bytes[size++] = byte;
    }
    out->size = size;
    return ft_list_close(out);
}

static bool in_scope(ft_decode_scope scope, bool first, bool last) {
    bool applies[] = {[FT_ALL_TOKENS] = true,
                      [FT_FIRST_TOKEN] = first,
                      [FT_ALL_BUT_FIRST_TOKEN] = !first,
                      [FT_LAST_TOKEN] = last,
                      [FT_ALL_BUT_LAST_TOKEN] = !last};
    return applies[scope];
}

static ft_status rewrite_each(const ft_decode_step *step, ft_standing standing, const ft_token_list *in,
                              ft_token_list *out) {
    for (size_t i = 0; i < in->count; i++) {
        ft_piece token = ft_token_at(in, i);
        bool first = standing == FT_IN_ORDER ? i == 0 : standing == FT_EACH_FIRST;
        bool last = standing == FT_IN_ORDER ? i + 1 == in->count : standing == FT_EACH_LAST;
        FT_TRY(!in_scope(step->scope, first, last)  ? ft_list_add(out, token)
               : step->action == FT_DECODE_REPLACE  ? replace(step, token, out)
               : step->action == FT_DECODE_CONTINUE ? continue_word(step, token, out)
               : step->action == FT_DECODE_STRIP    ? strip(step, token, out)
                                                    : alphabet_to_bytes(token, out));
    }
    return FT_OK;
}

static int hex_digit(uint8_t digit) {
    if (digit >= '0' && digit <= '9') return digit - '0';
    digit |= 0x20;
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

int ft_fallback_byte(ft_piece token) {
    if (token.size != 6 || memcmp(token.bytes, "<0x", 3) || token.bytes[5] != '>') return -1;
    int high = token.bytes[3] == '+' ? 0 : hex_digit(token.bytes[3]); // stock's number parser takes a sign
    int low = hex_digit(token.bytes[4]);
    return high < 0 || low < 0 ? -1 : high << 4 | low;
}

static ft_status join_fallback_bytes(const ft_token_list *in, ft_token_list *out) {
    for (size_t i = 0; i < in->count;) {
        size_t run = 0;
        for (; i < in->count; i++) {
            int byte = ft_fallback_byte(ft_token_at(in, i));
            if (byte < 0) break;
            uint8_t *bytes = ft_buffer_reserve(&out->bytes, out->size + run + 1);
            if (!bytes) return FT_NO_MEMORY;
            bytes[out->size + run] = byte;
            run++;
        }
        if (!run) {
            FT_TRY(ft_list_add(out, ft_token_at(in, i)));
            i++;
        } else if (ft_utf8_valid((uint8_t *)out->bytes.data + out->size, run)) {
            out->size += run;
            FT_TRY(ft_list_close(out));
        } else {
            for (; run; run--) FT_TRY(ft_list_add(out, replacement));
        }
    }
    return FT_OK;
}

// How many bytes at the start of the text belong to one character, whole or not; at least one.
static size_t character_prefix(ft_piece text, bool *whole) {
    uint8_t lead = text.bytes[0];
    *whole = lead < 0x80;
    if (lead < 0xC2 || lead > 0xF4) return 1;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t size = 1, wanted = ft_utf8_length(lead);
    for (; size < FT_MIN(wanted, text.size) && text.bytes[size] >= low && text.bytes[size] <= high; size++) {
        low = 0x80;
        high = 0xBF;
    }
    *whole = size == wanted;
    return size;
}

static ft_status fuse(const ft_token_list *in, ft_token_list *out) {
    ft_piece text = {in->bytes.data, in->size};
    size_t copied = 0;
    for (size_t at = 0, size; at < text.size; at += size) {
        bool whole = text.size - at >= 8 && !(ft_load64(text.bytes + at) & 0x8080808080808080);
        size = whole ? 8 : character_prefix(slice(text, at, text.size), &whole);
        if (whole) continue;
        FT_TRY(ft_list_write(out, slice(text, copied, at)));
        FT_TRY(ft_list_write(out, replacement));
        copied = at + size;
    }
    return ft_list_add(out, slice(text, copied, text.size));
}

static bool occurs(const ft_decode_step *step, const ft_token_list *tokens) {
    return tokens->size && memmem(tokens->bytes.data, tokens->size, step->pattern, step->pattern_size);
}

ft_status ft_run_steps(const ft_decode_step *steps, size_t count, ft_standing standing,
                       ft_decode_scratch *scratch) {
    ft_token_list *in = &scratch->tokens, *out = &scratch->spare;
    for (const ft_decode_step *step = steps; step < steps + count; step++) {
        if (step->action == FT_DECODE_REPLACE && !occurs(step, in)) continue;
        FT_TRY(ft_list_clear(out));
        FT_TRY(step->action == FT_DECODE_FUSE            ? fuse(in, out)
               : step->action == FT_DECODE_BYTE_FALLBACK ? join_fallback_bytes(in, out)
                                                         : rewrite_each(step, standing, in, out));
        *scratch = (ft_decode_scratch){.tokens = *out, .spare = *in};
    }
    return FT_OK;
}
