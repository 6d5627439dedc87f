// Output of the core, handed to numpy and Arrow without a copy.
#include "glue.h"

typedef struct {
    PyObject ob_base;
    ft_buffer buffer;
    size_t size;
} Memory;

static void dealloc(PyObject *self) {
    ft_buffer_free(&((Memory *)self)->buffer);
    PyObject_Free(self);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    Memory *memory = (Memory *)self;
    return PyBuffer_FillInfo(view, self, memory->size ? memory->buffer.data : self, memory->size, 0, flags);
}

static PyTypeObject type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "vllm_fasttok.core._glue.Memory",
    .tp_basicsize = sizeof(Memory),
    .tp_dealloc = dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
};

PyObject *glue_adopt(ft_buffer *buffer, size_t size) {
    Memory *memory = PyObject_New(Memory, &type);
    if (!memory) {
        ft_buffer_free(buffer);
        return NULL;
    }
    memory->buffer = *buffer;
    memory->size = size;
    *buffer = (ft_buffer){0};
    return (PyObject *)memory;
}

int glue_add_memory(PyObject *module) {
    return PyModule_AddType(module, &type);
}
