/* `rspd backtrace`: the process is held only while its stacks are walked. Names are looked up after it is let go. */
#include "base/arguments.h"
#include "base/log.h"
#include "commands/commands.h"
#include "commands/reporting.h"
#include "control/search.h"
#include "loop/loop.h"
#include "report/core.h"

static const char usage[] = "usage: rspd backtrace [--json] [--source] [--group] [--core FILE] PID|NAME\n";

struct sampling {
    struct loop loop;
    int pid;
    const char *core;
    struct error core_error;
    struct report report;
};

static void on_report(void *context, const struct stop *stop)
{
    struct sampling *sampling = context;
    if (stop->pid != sampling->pid)
        return;
    if (stop->kind == STOP_DETACHED || stop->kind == STOP_EXITED)
        loop_stop(&sampling->loop);
    struct process *process = control_find_process(&sampling->loop.control, stop->pid);
    if (stop->kind != STOP_STARTED || !process)
        return;
    char *draft = sampling->core
                      ? core_draft(&process->program, &(struct crash_cause){0}, sampling->core, &sampling->core_error)
                      : NULL;
    if (draft && core_publish(draft, sampling->core, &sampling->core_error))
        sampling->report.core = xstrdup(sampling->core);
    capture_backtrace(&process->program, &sampling->report);
    control_detach(process);
}

static bool take_stacks(struct sampling *sampling, const char *target, struct error *err)
{
    struct loop *loop = &sampling->loop;
    loop->listener = (struct control_listener){.report = on_report, .context = sampling};
    if (!loop_open(loop, err))
        return false;
    int *pid = &sampling->pid;
    bool ok = search_pid_or_name(target, pid, err) && control_attach(&loop->control, *pid, err);
    if (!ok)
        loop_stop(loop);
    loop_run(loop);
    return ok && (sampling->report.threads.count || loop->quit_signal ||
                  fail(err, ERROR_NOT_FOUND, "process %d ended before it could be stopped", *pid));
}

int command_backtrace(char **argv)
{
    struct sampling sampling = {0};
    struct report_style style = {0};
    const struct flag flags[] = {{"json", .is_given = &style.as_json},
                                 {"source", .is_given = &style.has_source},
                                 {"group", .is_given = &style.groups},
                                 {"core", .needs = "a file", .value = &sampling.core},
                                 {0}};
    const char *target = arguments_only(&(struct arguments){"rspd backtrace", usage, flags, .argv = argv}, "process");
    struct error err;
    bool ok = (!sampling.core || core_check_path(sampling.core, &err)) && take_stacks(&sampling, target, &err);
    int quit_signal = sampling.loop.quit_signal;
    ok = ok && (quit_signal || reporting_print(&sampling.report, &style, &err));
    if (ok && !quit_signal && sampling.core && !sampling.report.core)
        ok = fail(&err, sampling.core_error.kind, "%s", sampling.core_error.text);
    if (!ok)
        log_notice("%s", err.text);
    report_free(&sampling.report);
    return quit_signal ? 128 + quit_signal : !ok;
}
