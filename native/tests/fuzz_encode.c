// No shortcut may change a result: every instruction set, text width, cache, window, reused segment and
// thread must agree with the portable code run once over the whole text.
#include "base/utf8.h"
#include "encode/pipeline.h"
#include "fuzz_input.h"

enum { MOST_ROWS = 4 };

static test_case as_expected(const ft_tokens *tokens) {
    return (test_case){.ids = {tokens->ids.data, tokens->count * sizeof(uint32_t)},
                       .type_ids = {tokens->type_ids.data, tokens->count},
                       .special_mask = {tokens->special_mask.data, tokens->count},
                       .spans = {tokens->spans.data, tokens->count * sizeof(ft_span)}};
}

static ft_status encode_plainly(const ft_model *model, const fuzz_text *text, size_t cut, ft_options options,
                                ft_tokens *tokens) {
    ft_model uncut = *model;
    uncut.can_cut = false;
    options.private = true;
    ft_set_simd("scalar");
    ft_set_threads(1);
    ft_set_cache_budget(0);
    ft_row row = make_fuzz_row(text, cut, FT_UCS4);
    ft_status status = ft_encode(&uncut, &row, 1, &options, tokens, &(int64_t){0});
    free_row(row);
    return status;
}

// The words for a GPU lie within their area, however small it is, and every text ends once.
static void check_export(const ft_model *model, const ft_row *rows, size_t count, size_t area_size) {
    if (!ft_get_merge_table(model, &(ft_merge_table){0})) return;
    ft_text texts[MOST_ROWS];
    for (size_t i = 0; i < count; i++) texts[i] = rows[i].first;
    ft_export batch = {.texts = texts, .text_count = count, .add_special_tokens = true};
    uint8_t *area = malloc(area_size);
    size_t ended = 0;
    ft_status status = FT_OK;
    while (batch.next.row < count && status == FT_OK) {
        status = ft_export_words(model, &batch, 300, area, area_size);
        for (size_t i = 0; status == FT_OK && i < batch.item_count; i++) {
            uint32_t item = ((uint32_t *)batch.items.data)[i], length = item >> FT_OFFSET_BITS;
            REQUIRE(!length || (item & FT_ROW_END) + length <= batch.area_used);
            ended += item == FT_ROW_END;
        }
    }
    REQUIRE(status != FT_OK || ended == count);
    ft_buffer_free(&batch.items);
    free(area);
}

// Whether the normalizer removes some one to three of the text's characters, which at a segment's start makes
// the origins lag.
static bool has_removal(const ft_model *model, const fuzz_text *text) {
    ft_normalizer_scratch scratch = {0};
    bool found = false;
    for (size_t start = 0; start < text->count && !found; start++) {
        uint8_t bytes[12 + FT_SLACK] = {0};
        size_t size = 0;
        for (size_t i = start; i < FT_MIN(start + 3, text->count) && !found; i++) {
            size += ft_utf8_encode(text->codes[i], bytes + size);
            ft_view view = {bytes, size, NULL};
            if (!ft_utf8_valid(bytes, size)) break;
            found = ft_normalize(model->normalizer, &view, FT_CUT_BEFORE, &scratch) == FT_OK && !view.length;
        }
    }
    for (size_t i = 0; i < COUNT_OF(scratch.buffers); i++) ft_buffer_free(scratch.buffers + i);
    return found;
}

// With overflow and details, the first part has the plain ids, and the parts add up to all the tokens.
static void check_parts(const ft_model *model, const ft_row *row, ft_options options,
                        const ft_tokens *plain) {
    options.with_spans = true;
    options.with_overflow = true;
    options.with_details = true;
    ft_tokens tokens = {0};
    if (ft_encode(model, row, 1, &options, &tokens, &(int64_t){0}) == FT_OK) {
        const ft_part *parts = tokens.parts.data;
        const ft_token *details = tokens.details.data;
        REQUIRE(tokens.part_count && parts[0].count == plain->count);
        for (size_t i = 0; i < plain->count; i++) REQUIRE(details[i].id == ((uint32_t *)plain->ids.data)[i]);
        size_t count = 0, text_size = 0;
        for (size_t i = 0; i < tokens.part_count; i++) count += parts[i].count;
        for (size_t i = 0; i < tokens.count; i++) text_size += details[i].text_size;
        REQUIRE(count == tokens.count && text_size == tokens.text_size);
    }
    ft_tokens_clear(&tokens);
}

