// Any bytes are refused as a tokenizer's JSON, or else give lists that are whole and can be spelled.
#include "base/utf8.h"
#include "harness.h"

static void check_list(const ft_json_list *list, const uint8_t *json, size_t size) {
    const uint32_t *codes = list->codes.data, *offsets = list->offsets.data;
    REQUIRE(list->start <= list->end && list->end <= size && offsets[list->count] <= list->end - list->start);
    REQUIRE(!list->start || json[list->end - 1] == (json[list->start] == '[' ? ']' : '}'));
    uint8_t *bytes = malloc(4 * offsets[list->count] + 1);
    uint32_t *byte_offsets = malloc((list->count + 1) * sizeof *byte_offsets);
    ft_spell(&(ft_spelling){.exchanged = {' ', 0x2581}}, codes, offsets, list->count, bytes, byte_offsets);
    for (size_t i = 0; i < list->count; i++)
        REQUIRE(ft_utf8_valid(bytes + byte_offsets[i], byte_offsets[i + 1] - byte_offsets[i]));
    free(bytes);
    free(byte_offsets);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (ft_score_reading scores = FT_SCORES_EXACT; scores <= FT_SCORES_AS_STOCK; scores++) {
        ft_json_list lists[2] = {0};
        ft_status status = ft_read_vocabulary(data, size, scores, &lists[0], &lists[1]);
        REQUIRE(status == FT_BAD_TABLE || (status == FT_OK && lists[1].count % 2 == 0));
        for (ft_json_list *list = lists; list < lists + 2; list++) {
            if (status == FT_OK) check_list(list, data, size);
            ft_buffer_free(&list->codes);
            ft_buffer_free(&list->offsets);
            ft_buffer_free(&list->numbers);
        }
    }
    return 0;
}
