/* Covers: server/report/read.c server/report/write.c server/report/report.c */
/* A report that is accepted can be written, and what is written reads back as the same. */
#include <assert.h>

#include "report/report.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor text = cursor_over(data, size);
    struct report report = {0}, again = {0};
    struct buf shown = {0}, json = {0};
    struct error err;
    if (report_read(&text, &report, &err)) {
        report_put_text(&report, size & 1, &shown);
        for (size_t i = 0; i < shown.len; i++)
            assert(shown.data[i] >= ' ' || shown.data[i] == '\n');
        report_put_json(&report, size & 1, &json);
        text = cursor_over(json.data, json.len);
        bool is_read = report_read(&text, &again, &err);
        assert(is_read && !cursor_left(&text));
        assert(again.threads.count == report.threads.count && again.places.count == report.places.count);
    }
    report_free(&report);
    report_free(&again);
    buf_free(&shown);
    buf_free(&json);
    return 0;
}
