// Lists of ids without an allocation for each.
#pragma once

#include "glue.h"

// Makes sure that the ids below `count` have their ints. Returns -1 on failure.
int glue_make_ints(size_t count);

PyObject *glue_list_of(const uint32_t *ids, size_t count);
