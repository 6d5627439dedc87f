// parity FIXTURE...: every case gives stock's answer on every instruction set, alone and in a batch on
// threads, and also from saved tables. Prints the default instruction set, and then those that ran.
#include "harness.h"

static void check_decoding(const fixture *source, const test_case *expected, ft_decode_scratch *scratch) {
    for (int skip = 0; skip < 2; skip++) {
        ft_decoded text;
        ft_status status =
            decode_checked(source->decoder, expected->ids.data, expected->ids.size / 4, skip, scratch, &text);
        if (same_bytes("\xFF", 1, expected->decoded[skip]))
            REQUIRE(status == FT_DECLINED);
        else
            REQUIRE(status == FT_OK && same_bytes(text.bytes, text.size, expected->decoded[skip]));
    }
}

static void check_cases(const fixture *source, size_t turn) {
    ft_tokens tokens = {0};
    ft_decode_scratch scratch = {0};
    ft_set_threads(1);
    ft_set_cache_budget(8 << 20); // empties the caches, so that the model runs again
    for (current_case = 0; current_case < source->case_count; current_case++) {
        const test_case *expected = source->cases + current_case;
        const ft_options *options = expected->options.data;
        ft_row row = make_row(expected, pick_encoding(options, current_case + turn));
        REQUIRE(ft_encode(source->model, &row, 1, options, &tokens, &(int64_t){0}) == FT_OK);
        REQUIRE(matches_stock(&tokens, 0, tokens.count, options, expected));
        free_row(row);
        check_decoding(source, expected, &scratch);
    }
    ft_set_threads(3);
    case_batch batch = make_batch(source);
    const ft_options *options = source->cases->options.data;
    REQUIRE(ft_encode(source->model, batch.rows, batch.count, options, &tokens, batch.offsets + 1) == FT_OK);
    REQUIRE(batch_matches_stock(source, batch, &tokens, options));
    free_batch(batch);
    ft_tokens_clear(&tokens);
    ft_decode_scratch_free(&scratch);
}

int main(int argc, char **argv) {
    puts(ft_get_simd());
    for (int i = 1; i < argc; i++) {
        fixture source = load_fixture(argv[i]);
        for (size_t set = 0; next_instruction_set(&set);) {
            check_cases(&source, set);
            if (i == 1) puts(ft_get_simd());
        }
        // The built tables go first, so that a pointer to them that the images have kept is noticed.
        fixture loaded = reload_fixture(&source);
        ft_model_free(source.model);
        ft_decoder_free(source.decoder);
        source.model = NULL;
        source.decoder = NULL;
        check_cases(&loaded, 0);
        free_reloaded(&loaded);
        free_fixture(&source);
    }
    return 0;
}
