// Every id has one int object, in an array that lives as long as the process. Like CPython's own small ints
// they never die, so a list can be filled with addresses alone, without touching a reference count.
#include "ints.h"

#include "base/threads.h"

#ifdef Py_GIL_DISABLED
#error "free-threaded Python is not supported"
#elif PY_VERSION_HEX < 0x030C0000
#define FIRST_DIGIT ob_digit
#else
#define FIRST_DIGIT long_value.ob_digit
#endif

static PyLongObject *ints;
static size_t int_count;

int glue_make_ints(size_t count) {
    if (!ints) ints = ft_table_new(FT_MAX_IDS * sizeof *ints);
    if (!ints) return glue_check(FT_NO_MEMORY);
    for (; int_count < count; int_count++) {
        // A small int's header is immortal from 3.12 on. Before, the count is set too high ever to run out.
        PyObject *value = PyLong_FromSize_t(int_count), *one = PyLong_FromLong(1);
        if (!value) return -1;
        memcpy(ints + int_count, value, offsetof(PyLongObject, FIRST_DIGIT) + sizeof(digit));
        memcpy(ints + int_count, one, sizeof(PyObject));
#if PY_VERSION_HEX < 0x030C0000
        Py_SET_REFCNT(ints + int_count, PY_SSIZE_T_MAX / 2);
#endif
        Py_DECREF(value);
        Py_DECREF(one);
    }
    return 0;
}

PyObject *glue_int(uint32_t value) {
    return value < int_count ? (PyObject *)(ints + value) : PyLong_FromUnsignedLong(value);
}

static PyObject *new_tuple(ft_span span) {
    PyObject *tuple = PyTuple_New(2);
    if (!tuple) return NULL;
    PyObject_GC_UnTrack(tuple); // ints form no cycle, and the collector would visit each tuple to learn that
    PyTuple_SET_ITEM(tuple, 0, glue_int(span.start));
    PyTuple_SET_ITEM(tuple, 1, glue_int(span.end));
    if (!PyTuple_GET_ITEM(tuple, 0) || !PyTuple_GET_ITEM(tuple, 1)) Py_CLEAR(tuple);
    return tuple;
}

// Short spans near the start have one tuple each, 3 MB at most. All up to some start are made together, so
// the table says nothing of a text but how long one was.
enum { SHARED_STARTS = 4096, SHARED_LENGTHS = 12, STARTS_AT_ONCE = 64 };
static PyObject *tuples[SHARED_STARTS * SHARED_LENGTHS];
static size_t tuple_count;

PyObject *glue_tuple_of(ft_span span) {
    uint32_t length = span.end - span.start;
    if (span.start >= SHARED_STARTS || length >= SHARED_LENGTHS) return new_tuple(span);
    size_t index = span.start * SHARED_LENGTHS + length;
    size_t wanted = (span.start / STARTS_AT_ONCE + 1) * STARTS_AT_ONCE * SHARED_LENGTHS;
    while (FT_UNLIKELY(tuple_count < wanted)) {
        size_t next = tuple_count, start = next / SHARED_LENGTHS;
        PyObject *tuple = new_tuple((ft_span){start, start + next % SHARED_LENGTHS});
        if (!tuple) return NULL;
        if (tuple_count == next) // making it may have run the collector, and so another thread
            tuples[tuple_count++] = tuple;
        else
            Py_DECREF(tuple);
    }
    return Py_NewRef(tuples[index]);
}

typedef struct {
    const uint32_t *ids;
    PyObject **items;
} list_filling;

// Touches no object, so any thread may run it.
static void fill_items(void *context, size_t start, size_t end) {
    const list_filling job = *(list_filling *)context;
    PyLongObject *first = ints;
    for (size_t i = start; i < end; i++) job.items[i] = (PyObject *)(first + job.ids[i]);
}

PyObject *glue_list_of(const uint32_t *ids, size_t count) {
    // PyList_New(count) would first fill the items with zeros.
    PyListObject *list = (PyListObject *)PyList_New(0);
    if (!list || !count) return (PyObject *)list;
    PyObject **restrict items = PyMem_New(PyObject *, count);
    if (!items) {
        Py_DECREF(list);
        return PyErr_NoMemory();
    }
    ft_expect_filling(items, count * sizeof *items);
    list->ob_item = items;
    list->allocated = count;
    Py_SET_SIZE(list, count);
    if (count >= FT_LEAST_SPREAD_IDS) {
        ft_run_ranges(fill_items, &(list_filling){ids, items}, count, FT_LEAST_SPREAD_IDS / 4);
        return (PyObject *)list;
    }
    PyLongObject *first = ints;
    // Whoever reads or frees the list touches each int next, and would wait for one after the other.
    for (size_t i = 0; i < count; i++) {
        items[i] = (PyObject *)(first + ids[i]);
        __builtin_prefetch(items[i]); // into the first-level cache
    }
    return (PyObject *)list;
}
