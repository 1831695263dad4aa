/* Calls on a task port, after osfmk/kern/task.c and task_for_pid of bsd/kern/kern_proc.c. */
#include "proc.h"

kern_return_t task_named(mach_port_name_t name, bool to_change, struct task **task)
{
    const struct port *port = right_send_port(name);
    if (!port)
        return MACH_SEND_INVALID_DEST;
    if (port->kind != PORT_TASK || (to_change && port->read_only))
        return KERN_INVALID_ARGUMENT;
    *task = port->object;
    return KERN_SUCCESS;
}

/* Root passes the check of user ids, but not those of the security policy. */
kern_return_t task_for_pid(mach_port_name_t self, int pid, mach_port_name_t *name)
{
    MACH_CALL();
    struct proc *proc = proc_find(pid);
    *name = MACH_PORT_NULL;
    if (self != mach_task_self() || !proc || settings.lacks & LACKS_DEBUGGER || proc->traits & TRAIT_RESTRICTED)
        return KERN_FAILURE;
    if (proc->traits & TRAIT_NEEDS_DIALOG) /* __KERNEL_WAITING_ON_TASKGATED_CHECK_ACCESS_UPCALL__ */
        call_hang();
    if (proc->exec_delay) { /* The exec is half done. */
        proc->exec_delay--;
        return KERN_FAILURE;
    }
    if (proc->traits & TRAIT_OTHER_USER && settings.lacks & LACKS_ROOT)
        return KERN_FAILURE;
    *name = right_give_send(proc->task->port);
    return KERN_SUCCESS;
}

/* osfmk/kern/task_ident.c. An exec changes the identity, and the security policy has a say. */
kern_return_t task_identity_token_get_task_port(mach_port_t token, task_flavor_t flavor, mach_port_t *name)
{
    MACH_CALL();
    const struct port *port = right_send_port(token);
    if (!port || port->kind != PORT_TOKEN || flavor != TASK_FLAVOR_CONTROL)
        return KERN_INVALID_ARGUMENT;
    struct port *task_port = port->object;
    if (task_port->dead)
        return KERN_NOT_FOUND;
    if (settings.lacks & LACKS_TOKENS || ((struct task *)task_port->object)->proc->traits & TRAIT_RESTRICTED)
        return KERN_DENIED;
    *name = right_give_send(task_port);
    return KERN_SUCCESS;
}

kern_return_t pid_for_task(mach_port_name_t name, int *pid)
{
    MACH_CALL();
    struct task *task;
    *pid = name == mach_task_self()                         ? debugger_pid
           : task_named(name, false, &task) == KERN_SUCCESS ? task->proc->pid
                                                            : -1;
    return *pid < 0 ? KERN_FAILURE : KERN_SUCCESS;
}

kern_return_t task_suspend(task_t name)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    task->suspend_count++;
    return KERN_SUCCESS;
}

kern_return_t task_resume(task_t name)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    if (!task->suspend_count)
        fault("resumed the task of pid %d, which was not suspended", task->proc->pid);
    return task_release_hold(task);
}

/* task_terminate refuses a task that has a BSD process. */
kern_return_t task_terminate(task_t name)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    return KERN_FAILURE;
}

/* task_threads_internal */
kern_return_t task_threads(task_t name, thread_act_array_t *threads, mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, false, &task));
    bool read_only = right_send_port(name)->read_only;
    *count = 0;
    for (const struct thread *thread = task->threads; thread; thread = thread->next)
        ++*count;
    thread_act_t *names = *threads = *count ? debugger_map(*count * sizeof *names, "a thread list") : NULL;
    for (const struct thread *thread = task->threads; thread && names; thread = thread->next)
        *names++ = right_give_send(read_only ? thread->read_port : thread->port);
    return KERN_SUCCESS;
}

kern_return_t give_info(const void *info, unsigned least, unsigned most, void *to, mach_msg_type_number_t *count)
{
    if (*count < least)
        return KERN_INVALID_ARGUMENT;
    *count = MIN(*count, most);
    memcpy(to, info, *count * sizeof(natural_t));
    return KERN_SUCCESS;
}

kern_return_t task_info(task_name_t name, task_flavor_t flavor, task_info_t info, mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, false, &task));
    uint64_t size = 0;
    for (size_t i = 0; i < task->map.count; i++)
        size += task->map.regions[i].end - task->map.regions[i].start;

    if (flavor == TASK_DYLD_INFO) {
        task_dyld_info_data_t dyld = {task->dyld_info.start, task->dyld_info.end - task->dyld_info.start,
                                      task->machine->word == 8};
        return give_info(&dyld, TASK_DYLD_INFO_COUNT - 1, TASK_DYLD_INFO_COUNT, info, count);
    }
    if (flavor == MACH_TASK_BASIC_INFO) {
        mach_task_basic_info_data_t basic = {.virtual_size = size, .suspend_count = (integer_t)task->suspend_count};
        return give_info(&basic, MACH_TASK_BASIC_INFO_COUNT, MACH_TASK_BASIC_INFO_COUNT, info, count);
    }
    if (flavor == TASK_VM_INFO) {
        task_vm_info_data_t vm = {
            .virtual_size = size, .region_count = (integer_t)task->map.count, .page_size = (integer_t)task->map.page};
        return give_info(&vm, TASK_VM_INFO_REV0_COUNT, TASK_VM_INFO_COUNT, info, count);
    }
    return KERN_INVALID_ARGUMENT;
}

/* machine_task_get_state and machine_task_set_state: the debug state that later threads start with. */
kern_return_t task_get_state(task_t name, thread_state_flavor_t flavor, thread_state_t state,
                             mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, false, &task));
    if (flavor != task->machine->debug_flavor || *count != task->machine->state_count(flavor))
        return KERN_INVALID_ARGUMENT;
    _Alignas(16) natural_t words[ARM_DEBUG_STATE64_COUNT] = {0};
    task->machine->get_state(&(struct thread){.debug = task->debug}, flavor, words);
    return give_info(words, *count, *count, state, count);
}

kern_return_t task_set_state(task_t name, thread_state_flavor_t flavor, thread_state_t state,
                             mach_msg_type_number_t count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    if (flavor != task->machine->debug_flavor || count != task->machine->state_count(flavor))
        return KERN_INVALID_ARGUMENT;
    _Alignas(16) natural_t words[ARM_DEBUG_STATE64_COUNT];
    struct thread future = {0};
    TRY(task->machine->set_state(&future, flavor, memcpy(words, state, count * sizeof *words)));
    task->debug = future.debug;
    return KERN_SUCCESS;
}
