#include "commands/reporting.h"

#include <unistd.h>

void reporting_finish(struct report *report, const struct report_style *style, struct buf *out)
{
    report_find_files(report);
    report_add_names(report);
    if (style->has_source)
        report_add_source(report);
    (style->as_json ? report_put_json : report_put_text)(report, style->groups, out);
}

bool reporting_print(struct report *report, const struct report_style *style, struct error *err)
{
    struct buf out = {0};
    reporting_finish(report, style, &out);
    bool ok = buf_write(&out, STDOUT_FILENO) || fail_errno(err, "cannot write the report");
    buf_free(&out);
    return ok;
}
