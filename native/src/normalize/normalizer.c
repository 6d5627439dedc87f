// The chain, and its smallest steps.
#include "normalize/pass.h"

struct ft_normalizer {
    size_t step_count;
    ft_step steps[];
};

ft_status ft_normalizer_new(const ft_normalizer_spec *spec, ft_normalizer **normalizer) {
    ft_normalizer *built = calloc(1, sizeof *built + spec->step_count * sizeof(ft_step));
    if (!built) return FT_NO_MEMORY;
    built->step_count = spec->step_count;
    for (size_t i = 0; i < spec->step_count; i++) {
        bool fits = spec->steps[i].stands_for < spec->step_count - i;
        ft_status status = fits ? ft_step_build(&spec->steps[i], &built->steps[i]) : FT_BAD_TABLE;
        if (status != FT_OK) {
            ft_normalizer_free(built);
            return status;
        }
    }
    *normalizer = built;
    return FT_OK;
}

void ft_normalizer_save(ft_normalizer *const *field, ft_image *image) {
    const ft_normalizer *normalizer = *field;
    ft_image_record(image, field, sizeof *normalizer + normalizer->step_count * sizeof(ft_step));
    for (size_t i = 0; i < normalizer->step_count; i++) ft_step_save(&normalizer->steps[i], image);
}

void ft_normalizer_free(ft_normalizer *normalizer) {
    if (!normalizer) return;
    for (size_t i = 0; i < normalizer->step_count; i++) ft_step_free(&normalizer->steps[i]);
    free(normalizer);
}

bool ft_normalizer_may_lag(const ft_normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->step_count; i++)
        if (normalizer->steps[i].kind == FT_STEP_GRAPHEMES) return true;
    return false;
}

static ft_status map_ascii(const ft_step *step, ft_view *text, ft_normalizer_scratch *scratch) {
    ft_buffer *buffer = ft_spare_buffer(scratch->buffers + FT_BYTES_BUFFERS, text->bytes);
    uint8_t *out = ft_buffer_reserve(buffer, text->length);
    if (!out) return FT_NO_MEMORY;
    FT_DISPATCH(ft_map_ascii)(step->string_bytes, text->bytes, text->length, out);
    text->bytes = out;
    return FT_OK;
}

static void strip(const ft_step *step, ft_view *text, unsigned cuts) {
    size_t start = 0, end = text->length;
    if (step->left && !(cuts & FT_CUT_BEFORE))
        while (start < end && ft_entry_at(step, text->bytes + start) & FT_ENTRY_FLAGGED)
            start += ft_utf8_length(text->bytes[start]);
    if (step->right && !(cuts & FT_CUT_AFTER))
        while (start < end &&
               ft_entry_at(step, text->bytes + ft_utf8_previous(text->bytes, end)) & FT_ENTRY_FLAGGED)
            end = ft_utf8_previous(text->bytes, end);
    *text = ft_view_slice(*text, start, end);
}

// `start` is where the segment began in the caller's text.
static ft_status prepend(const ft_step *step, ft_view *text, uint32_t start, ft_normalizer_scratch *scratch) {
    ft_pass pass = ft_pass_begin(step, *text, NULL, scratch);
    FT_TRY(ft_pass_replace(&pass, 0, 0, ft_step_string(step, 0), 0));
    if (step->empty_origin && pass.origins)
        for (size_t i = 0; i < pass.length; i++) pass.origins[i] = (ft_span){start, start};
    return ft_pass_end(&pass, text);
}

ft_status ft_normalize(const ft_normalizer *normalizer, ft_view *text, unsigned cuts,
                       ft_normalizer_scratch *scratch) {
    uint32_t start = text->origins && text->length ? text->origins[0].start : 0;
    for (size_t i = 0; i < normalizer->step_count && text->length; i++) {
        const ft_step *step = &normalizer->steps[i];
        ft_status status = FT_OK;
        switch (step->kind) {
        case FT_STEP_ASCII:
            status = map_ascii(step, text, scratch);
            break;
        case FT_STEP_MAP:
            status = ft_normalize_map(step, text, scratch);
            break;
        case FT_STEP_FORM:
            status = ft_normalize_form(step, text, scratch);
            break;
        case FT_STEP_GRAPHEMES:
            status = ft_normalize_graphemes(step, text, cuts, scratch);
            break;
        case FT_STEP_REPLACE:
            status = ft_normalize_replace(step, text, cuts, scratch);
            break;
        case FT_STEP_STRIP:
            strip(step, text, cuts);
            break;
        case FT_STEP_PREPEND:
            if (!(cuts & FT_CUT_BEFORE)) status = prepend(step, text, start, scratch);
            break;
        }
        if (status == FT_DECLINED && step->stands_for) continue;
        FT_TRY(status);
        i += step->stands_for;
    }
    return FT_OK;
}
