/* The backend's state, and the one kqueue through which exceptions, forks, execs and exits arrive. */
#include "target/mach/backend.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/event.h>
#include <unistd.h>

#include "base/log.h"

enum {
    RETRY_MILLISECONDS = 1,
    CHILDREN_TIMER = 0,      /* the others are named by a pid */
    REAPING_TIMER = 1 << 30, /* beside the pid, in a timer's name */
    /* Some exceptions are answered at once and may come straight back, so a drain needs a bound. */
    DRAIN_MAX = 16384,
};

static struct {
    int queue;
    mach_port_t port, port_set;
    VEC(struct mach_process *) processes;
    struct event_queue events;
} backend = {.queue = -1};

static bool change_watch(uintptr_t ident, int16_t filter, uint16_t flags, uint32_t notes, intptr_t data)
{
    struct kevent change;
    EV_SET(&change, ident, filter, flags, notes, data, NULL);
    return kevent(backend.queue, &change, 1, NULL, 0, NULL) == 0;
}

static kern_return_t create_port(void)
{
    task_t self = mach_task_self();
    kern_return_t result = mach_port_allocate(self, MACH_PORT_RIGHT_RECEIVE, &backend.port);
    if (result == KERN_SUCCESS)
        result = mach_port_insert_right(self, backend.port, backend.port, MACH_MSG_TYPE_MAKE_SEND);
    return result;
}

/* Before iOS 10 a kqueue can watch only a port set. But before macOS 12, one that does always seems readable. */
static bool watch_port(void)
{
    task_t self = mach_task_self();
    return change_watch(backend.port, EVFILT_MACHPORT, EV_ADD, 0, 0) ||
           (mach_port_allocate(self, MACH_PORT_RIGHT_PORT_SET, &backend.port_set) == KERN_SUCCESS &&
            mach_port_move_member(self, backend.port, backend.port_set) == KERN_SUCCESS &&
            change_watch(backend.port_set, EVFILT_MACHPORT, EV_ADD, 0, 0));
}

bool target_open(struct error *err)
{
    kern_return_t result = create_port();
    if (result != KERN_SUCCESS)
        return fail(err, ERROR_SYSTEM, "cannot make an exception port: %s", mach_error_string(result));
    backend.queue = kqueue();
    if (backend.queue < 0 || !watch_port())
        return fail_errno(err, "cannot watch the exception port");
    fcntl(backend.queue, F_SETFD, FD_CLOEXEC);
    return true;
}

void target_close(void)
{
    if (backend.queue < 0)
        return;
    target_abandon_all();
    exceptions_drain();
    while (backend.processes.count > 0)
        process_forget(backend.processes.items[0]);
    children_close();
    processes_close();
    close(backend.queue);
    backend.queue = -1;
    if (backend.port_set)
        mach_port_mod_refs(mach_task_self(), backend.port_set, MACH_PORT_RIGHT_PORT_SET, -1);
    mach_port_deallocate(mach_task_self(), backend.port);
    mach_port_mod_refs(mach_task_self(), backend.port, MACH_PORT_RIGHT_RECEIVE, -1);
    VEC_FREE(&backend.processes);
    event_queue_free(&backend.events);
}

int target_fd(void)
{
    return backend.queue;
}

struct mach_process *process_at(size_t index)
{
    return index < backend.processes.count ? backend.processes.items[index] : NULL;
}

struct mach_process *process_named(int pid)
{
    VEC_EACH (process, &backend.processes) {
        if ((*process)->pid == pid)
            return *process;
    }
    return NULL;
}

void process_register(struct mach_process *process)
{
    VEC_PUSH(&backend.processes, process);
}

void process_forget(struct mach_process *process)
{
    for (size_t i = 0; i < backend.processes.count; i++) {
        if (backend.processes.items[i] == process)
            VEC_REMOVE(&backend.processes, i);
    }
    watchdog_release(process);
    threads_forget(process);
    journal_release(process->journal);
    handlers_release(process);
    exec_stop_awaiting(process);
    right_release(&process->task);
    map_free(&process->fetched_pages);
    VEC_FREE(&process->resumed);
    VEC_FREE(&process->parting);
    free(process);
}

mach_port_t exception_port(void)
{
    return backend.port;
}

void exception_answer(struct exception_reply to, kern_return_t result)
{
    union {
        mach_msg_header_t header;
        uint8_t bytes[EXCEPTION_REPLY_SIZE];
    } reply;
    if (!MACH_PORT_VALID(to.port))
        return;
    message_encode_reply(to, result, reply.bytes);
    /* A send that fails this way leaves the right with us, as a dead name. */
    if (mach_msg(&reply.header, MACH_SEND_MSG, sizeof reply.bytes, 0, MACH_PORT_NULL, MACH_MSG_TIMEOUT_NONE,
                 MACH_PORT_NULL) == MACH_SEND_INVALID_DEST)
        port_release(to.port);
}

static mach_msg_return_t receive(mach_msg_header_t *message, mach_msg_size_t size, mach_msg_option_t options)
{
    return mach_msg(message, MACH_RCV_MSG | MACH_RCV_TIMEOUT | options, 0, size,
                    backend.port_set ? backend.port_set : backend.port, 0, MACH_PORT_NULL);
}

