// Checks a decoder's spec, and fills the tables that decode/decoder.h describes.
#include "base/image.h"
#include "decode/decoder.h"

static bool step_valid(const ft_decode_step *step) {
    bool needs_pattern = step->action == FT_DECODE_REPLACE || step->action == FT_DECODE_STRIP;
    return step->action <= FT_DECODE_FUSE && step->scope <= FT_ALL_BUT_LAST_TOKEN &&
           (step->pattern_size ? step->pattern != NULL : !needs_pattern) &&
           (step->content || !step->content_size);
}

static ft_status copy_steps(ft_decoder *decoder, const ft_decoder_spec *spec) {
    decoder->steps = calloc(spec->step_count + 1, sizeof *decoder->steps);
    if (!decoder->steps) return FT_NO_MEMORY;
    for (size_t i = 0; i < spec->step_count; i++) {
        if (!step_valid(&spec->steps[i])) return FT_BAD_TABLE;
        ft_decode_step *step = &decoder->steps[decoder->step_count++];
        *step = spec->steps[i];
        step->pattern = ft_copy(step->pattern, step->pattern_size);
        step->content = ft_copy(step->content, step->content_size);
        if (!step->pattern || !step->content) return FT_NO_MEMORY;
    }
    decoder->steps[decoder->step_count++].action = FT_DECODE_FUSE;
    return FT_OK;
}

static ft_status load_tokens(const ft_strings *strings, ft_token_list *list) {
    size_t *offsets = ft_buffer_reserve(&list->offsets, (strings->count + 1) * sizeof *offsets);
    if (!offsets || !ft_buffer_reserve(&list->bytes, strings->size)) return FT_NO_MEMORY;
    if (strings->size) memcpy(list->bytes.data, strings->bytes, strings->size);
    for (size_t i = 0; i <= strings->count; i++) offsets[i] = strings->count ? strings->offsets[i] : 0;
    list->count = strings->count;
    list->size = offsets[list->count];
    return FT_OK;
}

// Sees whether the chain has the usual form, and returns the length of its head.
static size_t plan(ft_decoder *decoder) {
    bool first = false, last = false;
    const ft_decode_step *step = decoder->steps;
    for (; step->action != FT_DECODE_FUSE && step->action != FT_DECODE_BYTE_FALLBACK; step++) {
        first |= step->scope == FT_FIRST_TOKEN || step->scope == FT_ALL_BUT_FIRST_TOKEN;
        last |= step->scope == FT_LAST_TOKEN || step->scope == FT_ALL_BUT_LAST_TOKEN;
    }
    size_t head = step - decoder->steps;
    decoder->byte_fallback = step->action == FT_DECODE_BYTE_FALLBACK;
    decoder->joins = step[decoder->byte_fallback].action == FT_DECODE_FUSE && !(first && last);
    decoder->edge = first ? FT_EACH_FIRST : last ? FT_EACH_LAST : FT_EACH_INNER;
    decoder->tail_start = FT_MIN(head + decoder->byte_fallback + 1, decoder->step_count - 1);
    return head;
}

// Joined text is right under byte fallback if it is valid UTF-8: other tokens are whole characters, so each
// run of bytes between them is then valid too. An empty token would hide the end of a run, so it is declined.
static ft_status resolve_fallback_bytes(const ft_decoder_spec *spec, ft_standing standing,
                                        ft_decode_scratch *work) {
    FT_TRY(ft_list_clear(&work->spare));
    for (size_t id = 0; id < work->tokens.count; id++) {
        ft_piece token = ft_token_at(&work->tokens, id);
        if (!token.size && standing == FT_EACH_INNER && !(spec->flags[id] & FT_ID_UNUSED)) return FT_DECLINED;
        int byte = ft_fallback_byte(token);
        FT_TRY(ft_list_add(&work->spare, (ft_piece){token.bytes, byte < 0 ? token.size : 1}));
        if (byte >= 0) ((uint8_t *)work->spare.bytes.data)[work->spare.size - 1] = byte;
    }
    *work = (ft_decode_scratch){.tokens = work->spare, .spare = work->tokens};
    return FT_OK;
}

static ft_status run_head(const ft_decoder *decoder, const ft_decoder_spec *spec, size_t head,
                          ft_standing standing, ft_decode_scratch *work) {
    FT_TRY(load_tokens(&spec->tokens, &work->tokens));
    FT_TRY(ft_run_steps(decoder->steps, head, standing, work));
    return decoder->byte_fallback ? resolve_fallback_bytes(spec, standing, work) : FT_OK;
}

