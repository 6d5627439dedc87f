// The Part type, which answers what BatchEncoding asks of a tokenizers.Encoding, quirks included.
#include "part.h"

#include "base/base.h"
#include "ints.h"

enum { NO_TEXT = -1 };
static const uint32_t NO_WORD = UINT32_MAX;

// ---- Records

PyObject *glue_records_of(const ft_tokens *tokens) {
    const ft_part *parts = tokens->parts.data;
    PyObject *records = PyList_New(tokens->part_count);
    for (size_t i = 0, first = 0, text_start = 0; records && i < tokens->part_count; i++) {
        size_t size = parts[i].count * sizeof(ft_token);
        PyObject *record = PyBytes_FromStringAndSize(NULL, sizeof *parts + size + parts[i].text_size);
        PyList_SET_ITEM(records, i, record);
        if (!record) {
            Py_DECREF(records);
            return NULL;
        }
        char *bytes = PyBytes_AS_STRING(record);
        memcpy(bytes, parts + i, sizeof *parts);
        if (!size) continue;
        memcpy(bytes + sizeof *parts, (ft_token *)tokens->details.data + first, size);
        memcpy(bytes + sizeof *parts + size, (char *)tokens->texts.data + text_start, parts[i].text_size);
        first += parts[i].count;
        text_start += parts[i].text_size;
    }
    return records;
}

