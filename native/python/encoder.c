// The Encoder type: the calls of engine.Engine that turn text into ids.
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "encode_input.h"
#include "ints.h"
#include "parallelism.h"
#include "part.h"

enum {
    LONGEST_WITH_GIL = 4096, // characters; a shorter call ends before another thread could start
    LARGEST_SPARE = 4 << 20,
};

typedef struct {
    PyObject ob_base;
    const ft_model *model;
    PyObject *owner; // keeps the model alive, or what an own model borrows from
    ft_model *own;   // the model, if with_token made it
} Encoder;

// The memory of the latest call whose ids became lists. The GIL guards it.
static ft_tokens spare;

static ft_tokens take_spare(void) {
    ft_tokens tokens = spare;
    spare = (ft_tokens){0};
    return tokens;
}

static void keep_spare(ft_tokens *tokens) {
    if (spare.ids.data || tokens->ids.capacity > LARGEST_SPARE)
        ft_tokens_clear(tokens);
    else
        spare = *tokens;
}

// Only the main thread runs handlers. Another must not even take the GIL here: once the interpreter is
// exiting, that would end the thread while its helpers still use its stack.
static bool signal_raised(void *context) {
    if (syscall(SYS_gettid) != getpid()) return false;
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    bool raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return raised;
}

static int run(Encoder *self, const ft_row *rows, size_t count, ft_options *options, ft_tokens *tokens,
               int64_t *ends) {
    size_t length = 0; // as far as it matters
    for (size_t i = 0; i < count && length < FT_LEAST_SPREAD_UNITS; i++)
        length += rows[i].first.length + rows[i].second.length;
    if (length + count * FT_ROW_OVERHEAD >= FT_LEAST_SPREAD_UNITS && glue_choose_threads() < 0) return -1;
    glue_note_use();
    PyThreadState *thread = length + count > LONGEST_WITH_GIL ? PyEval_SaveThread() : NULL;
    options->interrupted = thread ? signal_raised : NULL;
    options->context = &thread;
    ft_status status = ft_encode(self->model, rows, count, options, tokens, ends);
    if (thread) PyEval_RestoreThread(thread);
    return glue_check(status);
}

static PyObject *encode(Encoder *self, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count < 2 || arg_count > 3)
        return PyErr_Format(PyExc_TypeError, "encode takes text, options and a pair");
    ft_row row;
    ft_options options;
    int64_t end;
    if (glue_read_row(args[0], arg_count > 2 ? args[2] : NULL, &row) < 0 ||
        glue_read_options(args[1], &options) < 0)
        return NULL;
    options.with_layout = false;
    options.with_spans = false;
    options.with_overflow = false;
    ft_tokens tokens = take_spare();
    PyObject *list =
        run(self, &row, 1, &options, &tokens, &end) < 0 ? NULL : glue_list_of(tokens.ids.data, tokens.count);
    keep_spare(&tokens);
    return list;
}

typedef struct {
    size_t count;
    ft_row *rows;
    ft_buffer offsets; // int64_t: a zero, then each row's end
    bool is_pre_split;
    ft_options options;
    ft_tokens tokens;
} batch;

static int start_batch(batch *b, size_t count, PyObject *options) {
    b->count = count;
    b->rows = PyMem_Calloc(count + 1, sizeof *b->rows);
    if (!b->rows || !ft_buffer_reserve(&b->offsets, (count + 1) * sizeof(int64_t)))
        return glue_check(FT_NO_MEMORY);
    *(int64_t *)b->offsets.data = 0;
    return glue_read_options(options, &b->options);
}

static int run_batch(Encoder *self, batch *b) {
    return run(self, b->rows, b->count, &b->options, &b->tokens, (int64_t *)b->offsets.data + 1);
}

static PyObject *end_batch(batch *b, PyObject *result) {
    for (size_t i = 0; b->is_pre_split && b->rows && i < b->count; i++) {
        glue_free_words(b->rows[i].first);
        glue_free_words(b->rows[i].second);
    }
    PyMem_Free(b->rows);
    ft_buffer_free(&b->offsets);
    ft_tokens_clear(&b->tokens);
    return result;
}

