// Reads the arguments of an encoding call. The results point into the Python objects, which the caller keeps
// alive. Each function returns -1 with an exception set on failure.
#pragma once

#include "glue.h"

// From an engine.Options.
int glue_read_options(PyObject *tuple, ft_options *options);

// `pair` may be NULL or None.
int glue_read_row(PyObject *text, PyObject *pair, ft_row *row);

// A function of the module: from a tuple of str to a buffer of ft_text, for calls that go through cffi.
PyObject *glue_read_texts(PyObject *module, PyObject *texts);
