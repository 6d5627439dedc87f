// Reads the arguments of an encoding call. The results point into the Python objects, which the caller keeps
// alive. Each function returns -1 with an exception set on failure.
#pragma once

#include "glue.h"

// A function of the module, which engine.py calls once: takes the type Options, (index, offset in ft_options)
// for each of its flags, and the indices of max_length, truncation, stride and cache_salt.
PyObject *glue_bind_options(PyObject *module, PyObject *args);

// From an engine.Options.
int glue_read_options(PyObject *tuple, ft_options *options);

// `pair` may be NULL or None.
int glue_read_row(PyObject *text, PyObject *pair, ft_row *row);

// From a tuple of str. End with glue_free_words, also after a failure.
int glue_read_words(PyObject *words, ft_text *text);
void glue_free_words(ft_text text);

// UTF-8 as Arrow stores it: text i is data[bounds[i] .. bounds[i + 1]), with bounds of type int64_t.
size_t glue_count_slices(const Py_buffer *bounds);
int glue_read_slice(const Py_buffer *data, const Py_buffer *bounds, size_t index, ft_text *text);

// Functions of the module that give a buffer of ft_text, for calls that go through cffi: from a tuple of str,
// and from data and bounds.
PyObject *glue_read_texts(PyObject *module, PyObject *texts);
PyObject *glue_read_slices(PyObject *module, PyObject *args);
