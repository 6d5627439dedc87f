// A tokenizer's specs and stock's answers, as tests/native/fixtures.py writes them.
//
// The file is a list of blocks, each a 64-bit size and that many bytes. Every block gets an allocation of
// just its size, so that a sanitizer sees any read past the end of a spec's array.
#pragma once

#include "fasttok.h"

typedef struct {
    void *data;
    size_t size;
} block;

typedef enum { SITE_NUMBER, SITE_FLAG, SITE_LENGTH, SITE_OPTIONAL } site_kind;

// A field or an array of the specs that a fuzzer may damage.
typedef struct {
    uint64_t block, offset, width, count, kind;
} site;

typedef struct {
    block options;
    block first, second; // code points; `second` starts with one more if there is a pair
    block ids, type_ids, special_mask, spans;
    block decoded[2]; // by skip_special; one byte of 0xFF where stock fails
} test_case;

typedef struct {
    const char *path;
    block *blocks;
    const ft_model_spec *model_spec;
    const ft_decoder_spec *decoder_spec;
    const site *sites;
    const test_case *cases;
    size_t block_count, site_count, case_count;
    ft_model *model;
    ft_decoder *decoder;
    block images[2]; // that those two lie in, if they were loaded
} fixture;

// Reads the file, and builds the model and the decoder.
fixture load_fixture(const char *path);
void free_fixture(fixture *loaded);

// The same with a model and a decoder that were saved and loaded. It borrows all else.
fixture reload_fixture(const fixture *source);
void free_reloaded(fixture *loaded);
