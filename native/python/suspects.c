// The guard's quick pass over a chat: which items hold a string that one of two regular expressions matches.
//
// chat/guard/finder.py makes the expressions and a table that says where they could match, so that few places
// reach them. The table knows characters by their lowest byte alone, and so may only admit too much.
#include "glue.h"

#include <stdint.h>
#include <string.h>

enum {
    MAX_DEPTH = 64, // deeper data is left to Python, as is anything but plain data
    PAIRS = 256 * 256,
    ANYWHERE = 1, // the table's flag for a pair of characters with which `match_anywhere` may start
    AT_START = 2, // and for a pair with which a text may start, after white space, if `match_start` matches
};

typedef struct {
    const uint8_t *openers; // the first characters of all that `match_anywhere` matches
    Py_ssize_t opener_count;
    const uint8_t *pairs;
    PyObject *match_anywhere, *match_start;
} filter;

// Each function below gives 1 for a match, 0 for none and -1 after an error.

static int matches(PyObject *match, PyObject *text, Py_ssize_t position) {
    PyObject *result = PyObject_CallFunction(match, "On", text, position);
    if (!result) return -1;
    int is_match = result != Py_None;
    Py_DECREF(result);
    return is_match;
}

static inline uint8_t flags_at(const filter *filter, PyObject *text, Py_ssize_t position) {
    uint8_t first = (uint8_t)PyUnicode_READ_CHAR(text, position);
    uint8_t second = (uint8_t)PyUnicode_READ_CHAR(text, position + 1); // a str ends with a zero
    return filter->pairs[first << 8 | second];
}

// Tries each place that has this opener, up to the last character that is not white space.
static int search_opener(const filter *filter, PyObject *text, uint8_t opener, Py_ssize_t last) {
    int shift = PyUnicode_KIND(text) / 2; // a character has 1, 2 or 4 bytes
    const uint8_t *data = PyUnicode_DATA(text), *end = data + ((last + 1) << shift);
    for (const uint8_t *at = data; (at = memchr(at, opener, end - at)); at++) {
        Py_ssize_t position = (at - data) >> shift;
        if (position < last && !(flags_at(filter, text, position) & ANYWHERE)) continue;
        int result = matches(filter->match_anywhere, text, position);
        if (result) return result;
    }
    return 0;
}

static int search_text(const filter *filter, PyObject *text) {
    Py_ssize_t first = 0, last = PyUnicode_GET_LENGTH(text) - 1;
    while (last >= 0 && Py_UNICODE_ISSPACE(PyUnicode_READ_CHAR(text, last))) last--;
    if (last < 0) return 0;
    while (Py_UNICODE_ISSPACE(PyUnicode_READ_CHAR(text, first))) first++;

    int result = flags_at(filter, text, first) & AT_START ? matches(filter->match_start, text, 0) : 0;
    for (Py_ssize_t i = 0; !result && i < filter->opener_count; i++)
        result = search_opener(filter, text, filter->openers[i], last);
    return result;
}

static int search(const filter *filter, PyObject *value, int depth);

static int search_container(const filter *filter, PyObject *value, int depth) {
    int result = 0;
    if (PyDict_CheckExact(value)) {
        PyObject *key, *item;
        for (Py_ssize_t position = 0; !result && PyDict_Next(value, &position, &key, &item);) {
            Py_INCREF(item);
            result = search(filter, key, depth);
            if (!result) result = search(filter, item, depth);
            Py_DECREF(item);
        }
        return result;
    }
    if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value)) return 1;
    for (Py_ssize_t i = 0; !result && i < PySequence_Fast_GET_SIZE(value); i++)
        result = search(filter, PySequence_Fast_GET_ITEM(value, i), depth);
    return result;
}

static int search(const filter *filter, PyObject *value, int depth) {
    if (value == Py_None || PyLong_Check(value) || PyFloat_CheckExact(value)) return 0;
    if (depth > MAX_DEPTH) return 1;
    Py_INCREF(value); // a signal's handler may run inside a match, and change the container
    int result =
        PyUnicode_CheckExact(value) ? search_text(filter, value) : search_container(filter, value, depth + 1);
    Py_DECREF(value);
    return result;
}

PyObject *glue_find_suspects(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *items;
    filter filter;
    Py_ssize_t pair_count;
    if (!PyArg_ParseTuple(arguments, "O!y#y#OO", &PyList_Type, &items, &filter.openers, &filter.opener_count,
                          &filter.pairs, &pair_count, &filter.match_anywhere, &filter.match_start))
        return NULL;
    if (pair_count != PAIRS) return PyErr_Format(PyExc_ValueError, "the table must have %d bytes", PAIRS);

    PyObject *positions = PyList_New(0);
    for (Py_ssize_t i = 0; positions && i < PyList_GET_SIZE(items); i++) {
        int result = search(&filter, PyList_GET_ITEM(items, i), 0);
        if (!result) continue;
        PyObject *position = result > 0 ? PyLong_FromSsize_t(i) : NULL;
        if (!position || PyList_Append(positions, position) < 0) Py_CLEAR(positions);
        Py_XDECREF(position);
    }
    return positions;
}
