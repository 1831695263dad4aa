/* An identity-protected exception names its thread by id, and brings only a token for its task. The security policy may
 * refuse to exchange that, so the thread is also looked for in our processes and their children. */
#include "target/mach/backend.h"

#include <dlfcn.h>

enum {
    FLAVOR_CONTROL = 0
};

static mach_port_t copy_right(mach_port_t name)
{
    return mach_port_mod_refs(mach_task_self(), name, MACH_PORT_RIGHT_SEND, 1) == KERN_SUCCESS ? name : MACH_PORT_NULL;
}

/* Takes over both references, either of which may be null. */
static bool take_ports(struct exception_request *request, task_t task, mach_port_t thread)
{
    request->task_port = task;
    request->thread_port = thread;
    if (task && thread)
        return true;
    port_release(task);
    port_release(thread);
    return false;
}

static bool look_in(struct exception_request *request, task_t task)
{
    return take_ports(request, task, thread_find_port(task, request->thread_id));
}

static bool look_by_pid(struct exception_request *request, int pid)
{
    task_t task;
    return task_for_pid(mach_task_self(), pid, &task) == KERN_SUCCESS && look_in(request, task);
}

static bool look_in_children(struct exception_request *request)
{
    int *pids = children_list(), *pid = pids;
    while (*pid && !look_by_pid(request, *pid))
        pid++;
    bool is_found = *pid;
    free(pids);
    return is_found;
}

/* The thread may be known, or new, or the first of a new image. */
static bool look_in_process(struct exception_request *request, const struct mach_process *process)
{
    const struct mach_thread *thread = thread_named(process, request->thread_id);
    return (thread && take_ports(request, copy_right(process->task.name), copy_right(thread->port.name))) ||
           look_in(request, copy_right(process->task.name)) || look_by_pid(request, process->pid);
}

static bool look_by_token(struct exception_request *request)
{
    kern_return_t (*exchange)(mach_port_t, task_flavor_t, task_t *) =
        (__typeof__(exchange))dlsym(RTLD_DEFAULT, "task_identity_token_get_task_port");
    task_t task;
    return exchange && exchange(request->task_token, FLAVOR_CONTROL, &task) == KERN_SUCCESS && look_in(request, task);
}

bool identity_resolve(struct exception_request *request)
{
    bool is_found = false;
    const struct mach_process *process;
    for (size_t i = 0; !is_found && (process = process_at(i)); i++)
        is_found = look_in_process(request, process);
    is_found = is_found || look_by_token(request) || look_in_children(request);
    port_release(request->task_token);
    if (!is_found && request->exception.type == EXC_SOFTWARE && request->exception.codes[0] == EXC_SOFT_SIGNAL)
        exec_on_unreachable_signal();
    return is_found;
}
