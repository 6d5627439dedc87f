#include "encode_input.h"

#include "base/base.h"

// The fields of engine.Options.
enum {
    ADD_SPECIAL,
    SPLIT_SPECIAL,
    MAX_LENGTH,
    TRUNCATION,
    TRUNCATE_LEFT,
    REUSE,
    SALT,
    LAYOUT,
    SPANS,
    FIELDS
};

static int read_truncation(PyObject *max_length, PyObject *name, ft_options *options) {
    static const char *const names[] = {[FT_LONGEST_FIRST] = "longest_first", "only_first", "only_second"};
    options->max_length = PyLong_AsSize_t(max_length);
    if (options->max_length == (size_t)-1 && PyErr_Occurred()) return -1;
    for (ft_truncation kind = FT_LONGEST_FIRST; PyUnicode_Check(name) && kind <= FT_ONLY_SECOND; kind++)
        if (!PyUnicode_CompareWithASCIIString(name, names[kind])) return options->truncation = kind, 0;
    return PyErr_Format(PyExc_ValueError, "unknown truncation %R", name), -1;
}

static int read_salt(PyObject *salt, ft_options *options) {
    if (!PyUnicode_Check(salt))
        return PyErr_Format(PyExc_TypeError, "cache_salt must be a str, not %s", Py_TYPE(salt)->tp_name), -1;
    Py_ssize_t size;
    if (!(options->salt = PyUnicode_AsUTF8AndSize(salt, &size)))
        return PyErr_Clear(), glue_raise(FT_DECLINED), -1;
    options->salt_size = size;
    return 0;
}

int glue_read_options(PyObject *tuple, ft_options *options) {
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != FIELDS)
        return PyErr_Format(PyExc_TypeError, "options must be an Options"), -1;
    PyObject *const *fields = &PyTuple_GET_ITEM(tuple, 0);
    static const int flags[] = {ADD_SPECIAL, SPLIT_SPECIAL, TRUNCATE_LEFT, REUSE, LAYOUT, SPANS};
    bool set[FIELDS];
    for (size_t i = 0; i < Py_ARRAY_LENGTH(flags); i++) {
        PyObject *field = fields[flags[i]];
        int truth = field == Py_False ? 0 : PyObject_IsTrue(field);
        if (truth < 0) return -1;
        set[flags[i]] = truth;
    }
    *options = (ft_options){.add_special_tokens = set[ADD_SPECIAL],
                            .split_special_tokens = set[SPLIT_SPECIAL],
                            .truncate_left = set[TRUNCATE_LEFT],
                            .reuse = set[REUSE],
                            .with_layout = set[LAYOUT],
                            .with_spans = set[SPANS]};
    if (fields[MAX_LENGTH] != Py_None && read_truncation(fields[MAX_LENGTH], fields[TRUNCATION], options) < 0)
        return -1;
    return fields[SALT] == Py_None ? 0 : read_salt(fields[SALT], options);
}

// The str is read in its stored width, so CPython neither converts it nor keeps a UTF-8 copy.
static int read_text(PyObject *object, ft_text *text) {
    if (!PyUnicode_Check(object))
        return PyErr_Format(PyExc_TypeError, "text must be a str, not %s", Py_TYPE(object)->tp_name), -1;
#if PY_VERSION_HEX < 0x030C0000
    if (PyUnicode_READY(object) < 0) return -1;
#endif
    int kind = PyUnicode_KIND(object);
    ft_encoding encoding = kind == PyUnicode_4BYTE_KIND   ? FT_UCS4
                           : kind == PyUnicode_2BYTE_KIND ? FT_UCS2
                           : PyUnicode_IS_ASCII(object)   ? FT_ASCII
                                                          : FT_LATIN1;
    *text = (ft_text){PyUnicode_DATA(object), PyUnicode_GET_LENGTH(object), encoding};
    return 0;
}

int glue_read_row(PyObject *text, PyObject *pair, ft_row *row) {
    row->second = (ft_text){0};
    if (read_text(text, &row->first) < 0) return -1;
    return pair && pair != Py_None ? read_text(pair, &row->second) : 0;
}

PyObject *glue_read_texts(PyObject *Py_UNUSED(module), PyObject *texts) {
    if (!PyTuple_Check(texts)) return PyErr_Format(PyExc_TypeError, "texts must be a tuple");
    size_t count = PyTuple_GET_SIZE(texts);
    ft_buffer buffer = {0};
    ft_text *items = ft_buffer_reserve(&buffer, count * sizeof *items);
    if (!items) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++)
        if (read_text(PyTuple_GET_ITEM(texts, i), items + i) < 0) return ft_buffer_free(&buffer), NULL;
    return glue_adopt(&buffer, count * sizeof *items);
}

size_t glue_count_slices(const Py_buffer *bounds) {
    return FT_MAX(bounds->len / sizeof(int64_t), 1) - 1;
}

// Each bound is read once, since other threads may write to the caller's.
int glue_read_slice(const Py_buffer *data, const Py_buffer *bounds, size_t index, ft_text *text) {
    const int64_t *all = bounds->buf, start = all[index], end = all[index + 1];
    if (start < 0 || start > end || end > data->len) {
        PyErr_Format(PyExc_ValueError, "the offsets of row %zu are outside the data or out of order", index);
        return -1;
    }
    *text = (ft_text){data->len ? (char *)data->buf + start : "", end - start, FT_UTF8};
    return 0;
}

PyObject *glue_read_slices(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data, bounds;
    if (!PyArg_ParseTuple(args, "y*y*", &data, &bounds)) return NULL;
    size_t count = glue_count_slices(&bounds);
    ft_buffer buffer = {0};
    ft_text *items = ft_buffer_reserve(&buffer, count * sizeof *items);
    int result = items ? 0 : (PyErr_NoMemory(), -1);
    for (size_t i = 0; i < count && !result; i++) result = glue_read_slice(&data, &bounds, i, items + i);
    PyBuffer_Release(&data);
    PyBuffer_Release(&bounds);
    if (result < 0) return ft_buffer_free(&buffer), NULL;
    return glue_adopt(&buffer, count * sizeof *items);
}
