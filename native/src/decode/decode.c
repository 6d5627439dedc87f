// Decodes one row: each id's slot is stored whole and the output advances by its size, so the stores overlap
// and no branch depends on a token's length.
#include "decode/decoder.h"

enum { BLOCK = 512, PREFETCH_DISTANCE = 24, SHORT_COPY = 48 };

FT_INLINE const ft_decode_slot *slot_of(const ft_decoder *decoder, uint32_t id) {
    return &decoder->slots[FT_MIN(id, decoder->count)];
}

// `skipped` holds the tag bits of the ids that are left out.
static ft_status join_inner(const ft_decoder *decoder, const uint32_t *ids, size_t count, unsigned skipped,
                            ft_token_list *text) {
    const ft_decode_slot *slots = decoder->slots;
    const uint8_t *long_bytes = decoder->long_bytes.bytes.data;
    uint32_t unused = decoder->count;
    unsigned unusual = skipped | FT_SLOT_LONG << FT_SLOT_SHIFT;
    for (size_t i = 0; i < count;) {
        size_t end = FT_MIN(count, i + BLOCK);
        uint8_t *start = ft_buffer_reserve(&text->bytes, text->size + BLOCK * SHORT_COPY);
        if (!start) return FT_NO_MEMORY;
        uint8_t *out = start + text->size;
        ft_piece overflow = {0};
        while (i < end) {
            __builtin_prefetch(
                (void *)((uintptr_t)slots + ids[FT_MIN(i + PREFETCH_DISTANCE, count - 1)] * sizeof *slots));
            const ft_decode_slot *slot = &slots[FT_MIN(ids[i], unused)];
            unsigned tag = slot->tag;
            i++;
            if (FT_LIKELY(!(tag & unusual))) {
                memcpy(out, slot, sizeof *slot);
                out += tag & FT_SLOT_BYTES;
            } else if (!(tag & skipped)) {
                ft_piece token = {long_bytes + ft_load32(slot->bytes), ft_load32(slot->bytes + 4)};
                if (token.size > SHORT_COPY) {
                    overflow = token;
                    break;
                }
                memcpy(out, token.bytes, SHORT_COPY);
                out += token.size;
            }
        }
        text->size = out - start;
        assert(text->size <= text->bytes.capacity);
        if (overflow.size) FT_TRY(ft_list_write(text, overflow));
    }
    return FT_OK;
}

static ft_status join(const ft_decoder *decoder, const uint32_t *ids, size_t count, unsigned skipped,
                      ft_token_list *text) {
    FT_TRY(ft_list_clear(text));
    if (decoder->edge == FT_EACH_FIRST) {
        size_t first = 0;
        while (first < count && slot_of(decoder, ids[first])->tag & skipped) first++;
        if (first == count) return ft_list_close(text);
        FT_TRY(ft_list_write(text, ft_token_at(&decoder->edge_tokens, ids[first])));
        ids += first + 1;
        count -= first + 1;
    }
    while (count && decoder->edge == FT_EACH_LAST && slot_of(decoder, ids[count - 1])->tag & skipped) count--;
    bool has_last = count && decoder->edge == FT_EACH_LAST;
    FT_TRY(join_inner(decoder, ids, count - has_last, skipped, text));
    if (has_last) FT_TRY(ft_list_write(text, ft_token_at(&decoder->edge_tokens, ids[count - 1])));
    return ft_list_close(text);
}

static ft_status run_all_steps(const ft_decoder *decoder, const uint32_t *ids, size_t count, unsigned skipped,
                               ft_decode_scratch *scratch) {
    FT_TRY(ft_list_clear(&scratch->tokens));
    for (size_t i = 0; i < count; i++)
        if (!(slot_of(decoder, ids[i])->tag & skipped))
            FT_TRY(ft_list_add(&scratch->tokens, ft_token_at(&decoder->tokens, ids[i])));
    return ft_run_steps(decoder->steps, decoder->step_count, FT_IN_ORDER, scratch);
}

static bool measure(const ft_decode_scratch *scratch, ft_decoded *text) {
    text->bytes = scratch->tokens.bytes.data;
    text->size = scratch->tokens.size;
    return ft_decoded_measure(text);
}

// The tail of Llama 2 and its kin, done in place. Dropping ASCII leaves the ceiling as it is.
static bool strip_in_place(const ft_decode_step *step, ft_decoded *text) {
    if (step->action != FT_DECODE_STRIP || step->scope != FT_ALL_TOKENS || step->stop ||
        step->pattern_size != 1 || *step->pattern >= 0x80)
        return false;
    for (size_t i = 0; i < step->start && text->size && *text->bytes == *step->pattern; i++) {
        text->bytes++;
        text->size--;
        text->length--;
    }
    return true;
}

ft_status ft_decode(const ft_decoder *decoder, const uint32_t *ids, size_t count, bool skip_special,
                    ft_decode_scratch *scratch, ft_decoded *text) {
    unsigned skipped = (FT_ID_UNUSED | (skip_special ? FT_ID_SPECIAL : 0)) << FT_SLOT_SHIFT;
    const ft_decode_step *fuse = &decoder->steps[decoder->step_count - 1];
    const ft_decode_step *tail = &decoder->steps[decoder->tail_start];
    bool valid = false;
    if (decoder->joins) {
        FT_TRY(join(decoder, ids, count, skipped, &scratch->tokens));
        valid = measure(scratch, text);
        if (valid && (tail == fuse || (tail + 1 == fuse && strip_in_place(tail, text)))) return FT_OK;
    }
    if (!valid && (!decoder->joins || decoder->byte_fallback)) {
        FT_TRY(run_all_steps(decoder, ids, count, skipped, scratch));
    } else {
        if (!valid) FT_TRY(ft_run_steps(fuse, 1, FT_IN_ORDER, scratch));
        FT_TRY(ft_run_steps(tail, fuse - tail, FT_IN_ORDER, scratch));
    }
    return measure(scratch, text) ? FT_OK : FT_BAD_TABLE;
}
