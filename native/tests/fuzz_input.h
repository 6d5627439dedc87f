// Reads a fuzzer's bytes as choices, options and text.
#pragma once

#include "harness.h"

enum { MOST_CHARACTERS = 6000 };

typedef struct {
    const uint8_t *next, *end;
} fuzz_input;

typedef struct {
    uint32_t codes[MOST_CHARACTERS];
    size_t count;
} fuzz_text;

// Up to eight bytes as a number; zeros once the input is spent.
uint64_t take(fuzz_input *input, size_t size);

// One of the fixtures in the folder that FASTTOK_FUZZ_FIXTURES names.
const fixture *take_fixture(fuzz_input *input);
void take_instruction_set(fuzz_input *input);
ft_options take_options(fuzz_input *input);

// The rest of the input as UTF-8, surrogates included. Bytes that UTF-8 lacks stand for runs and for tokens.
void take_text(fuzz_input *input, const fixture *source, fuzz_text *text);

// The text as one row, cut into a pair at `cut` if that is inside it.
ft_row make_fuzz_row(const fuzz_text *text, size_t cut, ft_encoding encoding);
