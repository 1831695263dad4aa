/* `rspd crash`. Every signal goes on to the program. One that it cannot survive is captured first, and the report is
 * written once the program has in fact died of it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arguments.h"
#include "base/log.h"
#include "commands/commands.h"
#include "control/search.h"
#include "loop/loop.h"
#include "report/crash.h"

extern char **environ;

static const char usage[] = "usage: rspd crash [--json] [--output FILE] (--attach PID | -- PROGRAM [ARGS...])\n";

/* As env and timeout have them, since the lower ones are the program's. */
enum {
    STATUS_OUR_FAILURE = 125,
    STATUS_CANNOT_RUN = 126,
    STATUS_NO_PROGRAM = 127,
};

struct crash_options {
    bool as_json;
    const char *output, *attach;
    char **program;
};

struct watch {
    struct loop loop;
    int pid;
    bool is_attached;
    struct stop end;
    struct crash *crash;
    bool is_doomed; /* the program has no way to survive that signal */
};

static void parse_options(char **argv, struct crash_options *options)
{
    const struct flag flags[] = {
        {"json", .is_given = &options->as_json},
        {"output", .needs = "a file", .value = &options->output},
        {"attach", .needs = "a pid", .value = &options->attach},
        {0},
    };
    struct arguments arguments = {"rspd crash", usage, flags, .argv = argv};
    options->program = arguments_next(&arguments);
    if (!options->attach == !*options->program)
        arguments_refuse(&arguments, options->attach ? "give --attach or a program, not both" : "no program to run");
}

/* Whether a signal's default action ends the process. */
static bool kills_by_default(enum os os, int signal)
{
    static const char *const harmless[] = {"SIGCHLD", "SIGCONT", "SIGINFO", "SIGSTOP", "SIGTSTP",
                                           "SIGTTIN", "SIGTTOU", "SIGURG",  "SIGWINCH"};
    const char *name = signal_name(os, signal);
    for (size_t i = 0; i < COUNT(harmless); i++)
        if (!strcmp(name, harmless[i]))
            return false;
    return os != OS_DARWIN || strcmp(name, "SIGIO") != 0;
}

/* A handler cannot run on a stack that has overflowed, and XNU then kills the process without telling us. */
static bool may_be_overflow(struct thread *thread, const struct stop *stop)
{
    const union general_regs *registers = thread_general(thread, NULL);
    return stop->is_fault && registers &&
           stop->address - arch_sp(thread->process->arch, registers) + CRASH_OVERFLOW_REACH < 2 * CRASH_OVERFLOW_REACH;
}

/* Other threads may fault before the first has died. It is the first whose signal ends the process. */
static void on_signal(struct watch *watch, struct thread *thread, const struct stop *stop)
{
    if (!kills_by_default(target_host()->os, stop->signal) ||
        (watch->is_doomed && watch->crash->cause.signal == stop->signal))
        return;
    bool is_fatal = !target_survives_signal(stop->pid, stop->signal);
    if (!is_fatal && watch->is_doomed)
        return;
    crash_free(watch->crash);
    struct crash_cause cause = {stop->tid, stop->signal, stop->is_fault, stop->address, stop->exception};
    watch->crash = is_fatal || may_be_overflow(thread, stop) ? crash_capture(&thread->process->program, &cause) : NULL;
    watch->is_doomed = is_fatal;
}

/* Which signal a Mach exception becomes is only known afterwards. */
static bool died_of_crash(const struct watch *watch)
{
    if (!watch->crash || !watch->end.signal)
        return false;
    return watch->end.signal == watch->crash->cause.signal ||
           (watch->crash->cause.is_fault && signal_to_gdb(target_host()->os, watch->end.signal) != SIGNAL_KILL);
}

static void on_report(void *context, const struct stop *stop)
{
    struct watch *watch = context;
    struct control *control = &watch->loop.control;
    struct process *process = control_find_process(control, stop->pid);
    if (stop->pid == watch->pid && (stop->kind == STOP_EXITED || stop->kind == STOP_DETACHED)) {
        watch->end = *stop;
        loop_stop(&watch->loop);
        return;
    }
    if (!process || watch->loop.quit_signal)
        return;
    if (stop->kind == STOP_STARTED && watch->is_attached)
        log_notice("watching process %d", watch->pid);
    struct thread *signalled = stop->kind == STOP_SIGNAL ? process_find_thread(process, stop->tid) : NULL;
    if (signalled)
        on_signal(watch, signalled, stop);
    VEC_EACH (thread, &process->threads)
        control_run(*thread,
                    (struct run_request){.want = WANT_CONTINUE, .signal = *thread == signalled ? stop->signal : 0});
    control_await(control);
}

/* Returns 0, or the exit status for a failure to start. */
static int run_program(struct watch *watch, const struct crash_options *options, struct error *err)
{
    struct loop *loop = &watch->loop;
    struct control *control = &loop->control;
    loop->listener = (struct control_listener){.report = on_report, .context = watch};
    if (!loop_open(loop, err))
        return STATUS_OUR_FAILURE;
    for (int signal = 1; signal <= SIGNAL_MAX; signal++)
        control->policy.passed[signal] = !kills_by_default(target_host()->os, signal);
    struct launch launch = {.argv = options->program, .envp = environ, .stdio = {0, 1, 2}, .keep_aslr = true};
    watch->is_attached = options->attach;
    loop->shares_terminal = !options->attach;
    bool ok = options->attach
                  ? search_pid_or_name(options->attach, &watch->pid, err) && control_attach(control, watch->pid, err)
                  : control_launch(control, &launch, &watch->pid, err);
    if (!ok)
        loop_stop(loop);
    loop_run(loop);
    if (ok || options->attach)
        return ok ? 0 : STATUS_OUR_FAILURE;
    return err->kind == ERROR_NOT_FOUND ? STATUS_NO_PROGRAM : STATUS_CANNOT_RUN;
}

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
static void write_report(struct crash *crash, const struct crash_options *options)
{
    struct buf out = {0};
    struct error err;
    (options->as_json ? crash_put_json : crash_put_text)(crash, &out);
    buf_put_text(&out, options->as_json ? "\n" : "");
    int fd = options->output ? open(options->output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) : STDOUT_FILENO;
    if ((fd >= 0 && buf_write(&out, fd)) ||
        fail_errno(&err, "cannot write %s", fd < 0 ? options->output : "the report")) {
        if (options->output)
            log_notice("process %d crashed with %s; the report is in %s", crash->backtraces.pid,
                       signal_name(target_host()->os, crash->cause.signal), options->output);
    } else {
        log_notice("%s", err.text);
        buf_write(&out, STDERR_FILENO);
    }
    if (options->output && fd >= 0)
        close(fd);
    buf_free(&out);
}

int command_crash(char **argv)
{
    struct crash_options options = {0};
    struct watch watch = {0};
    struct error err;
    parse_options(argv, &options);
    int failure = options.output && !check_output(options.output, &err) ? STATUS_OUR_FAILURE
                                                                        : run_program(&watch, &options, &err);
    if (failure) {
        log_notice("%s", err.text);
        return failure;
    }
    int signal = watch.loop.quit_signal ? watch.loop.quit_signal : watch.end.signal;
    if (died_of_crash(&watch)) {
        watch.crash->cause.signal = watch.end.signal;
        write_report(watch.crash, &options);
    } else if (signal && !watch.loop.quit_signal) {
        log_notice("process %d was killed by %s, which left no chance to make a report", watch.pid,
                   signal_name(target_host()->os, signal));
    }
    crash_free(watch.crash);
    return signal ? 128 + signal : watch.end.status;
}