/* A message that is too large for the buffer can be left in the queue. */
bool exceptions_are_waiting(void)
{
    mach_msg_header_t header;
    return receive(&header, sizeof header, MACH_RCV_LARGE) == MACH_RCV_TOO_LARGE;
}

static bool take_exception(void)
{
    union {
        mach_msg_header_t header;
        uint8_t bytes[256];
    } message;
    mach_msg_return_t result = receive(&message.header, sizeof message, 0);
    if (result != MACH_MSG_SUCCESS)
        return result == MACH_RCV_TOO_LARGE; /* no exception of ours, and the kernel has destroyed it */

    struct exception_request request;
    if (!message_decode_request(message.bytes, sizeof message, &request)) {
        log_debug("dropped Mach message %d, which is no exception", message.header.msgh_id);
        mach_msg_destroy(&message.header);
    } else if (!request.is_identity_protected || identity_resolve(&request)) {
        exception_dispatch(&request);
    } else {
        exception_answer(request.reply, KERN_FAILURE);
    }
    return true;
}

void exceptions_drain(void)
{
    for (int i = 0; i < DRAIN_MAX && take_exception(); i++)
        continue;
    VEC_EACH (process, &backend.processes) {
        signals_advance(*process);
    }
}

bool watch_process(int pid, struct error *err)
{
    if (change_watch((uintptr_t)pid, EVFILT_PROC, EV_ADD, NOTE_EXIT | NOTE_EXIT_DETAIL | NOTE_FORK | NOTE_EXEC, 0))
        return true;
    if (errno == ESRCH)
        return fail(err, ERROR_NOT_FOUND, "process %d has exited", pid);
    return fail_errno(err, "cannot watch process %d", pid);
}

void unwatch_process(int pid)
{
    change_watch((uintptr_t)pid, EVFILT_PROC, EV_DELETE, 0, 0);
}

void watch_timer(struct mach_process *process)
{
    if (!process->has_timer)
        process->has_timer =
            change_watch((uintptr_t)process->pid, EVFILT_TIMER, EV_ADD | EV_ONESHOT, 0, RETRY_MILLISECONDS);
}

void watch_children(void)
{
    change_watch(CHILDREN_TIMER, EVFILT_TIMER, EV_ADD | EV_ONESHOT, 0, RETRY_MILLISECONDS);
}

/* What has arrived meanwhile may settle the wait. */
static void on_timer(int pid)
{
    struct mach_process *process = process_named(pid);
    if (process)
        process->has_timer = false;
    exceptions_drain();
    if (process && process->exec.is_awaited)
        exec_advance(process);
    process = process_named(pid);
    if (process && process->phase == PHASE_STARTING) {
        start_advance(process);
    } else if (process && process->phase == PHASE_DETACHING) {
        detach_advance(process);
    } else if (process && process->phase == PHASE_DYING) {
        dying_advance(process);
    } else if (process) {
        run_advance(process);
        steps_advance(process);
    }
}

static void handle_notice(const struct kevent *notice)
{
    if (notice->filter == EVFILT_MACHPORT) {
        exceptions_drain();
        return;
    }
    int pid = (int)notice->ident & ~REAPING_TIMER;
    if (notice->filter == EVFILT_TIMER && !(notice->ident & REAPING_TIMER)) {
        if (pid == CHILDREN_TIMER)
            children_advance();
        else
            on_timer(pid);
        return;
    }
    struct mach_process *process = notice->filter == EVFILT_PROC ? process_named(pid) : NULL;
    if (process && (notice->fflags & NOTE_FORK))
        children_on_fork(process);
    if (process && (notice->fflags & NOTE_EXIT))
        process->exit_details = (uint32_t)notice->data;
    if (process && (notice->fflags & NOTE_EXEC))
        exec_on_notice(process);
    if ((notice->filter == EVFILT_TIMER || (notice->fflags & NOTE_EXIT)) && !process_on_exit(pid))
        change_watch((uintptr_t)pid | REAPING_TIMER, EVFILT_TIMER, EV_ADD | EV_ONESHOT, 0, RETRY_MILLISECONDS);
}

void backend_poll(int milliseconds)
{
    struct kevent notices[16];
    struct timespec timeout = {.tv_nsec = milliseconds * 1000000L};
    int count = kevent(backend.queue, NULL, 0, notices, COUNT(notices), &timeout);
    for (int i = 0; i < count; i++)
        handle_notice(&notices[i]);
}

struct event_queue *backend_events(void)
{
    return &backend.events;
}

void emit_process_event(const struct mach_process *process, struct target_event event)
{
    event.pid = process->pid;
    event_queue_push(&backend.events, event);
}

void emit_stop(struct mach_process *process, struct mach_thread *thread, struct target_event event)
{
    thread->running = thread->is_entering_handler = thread->waits_to_start = thread->waits_to_halt = false;
    thread->queued_stops++;
    event.tid = thread->id;
    emit_process_event(process, event);
}

bool target_next_event(struct target_event *event)
{
    if (event_queue_is_empty(&backend.events))
        backend_poll(0);
    if (!event_queue_pop(&backend.events, event))
        return false;
    struct mach_process *process = process_named(event->pid);
    struct mach_thread *thread = process ? thread_named(process, event->tid) : NULL;
    if (thread && thread->queued_stops > 0)
        thread->queued_stops--;
    return true;
}
