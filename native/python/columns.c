// Converts a batch's columns between flat arrays, lists of rows, and padded matrices.
#include "base/base.h"
#include "ints.h"

typedef struct {
    Py_buffer values;
    Py_ssize_t value_size; // 1 or 4 for an int, and 8 for an ft_span
    Py_ssize_t width;
    PyObject *filler;
    int pads_left;
} column;

FT_INLINE PyObject *value_at(const column *c, size_t index) {
    if (c->value_size == 1) return glue_int(((const uint8_t *)c->values.buf)[index]);
    if (c->value_size == 4) return glue_int(((const uint32_t *)c->values.buf)[index]);
    return glue_tuple_of(((const ft_span *)c->values.buf)[index]);
}

static PyObject *list_row(const column *c, int64_t start, int64_t end) {
    if (start < 0 || start > end || end > c->values.len / c->value_size)
        return PyErr_Format(PyExc_ValueError, "the offsets are outside the column or out of order");
    Py_ssize_t count = end - start, size = FT_MAX(count, c->width), first = c->pads_left ? size - count : 0;
    PyObject *list = PyList_New(size);
    for (Py_ssize_t i = 0; list && i < size; i++) {
        bool is_token = i >= first && i < first + count;
        PyObject *item = is_token ? value_at(c, start + i - first) : Py_NewRef(c->filler);
        PyList_SET_ITEM(list, i, item);
        if (!item) Py_CLEAR(list);
    }
    return list;
}

PyObject *glue_split_column(PyObject *Py_UNUSED(module), PyObject *arguments) {
    column c;
    Py_buffer bounds;
    if (!PyArg_ParseTuple(arguments, "y*ny*nOp", &c.values, &c.value_size, &bounds, &c.width, &c.filler,
                          &c.pads_left))
        return NULL;
    const int64_t *offsets = bounds.buf;
    Py_ssize_t count = FT_MAX(bounds.len / (Py_ssize_t)sizeof *offsets, 1) - 1;
    bool is_known = c.value_size == 1 || c.value_size == 4 || c.value_size == sizeof(ft_span);
    PyObject *rows = is_known ? PyList_New(count) : PyErr_Format(PyExc_ValueError, "unknown size of a value");
    for (Py_ssize_t i = 0; rows && i < count; i++) {
        PyObject *row = list_row(&c, offsets[i], offsets[i + 1]);
        PyList_SET_ITEM(rows, i, row);
        if (!row) Py_CLEAR(rows);
    }
    PyBuffer_Release(&c.values);
    PyBuffer_Release(&bounds);
    return rows;
}

// False unless the list holds only ints that fit.
static bool fill_row(PyObject *row, int64_t *out) {
    PyObject *last = NULL; // masks repeat one object
    long long value = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(row); i++) {
        PyObject *item = PyList_GET_ITEM(row, i);
        if (item != last) {
            int overflow;
            if (!PyLong_CheckExact(item)) return false;
            value = PyLong_AsLongLongAndOverflow(item, &overflow);
            if (overflow) return false;
            last = item;
        }
        out[i] = value;
    }
    return true;
}

PyObject *glue_fill_matrix(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer matrix;
    PyObject *rows;
    int pads_left;
    if (!PyArg_ParseTuple(arguments, "w*O!p", &matrix, &PyList_Type, &rows, &pads_left)) return NULL;
    Py_ssize_t count = PyList_GET_SIZE(rows),
               width = count ? matrix.len / (Py_ssize_t)sizeof(int64_t) / count : 0;
    bool fits = true;
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        PyObject *row = PyList_GET_ITEM(rows, i);
        fits =
            PyList_CheckExact(row) && PyList_GET_SIZE(row) <= width &&
            fill_row(row, (int64_t *)matrix.buf + i * width + (pads_left ? width - PyList_GET_SIZE(row) : 0));
    }
    PyBuffer_Release(&matrix);
    return PyBool_FromLong(fits);
}
