#include "rsp/run/stops.h"

#include "arch/step.h"
#include "base/log.h"
#include "base/text.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/elf_views.h"
#include "rsp/run/stop_reply.h"

struct deliveries {
    VEC(struct stop) queue; /* non-stop: the first has been sent, and waits for vStopped */
    bool ends_early;        /* the next vStopped is answered OK, and the rest of the queue is announced anew */
    struct stop held;       /* all-stop: waits behind a report of new libraries */
    struct stop last_exit;
};

static void release_deliveries(void *state)
{
    VEC_FREE(&((struct deliveries *)state)->queue);
}

static struct deliveries *deliveries_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct deliveries), release_deliveries};
    return attachments_get(&client->attachments, &kind);
}

bool client_has_unread_stops(struct client *client)
{
    return deliveries_of(client)->queue.count || control_has_unreported_end(client->control);
}

bool stops_is_queued(struct client *client, const struct thread *thread)
{
    VEC_EACH (stop, &deliveries_of(client)->queue) {
        if ((stop->pid == thread->process->pid && stop->tid == thread->tid) || stop->child == thread->process->pid)
            return true;
    }
    return false;
}

static void announce_first(struct client *client)
{
    struct buf payload = {0};
    buf_put_text(&payload, "Stop:");
    stop_reply_put(client, &deliveries_of(client)->queue.items[0], &payload);
    client_notify(client, payload.data, payload.len);
    buf_free(&payload);
}

static void notify(struct client *client, const struct stop *stop)
{
    struct deliveries *deliveries = deliveries_of(client);
    VEC_PUSH(&deliveries->queue, *stop);
    if (deliveries->queue.count == 1)
        announce_first(client);
}

static void send_stop(struct client *client, const struct stop *stop)
{
    struct buf payload = {0};
    if (stop->tid && stop->kind != STOP_THREAD_GONE)
        client->selected = (struct thread_id){stop->pid, (int64_t)stop->tid};
    stop_reply_put(client, stop, &payload);
    client->owed = OWED_NOTHING;
    if (client->before_stop)
        client->before_stop(client);
    client_send(client, payload.data, payload.len);
    buf_free(&payload);
}

static void send_ok(struct client *client)
{
    client->owed = OWED_NOTHING;
    client_send(client, "OK", 2);
}

static void show_note(struct client *client, const struct stop *stop)
{
    struct buf line = {0};
    if (!stop->note[0])
        return;
    buf_put_text(&line, "rspd: ");
    text_put_terminal(&line, stop->note);
    buf_put_byte(&line, '\n');
    if (!client_print(client, line.data, line.len))
        log_notice("%s", stop->note);
    buf_free(&line);
}

static void complete_start(struct client *client, const struct stop *stop)
{
    const struct process *process = control_find_process(client->control, stop->pid);
    if (!process) {
        client_fail_request(client, &(struct error){ERROR_NOT_FOUND, "the process ended before it could be debugged"});
        return;
    }
    client->selected = (struct thread_id){stop->pid, (int64_t)stop->tid};
    if (client->owed == OWED_START) {
        send_stop(client, stop);
        return;
    }
    send_ok(client);
    VEC_EACH (thread, &process->threads) {
        if (client->control->policy.non_stop)
            notify(client, &(struct stop){
                               .kind = STOP_HALTED, .pid = stop->pid, .tid = (*thread)->tid, .answers_request = true});
    }
}

/* The client has let the process go, and must not hear of it again. A child that it has not heard of goes too. */
static void forget_process(struct client *client, const struct stop *end)
{
    struct deliveries *deliveries = deliveries_of(client);
    deliveries->held.kind = STOP_NONE;
    for (size_t i = deliveries->queue.count; i-- > 1;) {
        const struct stop *stop = &deliveries->queue.items[i];
        if (stop->pid != end->pid)
            continue;
        struct process *child = stop->child ? control_find_process(client->control, stop->child) : NULL;
        if (child)
            (end->kind == STOP_DETACHED ? control_detach : control_kill)(child);
        VEC_REMOVE(&deliveries->queue, i);
    }
}

static void complete_request(struct client *client, const struct stop *stop)
{
    if (client->owed == OWED_NOTHING || client->owed == OWED_STOP || client->owed == OWED_POLL ||
        (client->owed_pid && client->owed_pid != stop->pid))
        return;
    if (client->owed == OWED_START || client->owed == OWED_START_OK) {
        if (client->owed_pid || stop->kind == STOP_STARTED)
            complete_start(client, stop);
        return;
    }
    forget_process(client, stop);
    if (client->owed == OWED_END_OK)
        send_ok(client);
    else if (client->owed == OWED_END_STATUS)
        send_stop(client, stop);
    client->owed = OWED_NOTHING;
}

/* `swbreak` is for a trap that is compiled in as well, and puts pc back on it for the client to move on again. That is
 * left out where the client may not hear at once, and on Darwin and armv7, whose traps gdb may not know. */
static bool rewinds_programs_trap(const struct client *client, struct process *process, const struct stop *stop)
{
    struct thread *thread = process && stop->kind == STOP_SIGNAL && stop->signal == SIGNAL_TRAP
                                ? process_find_thread(process, stop->tid)
                                : NULL;
    if (!thread || !client->dialect.takes_swbreak || process->program.os != OS_LINUX || process->arch->cpu == CPU_ARMV7)
        return false;
    struct buf siginfo = {0};
    bool is_from_kernel =
        program_siginfo(&process->program, stop->tid, &siginfo, NULL) && (int32_t)load_u32(siginfo.data + 8) > 0;
    buf_free(&siginfo);
    const union general_regs *now = is_from_kernel ? thread_general(thread, NULL) : NULL;
    if (!now)
        return false;
    union general_regs regs = *now;
    uint64_t address = arch_pc(process->arch, now) - process->arch->trap_pc_advance, code;
    struct trap trap;
    arch_trap(process->arch, OS_LINUX, 0, &trap);
    arch_set_pc(process->arch, &regs, address);
    return memory_read_le(&process->program.memory, address, trap.size, &code) &&
           code == load_le(trap.bytes, trap.size) && thread_write_general(thread, &regs, NULL);
}

