// The glue's part in core/threads.py. All of it needs the GIL.
#pragma once

#include "glue.h"

// Before a call that may spread over threads. Returns -1 with an exception set.
int glue_choose_threads(void);

// For each call that makes stock start its threads: encoding, and decoding a batch.
void glue_note_use(void);

// Functions of the module.
PyObject *glue_on_long_call(PyObject *module, PyObject *function);
PyObject *glue_forget_use(PyObject *module, PyObject *arguments);
PyObject *glue_was_used(PyObject *module, PyObject *arguments);
