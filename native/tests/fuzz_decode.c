// Any ids decode to valid text, which is the same on every instruction set, and alone as in a batch.
#include "fuzz_input.h"

// Mostly the first and last ids, where single bytes and special tokens are, and a few past the vocabulary.
static uint32_t take_id(fuzz_input *input, uint32_t id_count) {
    unsigned kind = take(input, 1);
    if (kind < 128) return take(input, 1) + kind % 4 * 256 % id_count;
    if (kind < 160) return id_count + 1 - take(input, 1);
    return kind < 252 ? (take(input, 2) << 3 | (kind & 7)) % id_count : take(input, 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_input input = {data, data + size};
    const fixture *source = take_fixture(&input);
    bool skip_special = take(&input, 1) & 1;
    size_t cut = take(&input, 1), count = 0;
    uint32_t *ids = malloc(size * sizeof *ids);
    while (input.next < input.end) ids[count++] = take_id(&input, source->model_spec->id_count);
    if (count) ids = realloc(ids, count * sizeof *ids);

    int64_t offsets[] = {0, FT_MIN(cut, count), count}, text_offsets[3];
    ft_buffer joined = {0};
    ft_set_simd("scalar");
    ft_status expected =
        ft_decode_rows(source->decoder, ids, offsets, 2, skip_special, &joined, text_offsets);
    REQUIRE(expected == FT_OK || expected == FT_DECLINED);
    ft_decode_scratch scratch = {0};
    for (size_t set = 0; next_instruction_set(&set);) {
        ft_status status = FT_OK;
        for (size_t row = 0; row < 2 && status == FT_OK; row++) {
            ft_decoded text;
            status = decode_checked(source->decoder, ids + offsets[row], offsets[row + 1] - offsets[row],
                                    skip_special, &scratch, &text);
            if (status != FT_OK || expected != FT_OK) continue;
            REQUIRE(text.size == (size_t)(text_offsets[row + 1] - text_offsets[row]));
            REQUIRE(!text.size || !memcmp(text.bytes, (char *)joined.data + text_offsets[row], text.size));
        }
        REQUIRE(status == expected);
    }
    ft_decode_scratch_free(&scratch);
    ft_buffer_free(&joined);
    free(ids);
    return 0;
}
