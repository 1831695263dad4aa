/* Event queues, after bsd/kern/kern_event.c and filt_machport of osfmk/ipc/ipc_pset.c.
 *
 * A queue's descriptor is an epoll descriptor. It is readable while the queue has an event, and also while a guest
 * can run, which brings the debugger's loop back here to run it. */
#include "proc.h"

#include <sys/epoll.h>
#include <sys/event.h>
#include <sys/eventfd.h>

struct knote {
    struct knote *next;
    struct kevent asked;
    bool disabled, triggered;
    struct port *port;
    uint64_t arrivals_seen, deadline, period;
    uint32_t fired;
    intptr_t data;
};

struct queue {
    struct queue *next;
    int fd, bell;
    bool ringing;
    struct knote *notes;
};

static struct queue *queues;

static void delete_note(struct knote **link)
{
    struct knote *note = *link;
    *link = note->next;
    free(note);
}

static struct queue *queue_for(int fd)
{
    struct queue *queue = queues;
    while (queue && queue->fd != fd)
        queue = queue->next;
    return queue;
}

int kqueue(void)
{
    BSD_CALL();
    int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return -1;
    struct queue *queue = queue_for(fd); /* one that was closed */
    if (!queue) {
        queue = allocate(sizeof *queue);
        *queue = (struct queue){.next = queues, .fd = fd, .bell = host_fd_adopt(eventfd(0, EFD_NONBLOCK))};
        queues = queue;
    }
    while (queue->notes)
        delete_note(&queue->notes);
    struct epoll_event readable = {.events = EPOLLIN};
    if (epoll_ctl(fd, EPOLL_CTL_ADD, queue->bell, &readable) || epoll_ctl(fd, EPOLL_CTL_ADD, host_wait_fd(), &readable))
        panic("cannot make a kqueue: %s", strerror(errno));
    return fd;
}

static bool is_active(const struct knote *note)
{
    if (note->disabled)
        return false;
    switch (note->asked.filter) {
    case EVFILT_MACHPORT:
        return port_with_message(note->port) &&
               (!(note->asked.flags & EV_CLEAR) || note->port->arrivals != note->arrivals_seen);
    case EVFILT_TIMER:
        return now() >= note->deadline;
    default:
        return note->triggered;
    }
}

static bool has_event(void *context)
{
    const struct queue *queue = context;
    for (const struct knote *note = queue->notes; note; note = note->next)
        if (is_active(note))
            return true;
    return false;
}

/* Before xnu-8019, filt_machportpeek makes such a queue readable to another even when it has no event. */
static bool watches_port_set(const struct queue *queue)
{
    for (const struct knote *note = queue->notes; note; note = note->next)
        if (note->port && note->port->kind == PORT_SET)
            return true;
    return false;
}

void kqueues_update(bool runnable)
{
    for (struct queue *queue = queues; queue; queue = queue->next) {
        bool ring = runnable || has_event(queue) || (settings.kernel < XNU_8019 && watches_port_set(queue));
        eventfd_t count;
        if (ring && !queue->ringing)
            eventfd_write(queue->bell, 1);
        else if (!ring && queue->ringing)
            eventfd_read(queue->bell, &count);
        queue->ringing = ring;
    }
}

uint64_t kqueues_next_timer(void)
{
    uint64_t next = NEVER;
    for (const struct queue *queue = queues; queue; queue = queue->next)
        for (const struct knote *note = queue->notes; note; note = note->next)
            if (note->asked.filter == EVFILT_TIMER && !note->disabled)
                next = MIN(next, note->deadline);
    return next;
}

/* filt_procevent */
void proc_knote(const struct proc *proc, uint32_t event)
{
    for (struct queue *queue = queues; queue; queue = queue->next) {
        for (struct knote *note = queue->notes; note; note = note->next) {
            if (note->asked.filter != EVFILT_PROC || note->asked.ident != (uintptr_t)proc->pid)
                continue;
            note->fired |= note->asked.fflags & event;
            if (event == NOTE_EXIT) {
                note->asked.flags |= EV_EOF | EV_ONESHOT;
                note->fired |= note->asked.fflags & (NOTE_EXITSTATUS | NOTE_EXIT_DETAIL);
                note->data = note->asked.fflags & NOTE_EXITSTATUS ? proc->status : 0;
                if (note->asked.fflags & NOTE_EXIT_DETAIL && proc->was_killed_for_signature)
                    note->data |= NOTE_EXIT_CSERROR;
                if (note->asked.fflags & NOTE_EXIT_DETAIL && proc->footprint > proc->memory_limit)
                    note->data |= NOTE_EXIT_MEMORY;
            }
            note->triggered = note->fired;
        }
    }
}

