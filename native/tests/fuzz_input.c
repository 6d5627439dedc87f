#include "fuzz_input.h"

#include <glob.h>

#include "base/utf8.h"

enum { REPEAT = 0xF5, TOKEN = 0xF8, LATE_TOKEN = 0xFC };

static fixture *fixtures;
static glob_t paths;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    char pattern[4096];
    REQUIRE(getenv("FASTTOK_FUZZ_FIXTURES"));
    snprintf(pattern, sizeof pattern, "%s/*.fixture", getenv("FASTTOK_FUZZ_FIXTURES"));
    REQUIRE(!glob(pattern, 0, NULL, &paths));
    fixtures = calloc(paths.gl_pathc, sizeof *fixtures);
    for (size_t i = 0; i < paths.gl_pathc; i++) fixtures[i] = load_fixture(paths.gl_pathv[i]);
    return 0;
}

uint64_t take(fuzz_input *input, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size && input->next < input->end; i++) value |= (uint64_t)*input->next++ << 8 * i;
    return value;
}

const fixture *take_fixture(fuzz_input *input) {
    const fixture *taken = fixtures + take(input, 1) % paths.gl_pathc;
    current_fixture = taken->path;
    return taken;
}

void take_instruction_set(fuzz_input *input) {
    size_t index = take(input, 1) % 4;
    if (!next_instruction_set(&index)) ft_set_simd("scalar");
}

ft_options take_options(fuzz_input *input) {
    unsigned flags = take(input, 1), strategy = take(input, 1) % 8;
    return (ft_options){.add_special_tokens = flags & 1,
                        .split_special_tokens = (flags & 6) == 6,
                        .truncate_left = flags & 8,
                        .reuse = flags & 16,
                        .private = (flags & 6) == 2,
                        .with_layout = flags & 32,
                        .with_spans = (flags & 192) == 192,
                        .truncation = strategy <= FT_ONLY_SECOND ? strategy : FT_KEEP_ALL,
                        .max_length = take(input, 1)};
}

static void add(fuzz_text *text, uint32_t code) {
    if (text->count < MOST_CHARACTERS) text->codes[text->count++] = FT_MIN(code, FT_CODE_POINTS - 1u);
}

static void add_token(fuzz_text *text, const fixture *source, uint32_t id) {
    static ft_decode_scratch scratch;
    ft_decoded token;
    if (ft_decode(source->decoder, &id, 1, false, &scratch, &token) != FT_OK) return;
    for (size_t i = 0; i < token.size; i += ft_utf8_length(token.bytes[i]))
        add(text, ft_utf8_decode(token.bytes + i));
}

void take_text(fuzz_input *input, const fixture *source, fuzz_text *text) {
    static const size_t distances[] = {1, 2, 61};
    size_t id_count = source->model_spec->id_count;
    for (text->count = 0; input->next < input->end;) {
        unsigned lead = take(input, 1), size = ft_utf8_length(lead);
        if (lead >= LATE_TOKEN) { // added tokens mostly come last
            add_token(text, source, id_count - 1 - take(input, 1) % id_count);
        } else if (lead >= TOKEN) {
            add_token(text, source, (take(input, 2) << 2 | (lead & 3)) % id_count);
        } else if (lead >= REPEAT) {
            size_t distance = FT_MIN(text->count, distances[lead - REPEAT]);
            for (size_t left = take(input, 1); distance && left--;)
                add(text, text->codes[text->count - distance]);
        } else if (size <= (size_t)(input->end - input->next) + 1) {
            add(text, size == 1 ? lead : ft_utf8_decode(input->next - 1));
            input->next += size - 1;
        }
    }
}

ft_row make_fuzz_row(const fuzz_text *text, size_t cut, ft_encoding encoding) {
    ft_row row = {.first = make_text(text->codes, FT_MIN(cut, text->count), encoding)};
    if (cut <= text->count) row.second = make_text(text->codes + cut, text->count - cut, encoding);
    return row;
}
