#include "encode_input.h"

#include "base/base.h"

enum { MOST_FLAGS = 32 };

// Where engine.Options has each field. Python says so once, by name, so the two need not be kept in step.
static struct {
    PyObject *type;
    Py_ssize_t max_length, truncation, stride, salt;
    size_t flag_count;
    struct {
        Py_ssize_t index, offset; // in the tuple, and in ft_options
    } flags[MOST_FLAGS];
} layout;

PyObject *glue_bind_options(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *type, *flags;
    if (!PyArg_ParseTuple(args, "O!O!nnnn", &PyType_Type, &type, &PyList_Type, &flags, &layout.max_length,
                          &layout.truncation, &layout.stride, &layout.salt))
        return NULL;
    if (PyList_GET_SIZE(flags) > MOST_FLAGS) return PyErr_Format(PyExc_ValueError, "too many flags");
    layout.flag_count = PyList_GET_SIZE(flags);
    for (size_t i = 0; i < layout.flag_count; i++)
        if (!PyArg_ParseTuple(PyList_GET_ITEM(flags, i), "nn", &layout.flags[i].index,
                              &layout.flags[i].offset))
            return NULL;
    Py_XSETREF(layout.type, Py_NewRef(type));
    Py_RETURN_NONE;
}

static int read_truncation(PyObject *const *fields, ft_options *options) {
    static const char *const names[] = {[FT_LONGEST_FIRST] = "longest_first", "only_first", "only_second"};
    PyObject *name = fields[layout.truncation];
    options->max_length = PyLong_AsSize_t(fields[layout.max_length]);
    if (options->max_length == (size_t)-1 && PyErr_Occurred()) return -1;
    options->stride = PyLong_AsSize_t(fields[layout.stride]);
    if (options->stride == (size_t)-1 && PyErr_Occurred()) return -1;
    for (ft_truncation kind = FT_LONGEST_FIRST; PyUnicode_Check(name) && kind <= FT_ONLY_SECOND; kind++) {
        if (PyUnicode_CompareWithASCIIString(name, names[kind])) continue;
        options->truncation = kind;
        return 0;
    }
    return glue_fail(PyExc_ValueError, "unknown truncation %R", name);
}

static int read_salt(PyObject *salt, ft_options *options) {
    if (!PyUnicode_Check(salt))
        return glue_fail(PyExc_TypeError, "cache_salt must be a str, not %s", Py_TYPE(salt)->tp_name);
    Py_ssize_t size;
    options->salt = PyUnicode_AsUTF8AndSize(salt, &size);
    if (!options->salt) {
        PyErr_Clear();
        return glue_check(FT_DECLINED);
    }
    options->salt_size = size;
    return 0;
}

int glue_read_options(PyObject *tuple, ft_options *options) {
    if ((PyObject *)Py_TYPE(tuple) != layout.type)
        return glue_fail(PyExc_TypeError, "options must be an Options");
    PyObject *const *fields = &PyTuple_GET_ITEM(tuple, 0);
    *options = (ft_options){0};
    for (size_t i = 0; i < layout.flag_count; i++) {
        PyObject *field = fields[layout.flags[i].index];
        if (field == Py_False) continue;
        int truth = field == Py_True ? 1 : PyObject_IsTrue(field);
        if (truth < 0) return -1;
        *((bool *)options + layout.flags[i].offset) = truth;
    }
    PyObject *max_length = fields[layout.max_length], *salt = fields[layout.salt];
    if (max_length != Py_None && read_truncation(fields, options) < 0) return -1;
    return salt == Py_None ? 0 : read_salt(salt, options);
}

// The str is read in its stored width, so CPython neither converts it nor keeps a UTF-8 copy.
static int read_text(PyObject *object, ft_text *text) {
    if (!PyUnicode_Check(object))
        return glue_fail(PyExc_TypeError, "text must be a str, not %s", Py_TYPE(object)->tp_name);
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

int glue_read_words(PyObject *words, ft_text *text) {
    if (!PyTuple_Check(words)) return glue_fail(PyExc_TypeError, "words must be a tuple");
    size_t count = PyTuple_GET_SIZE(words);
    ft_text *items = PyMem_New(ft_text, count + 1);
    if (!items) return glue_check(FT_NO_MEMORY);
    *text = (ft_text){items, count, FT_WORDS};
    for (size_t i = 0; i < count; i++)
        if (read_text(PyTuple_GET_ITEM(words, i), items + i) < 0) return -1;
    return 0;
}

void glue_free_words(ft_text text) {
    if (text.encoding == FT_WORDS) PyMem_Free((void *)text.units);
}

PyObject *glue_read_texts(PyObject *Py_UNUSED(module), PyObject *texts) {
    if (!PyTuple_Check(texts)) return PyErr_Format(PyExc_TypeError, "texts must be a tuple");
    size_t count = PyTuple_GET_SIZE(texts);
    ft_buffer buffer = {0};
    ft_text *items = ft_buffer_reserve(&buffer, count * sizeof *items);
    if (!items) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) {
        if (read_text(PyTuple_GET_ITEM(texts, i), items + i) < 0) {
            ft_buffer_free(&buffer);
            return NULL;
        }
    }
    return glue_adopt(&buffer, count * sizeof *items);
}

size_t glue_count_slices(const Py_buffer *bounds) {
    return FT_MAX(bounds->len / sizeof(int64_t), 1) - 1;
}

// Each bound is read once, since other threads may write to the caller's.
int glue_read_slice(const Py_buffer *data, const Py_buffer *bounds, size_t index, ft_text *text) {
    const volatile int64_t *all = bounds->buf;
    int64_t start = all[index], end = all[index + 1];
    if (start < 0 || start > end || end > data->len)
        return glue_fail(PyExc_ValueError, "the offsets of row %zu are outside the data or out of order",
                         index);
    *text = (ft_text){data->len ? (char *)data->buf + start : "", end - start, FT_UTF8};
    return 0;
}

PyObject *glue_read_slices(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data, bounds;
    if (!PyArg_ParseTuple(args, "y*y*", &data, &bounds)) return NULL;
    size_t count = glue_count_slices(&bounds);
    ft_buffer buffer = {0};
    ft_text *items = ft_buffer_reserve(&buffer, count * sizeof *items);
    int result = glue_check(items ? FT_OK : FT_NO_MEMORY);
    for (size_t i = 0; i < count && !result; i++) result = glue_read_slice(&data, &bounds, i, items + i);
    PyBuffer_Release(&data);
    PyBuffer_Release(&bounds);
    if (result < 0) {
        ft_buffer_free(&buffer);
        return NULL;
    }
    return glue_adopt(&buffer, count * sizeof *items);
}
