// The decoder as a Python object: ids in, and out a str that is written in place at its final width.
#include "decode_ids.h"

#include "base/threads.h"
#include "parallelism.h"

enum {
    UNLOCKED_IDS = 1 << 13, // from here the work is worth a release of the GIL
    KEPT_BYTES = 1 << 22,   // a workspace that grew past this is given back
};

typedef struct {
    PyObject ob_base;
    const ft_decoder *decoder;
    PyObject *owner; // frees the decoder
} Decoder;

typedef struct {
    id_list ids;
    ft_decode_scratch scratch;
} workspace;

// The process keeps one workspace, guarded by the GIL. A call that finds it taken makes its own.
static workspace kept;
static bool kept_taken;

static void free_workspace(workspace *work) {
    ft_buffer_free(&work->ids.buffer);
    ft_decode_scratch_free(&work->scratch);
}

static size_t weight(const workspace *work) {
    return work->ids.buffer.capacity + work->scratch.tokens.bytes.capacity +
           work->scratch.spare.bytes.capacity;
}

static PyObject *to_str(const ft_decoded *text) {
    PyObject *result = PyUnicode_New(text->length, text->ceiling);
    if (result) ft_decoded_store(text, PyUnicode_DATA(result));
    return result;
}

static PyThreadState *unlock(size_t id_count) {
    return id_count < UNLOCKED_IDS ? NULL : PyEval_SaveThread();
}

static void relock(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

static PyObject *decode_in(workspace *work, const ft_decoder *decoder, PyObject *ids, PyObject *flag) {
    work->ids.count = 0;
    int skip_special = glue_read_ids(ids, &work->ids) < 0 ? -1 : glue_read_flag(flag);
    if (skip_special < 0) return NULL;
    ft_decoded text;
    PyThreadState *state = unlock(work->ids.count);
    ft_status status =
        ft_decode(decoder, work->ids.buffer.data, work->ids.count, skip_special, &work->scratch, &text);
    relock(state);
    return status == FT_OK ? to_str(&text) : glue_raise(status);
}

static PyObject *decode(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "decode takes ids and skip_special_tokens");
    const ft_decoder *decoder = ((Decoder *)self)->decoder;
    if (kept_taken) {
        workspace own = {0};
        PyObject *result = decode_in(&own, decoder, args[0], args[1]);
        free_workspace(&own);
        return result;
    }
    kept_taken = true;
    PyObject *result = decode_in(&kept, decoder, args[0], args[1]);
    if (weight(&kept) > KEPT_BYTES) free_workspace(&kept);
    kept_taken = false;
    return result;
}

typedef struct {
    id_list ids;
    size_t rows;
    ft_buffer offsets, text, text_offsets; // the offsets are int64_t
} batch;

static int size_batch(batch *job, size_t rows) {
    job->rows = rows;
    size_t size = (rows + 1) * sizeof(int64_t);
    if (ft_buffer_reserve(&job->offsets, size) && ft_buffer_reserve(&job->text_offsets, size)) return 0;
    return glue_check(FT_NO_MEMORY);
}

static int run_batch(batch *job, PyObject *self, PyObject *flag) {
    int skip_special = glue_read_flag(flag);
    if (skip_special < 0) return -1;
    if (job->ids.count >= FT_LEAST_SPREAD_IDS && glue_choose_threads() < 0) return -1;
    glue_note_use();
    PyThreadState *state = unlock(job->ids.count);
    ft_status status = ft_decode_rows(((Decoder *)self)->decoder, job->ids.buffer.data, job->offsets.data,
                                      job->rows, skip_special, &job->text, job->text_offsets.data);
    relock(state);
    return glue_check(status);
}

static void free_batch(batch *job) {
    ft_buffer_free(&job->ids.buffer);
    ft_buffer_free(&job->offsets);
    ft_buffer_free(&job->text);
    ft_buffer_free(&job->text_offsets);
}

static int read_rows(batch *job, PyObject *rows) {
    if (size_batch(job, PyTuple_GET_SIZE(rows)) < 0) return -1;
    return glue_read_id_rows(rows, &job->ids, job->offsets.data);
}

typedef struct {
    const batch *job;
    ft_decoded *texts;
    PyObject *const *strs;
} str_making;

static void measure_rows(void *context, size_t start, size_t end) {
    const str_making *making = context;
    const int64_t *offsets = making->job->text_offsets.data;
    for (size_t row = start; row < end; row++) {
        making->texts[row] = (ft_decoded){.bytes = (uint8_t *)making->job->text.data + offsets[row],
                                          .size = offsets[row + 1] - offsets[row]};
        ft_decoded_measure(making->texts + row);
    }
}

