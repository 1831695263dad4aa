#include "commands/watch.h"

#include <unistd.h>

#include "base/log.h"
#include "commands/descendant.h"
#include "control/search.h"

extern char **environ;

enum {
    TICK_MS = 1,
    HALTING_MS = 2000, /* for the other threads to stop; one that will not is left out */
    DYING_MS = 200,    /* for the signal to take effect, before the other threads get the chance to exit instead */
    LEAVING_MS = 5000,
    HANDLED_MAX = 64,
};

enum stage {
    STAGE_RUNNING,
    STAGE_HALTING,
    STAGE_DYING,
};

struct troubled {
    int pid;
    enum stage stage;
    uint64_t due;
    VEC(struct crash_cause) handled; /* the latest fault of each thread that went to a handler */
    struct crash_cause cause;
    bool is_doomed;        /* the program has no way to survive that signal */
    struct report *report; /* and the draft of its core */
    char *draft;
};

static bool is_one_of(int signal, const char *names)
{
    const char *name = signal_name(target_host()->os, signal) + strlen("SIG");
    for (struct cursor list = cursor_over_text(names); cursor_left(&list);) {
        struct cursor word = cursor_word(&list);
        if (cursor_is(&word, name))
            return true;
    }
    return false;
}

static bool kills_by_default(int signal)
{
    return !is_one_of(signal, "CHLD CONT INFO STOP TSTP TTIN TTOU URG WINCH") &&
           !(target_host()->os == OS_DARWIN && is_one_of(signal, "IO"));
}

/* The others end a program on purpose, as SIGPIPE does in every pipeline. */
static bool dumps_core(int signal)
{
    return is_one_of(signal, "ABRT BUS EMT FPE ILL QUIT SEGV SYS TRAP XCPU XFSZ");
}

static void resume_thread(struct thread *thread)
{
    int signal = thread->last_stop.kind == STOP_SIGNAL ? thread->last_stop.signal : 0;
    control_run(thread, (struct run_request){.want = WANT_CONTINUE, .signal = signal});
}

static void resume_process(struct process *process)
{
    for (size_t i = 0; process && i < process->threads.count; i++)
        if (process->threads.items[i]->want != WANT_CONTINUE)
            resume_thread(process->threads.items[i]);
}

static void halt_process(struct process *process)
{
    VEC_EACH (thread, &process->threads)
        if ((*thread)->want == WANT_CONTINUE)
            control_run(*thread, (struct run_request){.want = WANT_HALT});
}

static void drop_capture(struct troubled *troubled)
{
    if (troubled->report)
        report_free(troubled->report);
    free(troubled->report);
    core_discard(troubled->draft);
    troubled->report = NULL;
    troubled->draft = NULL;
}

static void capture(struct watch *watch, struct troubled *troubled, struct program *program)
{
    struct error err;
    drop_capture(troubled);
    if (watch->core && !(troubled->draft = core_draft(program, &troubled->cause, watch->core, &err)))
        log_notice("%s", err.text);
    troubled->report = xcalloc(1, sizeof *troubled->report);
    capture_crash(program, &troubled->cause, troubled->handled.items, troubled->handled.count, troubled->report);
}

static void advance(struct watch *watch, struct troubled *troubled, struct process *process)
{
    bool is_due = now_ms() >= troubled->due;
    if (troubled->stage == STAGE_HALTING) {
        halt_process(process);
        if (!is_due && !process_is_stopped(process))
            return;
        capture(watch, troubled, &process->program);
        troubled->stage = STAGE_DYING;
        troubled->due = now_ms() + DYING_MS;
        struct thread *thread = process_find_thread(process, troubled->cause.tid);
        if (thread)
            resume_thread(thread);
        is_due = !thread || !troubled->is_doomed;
    }
    if (is_due) {
        troubled->stage = STAGE_RUNNING;
        resume_process(process);
    }
}

static void stop_watching(struct watch *watch)
{
    wrapper_end(&watch->wrapper);
    if (!uv_is_closing((uv_handle_t *)&watch->timer))
        uv_close((uv_handle_t *)&watch->timer, NULL);
}

