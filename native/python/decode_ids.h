// Reads the arguments of a decoding call, and raises for bad ones what tokenizers raises.
#pragma once

#include "glue.h"

typedef struct {
    ft_buffer buffer; // of uint32_t
    size_t count;
} id_list;

// Appends a sequence of ints or an integer array. Returns -1 with an exception set.
int glue_read_ids(PyObject *object, id_list *ids);

// Reads each item of a tuple so, into an empty list, and writes a zero and where each row ends. Many ids are
// read on several threads.
int glue_read_id_rows(PyObject *rows, id_list *ids, int64_t *offsets);

// How many of a batch's rows a thread takes at a time: more than all, if the batch is too small to share.
size_t glue_rows_per_step(size_t rows, size_t id_count);

// A tuple of the sequence's items, which no callback can change while they are read.
PyObject *glue_snapshot(PyObject *sequence);

// The value of a bool or a numpy bool, or -1 with an exception set.
int glue_read_flag(PyObject *object);

// False unless all are exact ints of one digit. Runs no Python code, so a list cannot change meanwhile.
bool glue_read_small_ints(PyObject *const *items, size_t count, uint32_t *out);
