// Checks a step's spec, and builds its tables.
#include "normalize/step.h"

enum { BLOCKS = FT_CODE_POINTS / 64, BLOCK_BYTES = 64 * sizeof(uint32_t) };

static bool strings_valid(const ft_strings *strings) {
    if (!strings->count || !ft_strings_valid(strings)) return false;
    for (size_t i = 0; i < strings->count; i++)
        if (!ft_utf8_valid(strings->bytes + strings->offsets[i],
                           strings->offsets[i + 1] - strings->offsets[i]))
            return false;
    return true;
}

static bool keys_valid(const ft_step_spec *spec) {
    for (size_t i = 0; i < spec->key_count; i++) {
        uint32_t value = spec->values[i];
        bool is_character = value < FT_CODE_POINTS && (value < 0xD800 || value > 0xDFFF);
        if (spec->kind == FT_STEP_FORM ? !is_character : value >= spec->strings.count) return false;
        if (i && spec->keys[i - 1] >= spec->keys[i]) return false;
    }
    return true;
}

static bool spec_valid(const ft_step_spec *spec) {
    const ft_strings *strings = &spec->strings;
    if ((unsigned)spec->kind > FT_STEP_PREPEND || !strings_valid(strings) || !keys_valid(spec)) return false;
    if (spec->alternative_count > FT_MAX_ALTERNATIVES || spec->alternative_count >= strings->count)
        return false;
    for (size_t i = 0; i < spec->alternative_count; i++)
        if (!spec->alternatives[i].heads) return false;
    if (spec->kind != FT_STEP_ASCII) return spec->entries || spec->kind == FT_STEP_PREPEND;
    if (strings->offsets[0] != 0 || strings->offsets[1] != 128) return false;
    for (size_t i = 0; i < 128; i++)
        if (strings->bytes[i] >= 128) return false;
    return true;
}

// `flagged` has a bit for each of the 64 characters from `code` on.
static void add_to_filter(ft_char_filter *filter, uint32_t code, uint64_t flagged) {
    for (; flagged; flagged &= flagged - 1) {
        uint8_t bytes[4];
        unsigned length = ft_utf8_encode(code + __builtin_ctzll(flagged), bytes);
        ft_byte_set_add(&filter->leads, bytes[0]);
        if (length == 1) continue;
        uint64_t *thirds = &filter->thirds[bytes[0] & 63][bytes[1] & 63];
        *thirds |= length == 2 ? ~0ull : length == 3 ? flagged : 1ull << (bytes[2] & 63);
        if (length > 2) return;
    }
}

static size_t entries_size(const ft_entries *entries) {
    return sizeof *entries + (entries->block_of[BLOCKS - 1] + 1u) * BLOCK_BYTES;
}

// Neighbouring blocks that are equal are stored once.
static ft_status build_entries(const ft_step_spec *spec, ft_step *step) {
    const uint32_t (*blocks)[64] = (const uint32_t (*)[64])spec->entries;
    ft_entries *entries = calloc(1, sizeof *entries);
    step->entries = entries;
    if (!entries) return FT_NO_MEMORY;
    for (size_t i = 1; i < BLOCKS; i++)
        entries->block_of[i] = entries->block_of[i - 1] + !!memcmp(blocks[i - 1], blocks[i], BLOCK_BYTES);
    entries = realloc(entries, entries_size(entries));
    if (!entries) return FT_NO_MEMORY;
    step->entries = entries;

    memset(step->filter.thirds[0], 0xFF, sizeof step->filter.thirds[0]);
    uint64_t flagged = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        if (!i || entries->block_of[i] != entries->block_of[i - 1]) {
            memcpy(entries->blocks[entries->block_of[i]], blocks[i], BLOCK_BYTES);
            flagged = 0;
            for (size_t j = 0; j < 64; j++) {
                if (blocks[i][j] >> FT_ENTRY_STRING_SHIFT >= spec->strings.count) return FT_BAD_TABLE;
                flagged |= (uint64_t)!!(blocks[i][j] & FT_ENTRY_FLAGGED) << j;
            }
        }
        add_to_filter(&step->filter, i * 64, flagged);
    }
    return FT_OK;
}

