// json.dumps for exact built-in types. It declines whatever else it meets, and json then answers or raises.
// No Python code runs during a call, so borrowed references stay valid.
#include "glue.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

// The size limit keeps a call short, since it does not look for signals.
enum { MAX_DEPTH = 64, MAX_CHARACTERS = 1 << 25, FIRST_BYTES = 8192 };
enum { LONGEST_ESCAPE = 12 }; // a surrogate pair
enum { CHUNK = 256 };         // characters of a string that are written between two checks for room

typedef struct {
    const char *text; // ASCII; NULL for an indent of None
    Py_ssize_t size;
} literal;

// Every function that takes a writer returns false to decline, with an exception set only if memory ran out.
typedef struct {
    bool ensure_ascii, sort_keys;
    literal indent, item_separator, key_separator;
    bool is_wide; // `data` holds Latin-1 until the first string that needs more, and UCS4 from then on
    void *data;
    size_t length, capacity; // in characters
    Py_UCS4 first_data[FIRST_BYTES / sizeof(Py_UCS4)];
} writer;

static bool move_to_new_memory(writer *out, size_t capacity, bool is_wide) {
    if (capacity > MAX_CHARACTERS) return false;
    void *data = PyMem_Malloc(capacity * (is_wide ? sizeof(Py_UCS4) : 1));
    if (!data) return PyErr_NoMemory();
    if (is_wide == out->is_wide) {
        memcpy(data, out->data, out->length * (is_wide ? sizeof(Py_UCS4) : 1));
    } else {
        const Py_UCS1 *narrow = out->data;
        for (size_t i = 0, length = out->length; i < length; i++) ((Py_UCS4 *)data)[i] = narrow[i];
    }
    if (out->data != out->first_data) PyMem_Free(out->data);
    out->data = data;
    out->capacity = capacity;
    out->is_wide = is_wide;
    return true;
}

static inline bool reserve(writer *out, size_t more) {
    size_t needed = out->length + more;
    return needed <= out->capacity || move_to_new_memory(out, 2 * needed, out->is_wide);
}

// The caller has reserved the room.
static inline void append(writer *out, const char *ascii, size_t size) {
    if (out->is_wide) {
        Py_UCS4 *end = (Py_UCS4 *)out->data + out->length;
        for (size_t i = 0; i < size; i++) end[i] = ascii[i];
    } else {
        memcpy((char *)out->data + out->length, ascii, size);
    }
    out->length += size;
}

static inline bool write_ascii(writer *out, const char *ascii, size_t size) {
    if (!reserve(out, size)) return false;
    append(out, ascii, size);
    return true;
}

static void append_code_unit(writer *out, Py_UCS4 unit) {
    static const char hex[] = "0123456789abcdef";
    char escape[] = {'\\', 'u', hex[unit >> 12], hex[unit >> 8 & 15], hex[unit >> 4 & 15], hex[unit & 15]};
    append(out, escape, sizeof escape);
}

static inline void append_escape(writer *out, Py_UCS4 character) {
    static const char letters[128] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                      ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    if (character < sizeof letters && letters[character]) {
        append(out, (char[]){'\\', letters[character]}, 2);
    } else if (character < 0x10000) {
        append_code_unit(out, character);
    } else {
        append_code_unit(out, Py_UNICODE_HIGH_SURROGATE(character));
        append_code_unit(out, Py_UNICODE_LOW_SURROGATE(character));
    }
}

// Characters go eight at a time, in the compiler's portable vectors.
enum { LANES = 8 };
typedef Py_UCS1 ucs1_lanes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef Py_UCS2 ucs2_lanes __attribute__((vector_size(LANES * 2), aligned(1), may_alias));
typedef Py_UCS4 ucs4_lanes __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

