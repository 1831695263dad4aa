/* Covers: server/base/json.c server/base/text.c */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Reads every part that a handler could, and writes it out again. */
static void copy(struct json value, const char *key, struct buf *out)
{
    struct buf text = {0};
    uint64_t number;
    if (json_get_string(value, &text)) {
        json_put_string(out, key, buf_text(&text));
    } else if (json_get_number(value, &number)) {
        json_put_number(out, key, number);
    } else if (value.type == JSON_ARRAY) {
        json_open_array(out, key);
        for (struct json element; json_next(&value, &element);)
            copy(element, NULL, out);
        json_close_array(out);
    } else if (value.type == JSON_OBJECT) {
        json_open_object(out, key);
        copy(json_member(value, "a"), "a", out);
        json_close_object(out);
    } else {
        json_put_bool(out, key, json_is_true(value));
    }
    buf_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct json document;
    struct buf out = {0};
    if (json_parse(data, size, &document, &(struct error){0})) {
        copy(document, NULL, &out);
        if (!json_parse(out.data, out.len, &document, NULL))
            abort();
    }
    out.len = 0;
    text_put_terminal_bytes(&out, data, size);
    for (size_t i = 0; i < out.len; i++) {
        if (out.data[i] < ' ')
            abort();
    }
    buf_free(&out);
    return 0;
}
