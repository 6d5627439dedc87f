// Lets core/threads.py choose the number of threads before each call that may spread over them. It reads the
// environment, which is safe only while the GIL is held.
#include "parallelism.h"

static PyObject *before_long_call;
static bool used;

PyObject *glue_on_long_call(PyObject *Py_UNUSED(module), PyObject *function) {
    Py_XSETREF(before_long_call, Py_NewRef(function));
    Py_RETURN_NONE;
}

int glue_choose_threads(void) {
    if (!before_long_call) return 0;
    PyObject *result = PyObject_CallNoArgs(before_long_call);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

void glue_note_use(void) {
    used = true;
}

PyObject *glue_forget_use(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    used = false;
    Py_RETURN_NONE;
}

PyObject *glue_was_used(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyBool_FromLong(used);
}
