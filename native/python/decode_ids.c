#include "decode_ids.h"

#include <stdatomic.h>

#include "base/threads.h"
#include "parallelism.h"

enum { PREFETCH_DISTANCE = 32 };

static void *refuse_type(PyObject *object, const char *wanted) {
    const char *name = object == Py_None ? "None" : Py_TYPE(object)->tp_name;
    return PyErr_Format(PyExc_TypeError, "'%s' is not an instance of '%s'", name, wanted);
}

static int refuse_value(bool negative) {
    PyErr_Format(PyExc_OverflowError, "number too %s to fit in target type", negative ? "small" : "large");
    return -1;
}

static uint32_t *extend(id_list *ids, size_t count) {
    uint32_t *data = ft_buffer_reserve(&ids->buffer, (ids->count + count) * sizeof *data);
    if (!data) return (void *)PyErr_NoMemory();
    ids->count += count;
    return data + ids->count - count;
}

// The value of an exact int of one digit, without a call; a negative number for anything else.
FT_INLINE Py_ssize_t small_value(PyObject *object) {
    if (!PyLong_CheckExact(object)) return -1;
    PyLongObject *number = (PyLongObject *)object;
#if PY_VERSION_HEX >= 0x030C0000
    return PyUnstable_Long_IsCompact(number) ? PyUnstable_Long_CompactValue(number) : -1;
#else
    return FT_LIKELY(Py_SIZE(object) == 1) ? (Py_ssize_t)number->ob_digit[0] : Py_SIZE(object) ? -1 : 0;
#endif
}

bool glue_read_small_ints(PyObject *const *items, size_t count, uint32_t *out) {
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(items[FT_MIN(i + PREFETCH_DISTANCE, count - 1)]);
        Py_ssize_t value = small_value(items[i]);
        if (value < 0) return false;
        out[i] = value;
    }
    return true;
}

static int read_any_ints(PyObject *tuple, id_list *ids) {
    uint32_t *out = extend(ids, PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t i = 0; out && i < PyTuple_GET_SIZE(tuple); i++) {
        long value = PyLong_AsLong(PyTuple_GET_ITEM(tuple, i));
        if (value == -1 && PyErr_Occurred()) return -1;
        if (value < 0 || value > UINT32_MAX) return refuse_value(value < 0);
        out[i] = value;
    }
    return out ? 0 : -1;
}

// Returns whether every value is an id. A negative one has its high bits set.
#define READ_ARRAY(type)                                                                                     \
    {                                                                                                        \
        uint64_t bits = 0;                                                                                   \
        for (size_t i = 0; i < count; i++) {                                                                 \
            type value;                                                                                      \
            memcpy(&value, data + i * sizeof value, sizeof value);                                           \
            bits |= (uint64_t)value;                                                                         \
            out[i] = value;                                                                                  \
        }                                                                                                    \
        return bits <= UINT32_MAX;                                                                           \
    }

static bool read_array(char format, const char *data, size_t count, uint32_t *out) {
    switch (format) {
    case 'H':
        READ_ARRAY(unsigned short)
    case 'i':
        READ_ARRAY(int)
    case 'I':
        READ_ARRAY(unsigned)
    case 'l':
    case 'L':
        READ_ARRAY(unsigned long)
    case 'q':
    case 'Q':
        READ_ARRAY(unsigned long long)
    default:
        return false;
    }
}

// Whether the object is a flat array, which the caller then releases.
static bool view_array(PyObject *object, Py_buffer *view) {
    if (!PySequence_Check(object) || !PyObject_CheckBuffer(object)) return false;
    if (PyObject_GetBuffer(object, view, PyBUF_ND | PyBUF_FORMAT) < 0) {
        PyErr_Clear();
        return false;
    }
    if (view->ndim == 1 && view->format[0] && !view->format[1]) return true;
    PyBuffer_Release(view);
    return false;
}