/* The filters' attach functions. */
static int attach(struct knote *note)
{
    const struct kevent *asked = &note->asked;
    if (asked->filter == EVFILT_MACHPORT) {
        const struct right *right = right_find((mach_port_name_t)asked->ident);
        if (!right)
            return ENOENT;
        if (!(right->type & (MACH_PORT_TYPE_RECEIVE | MACH_PORT_TYPE_PORT_SET)))
            return ENOTSUP;
        note->port = right->port;
    } else if (asked->filter == EVFILT_PROC) {
        if (!proc_find((int)asked->ident))
            return ESRCH;
        note->asked.flags |= EV_CLEAR;
    } else if (asked->filter == EVFILT_TIMER) {
        uint64_t unit = asked->fflags & NOTE_SECONDS    ? SECOND
                        : asked->fflags & NOTE_USECONDS ? MICROSECOND
                        : asked->fflags & NOTE_NSECONDS ? 1
                                                        : MILLISECOND;
        note->period = (uint64_t)asked->data * unit;
        note->deadline = now() + note->period;
    } else if (asked->filter != EVFILT_USER) {
        return EINVAL;
    }
    return 0;
}

/* kevent_register. Returns an errno. */
static int apply(struct queue *queue, const struct kevent *change)
{
    struct knote **link = &queue->notes;
    while (*link && ((*link)->asked.ident != change->ident || (*link)->asked.filter != change->filter ||
                     ((*link)->port && (*link)->port->dead)))
        link = &(*link)->next;
    if (change->filter == EVFILT_TIMER)
        host_wait_changed();
    if (change->flags & EV_ADD && !(change->flags & EV_DELETE)) {
        struct knote note = *link ? **link : (struct knote){0};
        note.asked = *change;
        int error = attach(&note);
        if (error)
            return error;
        if (!*link)
            *link = allocate(sizeof note);
        **link = note;
    }
    if (!*link)
        return ENOENT;
    if (change->flags & (EV_ENABLE | EV_DISABLE))
        (*link)->disabled = change->flags & EV_DISABLE;
    if (change->filter == EVFILT_USER && change->fflags & NOTE_TRIGGER)
        (*link)->triggered = true;
    if (change->flags & EV_DELETE)
        delete_note(link);
    return 0;
}

static struct kevent take_event(struct knote *note)
{
    struct kevent event = note->asked;
    event.fflags = note->fired;
    event.data = note->data;
    if (note->port) {
        event.data = port_with_message(note->port)->name;
        note->arrivals_seen = note->port->arrivals;
    } else if (event.filter == EVFILT_TIMER) {
        event.data = 1;
        note->deadline = now() + note->period;
        host_wait_changed();
    }
    if (event.flags & EV_CLEAR) {
        note->triggered = false;
        note->fired = 0;
    }
    return event;
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

int kevent(int fd, const struct kevent *changes, int change_count, struct kevent *events, int event_count,
           const struct timespec *timeout)
{
    BSD_CALL();
    struct queue *queue = queue_for(fd);
    int count = 0;
    if (!queue)
        return fail_with(EBADF);
    for (int i = 0; i < change_count; i++) {
        int error = apply(queue, &changes[i]);
        if ((error || changes[i].flags & EV_RECEIPT) && count < event_count) {
            events[count] = changes[i];
            events[count].flags |= EV_ERROR;
            events[count++].data = error;
        } else if (error) {
            return fail_with(error);
        }
    }
    if (count || event_count <= 0)
        return count;

    run_awhile(has_event, queue);
    run_until(has_event, queue, timeout ? (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec : NEVER,
              "kevent");
    for (struct knote **link = &queue->notes; *link && count < event_count;) {
        bool active = is_active(*link);
        if (active)
            events[count++] = take_event(*link);
        if (active && (*link)->asked.flags & EV_ONESHOT)
            delete_note(link);
        else
            link = &(*link)->next;
    }
    return count;
}
