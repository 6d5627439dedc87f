// A damaged spec is refused, or else gives a model that stays within its memory and its ids on any text.
#include "fuzz_input.h"

enum { MOST_DAMAGES = 6, DAMAGE_BYTES = 9 };

typedef struct {
    void *place;
    uint64_t before, width;
} damage;

static uint64_t changed(uint64_t value, site_kind kind, unsigned how, uint64_t number) {
    if (kind == SITE_FLAG) return !value;
    if (kind == SITE_OPTIONAL) return 0;
    if (kind == SITE_LENGTH) // a longer array than there is would be the caller's fault
        return how & 1 ? value - FT_MIN(value, 1 + number % 4) : number % (value + 1);
    uint64_t choices[] = {number % 8,
                          number % 256,
                          number,
                          value ^ 1ull << number % 64,
                          value ^ 1u << number % 16,
                          value + number % 8,
                          value - number % 8,
                          -(number % 4),
                          value + number % 4096};
    return choices[how % COUNT_OF(choices)];
}

static damage take_damage(fuzz_input *input, const fixture *source, const fuzz_text *text) {
    const site *chosen = source->sites + take(input, 2) % source->site_count;
    size_t index = take(input, 2);
    if (chosen->count == FT_CODE_POINTS && text->count) index = text->codes[index % text->count];
    char *start = (char *)source->blocks[chosen->block].data + chosen->offset;
    damage done = {start + index % chosen->count * chosen->width, 0, chosen->width};
    memcpy(&done.before, done.place, done.width);
    unsigned how = take(input, 1);
    memcpy(done.place, &(uint64_t){changed(done.before, chosen->kind, how, take(input, 4))}, done.width);
    return done;
}

static void use_model(const ft_model_spec *spec, const fuzz_text *text, ft_options options) {
    ft_model *model;
    if (ft_model_new(spec, &model) != FT_OK) return;
    ft_tokens tokens = {0};
    for (size_t i = 0; i < 4; i++) {
        options.with_spans = i & 1;
        ft_row row = make_fuzz_row(text, i & 2 ? text->count / 2 : SIZE_MAX, pick_encoding(&options, i + 4));
        if (ft_encode(model, &row, 1, &options, &tokens, &(int64_t){0}) == FT_OK)
            for (size_t k = 0; k < tokens.count; k++)
                REQUIRE(((uint32_t *)tokens.ids.data)[k] < spec->id_count);
        free_row(row);
    }
    ft_tokens_clear(&tokens);
    ft_model_free(model);
}

static void use_decoder(const ft_decoder_spec *spec, size_t first) {
    ft_decoder *decoder;
    if (ft_decoder_new(spec, &decoder) != FT_OK) return;
    uint32_t ids[1000];
    size_t count = FT_MIN(COUNT_OF(ids), spec->tokens.count + 1);
    for (size_t i = 0; i < count; i++) ids[i] = (first + i) % (spec->tokens.count + 1);
    ft_decode_scratch scratch = {0};
    decode_checked(decoder, ids, count, first & 1, &scratch, &(ft_decoded){0});
    ft_decode_scratch_free(&scratch);
    ft_decoder_free(decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static fuzz_text text;
    fuzz_input input = {data, data + size};
    const fixture *source = take_fixture(&input);
    ft_options options = take_options(&input);
    take_instruction_set(&input);
    size_t count =
        1 + __builtin_ctz(take(&input, 1) | 1 << (MOST_DAMAGES - 1)); // mostly few: one may hide the others
    fuzz_input later = input;
    input.next += FT_MIN(MOST_DAMAGES * DAMAGE_BYTES, input.end - input.next);
    take_text(&input, source, &text);

    damage damages[MOST_DAMAGES];
    for (size_t i = 0; i < count; i++) damages[i] = take_damage(&later, source, &text);
    ft_set_cache_budget(200 << 10);
    use_model(source->model_spec, &text, options);
    use_decoder(source->decoder_spec, options.max_length);
    while (count--) memcpy(damages[count].place, &damages[count].before, damages[count].width);
    return 0;
}
