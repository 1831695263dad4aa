/* `rspd crash`: its options, and where its reports go. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arguments.h"
#include "base/log.h"
#include "commands/commands.h"
#include "commands/reporting.h"
#include "commands/watch.h"

static const char usage[] =
    "usage: rspd crash [--json] [--source] [--group] [--core FILE] [--children] [--output FILE]\n"
    "                  (--attach PID | -- PROGRAM [ARGS...])\n";

/* As env and timeout have them, since the lower ones are the program's. */
enum {
    STATUS_OUR_FAILURE = 125,
    STATUS_CANNOT_RUN = 126,
    STATUS_NO_PROGRAM = 127,
};

/* Each report is finished on a thread of its own, since a symbolizer is slow and other processes may need the loop.
 * That thread first waits for the one before it. */
struct writing {
    struct report_style style;
    const char *output;
    struct report *report;
    bool has_earlier;
    pthread_t earlier;
};

/* Fails now, and not after the crash, but leaves no file behind for a run that has none. */
static bool check_output(const char *path, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    struct stat status;
    if (fd >= 0) {
        close(fd);
        unlink(path);
    } else if (errno != EEXIST || access(path, W_OK) != 0) {
        return fail_errno(err, "cannot write %s", path);
    } else if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        return fail(err, ERROR_DENIED, "cannot write %s: it is a directory", path);
    }
    return true;
}

/* A report that its file cannot take goes to stderr, since the crash may never come again. */
static void deliver(const struct writing *writing, const struct buf *text)
{
    const char *path = writing->output;
    struct error err;
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC | (writing->has_earlier ? O_APPEND : O_TRUNC), 0666)
                  : STDOUT_FILENO;
    if (fd < 0 || !buf_write(text, fd)) {
        error_set_errno(&err, "cannot write %s", fd < 0 ? path : "the report");
        log_notice("%s", err.text);
        buf_write(text, STDERR_FILENO);
    } else if (path) {
        log_notice("process %d crashed with %s; the report is in %s", (int)writing->report->pid,
                   writing->report->crash.signal_name, path);
    }
    if (path && fd >= 0)
        close(fd);
}

static void *write_report(void *argument)
{
    struct writing *writing = argument;
    struct buf text = {0};
    if (writing->has_earlier)
        pthread_join(writing->earlier, NULL);
    buf_put_text(&text, writing->has_earlier && !writing->style.as_json ? "\n" : "");
    reporting_finish(writing->report, &writing->style, &text);
    deliver(writing, &text);
    buf_free(&text);
    report_free(writing->report);
    free(writing->report);
    free(writing);
    return NULL;
}

static void on_crash(void *context, struct report *report)
{
    struct writing *next = context, *writing = xcalloc(1, sizeof *writing);
    *writing = *next;
    writing->report = report;
    /* Signals are the loop's, and a write to a closed pipe is only to fail. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20); /* demanglers recurse */
    next->has_earlier = pthread_create(&next->earlier, &attributes, write_report, writing) == 0;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!next->has_earlier)
        write_report(writing);
}

int command_crash(char **argv)
{
    static struct watch watch; /* signal handlers may look at it to the end */
    static struct writing writing;
    const char *attach = NULL;
    const struct flag flags[] = {
        {"json", .is_given = &writing.style.as_json},      {"source", .is_given = &writing.style.has_source},
        {"group", .is_given = &writing.style.groups},      {"children", .is_given = &watch.has_children},
        {"core", .needs = "a file", .value = &watch.core}, {"output", .needs = "a file", .value = &writing.output},
        {"attach", .needs = "a pid", .value = &attach},    {0},
    };
    struct arguments arguments = {"rspd crash", usage, flags, .argv = argv};
    char **program = arguments_next(&arguments);
    if (!attach == !*program)
        arguments_refuse(&arguments, attach ? "give --attach or a program, not both" : "no program to run");

    struct error err;
    watch.output = writing.output;
    watch.on_crash = on_crash;
    watch.context = &writing;
    bool can_write =
        (!writing.output || check_output(writing.output, &err)) && (!watch.core || core_check_path(watch.core, &err));
    if (!can_write || !(attach ? watch_attach(&watch, attach, &err) : watch_launch(&watch, program, &err))) {
        log_notice("%s", err.text);
        if (!can_write || attach || watch.loop.state != LOOP_STOPPED)
            return STATUS_OUR_FAILURE;
        return err.kind == ERROR_NOT_FOUND ? STATUS_NO_PROGRAM : STATUS_CANNOT_RUN;
    }
    if (writing.has_earlier)
        pthread_join(writing.earlier, NULL);
    int signal = watch.loop.quit_signal ? watch.loop.quit_signal : watch.end.signal;
    return signal ? 128 + signal : watch.end.status;
}
