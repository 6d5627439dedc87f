// The CPython glue: the calls on which cffi costs measurably. Models are built through cffi and arrive
// here as addresses.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "fasttok.h"

// Sets the exception for a status other than FT_OK, and returns NULL.
PyObject *glue_raise(ft_status status);

// For functions that return 0 or -1. The first raises unless the status is FT_OK; the second always raises.
static inline int glue_check(ft_status status) {
    if (status == FT_OK) return 0;
    glue_raise(status);
    return -1;
}

static inline int glue_fail(PyObject *exception, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(exception, format, arguments);
    va_end(arguments);
    return -1;
}

// Takes over the buffer, and returns an object that shows its first `size` bytes, writable, through the
// buffer protocol. The buffer is left empty, also on failure.
PyObject *glue_adopt(ft_buffer *buffer, size_t size);

#define METHOD(name, flags) {#name, (PyCFunction)(void (*)(void))name, flags, NULL}

// Each adds its types to the module, and returns -1 on failure.
int glue_add_memory(PyObject *module);
int glue_add_decoder(PyObject *module);
int glue_add_encoder(PyObject *module);
int glue_add_part(PyObject *module);

// Columns of a batch. The table in module.c describes them.
PyObject *glue_split_column(PyObject *module, PyObject *arguments);
PyObject *glue_fill_matrix(PyObject *module, PyObject *arguments);

// For chat templates. The table in module.c describes them.
PyObject *glue_write_json(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *glue_is_plain(PyObject *module, PyObject *value);
PyObject *glue_clean_messages(PyObject *module, PyObject *messages);
PyObject *glue_find_suspects(PyObject *module, PyObject *arguments);
