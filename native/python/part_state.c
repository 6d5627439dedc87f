// Writes a Part as JSON, which is the only way to make a tokenizers.Encoding with given contents.
#include "base/base.h"
#include "part.h"

enum { MOST_PER_TOKEN = 80, MOST_PER_BYTE = 6, MOST_FOR_KEYS = 400 }; // in bytes of JSON

// Each function writes at `out`, and returns where it stopped.

static char *put(char *out, const char *text) {
    return stpcpy(out, text);
}

static char *put_number(char *out, uint32_t number) {
    char *end = out + 1;
    for (uint32_t rest = number; rest > 9; rest /= 10) end++;
    for (char *digit = end; digit > out; number /= 10) *--digit = '0' + number % 10;
    return end;
}

static char *put_string(char *out, const char *text, size_t size) {
    *out++ = '"';
    for (const uint8_t *byte = (const uint8_t *)text; size--; byte++) {
        if (*byte >= ' ' && *byte != '"' && *byte != '\\')
            *out++ = *byte;
        else
            out += sprintf(out, "\\u%04x", *byte);
    }
    *out++ = '"';
    return out;
}

typedef enum { IDS, TYPE_IDS, WORDS, OFFSETS, SPECIAL_MASK, ATTENTION_MASK } field;

FT_INLINE char *put_value(char *out, const Part *self, field which, size_t index) {
    const ft_token *token = glue_token_at(self, index);
    switch (which) {
    case IDS:
        return put_number(out, token->id);
    case TYPE_IDS:
        return put_number(out, token->type_id);
    case WORDS:
        return token->word == UINT32_MAX ? put(out, "null") : put_number(out, token->word);
    case OFFSETS:
        *out++ = '[';
        out = put_number(out, token->span.start);
        *out++ = ',';
        out = put_number(out, token->span.end);
        *out++ = ']';
        return out;
    case SPECIAL_MASK:
        return put_number(out, token->word == UINT32_MAX);
    default:
        return put_number(out, token != &self->pad);
    }
}

FT_INLINE char *put_list(char *out, const char *opening, const Part *self, field which) {
    out = put(out, opening);
    for (size_t i = 0; i < self->length; i++) {
        if (i) *out++ = ',';
        out = put_value(out, self, which, i);
    }
    return put(out, "],");
}

static char *put_tokens(char *out, const Part *self, const char *pad, size_t pad_size) {
    const char *text = self->texts;
    out = put(out, "\"tokens\":[");
    for (size_t i = 0; i < self->length; i++) {
        const ft_token *token = glue_own_token(self, i);
        if (i) *out++ = ',';
        out = token ? put_string(out, text, token->text_size) : put_string(out, pad, pad_size);
        text += token ? token->text_size : 0;
    }
    return put(out, "],");
}

static char *put_ranges(char *out, const Part *self) {
    const ft_part *part = self->part;
    out = put(out, "\"sequence_ranges\":{");
    for (int text = 0; text < 2; text++) {
        if (!part->has_range[text]) continue;
        out += sprintf(out, "%s\"%d\":{\"start\":%zu,\"end\":%zu}", text && part->has_range[0] ? "," : "",
                       text, self->first + part->ranges[text].start, self->first + part->ranges[text].end);
    }
    return put(out, "}");
}

PyObject *glue_part_state(Part *self, PyObject *Py_UNUSED(arguments)) {
    Py_ssize_t pad_size;
    const char *pad = PyUnicode_AsUTF8AndSize(self->pad_token, &pad_size);
    if (!pad) return NULL;
    size_t text_size = self->part->text_size + (self->length - self->part->count) * pad_size;
    PyObject *state = PyBytes_FromStringAndSize(NULL, MOST_FOR_KEYS + self->length * MOST_PER_TOKEN +
                                                          text_size * MOST_PER_BYTE);
    if (!state) return NULL;
    char *out = PyBytes_AS_STRING(state);
    out = put_list(out, "\"ids\":[", self, IDS);
    out = put_list(out, "\"type_ids\":[", self, TYPE_IDS);
    out = put_list(out, "\"words\":[", self, WORDS);
    out = put_list(out, "\"offsets\":[", self, OFFSETS);
    out = put_list(out, "\"special_tokens_mask\":[", self, SPECIAL_MASK);
    out = put_list(out, "\"attention_mask\":[", self, ATTENTION_MASK);
    out = put_tokens(out, self, pad, pad_size);
    out = put_ranges(out, self);
    return _PyBytes_Resize(&state, out - PyBytes_AS_STRING(state)) < 0 ? NULL : state;
}
