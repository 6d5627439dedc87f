// The vector passes of the normalizers: finding the characters that a step must look at, and mapping ASCII.
#pragma once

#include "simd/byte_set.h"
#include "simd/dispatch.h"

// Passes every flagged character, and few others. First bytes are tested 64 at a time, which settles ASCII
// and whole scripts. What is left is tested by its first three bytes, without a branch.
typedef struct {
    ft_byte_set leads;
    bool paired; // a byte of `firsts` passes too, if one of `seconds` follows it
    bool runs;   // but not if another of `firsts` is before it
    ft_byte_set firsts, seconds;
    uint64_t thirds[64][64]; // by the low six bits of each byte; row 0 serves ASCII, and is all ones
} ft_char_filter;

enum { FT_SCAN_ROOM = 512 };

typedef struct {
    size_t end;   // where the next call goes on
    size_t count; // of positions written
} ft_scanned;

// Lists, from `start` on, the positions of characters that pass, until `found` may have no more room.
FT_DECLARE_KERNEL(ft_scanned, ft_scan_flagged,
                  (const ft_char_filter *filter, const uint8_t *text, size_t start, size_t length,
                   uint32_t found[FT_SCAN_ROOM]));

FT_DECLARE_KERNEL(void, ft_map_ascii,
                  (const uint8_t *table, const uint8_t *text, size_t length, uint8_t *out));
