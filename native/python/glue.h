// The CPython glue: the calls on which cffi costs measurably. Models are built through cffi and arrive
// here as addresses.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "fasttok.h"

// Sets the exception for a status other than FT_OK, and returns NULL.
PyObject *glue_raise(ft_status status);

// Takes over the buffer, and returns an object that shows its first `size` bytes, writable, through the
// buffer protocol. The buffer is left empty, also on failure.
PyObject *glue_adopt(ft_buffer *buffer, size_t size);

// Each adds its types to the module, and returns -1 on failure.
int glue_add_memory(PyObject *module);
int glue_add_decoder(PyObject *module);
int glue_add_encoder(PyObject *module);
