/* `rspd backtrace`: the process is held only while its stacks are walked. Names are looked up after it is let go. */
#include <stdio.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "commands/stack.h"
#include "commands/standalone.h"
#include "control/search.h"
#include "report/backtrace.h"

static const char usage[] = "usage: rspd backtrace [--json] PID|NAME\n";

struct capture {
    struct standalone standalone;
    struct backtraces backtraces;
};

static void on_report(void *context, const struct stop *stop)
{
    struct capture *capture = context;
    struct backtraces *backtraces = &capture->backtraces;
    if (stop->pid != backtraces->pid)
        return;
    capture->standalone.is_done = stop->kind == STOP_DETACHED || stop->kind == STOP_EXITED;
    struct process *process = control_find_process(&capture->standalone.control, stop->pid);
    if (stop->kind != STOP_STARTED || !process)
        return;
    backtraces_take(backtraces, &process->program, 0);
    backtraces->modules = program_take_modules(&process->program);
    control_detach(process);
}

static bool take_stacks(struct capture *capture, const char *target, struct error *err)
{
    struct standalone *standalone = &capture->standalone;
    if (!standalone_open(standalone, (struct control_listener){.report = on_report, .context = capture}, err))
        return false;
    int *pid = &capture->backtraces.pid;
    bool ok = search_pid_or_name(target, pid, err) && control_attach(&standalone->control, *pid, err);
    if (ok)
        standalone_run(standalone);
    standalone_close(standalone);
    return ok && (capture->backtraces.threads.count || standalone->quit_signal ||
                  fail(err, ERROR_NOT_FOUND, "process %d ended before it could be stopped", *pid));
}

static bool print_stacks(struct backtraces *backtraces, bool as_json, struct error *err)
{
    struct buf out = {0};
    if (as_json) {
        json_open_object(&out, NULL);
        backtraces_put_json(backtraces, &out);
        json_close_object(&out);
        buf_put_text(&out, "\n");
    } else {
        buf_printf(&out, "Process %d\n\n", backtraces->pid);
        backtraces_put_text(backtraces, 0, &out);
    }
    bool ok = standalone_write(STDOUT_FILENO, &out, err);
    buf_free(&out);
    return ok;
}

int command_backtrace(int argc, char **argv)
{
    const char *target = NULL;
    bool as_json = false, takes_options = true;
    for (int i = 1; i < argc; i++) {
        bool is_option = takes_options && argv[i][0] == '-';
        if (is_option && (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h")))
            return fputs(usage, stdout) < 0;
        if (is_option && !strcmp(argv[i], "--json")) {
            as_json = true;
        } else if (is_option && !strcmp(argv[i], "--")) {
            takes_options = false;
        } else if (is_option || target) {
            log_notice(is_option ? "unknown option %s" : "one process at a time, so not %s as well", argv[i]);
            fputs(usage, stderr);
            return 2;
        } else {
            target = argv[i];
        }
    }
    if (!target) {
        fputs(usage, stderr);
        return 2;
    }

    struct capture capture = {.backtraces.frames_left = BACKTRACE_FRAMES_MAX};
    struct error err;
    bool ok = take_stacks(&capture, target, &err);
    int quit_signal = capture.standalone.quit_signal;
    ok = ok && (quit_signal || print_stacks(&capture.backtraces, as_json, &err));
    if (!ok)
        log_notice("%s", err.text);
    backtraces_free(&capture.backtraces);
    return quit_signal ? 128 + quit_signal : !ok;
}
