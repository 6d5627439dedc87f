// A record is one part of a row, with all that stock's Encoding knows of it, as bytes that need no model:
//
//     ft_part | ft_token[count] | the tokens' strings
//
// Pickled batches hold records, so a change to this layout needs a new function to restore them.
#pragma once

#include "glue.h"

_Static_assert(sizeof(ft_part) == 40 && sizeof(ft_token) == 24, "pickles hold these");

// A record with its padding.
typedef struct {
    PyObject ob_base;
    PyObject *record, *pad_token;
    const ft_part *part;
    const ft_token *tokens;
    const char *texts;
    size_t length, first; // with the padding, and the index of the record's first token
    ft_token pad;
} Part;

// NULL in the padding.
static inline const ft_token *glue_own_token(const Part *self, size_t index) {
    return index - self->first < self->part->count ? self->tokens + (index - self->first) : NULL;
}

static inline const ft_token *glue_token_at(const Part *self, size_t index) {
    const ft_token *token = glue_own_token(self, index);
    return token ? token : &self->pad;
}

// A list with the record of each part.
PyObject *glue_records_of(const ft_tokens *tokens);

// A method of Part: the members of the JSON from which stock restores an Encoding, but for "overflowing".
PyObject *glue_part_state(Part *self, PyObject *arguments);