static int read_row(const batch *b, PyObject *text, PyObject *pair, ft_row *row) {
    if (!b->is_pre_split) return glue_read_row(text, pair, row);
    if (glue_read_words(text, &row->first) < 0) return -1;
    return pair && pair != Py_None ? glue_read_words(pair, &row->second) : 0;
}

// Takes tuples, which keep their texts alive while the GIL is released.
static int run_on_texts(Encoder *self, PyObject *args, batch *b) {
    PyObject *texts, *options, *pairs;
    int is_pre_split;
    if (!PyArg_ParseTuple(args, "O!OO!p", &PyTuple_Type, &texts, &options, &PyTuple_Type, &pairs,
                          &is_pre_split))
        return -1;
    b->is_pre_split = is_pre_split;
    if (start_batch(b, PyTuple_GET_SIZE(texts), options) < 0) return -1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(texts); i++) {
        PyObject *pair = i < PyTuple_GET_SIZE(pairs) ? PyTuple_GET_ITEM(pairs, i) : NULL;
        if (read_row(b, PyTuple_GET_ITEM(texts, i), pair, b->rows + i) < 0) return -1;
    }
    return run_batch(self, b);
}

// Makes the offsets those of the parts, and gives an int64_t for each part: the row that it belongs to.
static PyObject *list_parts(batch *b) {
    size_t count = b->tokens.part_count;
    ft_buffer sources = {0};
    int64_t *offsets = ft_buffer_reserve(&b->offsets, (count + 1) * sizeof *offsets);
    int64_t *rows = offsets ? ft_buffer_reserve(&sources, count * sizeof *rows) : NULL, row = -1;
    if (!rows) return PyErr_NoMemory();
    const ft_part *parts = b->tokens.parts.data;
    for (size_t i = 0; i < count; i++) {
        offsets[i + 1] = offsets[i] + parts[i].count;
        row += !parts[i].slices[0] && !parts[i].slices[1];
        rows[i] = row;
    }
    return glue_adopt(&sources, count * sizeof *rows);
}

// (ids, offsets, type_ids, special_mask, spans, sources, records); those not asked for are empty.
static PyObject *arrays_of(batch *b) {
    size_t count = b->tokens.count, laid_out = b->options.with_layout ? count : 0;
    size_t row_count = b->options.with_overflow ? b->tokens.part_count : b->count;
    PyObject *sources = b->options.with_overflow ? list_parts(b) : Py_NewRef(Py_None);
    if (!sources) return NULL;
    PyObject *records = b->options.with_details ? glue_records_of(&b->tokens) : Py_NewRef(Py_None);
    return Py_BuildValue(
        "NNNNNNN", glue_adopt(&b->tokens.ids, count * sizeof(uint32_t)),
        glue_adopt(&b->offsets, (row_count + 1) * sizeof(int64_t)), glue_adopt(&b->tokens.type_ids, laid_out),
        glue_adopt(&b->tokens.special_mask, laid_out),
        glue_adopt(&b->tokens.spans, b->options.with_spans ? count * sizeof(ft_span) : 0), sources, records);
}

static PyObject *encode_records(Encoder *self, PyObject *args) {
    batch b = {0};
    if (run_on_texts(self, args, &b) < 0) return end_batch(&b, NULL);
    if (!b.options.with_details) return end_batch(&b, PyErr_Format(PyExc_ValueError, "records need details"));
    return end_batch(&b, glue_records_of(&b.tokens));
}

static PyObject *encode_batch(Encoder *self, PyObject *args) {
    batch b = {0};
    return end_batch(&b, run_on_texts(self, args, &b) < 0 ? NULL : arrays_of(&b));
}

