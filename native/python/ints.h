// Lists of ids without an allocation for each.
#pragma once

#include "glue.h"

// Makes sure that the ids below `count` have their ints. Returns -1 on failure.
int glue_make_ints(size_t count);

// A new reference to any int, and to a tuple of two.
PyObject *glue_int(uint32_t value);
PyObject *glue_tuple_of(ft_span span);

// The ids must have their ints.
PyObject *glue_list_of(const uint32_t *ids, size_t count);