// No one else has the strs yet, so any thread may write their characters.
static void store_rows(void *context, size_t start, size_t end) {
    const str_making *making = context;
    for (size_t row = start; row < end; row++)
        ft_decoded_store(making->texts + row, PyUnicode_DATA(making->strs[row]));
}

static PyObject *to_strs(const batch *job) {
    str_making making = {job, PyMem_New(ft_decoded, job->rows + 1), NULL};
    PyObject *result = making.texts ? PyList_New(job->rows) : PyErr_NoMemory();
    size_t step = glue_rows_per_step(job->rows, job->ids.count);
    if (result) ft_run_ranges(measure_rows, &making, job->rows, step);
    for (size_t row = 0; result && row < job->rows; row++) {
        PyObject *item = PyUnicode_New(making.texts[row].length, making.texts[row].ceiling);
        PyList_SET_ITEM(result, row, item);
        if (!item) Py_CLEAR(result);
    }
    if (result) {
        making.strs = PySequence_Fast_ITEMS(result);
        ft_run_ranges(store_rows, &making, job->rows, step);
    }
    PyMem_Free(making.texts);
    return result;
}

static PyObject *decode_batch(PyObject *self, PyObject *args) {
    PyObject *rows, *flag;
    if (!PyArg_ParseTuple(args, "OO", &rows, &flag)) return NULL;
    rows = glue_snapshot(rows);
    if (!rows) return NULL;
    batch job = {0};
    PyObject *result = read_rows(&job, rows) < 0 || run_batch(&job, self, flag) < 0 ? NULL : to_strs(&job);
    free_batch(&job);
    Py_DECREF(rows);
    return result;
}

// The offsets are copied before they are checked, since other threads may write to the caller's.
static int read_offsets(batch *job, const Py_buffer *view) {
    size_t count = view->len / sizeof(int64_t);
    bool valid = count > 0;
    if (valid && size_batch(job, count - 1) < 0) return -1;
    const int64_t *offsets = valid ? memcpy(job->offsets.data, view->buf, count * sizeof *offsets) : NULL;
    for (size_t i = 0; i < count; i++)
        valid &= offsets[i] >= (i ? offsets[i - 1] : 0) && (size_t)offsets[i] <= job->ids.count;
    if (!valid) PyErr_SetString(PyExc_ValueError, "offsets must ascend and stay within the ids");
    return valid ? 0 : -1;
}

static PyObject *to_arrays(batch *job) {
    PyObject *text = glue_adopt(&job->text, ((int64_t *)job->text_offsets.data)[job->rows]);
    if (!text) return NULL;
    return Py_BuildValue("NN", text, glue_adopt(&job->text_offsets, (job->rows + 1) * sizeof(int64_t)));
}

static PyObject *decode_utf8(PyObject *self, PyObject *args) {
    PyObject *ids, *flag;
    Py_buffer offsets;
    if (!PyArg_ParseTuple(args, "Oy*O", &ids, &offsets, &flag)) return NULL;
    batch job = {0};
    bool failed = glue_read_ids(ids, &job.ids) < 0 || read_offsets(&job, &offsets) < 0 ||
                  run_batch(&job, self, flag) < 0;
    PyObject *result = failed ? NULL : to_arrays(&job);
    free_batch(&job);
    PyBuffer_Release(&offsets);
    return result;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    unsigned long long address;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "KO", &address, &owner)) return NULL;
    Decoder *self = PyObject_New(Decoder, type);
    if (!self) return NULL;
    self->decoder = (const ft_decoder *)(uintptr_t)address;
    self->owner = Py_NewRef(owner);
    return (PyObject *)self;
}

static void dealloc(PyObject *self) {
    Py_DECREF(((Decoder *)self)->owner);
    PyObject_Free(self);
}

static PyMethodDef methods[] = {
    {"decode", (PyCFunction)(void (*)(void))decode, METH_FASTCALL, "decode(ids, skip_special_tokens) -> str"},
    {"decode_batch", decode_batch, METH_VARARGS, "decode_batch(rows, skip_special_tokens) -> list[str]"},
    {"decode_utf8", decode_utf8, METH_VARARGS,
     "decode_utf8(ids, int64 offsets, skip_special_tokens) -> (bytes, int64 offsets), as buffers"},
    {0},
};

static PyTypeObject type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "vllm_fasttok.core._glue.Decoder",
    .tp_doc = "Decoder(address of an ft_decoder, the object that owns it)",
    .tp_basicsize = sizeof(Decoder),
    .tp_new = create,
    .tp_dealloc = dealloc,
    .tp_methods = methods,
};

int glue_add_decoder(PyObject *module) {
    return PyModule_AddType(module, &type);
}