// Whether the first alternative takes every run of two or more of its heads whole, and the others take one
// character. Then no match starts inside such a run.
static bool takes_whole_runs(const ft_step *step) {
    for (size_t i = 0; i < step->alternative_count; i++) {
        ft_alternative each = step->alternatives[i];
        if (each.start || each.end || ft_step_string(step, 1 + i).length) return false;
        bool is_first = i == 0;
        if (each.repeats != is_first || each.heads != (is_first ? 2u : 1u)) return false;
    }
    return true;
}

// An ASCII head that never matches alone, as the space of " {2,}", passes only before another head or the
// start of a tail.
static void pair_heads(ft_step *step) {
    ft_char_filter *filter = &step->filter;
    ft_byte_set heads = filter->leads;
    filter->leads = (ft_byte_set){0};
    filter->seconds = heads;
    filter->runs = takes_whole_runs(step);
    unsigned matching_alone = 0;
    for (size_t i = 0; i < step->alternative_count; i++) {
        ft_string tail = ft_step_string(step, 1 + i);
        if (tail.length)
            ft_byte_set_add(&filter->seconds, tail.bytes[0]);
        else if (step->alternatives[i].heads == 1)
            matching_alone |= 1u << i;
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        if (!ft_byte_set_has(&heads, byte)) continue;
        bool paired = byte < 128 && !(ft_entry_of(step->entries, byte) & matching_alone);
        ft_byte_set_add(paired ? &filter->firsts : &filter->leads, byte);
        filter->paired |= paired;
    }
}

ft_status ft_step_build(const ft_step_spec *spec, ft_step *step) {
    if (!spec_valid(spec)) return FT_BAD_TABLE;
    step->kind = spec->kind;
    step->string_count = spec->strings.count;
    step->key_count = spec->key_count;
    step->alternative_count = spec->alternative_count;
    step->stands_for = spec->stands_for;
    step->left = spec->left;
    step->right = spec->right;
    step->empty_origin = spec->empty_origin;
    for (size_t i = 0; i < spec->alternative_count; i++) step->alternatives[i] = spec->alternatives[i];

    step->string_bytes = ft_copy(spec->strings.bytes, spec->strings.size);
    step->string_offsets = ft_copy(spec->strings.offsets, (spec->strings.count + 1) * sizeof(uint32_t));
    step->keys = ft_copy(spec->keys, spec->key_count * sizeof(uint64_t));
    step->values = ft_copy(spec->values, spec->key_count * sizeof(uint32_t));
    if (!step->string_bytes || !step->string_offsets || !step->keys || !step->values) return FT_NO_MEMORY;
    if (spec->entries) FT_TRY(build_entries(spec, step));
    if (spec->kind == FT_STEP_REPLACE) pair_heads(step);
    return FT_OK;
}

void ft_step_save(const ft_step *step, ft_image *image) {
    if (step->entries) ft_image_table(image, &step->entries, entries_size(step->entries));
    ft_image_table(image, &step->string_bytes, step->string_offsets[step->string_count]);
    ft_image_table(image, &step->string_offsets, (step->string_count + 1) * sizeof *step->string_offsets);
    ft_image_table(image, &step->keys, step->key_count * sizeof *step->keys);
    ft_image_table(image, &step->values, step->key_count * sizeof *step->values);
}

void ft_step_free(ft_step *step) {
    free(step->entries);
    free(step->string_bytes);
    free(step->string_offsets);
    free(step->keys);
    free(step->values);
}

uint32_t ft_step_lookup(const ft_step *step, uint32_t first, uint32_t second, uint32_t third) {
    uint64_t key = (uint64_t)first << 42 | (uint64_t)second << 21 | third;
    size_t low = 0;
    for (size_t count = step->key_count; count > 1; count -= count / 2)
        low += step->keys[low + count / 2] <= key ? count / 2 : 0;
    return step->key_count && step->keys[low] == key ? step->values[low] : 0;
}