static bool is_list(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

// The quick readers return 1 when done, -1 on an error, and 0 to leave the object to the general one.
static int try_array(PyObject *object, id_list *ids) {
    Py_buffer view;
    if (!view_array(object, &view)) return 0;
    uint32_t *out = extend(ids, view.shape[0]);
    int done = out ? read_array(view.format[0], view.buf, view.shape[0], out) : -1;
    PyBuffer_Release(&view);
    return done;
}

static int try_list(PyObject *object, id_list *ids) {
    size_t count = PySequence_Fast_GET_SIZE(object);
    uint32_t *out = extend(ids, count);
    return out ? glue_read_small_ints(PySequence_Fast_ITEMS(object), count, out) : -1;
}

PyObject *glue_snapshot(PyObject *sequence) {
    if (PyUnicode_Check(sequence)) return PyErr_Format(PyExc_TypeError, "Can't extract `str` to `Vec`");
    return PySequence_Check(sequence) ? PySequence_Tuple(sequence) : refuse_type(sequence, "Sequence");
}

int glue_read_ids(PyObject *object, id_list *ids) {
    size_t before = ids->count;
    int done = is_list(object) ? try_list(object, ids) : try_array(object, ids);
    if (done) return done < 0 ? -1 : 0;
    ids->count = before;
    PyObject *tuple = glue_snapshot(object);
    int result = tuple ? read_any_ints(tuple, ids) : -1;
    Py_XDECREF(tuple);
    return result;
}

size_t glue_rows_per_step(size_t rows, size_t id_count) {
    return id_count < FT_LEAST_SPREAD_IDS ? rows + 1 : rows / (id_count / (FT_LEAST_SPREAD_IDS / 4)) + 1;
}

typedef struct {
    PyObject *const *rows;
    Py_buffer *views; // of the rows that are not lists
    const int64_t *offsets;
    uint32_t *ids;
    atomic_bool failed;
} row_reading;

// The caller holds the GIL and waits, so no list changes while other threads read it.
static void read_row_range(void *context, size_t start, size_t end) {
    row_reading *job = context;
    for (size_t row = start; row < end; row++) {
        size_t count = job->offsets[row + 1] - job->offsets[row];
        uint32_t *out = job->ids + job->offsets[row];
        bool done = is_list(job->rows[row])
                        ? glue_read_small_ints(PySequence_Fast_ITEMS(job->rows[row]), count, out)
                        : read_array(job->views[row].format[0], job->views[row].buf, count, out);
        if (!done) job->failed = true;
    }
}

// Writes the offsets of the rows as they are now, and returns the number of ids.
static size_t size_rows(const row_reading *job, size_t count, int64_t *offsets) {
    for (size_t row = 0; row < count; row++) {
        PyObject *item = job->rows[row];
        offsets[row + 1] =
            offsets[row] + (is_list(item) ? PySequence_Fast_GET_SIZE(item) : job->views[row].shape[0]);
    }
    return offsets[count];
}

static int read_viewed_rows(row_reading *job, size_t count, id_list *ids, int64_t *offsets) {
    if (size_rows(job, count, offsets) >= FT_LEAST_SPREAD_IDS && glue_choose_threads() < 0) return -1;
    job->ids = extend(ids, size_rows(job, count, offsets)); // again, since choosing ran Python code
    if (!job->ids) return -1;
    ft_run_ranges(read_row_range, job, count, glue_rows_per_step(count, ids->count));
    return !job->failed;
}

static int try_rows(PyObject *rows, id_list *ids, int64_t *offsets) {
    size_t count = PyTuple_GET_SIZE(rows), viewed = 0;
    row_reading job = {PySequence_Fast_ITEMS(rows), PyMem_New(Py_buffer, count + 1), offsets, NULL, false};
    if (!job.views) return glue_check(FT_NO_MEMORY);
    while (viewed < count && (is_list(job.rows[viewed]) || view_array(job.rows[viewed], job.views + viewed)))
        viewed++;
    int done = viewed == count ? read_viewed_rows(&job, count, ids, offsets) : 0;
    for (size_t row = 0; row < viewed; row++)
        if (!is_list(job.rows[row])) PyBuffer_Release(job.views + row);
    PyMem_Free(job.views);
    return done;
}

int glue_read_id_rows(PyObject *rows, id_list *ids, int64_t *offsets) {
    offsets[0] = 0;
    int done = try_rows(rows, ids, offsets);
    if (done) return done < 0 ? -1 : 0;
    ids->count = 0;
    for (Py_ssize_t row = 0; row < PyTuple_GET_SIZE(rows); row++) {
        if (glue_read_ids(PyTuple_GET_ITEM(rows, row), ids) < 0) return -1;
        offsets[row + 1] = ids->count;
    }
    return 0;
}

int glue_read_flag(PyObject *object) {
    if (PyBool_Check(object)) return object == Py_True;
    if (!strncmp(Py_TYPE(object)->tp_name, "numpy.bool", strlen("numpy.bool")))
        return PyObject_IsTrue(object);
    refuse_type(object, "bool");
    return -1;
}