// Copies LANES characters past the end of the output, and returns how many of the first need no escape.
static inline int copy_lanes(writer *out, int kind, const void *characters) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first lane is the lowest byte");
    ucs2_lanes lanes = kind == PyUnicode_1BYTE_KIND
                           ? __builtin_convertvector(*(const ucs1_lanes *)characters, ucs2_lanes)
                           : *(const ucs2_lanes *)characters;
    if (out->is_wide) {
        *(ucs4_lanes *)((Py_UCS4 *)out->data + out->length) = __builtin_convertvector(lanes, ucs4_lanes);
    } else {
        *(ucs1_lanes *)((Py_UCS1 *)out->data + out->length) = __builtin_convertvector(lanes, ucs1_lanes);
    }
    Py_UCS2 highest = out->ensure_ascii ? '~' : UINT16_MAX;
    uint64_t escaped = (uint64_t)__builtin_convertvector(
        (lanes < ' ') | (lanes == '"') | (lanes == '\\') | (lanes > highest), ucs1_lanes);
    return escaped ? __builtin_ctzll(escaped) / 8 : LANES;
}

static void append_characters(writer *out, int kind, const char *data, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count;) {
        if (kind != PyUnicode_4BYTE_KIND && count - i >= LANES) {
            int copied = copy_lanes(out, kind, data + i * kind);
            if (copied == LANES) { // a branch, so that the next load need not wait for this count
                out->length += LANES;
                i += LANES;
                continue;
            }
            out->length += copied;
            i += copied;
        }
        Py_UCS4 character = PyUnicode_READ(kind, data, i);
        i++;
        if (character < ' ' || character == '"' || character == '\\' ||
            (character > '~' && out->ensure_ascii)) {
            append_escape(out, character);
        } else {
            PyUnicode_WRITE(out->is_wide ? PyUnicode_4BYTE_KIND : PyUnicode_1BYTE_KIND, out->data,
                            out->length, character);
            out->length++;
        }
    }
}

static bool write_string(writer *out, PyObject *string) {
    if (!PyUnicode_CheckExact(string) || !PyUnicode_IS_COMPACT(string)) return false;
    int kind = PyUnicode_KIND(string);
    bool must_widen = kind != PyUnicode_1BYTE_KIND && !out->ensure_ascii && !out->is_wide;
    if (must_widen && !move_to_new_memory(out, out->capacity, true)) return false;
    if (!write_ascii(out, "\"", 1)) return false;
    const char *data = PyUnicode_DATA(string);
    for (Py_ssize_t start = 0, length = PyUnicode_GET_LENGTH(string); start < length; start += CHUNK) {
        Py_ssize_t count = Py_MIN(length - start, CHUNK);
        if (!reserve(out, count * LONGEST_ESCAPE)) return false;
        append_characters(out, kind, data + start * kind, count);
    }
    return write_ascii(out, "\"", 1);
}

static bool write_word(writer *out, const char *word) {
    return write_ascii(out, word, strlen(word));
}

static bool write_int(writer *out, PyObject *number) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    char digits[24];
    return !overflow && write_ascii(out, digits, snprintf(digits, sizeof digits, "%lld", value));
}

static bool write_float(writer *out, double value) {
    if (isnan(value)) return write_word(out, "NaN");
    if (isinf(value)) return write_word(out, value > 0 ? "Infinity" : "-Infinity");
    char *repr = PyOS_double_to_string(value, 'r', 0, Py_DTSF_ADD_DOT_0, NULL);
    bool is_written = repr && write_word(out, repr);
    PyMem_Free(repr);
    return is_written;
}

static bool write_literal(writer *out, literal text) {
    return write_ascii(out, text.text, text.size);
}

static bool start_line(writer *out, int depth) {
    if (!out->indent.text) return true;
    bool is_written = write_word(out, "\n");
    for (int level = 0; is_written && level < depth; level++) is_written = write_literal(out, out->indent);
    return is_written;
}

static bool write_value(writer *out, PyObject *value, int depth);

// An item of an array, where `key` is NULL, or of an object.
static bool write_item(writer *out, Py_ssize_t index, PyObject *key, PyObject *value, int depth) {
    if (index && !write_literal(out, out->item_separator)) return false;
    if (!start_line(out, depth)) return false;
    if (key && !(write_string(out, key) && write_literal(out, out->key_separator))) return false;
    return write_value(out, value, depth);
}

