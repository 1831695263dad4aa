/* `rspd symbolicate`: names and source lines for stored reports, from files on this machine. */
#include <stdio.h>

#include "base/arguments.h"
#include "base/log.h"
#include "commands/commands.h"
#include "commands/reporting.h"

static const char usage[] = "usage: rspd symbolicate [--json] [--group] [--symbols PATH]... REPORT.json\n";

enum {
    STATUS_BAD_INPUT = 2,
    FILE_SIZE_MAX = 256 << 20,
    PIECE = 1 << 16,
};

struct job {
    VEC(const char *) symbols;
    VEC(struct report) reports;
};

static void take_symbols(struct arguments *arguments, const char *path)
{
    VEC_PUSH(&((struct job *)arguments->context)->symbols, path);
}

static bool read_file(const char *path, struct buf *text, struct error *err)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    for (size_t got = PIECE; file && got == PIECE && text->len <= FILE_SIZE_MAX; text->len -= PIECE - got)
        got = fread(buf_extend(text, PIECE), 1, PIECE, file);
    bool ok = (file && !ferror(file)) || fail_errno(err, "cannot read it");
    if (file)
        fclose(file);
    return ok && (text->len <= FILE_SIZE_MAX || fail(err, ERROR_LIMIT, "it is over %d MiB", FILE_SIZE_MAX >> 20));
}

/* `crash --children` may have written several. */
static bool read_reports(const char *path, struct job *job, struct error *err)
{
    struct buf bytes = {0};
    bool ok = read_file(path, &bytes, err);
    struct cursor text = cursor_over(bytes.data, bytes.len);
    while (ok && (cursor_left(&text) || !job->reports.count)) {
        VEC_PUSH(&job->reports, (struct report){0});
        ok = report_read(&text, &job->reports.items[job->reports.count - 1], err);
    }
    buf_free(&bytes);
    return ok;
}

int command_symbolicate(char **argv)
{
    struct report_style style = {.has_source = true};
    struct job job = {0};
    const struct flag flags[] = {{"json", .is_given = &style.as_json},
                                 {"group", .is_given = &style.groups},
                                 {"symbols", .needs = "a file or a folder", .take = take_symbols},
                                 {0}};
    const char *path =
        arguments_only(&(struct arguments){"rspd symbolicate", usage, flags, &job, .argv = argv}, "report");
    struct error err;
    int status = read_reports(path, &job, &err) ? 0 : STATUS_BAD_INPUT;
    if (status)
        log_notice("%s: %s", path, err.text);
    else if (!reports_match_files(job.reports.items, job.reports.count, job.symbols.items, job.symbols.count))
        status = 1;
    VEC_EACH (report, &job.reports) {
        if (status != STATUS_BAD_INPUT && !reporting_print(report, &style, &err)) {
            log_notice("%s", err.text);
            status = 1;
        }
        report_free(report);
    }
    VEC_FREE(&job.reports);
    VEC_FREE(&job.symbols);
    return status;
}