// A record may come from a damaged pickle.
static bool is_whole(PyObject *record) {
    const ft_part *part = (const ft_part *)PyBytes_AS_STRING(record);
    size_t size = PyBytes_GET_SIZE(record), text_size = 0;
    if (size < sizeof *part || size != sizeof *part + part->count * sizeof(ft_token) + part->text_size)
        return false;
    for (int text = 0; text < 2; text++)
        if (part->ranges[text].start > part->ranges[text].end || part->ranges[text].end > part->count)
            return false;
    for (size_t i = 0; i < part->count; i++) text_size += ((const ft_token *)(part + 1))[i].text_size;
    return text_size == part->text_size;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *record, *pad_token;
    unsigned width;
    int pads_left;
    ft_token pad = {.word = NO_WORD};
    if (!PyArg_ParseTuple(args, "S(IpIIU)", &record, &width, &pads_left, &pad.id, &pad.type_id, &pad_token))
        return NULL;
    if (!is_whole(record)) return PyErr_Format(PyExc_ValueError, "the record of an encoding is damaged");
    Part *self = (Part *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->record = Py_NewRef(record);
    self->pad_token = Py_NewRef(pad_token);
    self->part = (const ft_part *)PyBytes_AS_STRING(record);
    self->tokens = (const ft_token *)(self->part + 1);
    self->texts = (const char *)(self->tokens + self->part->count);
    self->length = FT_MAX(width, self->part->count);
    self->first = pads_left ? self->length - self->part->count : 0;
    self->pad = pad;
    return (PyObject *)self;
}

static void dealloc(PyObject *self) {
    Py_DECREF(((Part *)self)->record);
    Py_DECREF(((Part *)self)->pad_token);
    Py_TYPE(self)->tp_free(self);
}

// ---- Mappings

// A text that has no recorded range has all of the tokens, padding included.
static ft_span range_of(const Part *self, size_t text) {
    if (text > 1 || !self->part->has_range[text]) return (ft_span){0, self->length};
    ft_span range = self->part->ranges[text];
    return (ft_span){self->first + range.start, self->first + range.end};
}

static bool holds(ft_span span, size_t position) {
    return span.start <= position && position < span.end;
}

static int text_of(const Part *self, size_t token) {
    const uint32_t *has_range = self->part->has_range;
    if (!has_range[0] && !has_range[1])
        return token <= self->length ? 0 : NO_TEXT; // one too many, as in stock
    for (int text = 0; text < 2; text++)
        if (has_range[text] && holds(range_of(self, text), token)) return text;
    return NO_TEXT;
}

// NULL for a token that belongs to no text.
static const ft_token *token_in_text(const Part *self, size_t token) {
    return token < self->length && text_of(self, token) != NO_TEXT ? glue_token_at(self, token) : NULL;
}

// Empty if the word has no tokens.
static ft_span tokens_of_word(const Part *self, uint32_t word, size_t text) {
    ft_span range = range_of(self, text), found = {0, 0};
    for (uint32_t i = range.start; i < range.end; i++) {
        uint32_t own = glue_token_at(self, i)->word;
        if (own == NO_WORD || own < word) continue;
        if (own > word) break;
        found = (ft_span){found.end ? found.start : i, i + 1};
    }
    return found;
}

// SIZE_MAX if no token covers the character.
static size_t token_at_character(const Part *self, size_t character, size_t text) {
    ft_span range = range_of(self, text);
    size_t end = FT_MIN(range.end, self->first + self->part->count);
    for (size_t i = FT_MAX(range.start, self->first); i < end; i++)
        if (holds(self->tokens[i - self->first].span, character)) return i;
    return SIZE_MAX;
}

static PyObject *none(void) {
    Py_RETURN_NONE;
}

static PyObject *word_of(const ft_token *token) {
    return token && token->word != NO_WORD ? glue_int(token->word) : none();
}

static PyObject *answer_token_to_sequence(const Part *self, const uint32_t *numbers) {
    int text = text_of(self, numbers[0]);
    return text == NO_TEXT ? none() : glue_int(text);
}

static PyObject *answer_token_to_word(const Part *self, const uint32_t *numbers) {
    return word_of(token_in_text(self, numbers[0]));
}

static PyObject *answer_token_to_chars(const Part *self, const uint32_t *numbers) {
    const ft_token *token = token_in_text(self, numbers[0]);
    return token ? glue_tuple_of(token->span) : none();
}

static PyObject *answer_word_to_tokens(const Part *self, const uint32_t *numbers) {
    ft_span tokens = tokens_of_word(self, numbers[0], numbers[1]);
    return tokens.end ? glue_tuple_of(tokens) : none();
}

static PyObject *answer_word_to_chars(const Part *self, const uint32_t *numbers) {
    ft_span tokens = tokens_of_word(self, numbers[0], numbers[1]);
    if (!tokens.end) return none();
    return glue_tuple_of((ft_span){glue_token_at(self, tokens.start)->span.start,
                                   glue_token_at(self, tokens.end - 1)->span.end});
}

static PyObject *answer_char_to_token(const Part *self, const uint32_t *numbers) {
    size_t token = token_at_character(self, numbers[0], numbers[1]);
    return token == SIZE_MAX ? none() : glue_int(token);
}

static PyObject *answer_char_to_word(const Part *self, const uint32_t *numbers) {
    return word_of(token_in_text(self, token_at_character(self, numbers[0], numbers[1])));
}

// False unless there are `wanted` arguments, each an integer of 32 bits.
static bool read_numbers(PyObject *const *args, Py_ssize_t count, Py_ssize_t wanted, uint32_t *numbers) {
    for (Py_ssize_t i = 0; i < count && count == wanted; i++) {
        Py_ssize_t number = PyLong_CheckExact(args[i]) ? PyLong_AsSsize_t(args[i])
                            : PyIndex_Check(args[i])   ? PyNumber_AsSsize_t(args[i], NULL)
                                                       : -1;
        if (number < 0 || number > UINT32_MAX) {
            PyErr_Clear();
            return false;
        }
        numbers[i] = number;
    }
    return count == wanted;
}

// Other arguments go to a real Encoding, from the subclass's method `real`, which gives stock's error.
static PyObject *ask_real(Part *self, const char *name, PyObject *const *args, Py_ssize_t count) {
    PyObject *real = PyObject_CallMethod((PyObject *)self, "real", NULL);
    PyObject *method = real ? PyObject_GetAttrString(real, name) : NULL;
    PyObject *result = method ? PyObject_Vectorcall(method, args, count, NULL) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(real);
    return result;
}

#define MAPPING(name, wanted)                                                                                \
    static PyObject *name(Part *self, PyObject *const *args, Py_ssize_t count) {                             \
        uint32_t numbers[2];                                                                                 \
        return read_numbers(args, count, wanted, numbers) ? answer_##name(self, numbers)                     \
                                                          : ask_real(self, #name, args, count);              \
    }

MAPPING(token_to_sequence, 1)
MAPPING(token_to_word, 1)
MAPPING(token_to_chars, 1)
MAPPING(word_to_tokens, 2)
MAPPING(word_to_chars, 2)
MAPPING(char_to_token, 2)
MAPPING(char_to_word, 2)

// ---- Lists

static PyObject *get_tokens(Part *self, void *Py_UNUSED(closure)) {
    PyObject *list = PyList_New(self->length);
    const char *text = self->texts;
    for (size_t i = 0; list && i < self->length; i++) {
        const ft_token *token = glue_own_token(self, i);
        PyObject *item =
            token ? PyUnicode_DecodeUTF8(text, token->text_size, NULL) : Py_NewRef(self->pad_token);
        text += token ? token->text_size : 0;
        PyList_SET_ITEM(list, i, item);
        if (!item) Py_CLEAR(list);
    }
    return list;
}

static PyObject *get_word_ids(Part *self, void *Py_UNUSED(closure)) {
    PyObject *list = PyList_New(self->length);
    for (size_t i = 0; list && i < self->length; i++) {
        PyObject *item = word_of(glue_own_token(self, i));
        PyList_SET_ITEM(list, i, item);
        if (!item) Py_CLEAR(list);
    }
    return list;
}

// Stock numbers as many texts as have a range, and one at least.
static PyObject *get_sequence_ids(Part *self, void *Py_UNUSED(closure)) {
    bool has_two = self->part->has_range[0] && self->part->has_range[1];
    ft_span first = range_of(self, 0), second = has_two ? range_of(self, 1) : (ft_span){0, 0};
    PyObject *list = PyList_New(self->length);
    for (size_t i = 0; list && i < self->length; i++) // small ints cannot fail
        PyList_SET_ITEM(list, i, holds(second, i) ? glue_int(1) : holds(first, i) ? glue_int(0) : none());
    return list;
}

static PyObject *get_slices(Part *self, void *Py_UNUSED(closure)) {
    return glue_tuple_of((ft_span){self->part->slices[0], self->part->slices[1]});
}

// For each token, whether it overlaps one of the spans. As in transformers, both are walked once, in step.
static PyObject *overlaps(Part *self, PyObject *spans) {
    if (!PyList_CheckExact(spans)) return PyErr_Format(PyExc_TypeError, "spans must be a list");
    PyObject *mask = PyList_New(self->length);
    Py_ssize_t next = 0, start = 0, end = -1;
    for (size_t i = 0; mask && i < self->length; i++) {
        ft_span span = glue_token_at(self, i)->span;
        for (; span.start >= end && next < PyList_GET_SIZE(spans); next++) {
            if (PyArg_Parse(PyList_GET_ITEM(spans, next), "(nn)", &start, &end)) continue;
            Py_DECREF(mask);
            return NULL;
        }
        if (span.start >= end) end = -1; // the spans have run out, also for later tokens
        PyList_SET_ITEM(mask, i, glue_int(end >= 0 && span.end > start));
    }
    return mask;
}

#define GETTER(name) {#name, (getter)get_##name, NULL, NULL, NULL}

static PyTypeObject type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "vllm_fasttok.core._glue.Part",
    .tp_doc = "Part(record, (width, pads_left, pad_id, pad_type_id, pad_token))",
    .tp_basicsize = sizeof(Part),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = create,
    .tp_dealloc = dealloc,
    .tp_getset = (PyGetSetDef[]){GETTER(tokens), GETTER(word_ids), GETTER(sequence_ids), GETTER(slices), {0}},
    .tp_methods = (PyMethodDef[]){METHOD(token_to_sequence, METH_FASTCALL),
                                  METHOD(token_to_word, METH_FASTCALL),
                                  METHOD(token_to_chars, METH_FASTCALL),
                                  METHOD(word_to_tokens, METH_FASTCALL),
                                  METHOD(word_to_chars, METH_FASTCALL),
                                  METHOD(char_to_token, METH_FASTCALL),
                                  METHOD(char_to_word, METH_FASTCALL),
                                  METHOD(overlaps, METH_O),
                                  {"state", (PyCFunction)glue_part_state, METH_NOARGS, NULL},
                                  {0}},
};

int glue_add_part(PyObject *module) {
    return PyModule_AddType(module, &type);
}