// The fuzzer learns the token below from the comparisons that it watches. This looks for its first character.
static bool may_have_absent_token(const fuzz_text *text) {
    for (size_t i = 0; i < text->count; i++)
        if (text->codes[i] == 0x10FFFD) return true;
    return false;
}

// A text gives the same ids as a list of one word, also beside an added token that it lacks.
static void check_one_word(const ft_model *model, ft_text text, ft_options options, const ft_tokens *plain) {
    static const uint8_t absent[] = "\xF4\x8F\xBF\xBD no text has this";
    ft_model *edited;
    ft_added_token token = {absent, sizeof absent - 1, 0, 0, text.length % 2};
    REQUIRE(ft_model_add_token(model, &token, &edited) == FT_OK);
    ft_tokens tokens = {0};
    if (ft_encode(edited, &(ft_row){.first = {&text, 1, FT_WORDS}}, 1, &options, &tokens, &(int64_t){0}) ==
        FT_OK) {
        REQUIRE(tokens.count == plain->count);
        REQUIRE(!tokens.count || !memcmp(tokens.ids.data, plain->ids.data, tokens.count * sizeof(uint32_t)));
    }
    ft_tokens_clear(&tokens);
    ft_model_free(edited);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static fuzz_text text;
    fuzz_input input = {data, data + size};
    const fixture *source = take_fixture(&input);
    ft_options options = take_options(&input);
    fuzz_input later = input;
    take(&input, 3);
    size_t cut = take(&input, 1) % 4 ? SIZE_MAX : take(&input, 1);
    take_text(&input, source, &text);

    ft_tokens plain = {0}, tokens = {0};
    ft_status expected_status = encode_plainly(source->model, &text, cut, options, &plain);
    test_case expected = as_expected(&plain);
    REQUIRE(expected_status == FT_OK || expected_status == FT_DECLINED || expected_status == FT_BAD_TEXT);

    take_instruction_set(&later);
    unsigned choices = take(&later, 1), encoding = take(&later, 1);
    size_t row_count = choices & 3 ? 1 : MOST_ROWS;
    ft_set_threads(choices & 28 ? 1 : 3);
    ft_set_cache_budget((size_t[]){0, 8 << 10, 200 << 10, 600 << 10}[choices >> 6]);
    if (expected_status == FT_OK && choices & 32) options.with_spans = false;
    ft_row rows[MOST_ROWS];
    for (size_t i = 0; i < row_count; i++)
        rows[i] = make_fuzz_row(&text, cut, pick_encoding(&options, encoding + i));

    // What these rows leave in the caches must not mislead: the same segments, at other edges.
    ft_row halves = make_fuzz_row(&text, text.count * encoding / 256, FT_ASCII);
    if (options.reuse) ft_encode(source->model, &halves, 1, &options, &tokens, &(int64_t){0});
    free_row(halves);

    for (int warm = 0; warm < 2; warm++) {
        int64_t offsets[1 + MOST_ROWS] = {0};
        ft_status status = ft_encode(source->model, rows, row_count, &options, &tokens, offsets + 1);
        // Origins that lag are followed only within one window.
        bool has_origins = options.with_spans || source->model->needs_origins;
        if (status == FT_DECLINED && has_origins && ft_normalizer_may_lag(source->model->normalizer) &&
            has_removal(source->model, &text))
            continue;
        // Truncation may stop before the place at which stock fails.
        bool may_differ = expected_status == FT_DECLINED && options.truncation != FT_KEEP_ALL;
        REQUIRE(may_differ || (status == FT_OK) == (expected_status == FT_OK));
        for (size_t i = 0; expected_status == FT_OK && i < row_count; i++)
            REQUIRE(matches_stock(&tokens, offsets[i], offsets[i + 1], &options, &expected));
    }
    bool is_small = !rows->second.units || text.count < 200; // a pair's overflow grows with the square
    if (expected_status == FT_OK && encoding % 4 == 1 && is_small)
        check_parts(source->model, rows, options, &plain);
    if (expected_status == FT_OK && encoding % 4 == 2 && !rows->second.units && !may_have_absent_token(&text))
        check_one_word(source->model, rows->first, options, &plain);
    if (encoding % 4 == 0) check_export(source->model, rows, row_count, 4 * encoding);
    for (size_t i = 0; i < row_count; i++) free_row(rows[i]);
    ft_tokens_clear(&plain);
    ft_tokens_clear(&tokens);
    return 0;
}
