#include "encode_input.h"
#include "id_lists.h"
#include "parallelism.h"

static PyObject *declined;

PyObject *glue_raise(ft_status status) {
    switch (status) {
    case FT_NO_MEMORY:
        return PyErr_NoMemory();
    case FT_BAD_TABLE:
        return PyErr_Format(PyExc_ValueError, "the tokenizer's tables are inconsistent or too large");
    case FT_BAD_TEXT:
        return PyErr_Format(PyExc_TypeError,
                            "text must be valid Unicode: it has a lone surrogate or bad UTF-8");
    case FT_TOO_LONG:
        return PyErr_Format(PyExc_ValueError, "text is over the limit of %d bytes of UTF-8",
                            FT_MAX_TEXT_BYTES);
    case FT_INTERRUPTED: // the signal's handler has raised already
        return NULL;
    default:
        return PyErr_Format(declined, "only the stock tokenizer can answer this call");
    }
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *code) {
    long status = PyLong_AsLong(code);
    if (status == FT_OK) Py_RETURN_NONE;
    return PyErr_Occurred() ? NULL : glue_raise(status);
}

static PyMethodDef functions[] = {
    {"check", check, METH_O, "Raise the exception that a status of the core stands for."},
    {"bind_options", glue_bind_options, METH_VARARGS, "Say where Options has each field."},
    {"on_long_call", glue_on_long_call, METH_O, "Set the function that runs before a call may use threads."},
    {"forget_use", glue_forget_use, METH_NOARGS, "Make was_used false again."},
    {"was_used", glue_was_used, METH_NOARGS, "Whether a call has run on which stock would start threads."},
    {"read_texts", glue_read_texts, METH_O, "An ft_text for each str of a tuple, which must outlive them."},
    {"read_slices", glue_read_slices, METH_VARARGS, "The same for UTF-8 data and its int64 offsets."},
    {"pack_ids", glue_pack_ids, METH_O,
     "A list of small exact ints as uint32_t, or None for any other list."},
    {"ids_as_json", glue_ids_as_json, METH_O, "The same as the bytes of a JSON array."},
    {"split_column", glue_split_column, METH_VARARGS,
     "A flat column of a batch as a padded list for each row."},
    {"fill_matrix", glue_fill_matrix, METH_VARARGS, "Copy lists of ints into the rows of a matrix."},
    {"write_json", (PyCFunction)(void (*)(void))glue_write_json, METH_FASTCALL,
     "What json.dumps gives for a value in a style, or None where only json can tell."},
    {"is_plain", glue_is_plain, METH_O, "Whether a value is built of exact JSON types and tuples."},
    {"clean_messages", glue_clean_messages, METH_O,
     "Whether a list holds only plain dicts. Replaces those that have None values by copies without them."},
    {"find_suspects", glue_find_suspects, METH_VARARGS,
     "The positions of a list's items that are not plain, or hold a string that the guard must mark."},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "vllm_fasttok.core._glue", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__glue(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    declined = PyErr_NewExceptionWithDoc("vllm_fasttok.core._glue.Declined",
                                         "The core leaves this call to the stock tokenizer.", NULL, NULL);
    if (PyModule_AddObjectRef(module, "Declined", declined) < 0 || glue_add_memory(module) < 0 ||
        glue_add_decoder(module) < 0 || glue_add_encoder(module) < 0 || glue_add_part(module) < 0)
        Py_CLEAR(module);
    return module;
}
