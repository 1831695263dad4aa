#include "rsp/run/stop_reply.h"

#include "base/json.h"
#include "base/text.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/darwin.h"

/* Mach's exception types, and the protocol's signal for type n is MACH_SIGNAL_BASE + n. */
enum {
    MACH_SOFTWARE = 5,
    MACH_SOFT_SIGNAL = 0x10003,
    MACH_SIGNAL_BASE = 0x90
};

struct stop stop_of_thread(const struct thread *thread)
{
    if (thread->last_stop.kind != STOP_NONE)
        return thread->last_stop;
    return (struct stop){.kind = STOP_HALTED, .pid = thread->process->pid, .tid = thread->tid};
}

struct thread_info thread_put_name(const struct thread *thread, struct buf *out)
{
    struct thread_info info;
    if (!program_describe_thread(&thread->process->program, thread->tid, &info))
        info = (struct thread_info){.core = -1};
    text_put_terminal(out, info.name);
    if (info.kernel_state[0] && !thread_is_running(thread))
        buf_printf(out, " [cannot be stopped: %s]", info.kernel_state);
    return info;
}

/* A signal also travels as an exception, but is shown as the signal that it is. */
static bool shows_exception(const struct client *client, const struct stop *stop)
{
    const struct mach_exception *exception = &stop->exception;
    return client->dialect.takes_reasons && stop->kind == STOP_SIGNAL && exception->type &&
           !(exception->type == MACH_SOFTWARE && exception->codes[0] == MACH_SOFT_SIGNAL);
}

static int signal_of(const struct client *client, const struct stop *stop)
{
    const struct dialect *dialect = &client->dialect;
    switch (stop->kind) {
    case STOP_HALTED:
        return 0;
    case STOP_INTERRUPTED:
        return dialect_common_signal(dialect, dialect->interrupt_signal);
    case STOP_SIGNAL:
        if (shows_exception(client, stop) && stop->exception.type < MACH_SOFTWARE)
            return MACH_SIGNAL_BASE + (int)stop->exception.type;
        return dialect_signal_out(dialect, stop->signal);
    case STOP_STARTED:
        return dialect_common_signal(dialect, dialect->start_signal);
    case STOP_HOOK:
        return dialect_common_signal(dialect, dialect->hook_signal);
    default:
        return SIGNAL_TRAP;
    }
}

static const char *reason_of(const struct client *client, const struct stop *stop)
{
    static const char *const reasons[STOP_DETACHED + 1] = {
        [STOP_INTERRUPTED] = "signal",
        [STOP_BREAKPOINT] = "breakpoint",
        [STOP_HW_BREAKPOINT] = "breakpoint",
        [STOP_STEPPED] = "trace",
        [STOP_WATCHPOINT] = "watchpoint",
        [STOP_SIGNAL] = "signal",
        [STOP_HOOK] = "signal",
        [STOP_FORK] = "fork",
        [STOP_VFORK] = "vfork",
        [STOP_VFORK_DONE] = "vforkdone",
        [STOP_EXEC] = "exec",
        [STOP_STARTED] = "signal",
    };
    /* `lldb -b` takes a SIGTRAP for a crash, and drops the commands that follow. */
    if (stop->kind == STOP_STARTED && client->dialect.start_signal == SIGNAL_TRAP)
        return "trace";
    return shows_exception(client, stop) ? "exception" : reasons[stop->kind];
}

static const char *cause_of_fault(const struct stop *stop)
{
    static const struct {
        int signal, code;
        const char *cause;
    } causes[] = {
        {SIGNAL_SEGV, 1, "address not mapped to object"},
        {SIGNAL_SEGV, 2, "invalid permissions for mapped object"},
        {SIGNAL_BUS, 1, "illegal alignment"},
        {SIGNAL_BUS, 2, "illegal address"},
        {SIGNAL_FPE, 1, "integer divide by zero"},
        {SIGNAL_ILL, 1, "illegal opcode"},
        {SIGNAL_ILL, 2, "illegal operand"},
    };
    for (size_t i = 0; i < COUNT(causes); i++) {
        if (causes[i].signal == signal_to_gdb(OS_LINUX, stop->signal) && causes[i].code == stop->fault_code)
            return causes[i].cause;
    }
    return NULL;
}