static ft_status fill_slots(ft_decoder *decoder, const ft_token_list *tokens) {
    for (size_t id = 0; id < decoder->count; id++) {
        ft_decode_slot *slot = &decoder->slots[id];
        ft_piece token = ft_token_at(tokens, id);
        if (token.size <= FT_SLOT_BYTES) {
            memcpy(slot->bytes, token.bytes, FT_SLOT_BYTES);
            slot->tag |= token.size;
            continue;
        }
        memcpy(slot->bytes, (uint32_t[]){decoder->long_bytes.size, token.size}, 2 * sizeof(uint32_t));
        slot->tag |= FT_SLOT_LONG << FT_SLOT_SHIFT;
        FT_TRY(ft_list_write(&decoder->long_bytes, token));
        if (decoder->long_bytes.size > UINT32_MAX) return FT_BAD_TABLE;
    }
    return FT_OK;
}

static ft_status predecode(ft_decoder *decoder, const ft_decoder_spec *spec, size_t head,
                           ft_decode_scratch *work) {
    FT_TRY(run_head(decoder, spec, head, FT_EACH_INNER, work));
    FT_TRY(fill_slots(decoder, &work->tokens));
    if (decoder->edge == FT_EACH_INNER) return FT_OK;
    FT_TRY(run_head(decoder, spec, head, decoder->edge, work));
    decoder->edge_tokens = work->tokens;
    work->tokens = (ft_token_list){0};
    return FT_OK;
}

static ft_status build(ft_decoder *decoder, const ft_decoder_spec *spec) {
    FT_TRY(copy_steps(decoder, spec));
    decoder->count = spec->tokens.count;
    decoder->slots = ft_table_new((decoder->count + 1) * sizeof *decoder->slots);
    if (!decoder->slots) return FT_NO_MEMORY;
    for (size_t id = 0; id <= decoder->count; id++) {
        unsigned flags = id < decoder->count ? spec->flags[id] : FT_ID_UNUSED;
        decoder->slots[id].tag = (flags & (FT_ID_SPECIAL | FT_ID_UNUSED)) << FT_SLOT_SHIFT;
    }
    size_t head = plan(decoder);
    if (decoder->joins) {
        ft_decode_scratch work = {0};
        ft_status status = predecode(decoder, spec, head, &work);
        ft_decode_scratch_free(&work);
        if (status != FT_OK && status != FT_DECLINED) return status;
        decoder->joins = status == FT_OK;
    }
    return decoder->joins && !decoder->byte_fallback ? FT_OK : load_tokens(&spec->tokens, &decoder->tokens);
}

ft_status ft_decoder_new(const ft_decoder_spec *spec, ft_decoder **result) {
    if (!ft_strings_valid(&spec->tokens) || spec->tokens.count > FT_MAX_IDS ||
        (spec->tokens.count && !spec->flags) || (spec->step_count && !spec->steps))
        return FT_BAD_TABLE;
    ft_decoder *decoder = calloc(1, sizeof *decoder);
    ft_status status = decoder ? build(decoder, spec) : FT_NO_MEMORY;
    if (status == FT_OK)
        *result = decoder;
    else
        ft_decoder_free(decoder);
    return status;
}

static void save_list(const ft_token_list *list, ft_image *image) {
    ft_image_table(image, &list->bytes.data, list->size);
    ft_image_table(image, &list->offsets.data, (list->count + 1) * sizeof(size_t));
}

ft_status ft_decoder_save(const ft_decoder *decoder, ft_buffer *output, size_t *size) {
    ft_image image = ft_image_begin(output, decoder, sizeof *decoder);
    ft_image_table(&image, &decoder->slots, (decoder->count + 1) * sizeof *decoder->slots);
    save_list(&decoder->long_bytes, &image);
    save_list(&decoder->edge_tokens, &image);
    save_list(&decoder->tokens, &image);
    ft_image_record(&image, &decoder->steps, decoder->step_count * sizeof *decoder->steps);
    for (const ft_decode_step *step = decoder->steps; step < decoder->steps + decoder->step_count; step++) {
        ft_image_table(&image, &step->pattern, step->pattern_size);
        ft_image_table(&image, &step->content, step->content_size);
    }
    return ft_image_end(&image, size);
}

ft_status ft_decoder_load(const void *image, size_t size, ft_decoder **decoder) {
    FT_TRY(ft_image_read(image, size, sizeof **decoder, (void **)decoder));
    (*decoder)->is_loaded = true;
    return FT_OK;
}

void ft_decoder_free(ft_decoder *decoder) {
    if (!decoder) return;
    if (decoder->is_loaded) {
        ft_table_free(decoder);
        return;
    }
    for (size_t i = 0; i < decoder->step_count; i++) {
        free((void *)decoder->steps[i].pattern);
        free((void *)decoder->steps[i].content);
    }
    free(decoder->steps);
    ft_table_free(decoder->slots);
    ft_list_free(&decoder->long_bytes);
    ft_list_free(&decoder->edge_tokens);
    ft_list_free(&decoder->tokens);
    free(decoder);
}