/* Descendants that outlive the program go their way, as they would after `env`. One that is crashing is seen out. */
static void leave(struct watch *watch)
{
    struct control *control = &watch->loop.control;
    VEC_EACH (process, &control->processes) {
        const struct troubled *troubled = map_get(&watch->troubled, (uint64_t)(*process)->pid);
        if (process_is_visible(*process) && !(troubled && troubled->is_doomed))
            control_detach(*process);
    }
    if (control->processes.count && now_ms() >= watch->leaving_due)
        control_rescue(control);
    if (!control->processes.count || now_ms() >= watch->leaving_due)
        loop_stop(&watch->loop);
}

static void on_tick(uv_timer_t *timer)
{
    struct watch *watch = timer->data;
    bool is_busy = watch->leaving_due;
    control_scan_threads(&watch->loop.control);
    size_t position = 0;
    for (struct troubled *troubled; !watch->loop.quit_signal && (troubled = map_next(&watch->troubled, &position));) {
        struct process *process = control_find_process(&watch->loop.control, troubled->pid);
        if (process && troubled->stage != STAGE_RUNNING)
            advance(watch, troubled, process);
        is_busy |= process && troubled->stage != STAGE_RUNNING;
    }
    if (watch->leaving_due)
        leave(watch);
    if (!is_busy)
        uv_timer_stop(timer);
    loop_advance(&watch->loop);
}

static struct troubled *troubled_of(struct watch *watch, int pid)
{
    struct troubled *troubled = map_get(&watch->troubled, (uint64_t)pid);
    if (!troubled) {
        map_put(&watch->troubled, (uint64_t)pid, troubled = xcalloc(1, sizeof *troubled));
        troubled->pid = pid;
    }
    return troubled;
}

static void locate(const struct program *program, struct crash_cause *cause)
{
    const union general_regs *registers = program_general(program, cause->tid, NULL);
    cause->pc = registers ? arch_pc(program->arch, registers) : 0;
    cause->sp = registers ? arch_sp(program->arch, registers) : 0;
}

static void remember_fault(struct troubled *troubled, const struct crash_cause *fault)
{
    for (size_t i = troubled->handled.count; i-- > 0;)
        if (troubled->handled.items[i].tid == fault->tid || (i == 0 && troubled->handled.count == HANDLED_MAX))
            VEC_REMOVE(&troubled->handled, i);
    VEC_PUSH(&troubled->handled, *fault);
}

/* Other threads may fault before the first has died. It is the first whose signal ends the process. */
static void on_signal(struct watch *watch, struct thread *thread, const struct stop *stop)
{
    bool is_root = stop->pid == watch->pid;
    bool is_relayed = is_root && !watch->is_attached && wrapper_note_signal(&watch->wrapper, stop->signal);
    if (!kills_by_default(stop->signal) || ((is_relayed || !is_root) && !dumps_core(stop->signal)))
        return;
    bool is_fatal = !target_survives_signal(stop->pid, stop->signal);
    if (!is_fatal && !stop->is_fault)
        return;
    struct crash_cause cause = {stop->tid, stop->signal, stop->is_fault, stop->address, .exception = stop->exception};
    locate(&thread->process->program, &cause);
    struct troubled *troubled = troubled_of(watch, stop->pid);
    if (!is_fatal)
        remember_fault(troubled, &cause);
    /* A handler cannot run on a stack that has overflowed, and XNU then kills the process without telling us. */
    bool may_be_overflow =
        target_host()->os == OS_DARWIN && cause.address - cause.sp + CRASH_OVERFLOW_REACH < 2 * CRASH_OVERFLOW_REACH;
    if (troubled->is_doomed &&
        (!is_fatal || troubled->stage != STAGE_RUNNING || troubled->cause.signal == stop->signal))
        return;
    drop_capture(troubled);
    if (!is_fatal && !may_be_overflow)
        return;
    troubled->cause = cause;
    troubled->is_doomed = is_fatal;
    troubled->stage = STAGE_HALTING;
    troubled->due = now_ms() + HALTING_MS;
    halt_process(thread->process);
    uv_timer_start(&watch->timer, on_tick, 0, TICK_MS);
}