static PyObject *encode_lists(Encoder *self, PyObject *args) {
    batch b = {0};
    PyObject *lists = run_on_texts(self, args, &b) < 0 ? NULL : PyList_New(b.count);
    const int64_t *offsets = b.offsets.data;
    for (size_t i = 0; lists && i < b.count; i++) {
        size_t count = offsets[i + 1] - offsets[i];
        PyObject *list = glue_list_of(count ? (uint32_t *)b.tokens.ids.data + offsets[i] : NULL, count);
        PyList_SET_ITEM(lists, i, list);
        if (!list) Py_CLEAR(lists);
    }
    return end_batch(&b, lists);
}

static int run_on_utf8(Encoder *self, const Py_buffer *data, const Py_buffer *bounds, PyObject *options,
                       batch *b) {
    if (start_batch(b, glue_count_slices(bounds), options) < 0) return -1;
    for (size_t i = 0; i < b->count; i++)
        if (glue_read_slice(data, bounds, i, &b->rows[i].first) < 0) return -1;
    return run_batch(self, b);
}

static PyObject *encode_utf8(Encoder *self, PyObject *args) {
    Py_buffer data, offsets;
    PyObject *options;
    if (!PyArg_ParseTuple(args, "y*y*O", &data, &offsets, &options)) return NULL;
    batch b = {0};
    PyObject *arrays =
        end_batch(&b, run_on_utf8(self, &data, &offsets, options, &b) < 0 ? NULL : arrays_of(&b));
    PyBuffer_Release(&data);
    PyBuffer_Release(&offsets);
    return arrays;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    unsigned long long address;
    unsigned id_count;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "KOI", &address, &owner, &id_count)) return NULL;
    Encoder *self = glue_make_ints(FT_MIN(id_count, FT_MAX_IDS)) < 0 ? NULL : PyObject_New(Encoder, type);
    if (!self) return NULL;
    self->model = (const ft_model *)(uintptr_t)address;
    self->owner = Py_NewRef(owner);
    self->own = NULL;
    return (PyObject *)self;
}

static PyObject *with_token(Encoder *self, PyObject *args) {
    ft_added_token token;
    Py_ssize_t size;
    int normalized;
    if (!PyArg_ParseTuple(args, "y#IBp", &token.bytes, &size, &token.id, &token.flags, &normalized))
        return NULL;
    token.size = FT_MIN(size, UINT32_MAX);
    token.normalized = normalized;
    ft_model *model;
    if (glue_check(ft_model_add_token(self->model, &token, &model)) < 0) return NULL;
    Encoder *edited = glue_make_ints(token.id + 1) < 0 ? NULL : PyObject_New(Encoder, Py_TYPE(self));
    if (!edited) {
        ft_model_free(model);
        return NULL;
    }
    edited->model = model;
    edited->own = model;
    edited->owner = Py_NewRef(self->owner);
    return (PyObject *)edited;
}

static PyObject *address(Encoder *self, PyObject *Py_UNUSED(args)) {
    return PyLong_FromVoidPtr((void *)self->model);
}

static void dealloc(PyObject *self) {
    ft_model_free(((Encoder *)self)->own);
    Py_DECREF(((Encoder *)self)->owner);
    PyObject_Free(self);
}

static PyTypeObject type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "vllm_fasttok.core._glue.Encoder",
    .tp_doc = "Encoder(address of an ft_model, the object that owns it, its number of ids)",
    .tp_basicsize = sizeof(Encoder),
    .tp_new = create,
    .tp_dealloc = dealloc,
    .tp_methods = (PyMethodDef[]){METHOD(encode, METH_FASTCALL),
                                  METHOD(encode_batch, METH_VARARGS),
                                  METHOD(encode_lists, METH_VARARGS),
                                  METHOD(encode_records, METH_VARARGS),
                                  METHOD(encode_utf8, METH_VARARGS),
                                  METHOD(with_token, METH_VARARGS),
                                  METHOD(address, METH_NOARGS),
                                  {0}},
};

int glue_add_encoder(PyObject *module) {
    return PyModule_AddType(module, &type);
}
