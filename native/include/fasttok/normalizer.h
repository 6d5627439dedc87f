// What the compiler hands over for the normalizers.
#pragma once

#include "fasttok/common.h"

typedef enum {
    FT_STEP_ASCII,     // string 0 has 128 bytes: what each ASCII byte becomes
    FT_STEP_MAP,       // each character becomes its string, whatever its neighbours
    FT_STEP_FORM,      // a Unicode normal form: strings are decompositions, and keys give composites
    FT_STEP_GRAPHEMES, // Precompiled: strings are replacements, and keys give the index of one
    FT_STEP_REPLACE,   // string 0 is the content, and string 1 + i the tail of alternative i
    FT_STEP_STRIP,     // takes flagged characters off the ends
    FT_STEP_PREPEND,   // string 0
} ft_step_kind;

// A step has an entry for each character.
enum {
    FT_ENTRY_CLASS = 0xFF,     // FORM: a mark's rank, below 64. GRAPHEMES: see below. REPLACE: a bit for each
                               // alternative that the character is a head of.
    FT_ENTRY_FLAGGED = 0x100,  // the step must look at it
    FT_ENTRY_FOLLOWS = 0x200,  // it may move past, or make a key with, the character before it
    FT_ENTRY_LEADS = 0x400,    // FORM: it may compose with what follows
    FT_ENTRY_PADDED = 0x800,   // MAP: it has no string, and gets a space on each side
    FT_ENTRY_STRING_SHIFT = 12 // the remaining bits are the index of its string, or 0 for none
};

// The classes of Unicode's grapheme rules. A mark (Extend, SpacingMark or ZWJ) may have the last three bits.
enum {
    FT_GRAPHEME_CONTROL = 1,
    FT_GRAPHEME_PREPEND,
    FT_GRAPHEME_PICTOGRAPH,
    FT_GRAPHEME_CONSONANT,
    FT_GRAPHEME_L,
    FT_GRAPHEME_V,
    FT_GRAPHEME_T,
    FT_GRAPHEME_LV,
    FT_GRAPHEME_LVT,
    FT_GRAPHEME_MARK = 0x10,
    FT_GRAPHEME_IN_EMOJI = 0x20,
    FT_GRAPHEME_IN_CONJUNCT = 0x40,
    FT_GRAPHEME_LINKER = 0x80,
};

typedef enum { FT_ANCHOR_NONE, FT_ANCHOR_LINE, FT_ANCHOR_TEXT } ft_anchor;

enum { FT_MAX_ALTERNATIVES = 8 };

// One way for a Replace to match: `heads` characters of a class (or more, if it `repeats`), and then a
// literal tail. So " {2,}" has two heads that repeat, and "``" has one head and the tail "`".
typedef struct {
    ft_anchor start, end;
    uint32_t heads;
    bool repeats;
} ft_alternative;

typedef struct {
    ft_step_kind kind;
    const uint32_t *entries; // FT_CODE_POINTS of them; NULL for ASCII and PREPEND
    ft_strings strings;

    // Sequences of two or three characters, as first << 42 | second << 21 | third, in ascending order.
    const uint64_t *keys;
    const uint32_t *values;
    size_t key_count;

    const ft_alternative *alternatives;
    size_t alternative_count;

    // A MAP may be a shortcut that does the work of this many steps after it, which are then skipped. If it
    // meets a character with FT_ENTRY_FOLLOWS it gives up, and they run instead.
    size_t stands_for;
    bool left, right;  // STRIP
    bool empty_origin; // PREPEND: the string comes from no character
} ft_step_spec;

typedef struct {
    const ft_step_spec *steps;
    size_t step_count;
} ft_normalizer_spec;