static bool write_array(writer *out, PyObject *items, int depth) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(items);
    bool is_written = write_word(out, "[");
    for (Py_ssize_t i = 0; is_written && i < count; i++)
        is_written = write_item(out, i, NULL, PySequence_Fast_GET_ITEM(items, i), depth + 1);
    return is_written && (!count || start_line(out, depth)) && write_word(out, "]");
}

typedef struct {
    PyObject *key, *value;
} member;

static int compare_keys(const void *left, const void *right) {
    return PyUnicode_Compare(((const member *)left)->key, ((const member *)right)->key);
}

static bool write_sorted_members(writer *out, PyObject *object, int depth) {
    member *members = PyMem_New(member, PyDict_GET_SIZE(object));
    if (!members) return PyErr_NoMemory();
    Py_ssize_t count = 0, position = 0;
    for (member next; PyDict_Next(object, &position, &next.key, &next.value);)
        if (PyUnicode_CheckExact(next.key)) members[count++] = next;
    qsort(members, count, sizeof *members, compare_keys);
    bool is_written = count == PyDict_GET_SIZE(object);
    for (Py_ssize_t i = 0; is_written && i < count; i++)
        is_written = write_item(out, i, members[i].key, members[i].value, depth);
    PyMem_Free(members);
    return is_written;
}

static bool write_members(writer *out, PyObject *object, int depth) {
    if (out->sort_keys) return write_sorted_members(out, object, depth);
    PyObject *key, *value;
    for (Py_ssize_t i = 0, position = 0; PyDict_Next(object, &position, &key, &value); i++)
        if (!write_item(out, i, key, value, depth)) return false;
    return true;
}

static bool write_object(writer *out, PyObject *object, int depth) {
    if (!PyDict_GET_SIZE(object)) return write_word(out, "{}");
    return write_word(out, "{") && write_members(out, object, depth + 1) && start_line(out, depth) &&
           write_word(out, "}");
}

static bool write_value(writer *out, PyObject *value, int depth) {
    if (depth > MAX_DEPTH) return false;
    if (PyDict_CheckExact(value)) return write_object(out, value, depth);
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) return write_array(out, value, depth);
    if (PyLong_CheckExact(value)) return write_int(out, value);
    if (PyFloat_CheckExact(value)) return write_float(out, PyFloat_AS_DOUBLE(value));
    if (PyBool_Check(value)) return write_word(out, value == Py_True ? "true" : "false");
    if (value == Py_None) return write_word(out, "null");
    return write_string(out, value);
}

static bool read_literal(PyObject *text, literal *result) {
    if (!PyUnicode_CheckExact(text) || !PyUnicode_IS_COMPACT_ASCII(text)) return false;
    *result = (literal){PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text)};
    return true;
}

// A style is (ensure_ascii, indent, item_separator, key_separator, sort_keys).
static bool read_style(writer *out, PyObject *style) {
    if (!PyTuple_Check(style) || PyTuple_GET_SIZE(style) != 5) return false;
    PyObject **fields = PySequence_Fast_ITEMS(style);
    out->ensure_ascii = fields[0] == Py_True;
    out->sort_keys = fields[4] == Py_True;
    out->indent.text = NULL;
    return (fields[1] == Py_None || read_literal(fields[1], &out->indent)) &&
           read_literal(fields[2], &out->item_separator) && read_literal(fields[3], &out->key_separator);
}

PyObject *glue_write_json(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "write_json takes a value and a style");
    writer out; // no initializer, which would clear first_data
    out.is_wide = false;
    out.data = out.first_data;
    out.length = 0;
    out.capacity = FIRST_BYTES;
    PyObject *text = NULL;
    if (read_style(&out, arguments[1]) && write_value(&out, arguments[0], 0)) {
        int kind = out.is_wide ? PyUnicode_4BYTE_KIND : PyUnicode_1BYTE_KIND;
        text = PyUnicode_FromKindAndData(kind, out.data, out.length);
    }
    if (out.data != out.first_data) PyMem_Free(out.data);
    return text || PyErr_Occurred() ? text : Py_NewRef(Py_None);
}