void client_report(struct client *client, const struct stop *stop)
{
    if (stop->kind == STOP_EXITED)
        deliveries_of(client)->last_exit = *stop;
    if (stop->answers_request) {
        complete_request(client, stop);
        return;
    }
    client->host.drain_terminal(client->host.context);
    show_note(client, stop);
    struct process *process = control_find_process(client->control, stop->pid);
    if (process && stop->kind == STOP_EXEC)
        elf_views_note_exec(&process->program);
    bool needs_libraries = elf_libraries_precede(client, stop);
    if (client->control->policy.non_stop) {
        notify(client, stop);
    } else if (client->owed == OWED_STOP && needs_libraries) {
        deliveries_of(client)->held = *stop;
        send_stop(client, &(struct stop){.kind = STOP_LIBRARIES, .pid = stop->pid, .tid = stop->tid});
    } else if (client->owed == OWED_STOP && rewinds_programs_trap(client, process, stop)) {
        send_stop(client, &(struct stop){.kind = STOP_BREAKPOINT, .pid = stop->pid, .tid = stop->tid});
    } else if (client->owed == OWED_STOP) {
        send_stop(client, stop);
    }
}

bool stops_reply_held(struct client *client)
{
    struct deliveries *deliveries = deliveries_of(client);
    if (deliveries->held.kind == STOP_NONE)
        return false;
    stop_reply_put(client, &deliveries->held, &client->reply);
    deliveries->held.kind = STOP_NONE;
    return true;
}

static bool reply_first_queued(struct client *client)
{
    const struct deliveries *deliveries = deliveries_of(client);
    if (!deliveries->queue.count)
        return reply_ok(client);
    stop_reply_put(client, &deliveries->queue.items[0], &client->reply);
    return true;
}

static bool fetch_next(struct client *client, struct cursor *args, struct error *err)
{
    struct deliveries *deliveries = deliveries_of(client);
    if (!cursor_finish(args, err))
        return false;
    if (deliveries->queue.count)
        VEC_REMOVE(&deliveries->queue, 0);
    bool ends_early = deliveries->ends_early && deliveries->queue.count;
    deliveries->ends_early = false;
    if (!ends_early)
        return reply_first_queued(client);
    announce_first(client);
    return reply_ok(client);
}

/* For a client that can be told of only one stopped thread as it connects. It believes the others to be running, so
 * those that were merely halted do run, as under gdbserver. */
static void list_one_thread(struct client *client)
{
    struct deliveries *deliveries = deliveries_of(client);
    size_t kept = 0;
    VEC_EACH (stop, &deliveries->queue) {
        if (kept > 0 && stop->kind == STOP_HALTED)
            control_run(process_find_thread(control_find_process(client->control, stop->pid), stop->tid),
                        (struct run_request){.want = WANT_CONTINUE});
        else
            deliveries->queue.items[kept++] = *stop;
    }
    deliveries->queue.count = kept;
    deliveries->ends_early = kept > 1;
}

/* Starts the sequence again, with a stop for each stopped thread. Only an exit is kept from the old one. */
static bool list_stopped_threads(struct client *client)
{
    struct deliveries *deliveries = deliveries_of(client);
    for (size_t i = deliveries->queue.count; i-- > 0;) {
        if (deliveries->queue.items[i].kind != STOP_EXITED)
            VEC_REMOVE(&deliveries->queue, i);
    }
    VEC_EACH (process, &client->control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            struct stop stop = stop_of_thread(*thread);
            if (stop.kind == STOP_STARTED)
                stop.kind = STOP_HALTED;
            if (process_is_visible(*process) && (*thread)->want == WANT_STOP)
                VEC_PUSH(&deliveries->queue, stop);
        }
    }
    if (client->dialect.hears_one_first_stop)
        list_one_thread(client);
    return reply_first_queued(client);
}

/* The thread that the last report named, wherever the client's selection has gone since. */
static const struct thread *last_reported(const struct process *process)
{
    const struct thread *last = process->threads.items[0];
    VEC_EACH (thread, &process->threads) {
        const struct stop *stop = &(*thread)->last_stop;
        if (stop->kind != STOP_NONE && (last->last_stop.kind == STOP_NONE || stop->time > last->last_stop.time))
            last = *thread;
    }
    return last;
}

static bool say_why_stopped(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    if (client->control->policy.non_stop)
        return list_stopped_threads(client);
    const struct process *process = client_find_process(client, 0, NULL);
    struct stop *exit = &deliveries_of(client)->last_exit;
    if (process && process->threads.count) {
        const struct thread *thread = last_reported(process);
        struct stop stop = stop_of_thread(thread);
        if (stop.kind == STOP_HALTED)
            stop.kind = STOP_STARTED;
        client->selected = (struct thread_id){process->pid, (int64_t)thread->tid};
        stop_reply_put(client, &stop, &client->reply);
    } else if (control_take_exit(client->control, 0, exit) || exit->kind == STOP_EXITED) {
        stop_reply_put(client, exit, &client->reply);
    } else {
        buf_put_text(&client->reply, "W00");
    }
    return true;
}

const struct packet stop_packets[] = {
    {"?", NEEDS_NOTHING, say_why_stopped},
    {"vStopped", NEEDS_NOTHING, fetch_next},
    {0},
};