/* The first takes the name that was asked for. */
static void publish_core(struct watch *watch, struct troubled *troubled)
{
    struct buf path = {0};
    struct error err;
    buf_printf(&path, watch->core_count++ ? "%s.%d" : "%s", watch->core, troubled->pid);
    if (core_publish(troubled->draft, buf_text(&path), &err))
        troubled->report->core = xstrdup(buf_text(&path));
    else
        log_notice("%s", err.text);
    troubled->draft = NULL;
    buf_free(&path);
}

static void forget(struct troubled *troubled)
{
    if (!troubled)
        return;
    drop_capture(troubled);
    VEC_FREE(&troubled->handled);
    free(troubled);
}

static void on_end(struct watch *watch, const struct stop *stop)
{
    struct troubled *troubled = map_remove(&watch->troubled, (uint64_t)stop->pid);
    const char *name = signal_name(target_host()->os, stop->signal);
    /* Which signal a Mach exception becomes is only known afterwards. */
    if (troubled && troubled->report && stop->signal &&
        (stop->signal == troubled->cause.signal || (troubled->cause.is_fault && !is_one_of(stop->signal, "KILL")))) {
        struct report_crash *crash = &troubled->report->crash;
        crash->signal = (uint64_t)stop->signal;
        free(crash->signal_name);
        crash->signal_name = xstrdup(name);
        if (troubled->draft)
            publish_core(watch, troubled);
        watch->on_crash(watch->context, troubled->report);
        troubled->report = NULL;
    } else if (stop->signal && !watch->loop.quit_signal &&
               (dumps_core(stop->signal) || (stop->pid == watch->pid && is_one_of(stop->signal, "KILL")))) {
        log_notice("process %d was killed by %s, which left no chance to make a report%s%s", stop->pid, name,
                   stop->note[0] ? ": " : "", stop->note);
    }
    forget(troubled);
    if (stop->pid != watch->pid || watch->leaving_due)
        return;
    watch->end = *stop;
    watch->leaving_due = now_ms() + LEAVING_MS;
    wrapper_end(&watch->wrapper);
    uv_timer_start(&watch->timer, on_tick, 0, TICK_MS);
}

static void on_descendant_crash(void *context, const struct target_event *crash, const uint64_t *tids, size_t count)
{
    struct watch *watch = context;
    struct descendant descendant;
    if (descendant_open(&descendant, crash->pid, tids, count, NULL)) {
        struct troubled *troubled = troubled_of(watch, crash->pid);
        troubled->cause = (struct crash_cause){crash->tid, crash->signal, crash->is_fault, crash->address,
                                               .exception = crash->exception};
        locate(&descendant.program, &troubled->cause);
        capture(watch, troubled, &descendant.program);
        descendant_close(&descendant);
    }
    on_end(watch, &(struct stop){.kind = STOP_EXITED, .pid = crash->pid, .signal = crash->signal});
}

static void on_start(struct watch *watch, const struct process *process)
{
    struct error err;
    if (watch->has_children && !target_host()->has_fork_events &&
        !target_watch_descendants(watch->pid, on_descendant_crash, watch, &err))
        log_notice("children are not watched: %s", err.text);
    if (watch->is_attached)
        log_notice("watching process %d", watch->pid);
    else
        wrapper_check_program(&process->program);
}