/* For some reasons lldb parses this text, and for the rest it shows it. */
static void put_description(const struct stop *stop, struct buf *out)
{
    const char *cause = stop->kind == STOP_SIGNAL && !stop->exception.type ? cause_of_fault(stop) : NULL;
    if (stop->kind == STOP_WATCHPOINT)
        buf_printf(out, "%llu", (unsigned long long)stop->watch.address);
    else if (stop->child)
        buf_printf(out, "%d %d", stop->child, stop->child);
    else if (cause && stop->is_fault)
        buf_printf(out, "signal %s: %s (fault address: 0x%llx)", signal_name(OS_LINUX, stop->signal), cause,
                   (unsigned long long)stop->address);
    else
        text_put_terminal(out, stop->note);
}

void stop_put_json(const struct client *client, const struct thread *thread, struct buf *json)
{
    const struct stop *stop = &thread->last_stop;
    const char *reason = reason_of(client, stop);
    json_put_number(json, "tid", thread->tid);
    if (!reason)
        return;
    json_put_string(json, "reason", reason);
    json_put_number(json, "signal", (uint64_t)signal_of(client, stop));
    struct buf description = {0};
    put_description(stop, &description);
    if (description.len)
        json_put_string(json, "description", buf_text(&description));
    buf_free(&description);
    if (!shows_exception(client, stop))
        return;
    json_put_number(json, "metype", stop->exception.type);
    json_open_array(json, "medata");
    for (size_t i = 0; i < min_u64(stop->exception.count, COUNT(stop->exception.codes)); i++)
        json_put_number(json, NULL, stop->exception.codes[i]);
    json_close_array(json);
}

static void put_reason(const struct client *client, const struct stop *stop, struct buf *out)
{
    struct buf description = {0};
    const char *reason = reason_of(client, stop);
    if (!reason)
        return;
    buf_printf(out, "reason:%s;", reason);
    put_description(stop, &description);
    put_hex_field(out, "description", buf_text(&description));
    buf_free(&description);
    if (!shows_exception(client, stop))
        return;
    size_t count = min_u64(stop->exception.count, COUNT(stop->exception.codes));
    buf_printf(out, "metype:%x;mecount:%zx;", stop->exception.type, count);
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "medata:%llx;", (unsigned long long)stop->exception.codes[i]);
}

static void put_event(const struct client *client, const struct stop *stop, const struct process *process,
                      struct buf *out)
{
    static const char *const watches[] = {[WATCH_WRITE] = "watch", [WATCH_READ] = "rwatch", [WATCH_ACCESS] = "awatch"};
    switch (stop->kind) {
    case STOP_BREAKPOINT:
        buf_put_text(out, client->dialect.takes_swbreak ? "swbreak:;" : "");
        break;
    case STOP_HW_BREAKPOINT:
        buf_put_text(out, client->dialect.takes_hwbreak ? "hwbreak:;" : "");
        break;
    case STOP_WATCHPOINT:
        buf_printf(out, "%s:%llx;", watches[stop->watch.kind], (unsigned long long)stop->address);
        break;
    case STOP_FORK:
    case STOP_VFORK:
        buf_put_text(out, stop->kind == STOP_FORK ? "fork:" : "vfork:");
        put_thread_id(client, stop->child, (uint64_t)stop->child, out);
        buf_put_byte(out, ';');
        break;
    case STOP_VFORK_DONE:
        buf_put_text(out, "vforkdone:;");
        break;
    case STOP_EXEC:
        buf_put_text(out, "exec:");
        buf_put_hex_text(out, process ? process->info.path : "");
        buf_put_byte(out, ';');
        break;
    case STOP_SYSCALL_ENTRY:
    case STOP_SYSCALL_RETURN:
        buf_printf(out, "syscall_%s:%x;", stop->kind == STOP_SYSCALL_ENTRY ? "entry" : "return",
                   (unsigned)stop->syscall);
        break;
    case STOP_THREAD_BORN:
        buf_put_text(out, "create:;");
        break;
    case STOP_LIBRARIES:
        buf_put_text(out, "library:;");
        break;
    default:
        break;
    }
}

