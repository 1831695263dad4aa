/* `rspd backtrace`: the process is held only while its stacks are walked. Names are looked up after it is let go. */
#include <unistd.h>

#include "base/arguments.h"
#include "base/json.h"
#include "base/log.h"
#include "commands/commands.h"
#include "control/search.h"
#include "loop/loop.h"
#include "report/backtrace.h"

static const char usage[] = "usage: rspd backtrace [--json] PID|NAME\n";

struct capture {
    struct loop loop;
    struct backtraces backtraces;
};

static void on_report(void *context, const struct stop *stop)
{
    struct capture *capture = context;
    struct backtraces *backtraces = &capture->backtraces;
    if (stop->pid != backtraces->pid)
        return;
    if (stop->kind == STOP_DETACHED || stop->kind == STOP_EXITED)
        loop_stop(&capture->loop);
    struct process *process = control_find_process(&capture->loop.control, stop->pid);
    if (stop->kind != STOP_STARTED || !process)
        return;
    backtraces_take(backtraces, &process->program, 0);
    backtraces->modules = program_take_modules(&process->program);
    control_detach(process);
}

static bool take_stacks(struct capture *capture, const char *target, struct error *err)
{
    struct loop *loop = &capture->loop;
    loop->listener = (struct control_listener){.report = on_report, .context = capture};
    if (!loop_open(loop, err))
        return false;
    int *pid = &capture->backtraces.pid;
    bool ok = search_pid_or_name(target, pid, err) && control_attach(&loop->control, *pid, err);
    if (!ok)
        loop_stop(loop);
    loop_run(loop);
    return ok && (capture->backtraces.threads.count || loop->quit_signal ||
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
    bool ok = buf_write(&out, STDOUT_FILENO) || fail_errno(err, "cannot write the report");
    buf_free(&out);
    return ok;
}

int command_backtrace(char **argv)
{
    bool as_json = false;
    const struct flag flags[] = {{"json", .is_given = &as_json}, {0}};
    const char *target = arguments_only(&(struct arguments){"rspd backtrace", usage, flags, .argv = argv}, "process");
    struct capture capture = {.backtraces.frames_left = BACKTRACE_FRAMES_MAX};
    struct error err;
    bool ok = take_stacks(&capture, target, &err);
    int quit_signal = capture.loop.quit_signal;
    ok = ok && (quit_signal || print_stacks(&capture.backtraces, as_json, &err));
    if (!ok)
        log_notice("%s", err.text);
    backtraces_free(&capture.backtraces);
    return quit_signal ? 128 + quit_signal : !ok;
}
