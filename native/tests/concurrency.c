// concurrency FIXTURE...: many callers at once get stock's answers, while their calls spread over helpers,
// models come and go, and the budget changes. Meant for ThreadSanitizer.
#include <pthread.h>
#include <stdatomic.h>

#include "harness.h"

enum { CALLERS = 6, DECODED_IDS = 1 << 17 };

static fixture *fixtures;
static size_t fixture_count;

static void encode_cases(const fixture *source, size_t caller, ft_tokens *tokens) {
    for (current_case = caller % 2; current_case < source->case_count; current_case += 2) {
        const test_case *expected = source->cases + current_case;
        ft_options options = *(const ft_options *)expected->options.data;
        options.reuse |= caller % 3 == 1;
        options.private = caller == 5;
        if (caller == 1) {
            options.salt = "tenant";
            options.salt_size = 6;
        }
        ft_row row = make_row(expected, pick_encoding(&options, current_case + caller));
        REQUIRE(ft_encode(source->model, &row, 1, &options, tokens, &(int64_t){0}) == FT_OK);
        REQUIRE(matches_stock(tokens, 0, tokens->count, &options, expected));
        free_row(row);
    }
}

static bool interrupt(void *asked) {
    *(bool *)asked = true;
    return true;
}

static void encode_batch(const fixture *source, size_t caller, ft_tokens *tokens) {
    case_batch batch = make_batch(source);
    ft_options options = *(const ft_options *)source->cases->options.data;
    bool asked = false;
    options.reuse = caller % 2;
    options.private = caller >= 5;
    if (caller == 2) {
        options.interrupted = interrupt;
        options.context = &asked;
    }
    ft_status status = ft_encode(source->model, batch.rows, batch.count, &options, tokens, batch.offsets + 1);
    REQUIRE(asked ? status == FT_INTERRUPTED
                  : status == FT_OK && batch_matches_stock(source, batch, tokens, &options));
    free_batch(batch);
}

// One case's ids as so many rows that they are shared out.
static void decode_batch(const fixture *source) {
    const test_case *expected = source->cases + source->case_count - 1;
    size_t length = expected->ids.size / sizeof(uint32_t), rows = length ? DECODED_IDS / length : 0;
    if (!rows || same_bytes("\xFF", 1, expected->decoded[0])) return;
    uint32_t *ids = malloc(DECODED_IDS * sizeof *ids);
    int64_t *offsets = calloc(2 * (rows + 1), sizeof *offsets), *ends = offsets + rows + 1;
    for (size_t row = 0; row < rows; row++) {
        memcpy(ids + row * length, expected->ids.data, expected->ids.size);
        offsets[row + 1] = (row + 1) * length;
    }
    ft_buffer text = {0};
    REQUIRE(ft_decode_rows(source->decoder, ids, offsets, rows, false, &text, ends) == FT_OK);
    for (size_t row = 0; row < rows; row++)
        REQUIRE(same_bytes((char *)text.data + ends[row], ends[row + 1] - ends[row], expected->decoded[0]));
    ft_buffer_free(&text);
    free(offsets);
    free(ids);
}

static void *call(void *number) {
    size_t caller = (size_t)number;
    ft_tokens tokens = {0};
    for (size_t i = 0; i < fixture_count; i++) {
        fixture source = fixtures[(i + caller / 3) % fixture_count];
        current_fixture = source.path;
        bool own_model = caller == 0 && source.model_spec->id_count < 10000;
        if (own_model) REQUIRE(ft_model_new(source.model_spec, &source.model) == FT_OK);
        encode_cases(&source, caller, &tokens);
        encode_batch(&source, caller, &tokens);
        if (caller == i % CALLERS) decode_batch(&source);
        if (caller == 3) ft_set_cache_budget(i % 2 ? 4 << 20 : 300 << 10);
        if (own_model) ft_model_free(source.model);
        REQUIRE(ft_get_statistics().calls);
    }
    ft_tokens_clear(&tokens);
    return NULL;
}

int main(int argc, char **argv) {
    fixture_count = argc - 1;
    fixtures = calloc(fixture_count, sizeof *fixtures);
    for (size_t i = 0; i < fixture_count; i++) fixtures[i] = load_fixture(argv[1 + i]);
    ft_set_threads(4);
    ft_set_cache_budget(4 << 20);
    call((void *)(size_t)CALLERS); // alone first, so that every long text and batch gets the helpers
    pthread_t callers[CALLERS];
    for (size_t i = 0; i < CALLERS; i++) REQUIRE(!pthread_create(callers + i, NULL, call, (void *)i));
    for (size_t i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    REQUIRE(ft_get_statistics().reused_bytes);
    for (size_t i = 0; i < fixture_count; i++) free_fixture(fixtures + i);
    free(fixtures);
    return 0;
}
