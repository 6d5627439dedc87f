// Plain data is None and exact str, int, float and bool, in exact dicts, lists and tuples.
#include "glue.h"

#include <stdbool.h>

// Deeper data, and so a cycle, is left to transformers and to Python's recursion limit.
enum { MAX_DEPTH = 64 };

static bool is_plain_container(PyObject *value, int depth);

static inline bool is_plain(PyObject *value, int depth) {
    return PyUnicode_CheckExact(value) || value == Py_None || PyLong_CheckExact(value) ||
           PyBool_Check(value) || PyFloat_CheckExact(value) || is_plain_container(value, depth);
}

static bool is_plain_dict(PyObject *dict, int depth, bool *has_none) {
    PyObject *key, *item;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &item);) {
        if (!is_plain(key, depth + 1) || !is_plain(item, depth + 1)) return false;
        *has_none |= item == Py_None;
    }
    return true;
}

static bool is_plain_container(PyObject *value, int depth) {
    if (depth > MAX_DEPTH) return false;
    if (PyDict_CheckExact(value)) return is_plain_dict(value, depth, &(bool){false});
    if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value)) return false;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++)
        if (!is_plain(PySequence_Fast_GET_ITEM(value, i), depth + 1)) return false;
    return true;
}

PyObject *glue_is_plain(PyObject *Py_UNUSED(module), PyObject *value) {
    return PyBool_FromLong(is_plain(value, 0));
}

static PyObject *without_none(PyObject *message) {
    PyObject *copy = PyDict_New(), *key, *item;
    for (Py_ssize_t position = 0; copy && PyDict_Next(message, &position, &key, &item);)
        if (item != Py_None && PyDict_SetItem(copy, key, item) < 0) Py_CLEAR(copy);
    return copy;
}

PyObject *glue_clean_messages(PyObject *Py_UNUSED(module), PyObject *messages) {
    if (!PyList_Check(messages)) return PyErr_Format(PyExc_TypeError, "clean_messages takes a list");
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(messages); i++) {
        PyObject *message = PyList_GET_ITEM(messages, i);
        bool has_none = false;
        if (!PyDict_CheckExact(message) || !is_plain_dict(message, 1, &has_none)) Py_RETURN_FALSE;
        if (!has_none) continue;
        PyObject *copy = without_none(message);
        if (!copy || PyList_SetItem(messages, i, copy) < 0) return NULL;
    }
    Py_RETURN_TRUE;
}