static void put_registers(struct thread *thread, struct buf *out)
{
    const struct register_table *table = thread->process->program.registers;
    for (size_t i = 0; i < table->count && table->registers[i].set == SET_GENERAL; i++) {
        const uint8_t *bytes = program_register(&thread->process->program, thread->tid, &table->registers[i], NULL);
        if (!bytes)
            return;
        buf_printf(out, "%02zx:", i);
        buf_put_hex(out, bytes, table->registers[i].size);
        buf_put_byte(out, ';');
    }
}

static void put_name(const struct dialect *dialect, struct buf *out, const char *name)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _.";
    put_hex_field(out, "hexname", name);
    if (dialect->wants_plain_names && name[0] && !name[strspn(name, plain)])
        buf_printf(out, "name:%s;", name);
}

/* With these lldb need not ask each thread where it is and why it stopped. */
static void put_thread_list(const struct client *client, const struct process *process, struct buf *out)
{
    struct buf pcs = {0};
    struct buf stops = {0};
    buf_put_text(out, "threads");
    json_open_array(&stops, NULL);
    VEC_EACH (entry, &process->threads) {
        char separator = entry == process->threads.items ? ':' : ',';
        const union general_regs *regs = thread_general(*entry, NULL);
        buf_printf(out, "%c%llx", separator, (unsigned long long)(*entry)->tid);
        buf_printf(&pcs, "%c%llx", separator, regs ? (unsigned long long)arch_pc(process->arch, regs) : 0);
        if (reason_of(client, &(*entry)->last_stop)) {
            json_open_object(&stops, NULL);
            stop_put_json(client, *entry, &stops);
            json_close_object(&stops);
        }
    }
    json_close_array(&stops);
    buf_printf(out, ";thread-pcs%s;", buf_text(&pcs));
    buf_free(&pcs);
    if (process->threads.count > 1)
        put_hex_field(out, "jstopinfo", buf_text(&stops));
    buf_free(&stops);
}

static void put_thread_stop(struct client *client, const struct stop *stop, struct buf *out)
{
    const struct dialect *dialect = &client->dialect;
    struct process *process = control_find_process(client->control, stop->pid);
    struct thread *thread = process ? process_find_thread(process, stop->tid) : NULL;
    buf_printf(out, "T%02x", signal_of(client, stop));
    if (!dialect->takes_reasons)
        put_event(client, stop, process, out);
    buf_put_text(out, "thread:");
    put_thread_id(client, stop->pid, stop->tid, out);
    buf_put_byte(out, ';');
    /* lldb has words of its own for the other events. */
    if (dialect->takes_reasons && stop->child)
        put_event(client, stop, process, out);
    if (dialect->takes_reasons)
        put_reason(client, stop, out);
    /* After an exec, or an attach in non-stop mode, gdb has yet to learn the program's registers. */
    bool is_new = stop->kind == STOP_EXEC || (stop->answers_request && client->control->policy.non_stop);
    if (!thread || (is_new && !dialect->takes_reasons))
        return;
    if (dialect->takes_reasons) {
        struct buf name = {0};
        struct thread_info info = thread_put_name(thread, &name);
        put_name(dialect, out, buf_text(&name));
        buf_free(&name);
        darwin_put_queue_keys(&process->program, &info, out);
    }
    if (dialect->takes_thread_lists)
        put_thread_list(client, process, out);
    put_registers(thread, out);
}

void stop_reply_put(struct client *client, const struct stop *stop, struct buf *out)
{
    switch (stop->kind) {
    case STOP_NO_RESUMED:
        buf_put_byte(out, 'N');
        break;
    case STOP_THREAD_GONE:
        buf_printf(out, "w%02x;", stop->status & 0xff);
        put_thread_id(client, stop->pid, stop->tid, out);
        break;
    case STOP_EXITED:
    case STOP_DETACHED:
        if (stop->signal)
            buf_printf(out, "X%02x", dialect_signal_out(&client->dialect, stop->signal));
        else
            buf_printf(out, "W%02x", stop->status & 0xff);
        if (client->dialect.multiprocess)
            buf_printf(out, ";process:%x", (unsigned)stop->pid);
        break;
    default:
        put_thread_stop(client, stop, out);
    }
}
