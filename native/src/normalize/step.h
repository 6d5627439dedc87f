// One step of the chain, with its tables. fasttok/normalizer.h says what they mean for each kind.
#pragma once

#include "base/utf8.h"
#include "normalize/normalizer.h"
#include "normalize/scan.h"

typedef struct {
    uint16_t block_of[FT_CODE_POINTS / 64];
    uint32_t blocks[][64];
} ft_entries;

typedef struct {
    ft_step_kind kind;
    ft_entries *entries;
    uint8_t *string_bytes;
    uint32_t *string_offsets;
    uint64_t *keys;
    uint32_t *values;
    size_t string_count, key_count, alternative_count, stands_for;
    ft_alternative alternatives[FT_MAX_ALTERNATIVES];
    bool left, right, empty_origin;
    ft_char_filter filter;
} ft_step;

typedef struct {
    const uint8_t *bytes; // with slack
    size_t length;
} ft_string;

// `step` starts as zeros, and must be freed even after a failure.
ft_status ft_step_build(const ft_step_spec *spec, ft_step *step);
void ft_step_save(const ft_step *step, ft_image *image);
void ft_step_free(ft_step *step);

// The value of a sequence, or 0. `third` is 0 for a pair.
uint32_t ft_step_lookup(const ft_step *step, uint32_t first, uint32_t second, uint32_t third);

FT_INLINE uint32_t ft_entry_of(const ft_entries *entries, uint32_t code) {
    return entries->blocks[entries->block_of[code >> 6]][code & 63];
}

typedef struct {
    uint32_t entry;
    size_t size;
} ft_char;

// A character's last byte gives its index in a block, and the others give the block.
FT_INLINE ft_char ft_char_at(const ft_entries *entries, const uint8_t *bytes) {
    size_t lead = bytes[0];
    if (FT_LIKELY(lead - 0xE0 < 0x10))
        return (ft_char){entries->blocks[entries->block_of[(lead << 6) + bytes[1] - 0x3880]][bytes[2] & 63],
                         3};
    if (lead < 0x80) return (ft_char){ft_entry_of(entries, lead), 1};
    if (lead < 0xE0) return (ft_char){entries->blocks[entries->block_of[lead - 0xC0]][bytes[1] & 63], 2};
    return (ft_char){ft_entry_of(entries, ft_utf8_decode(bytes)), 4};
}

FT_INLINE uint32_t ft_entry_at(const ft_step *step, const uint8_t *character) {
    return ft_char_at(step->entries, character).entry;
}

FT_INLINE ft_string ft_step_string(const ft_step *step, uint32_t index) {
    const uint32_t *offsets = step->string_offsets + index;
    return (ft_string){step->string_bytes + offsets[0], offsets[1] - offsets[0]};
}

// The steps that have a file of their own. The text is not empty.
ft_status ft_normalize_map(const ft_step *step, ft_view *text, ft_normalizer_scratch *scratch);
ft_status ft_normalize_form(const ft_step *step, ft_view *text, ft_normalizer_scratch *scratch);
ft_status ft_normalize_graphemes(const ft_step *step, ft_view *text, unsigned cuts,
                                 ft_normalizer_scratch *scratch);
ft_status ft_normalize_replace(const ft_step *step, ft_view *text, unsigned cuts,
                               ft_normalizer_scratch *scratch);