static void on_report(void *context, const struct stop *stop)
{
    struct watch *watch = context;
    if (stop->kind == STOP_EXITED || stop->kind == STOP_DETACHED) {
        on_end(watch, stop);
        return;
    }
    struct process *process = control_find_process(&watch->loop.control, stop->pid);
    struct thread *thread = process ? process_find_thread(process, stop->tid) : NULL;
    if (!thread || watch->loop.quit_signal)
        return;
    if (stop->kind == STOP_STARTED && stop->pid == watch->pid)
        on_start(watch, process);
    if (stop->kind == STOP_EXEC) {
        wrapper_check_program(&process->program);
        forget(map_remove(&watch->troubled, (uint64_t)stop->pid));
    }
    if (stop->kind == STOP_FORK || stop->kind == STOP_VFORK)
        resume_process(control_find_process(&watch->loop.control, stop->child));
    if (stop->kind == STOP_SIGNAL)
        on_signal(watch, thread, stop);
    const struct troubled *troubled = map_get(&watch->troubled, (uint64_t)stop->pid);
    if (stop->kind == STOP_STARTED)
        resume_process(process);
    else if (!troubled || troubled->stage == STAGE_RUNNING ||
             (troubled->stage == STAGE_DYING && stop->tid == troubled->cause.tid))
        resume_thread(thread);
}

static void on_advance(void *context)
{
    struct watch *watch = context;
    if (watch->loop.state == LOOP_STOPPED)
        stop_watching(watch);
}

static bool open_watch(struct watch *watch, struct error *err)
{
    struct loop *loop = &watch->loop;
    loop->listener = (struct control_listener){.report = on_report, .context = watch};
    loop->on_advance = on_advance;
    loop->owner = watch;
    if (!loop_open(loop, err))
        return false;
    struct control_policy *policy = &loop->control.policy;
    policy->non_stop = policy->hears_execs = policy->keeps_job_control = true;
    policy->hears_forks = policy->hears_vforks = watch->has_children;
    for (int signal = 1; signal <= SIGNAL_MAX; signal++)
        policy->passed[signal] = !kills_by_default(signal) && !is_one_of(signal, "STOP");
    uv_timer_init(&loop->uv, &watch->timer);
    watch->timer.data = watch;
    return true;
}

static bool run_watch(struct watch *watch, bool is_started)
{
    if (!is_started)
        loop_stop(&watch->loop);
    loop_run(&watch->loop);
    size_t position = 0;
    for (struct troubled *troubled; (troubled = map_next(&watch->troubled, &position));)
        forget(troubled);
    map_free(&watch->troubled);
    return is_started;
}

bool watch_launch(struct watch *watch, char *const *argv, struct error *err)
{
    wrapper_begin(&watch->wrapper);
    if (!open_watch(watch, err))
        return false;
    struct launch launch = {.argv = argv,
                            .envp = environ,
                            .stdio = {0, 1, 2},
                            .keep_aslr = true,
                            .inheritance = &watch->wrapper.inheritance};
    bool ok = control_launch(&watch->loop.control, &launch, &watch->pid, err);
    if (ok)
        wrapper_start(&watch->wrapper, &watch->loop, watch->pid, watch->output);
    return run_watch(watch, ok);
}

struct family {
    int parent;
    struct pid_list *found;
};

static bool note_child(const struct process_entry *entry, void *context)
{
    const struct family *family = context;
    if (entry->parent == family->parent && !entry->is_zombie && entry->pid != getpid())
        VEC_PUSH(&family->found->pids, entry->pid);
    return true;
}

/* Each is listed once its parent is held, so that none is born unseen in between. */
static void attach_descendants(struct watch *watch)
{
    struct pid_list found = {0};
    struct error err;
    target_list_processes(0, note_child, &(struct family){watch->pid, &found});
    for (size_t i = 0; i < found.pids.count; i++) {
        int pid = found.pids.items[i];
        if (!control_attach(&watch->loop.control, pid, &err) && err.kind != ERROR_NOT_FOUND)
            log_notice("process %d is not watched: %s", pid, err.text);
        target_list_processes(0, note_child, &(struct family){pid, &found});
    }
    VEC_FREE(&found.pids);
}

bool watch_attach(struct watch *watch, const char *pid_or_name, struct error *err)
{
    watch->is_attached = true;
    if (!open_watch(watch, err))
        return false;
    bool ok =
        search_pid_or_name(pid_or_name, &watch->pid, err) && control_attach(&watch->loop.control, watch->pid, err);
    /* On Darwin an attach takes a child from its parent, which could then not wait for it. */
    if (ok && watch->has_children && target_host()->has_fork_events)
        attach_descendants(watch);
    return run_watch(watch, ok);
}
