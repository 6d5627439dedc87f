// Functions of the module that pass a list of ids on without a Python step for each. Each gives None unless
// all the items are exact ints from 0 to about 2**30.
#pragma once

#include "glue.h"

// A buffer of uint32_t.
PyObject *glue_pack_ids(PyObject *module, PyObject *list);

// The bytes of a JSON array with no spaces.
PyObject *glue_ids_as_json(PyObject *module, PyObject *list);
