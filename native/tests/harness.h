// What the test programs share.
#pragma once

#include <stdio.h>

#include "base/base.h"
#include "fixture.h"

_Static_assert(FT_CHECKED, "the test programs need the core's assertions");

// For the message of a failure.
extern _Thread_local const char *current_fixture;
extern _Thread_local size_t current_case;

#define REQUIRE(condition)                                                                                   \
    ((condition) ? (void)0                                                                                   \
                 : (fprintf(stderr, "%s:%d: not %s, in case %zu of %s on %s\n", __FILE__, __LINE__,          \
                            #condition, current_case, current_fixture, ft_get_simd()),                       \
                    abort()))

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Forces the next instruction set that this machine has, starting from *index = 0. False after the last.
bool next_instruction_set(size_t *index);

// The characters in an allocation of just their size: in `encoding` if that holds them, else in a wider one.
ft_text make_text(const uint32_t *codes, size_t count, ft_encoding encoding);
ft_row make_row(const test_case *source, ft_encoding encoding);
void free_row(ft_row row);

// An encoding that the options allow, picked by any number.
ft_encoding pick_encoding(const ft_options *options, size_t number);

bool same_bytes(const void *data, size_t size, block expected);

// Whether tokens[start .. end) are stock's, in each array that the options ask for.
bool matches_stock(const ft_tokens *tokens, size_t start, size_t end, const ft_options *options,
                   const test_case *expected);

// Decodes, and checks that the text is valid and that its characters are stored right.
ft_status decode_checked(const ft_decoder *decoder, const uint32_t *ids, size_t count, bool skip_special,
                         ft_decode_scratch *scratch, ft_decoded *text);

// The cases that have the first one's options, as one batch.
typedef struct {
    size_t count;
    ft_row *rows;
    int64_t *offsets; // a zero, then each row's end
} case_batch;

case_batch make_batch(const fixture *source);
void free_batch(case_batch batch);
bool batch_matches_stock(const fixture *source, case_batch batch, const ft_tokens *tokens,
                         const ft_options *options);
