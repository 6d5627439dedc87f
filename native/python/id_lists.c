#include "id_lists.h"

#include "base/base.h"
#include "decode_ids.h"

enum { MOST_DIGITS = 10, LARGEST_SHORT = 999999 };

// 1 if `ids` now holds the list's values, 0 if an item is no id, and -1 with an exception set.
static int read_list(PyObject *list, ft_buffer *ids) {
    if (!PyList_Check(list)) return 0;
    if (!ft_buffer_reserve(ids, PyList_GET_SIZE(list) * sizeof(uint32_t))) return glue_check(FT_NO_MEMORY);
    return glue_read_small_ints(PySequence_Fast_ITEMS(list), PyList_GET_SIZE(list), ids->data);
}

PyObject *glue_pack_ids(PyObject *Py_UNUSED(module), PyObject *list) {
    ft_buffer ids = {0};
    int found = read_list(list, &ids);
    if (found > 0) return glue_adopt(&ids, PyList_GET_SIZE(list) * sizeof(uint32_t));
    ft_buffer_free(&ids);
    return found ? NULL : Py_NewRef(Py_None);
}

// For each number below 1000, its three digits as values from 0 to 9, the first in the lowest byte.
static uint32_t three_digits[1000];

__attribute__((constructor)) static void list_digits(void) {
    for (uint32_t n = 0; n < 1000; n++) three_digits[n] = n / 100 | n / 10 % 10 << 8 | n % 10 << 16;
}

// Writes the id and a comma, and eight bytes in any case. The number of digits is as good as random, so no
// branch depends on it.
FT_INLINE char *write_id(uint32_t id, char *out) {
    if (FT_UNLIKELY(id > LARGEST_SHORT)) return out + sprintf(out, "%u,", id);
    uint64_t digits = three_digits[id / 1000] | (uint64_t)three_digits[id % 1000] << 24;
    unsigned leading_zeros = __builtin_ctzll(digits | 1ull << 40) / 8; // the last digit always stays
    uint64_t text = (digits | ft_load64("000000,")) >> 8 * leading_zeros;
    memcpy(out, &text, sizeof text);
    return out + 7 - leading_zeros;
}

static PyObject *write_array(const uint32_t *ids, size_t count) {
    ft_buffer text = {0};
    char *start = ft_buffer_reserve(&text, count * (MOST_DIGITS + 1) + 2);
    if (!start) return PyErr_NoMemory();
    char *end = start;
    *end++ = '[';
    for (size_t i = 0; i < count; i++) end = write_id(ids[i], end);
    if (count) end--; // the last comma
    *end++ = ']';
    PyObject *bytes = PyBytes_FromStringAndSize(start, end - start);
    ft_buffer_free(&text);
    return bytes;
}

PyObject *glue_ids_as_json(PyObject *Py_UNUSED(module), PyObject *list) {
    ft_buffer ids = {0};
    int found = read_list(list, &ids);
    PyObject *result = found > 0 ? write_array(ids.data, PyList_GET_SIZE(list)) : NULL;
    ft_buffer_free(&ids);
    return found ? result : Py_NewRef(Py_None);
}
