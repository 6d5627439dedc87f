// A damaged image is refused, or else all that the reader points to lies within the image or its own copy.
// An image without damage gives a model and a decoder that answer as the built ones do.
#include "base/image.h"
#include "fuzz_input.h"

// In an allocation of just its size.
static block copy_of(block image, size_t size) {
    block copy = {NULL, size};
    REQUIRE(!posix_memalign(&copy.data, FT_IMAGE_ALIGNMENT, size));
    memset(copy.data, 0, size);
    memcpy(copy.data, image.data, FT_MIN(size, image.size));
    return copy;
}

// The reader looks only at the header and the links, so most damage goes to their numbers. Returns where.
static size_t damage(block image, const ft_image_header *header, fuzz_input *input) {
    size_t kind = take(input, 1), choice = take(input, 3);
    size_t links_start = header->records_start + header->records_size;
    size_t offset = kind % 8 == 0  ? choice * 8 % image.size
                    : kind % 8 < 3 ? choice * 8 % sizeof *header
                                   : links_start + choice * 8 % (header->link_count * sizeof(ft_image_link));
    uint64_t *place = (uint64_t *)((uint8_t *)image.data + offset), number = take(input, 2);
    uint64_t near = (number % 16 - 8) * (number & 16 ? 1 : number & 32 ? 8 : FT_IMAGE_ALIGNMENT);
    uint64_t choices[] = {number,
                          -number,
                          *place ^ 1ull << number % 64,
                          *place + near,
                          header->records_start + near,
                          header->records_size + near,
                          image.size + near,
                          -*place + near};
    *place = choices[kind / 8 % COUNT_OF(choices)];
    return offset;
}

static void touch(const volatile uint8_t *start, size_t size) {
    (void)start[0];
    (void)start[size - 1];
}

static void read_damaged(block image) {
    uint8_t *records;
    if (ft_image_read(image.data, image.size, sizeof(void *), (void **)&records) != FT_OK) return;
    const ft_image_header *header = image.data;
    const ft_image_link *links = (void *)((char *)image.data + header->records_start + header->records_size);
    for (size_t i = 0; i < header->link_count; i++) {
        bool is_last_for_field = true;
        for (size_t later = i + 1; later < header->link_count; later++)
            is_last_for_field &= links[later].field != links[i].field;
        if (!is_last_for_field) continue;
        const uint8_t *target = *(uint8_t **)(records + links[i].field);
        const uint8_t *home = links[i].is_to_record ? records : image.data;
        size_t home_size = links[i].is_to_record ? header->records_size : header->records_start;
        REQUIRE(target >= home && (__uint128_t)(target - home) + links[i].size + FT_SLACK <= home_size);
        touch(target, links[i].size + FT_SLACK);
    }
    ft_table_free(records);

    ft_model *model;
    ft_decoder *decoder;
    if (ft_model_load(image.data, image.size, &model) == FT_OK) ft_model_free(model);
    if (ft_decoder_load(image.data, image.size, &decoder) == FT_OK) ft_decoder_free(decoder);
}

static void compare_answers(const fixture *built, const fixture *loaded, const fuzz_text *text,
                            const ft_options *options) {
    ft_row row = make_fuzz_row(text, SIZE_MAX, pick_encoding(options, text->count));
    ft_tokens tokens[2] = {{0}};
    ft_status status = ft_encode(built->model, &row, 1, options, &tokens[0], &(int64_t){0});
    REQUIRE(ft_encode(loaded->model, &row, 1, options, &tokens[1], &(int64_t){0}) == status);
    if (status == FT_OK) {
        block ids = {tokens[0].ids.data, tokens[0].count * sizeof(uint32_t)};
        REQUIRE(same_bytes(tokens[1].ids.data, tokens[1].count * sizeof(uint32_t), ids));
        ft_decode_scratch scratch[2] = {0};
        ft_decoded texts[2];
        status = ft_decode(built->decoder, ids.data, tokens[0].count, false, &scratch[0], &texts[0]);
        REQUIRE(ft_decode(loaded->decoder, ids.data, tokens[0].count, false, &scratch[1], &texts[1]) ==
                status);
        REQUIRE(status != FT_OK ||
                same_bytes(texts[1].bytes, texts[1].size, (block){(void *)texts[0].bytes, texts[0].size}));
        for (int i = 0; i < 2; i++) ft_decode_scratch_free(&scratch[i]);
    }
    for (int i = 0; i < 2; i++) ft_tokens_clear(&tokens[i]);
    free_row(row);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { DAMAGES = 40, DAMAGE_BYTES = 6 };
    static fuzz_text text;
    fuzz_input input = {data, data + size};
    const fixture *source = take_fixture(&input);
    ft_options options = take_options(&input);
    unsigned plan = take(&input, 1);
    size_t size_change = take(&input, 2);
    fuzz_input damages = input;
    input.next += FT_MIN(DAMAGES * DAMAGE_BYTES, input.end - input.next);
    take_text(&input, source, &text);

    fixture loaded = reload_fixture(source);
    compare_answers(source, &loaded, &text, &options);
    block whole = loaded.images[plan & 1];
    block resized =
        copy_of(whole, plan & 2 ? whole.size - size_change % whole.size : whole.size + size_change);
    read_damaged(resized);
    free(resized.data);
    // At most two damages at a time, since one that is refused hides the others.
    block image = copy_of(whole, whole.size);
    for (size_t i = 0; i < DAMAGES; i += 2) {
        size_t offsets[2];
        for (int k = 0; k < 2; k++) {
            offsets[k] = damage(image, whole.data, &damages);
            read_damaged(image);
        }
        for (int k = 0; k < 2; k++)
            memcpy((char *)image.data + offsets[k], (char *)whole.data + offsets[k], 8);
    }
    free(image.data);
    free_reloaded(&loaded);
    return 0;
}
