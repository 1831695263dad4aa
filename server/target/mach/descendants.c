/* A descendant inherits our exception port, and the kernel sends EXC_CRASH there from proc_prepareexit, while the task
 * is still whole and its threads are held. So one can be read as it dies, and is never traced or otherwise touched. */
#include "target/mach/backend.h"

static void (*listener)(void *context, const struct target_event *crash, const uint64_t *tids, size_t count);
static void *listener_context;

bool target_watch_descendants(int pid,
                              void (*on_crash)(void *context, const struct target_event *crash, const uint64_t *tids,
                                               size_t count),
                              void *context, struct error *err)
{
    struct mach_process *process = process_named(pid);
    listener = on_crash;
    listener_context = context;
    return !process || handlers_take_crashes(process, err);
}

/* The first code holds the signal, and the type and code of the thread's last fault, in 8, 4 and 20 bits. That fault
 * may have been handled long ago. */
static struct target_event describe_crash(int pid, uint64_t tid, const struct mach_exception *crash)
{
    struct target_event event = {.kind = EVENT_SIGNAL, .pid = pid, .tid = tid, .signal = crash->codes[0] >> 24 & 0xff};
    uint32_t type = crash->codes[0] >> 20 & 0xf;
    event.is_fault = (type == EXC_BAD_ACCESS && (event.signal == SIGNAL_SEGV || event.signal == SIGNAL_BUS)) ||
                     (type == EXC_BAD_INSTRUCTION && event.signal == SIGNAL_ILL) ||
                     (type == EXC_ARITHMETIC && event.signal == SIGNAL_FPE);
    event.exception = (struct mach_exception){type, 2, {crash->codes[0] & 0xfffff, crash->codes[1]}};
    event.address = type == EXC_BAD_ACCESS ? crash->codes[1] : 0;
    return event;
}

static void show_crash(struct mach_process *process, const struct exception_request *request)
{
    process_glance(process);
    threads_scan(process);
    const struct mach_thread *crashed = thread_adopt(process, request->thread_port);
    if (!crashed)
        return;
    uint64_t *tids = threads_by_age(process);
    struct target_event crash = describe_crash(process->pid, crashed->id, &request->exception);
    listener(listener_context, &crash, tids, process->threads_by_id.count);
    free(tids);
}

void descendant_on_crash(const struct exception_request *request)
{
    int pid = -1;
    if (listener && pid_for_task(request->task_port, &pid) == KERN_SUCCESS && !process_named(pid)) {
        struct mach_process *process = xcalloc(1, sizeof *process);
        process->pid = pid;
        process->task = (struct right){request->task_port, 1};
        process_register(process);
        show_crash(process, request);
        process_forget(process);
    } else {
        port_release(request->thread_port);
        port_release(request->task_port);
    }
    exception_answer(request->reply, KERN_FAILURE); /* so the system's own reporter gets it too */
}
