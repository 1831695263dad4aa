/* What `rspd backtrace`, `crash` and `symbolicate` share. */
#pragma once

#include "report/report.h"

struct report_style {
    bool as_json, has_source, groups;
};

/* Gives a report its names and, if wanted, its lines, and appends it. It may take a while. */
void reporting_finish(struct report *report, const struct report_style *style, struct buf *out);

/* The same to standard output. */
bool reporting_print(struct report *report, const struct report_style *style, struct error *err);
