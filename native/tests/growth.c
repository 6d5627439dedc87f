// growth UNITS FIXTURE...: for a run of each unit, ten times the text costs at most thirty times the work,
// where quadratic would be a hundred. Work is counted in basic blocks, so no clock is involved. Prints the
// worst ratio. UNITS is UTF-8, with a tab after each unit.
#include "base/utf8.h"
#include "harness.h"

// Both are longer than any window, so that both are searched for cuts.
enum { SHORT = 1500, LONG = 10 * SHORT, MOST_GROWTH = 30 };

extern _Thread_local uint64_t basic_blocks;

static double work(const fixture *source, ft_options options, const uint32_t *codes, size_t count) {
    ft_text text = make_text(codes, count, FT_ASCII);
    ft_row row = {text, options.truncation ? text : (ft_text){0}};
    ft_tokens tokens = {0};
    ft_decode_scratch scratch = {0};
    ft_set_cache_budget(0);
    basic_blocks = 0;
    if (ft_encode(source->model, &row, 1, &options, &tokens, &(int64_t){0}) == FT_OK)
        ft_decode(source->decoder, tokens.ids.data, tokens.count, false, &scratch, &(ft_decoded){0});
    double counted = basic_blocks;
    REQUIRE(counted > 0);
    ft_decode_scratch_free(&scratch);
    ft_tokens_clear(&tokens);
    free((void *)text.units);
    return counted;
}

static double worst_growth(const fixture *source, const uint8_t *unit, size_t size) {
    static const ft_options choices[] = {
        {.reuse = true},
        {.with_spans = true},
        {.truncation = FT_LONGEST_FIRST, .max_length = 21, .truncate_left = true},
    };
    static uint32_t codes[LONG];
    for (size_t i = 0, at = 0; i < LONG; at = (at + ft_utf8_length(unit[at])) % size)
        codes[i++] = ft_utf8_decode(unit + at);
    double worst = 0;
    for (const ft_options *options = choices; options < choices + COUNT_OF(choices); options++) {
        double growth = work(source, *options, codes, LONG) / work(source, *options, codes, SHORT);
        REQUIRE(growth <= MOST_GROWTH);
        worst = FT_MAX(worst, growth);
    }
    return worst;
}

int main(int argc, char **argv) {
    double worst = 0;
    for (int i = 2; i < argc; i++) {
        fixture source = load_fixture(argv[i]);
        current_case = 0;
        for (const char *unit = argv[1]; *unit; current_case++) {
            const char *end = strchr(unit, '\t');
            REQUIRE(end);
            double growth = worst_growth(&source, (const uint8_t *)unit, end - unit);
            worst = FT_MAX(worst, growth);
            unit = end + 1;
        }
        free_fixture(&source);
    }
    printf("%.1f\n", worst);
    return 0;
}
