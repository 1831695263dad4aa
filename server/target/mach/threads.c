/* The thread table, which the kernel never updates for us, and the rights and suspensions that go with it. */
#include "target/mach/backend.h"

#include <inttypes.h>

#include "base/search.h"

/* Far below the 65,535 at which the kernel stops counting. */
enum {
    SPARE_REFERENCES_MAX = 64
};

/* A thread can be busy for long in a system call, where it has no exception to send. */
enum {
    BUSY_MILLISECONDS = 2000
};

static void drop_references(mach_port_t name, unsigned count)
{
    mach_port_delta_t delta = -(mach_port_delta_t)count;
    if (mach_port_mod_refs(mach_task_self(), name, MACH_PORT_RIGHT_SEND, delta) == KERN_INVALID_RIGHT)
        mach_port_mod_refs(mach_task_self(), name, MACH_PORT_RIGHT_DEAD_NAME, delta);
}

void right_add_reference(struct right *right)
{
    if (++right->references > SPARE_REFERENCES_MAX) {
        drop_references(right->name, right->references - 1);
        right->references = 1;
    }
}

void right_release(struct right *right)
{
    if (right->references > 0)
        drop_references(right->name, right->references);
    *right = (struct right){0};
}

void port_release(mach_port_t name)
{
    if (MACH_PORT_VALID(name))
        mach_port_deallocate(mach_task_self(), name);
}

bool thread_hold(struct mach_thread *thread)
{
    if (!thread->suspended)
        thread->suspended = thread_suspend(thread->port.name) == KERN_SUCCESS;
    return thread->suspended;
}

void thread_unhold(struct mach_thread *thread)
{
    if (thread->suspended)
        thread_resume(thread->port.name);
    thread->suspended = false;
}

bool task_hold(struct mach_process *process)
{
    if (!process->task_is_held)
        process->task_is_held = task_suspend(process->task.name) == KERN_SUCCESS;
    return process->task_is_held;
}

void task_unhold(struct mach_process *process)
{
    if (process->task_is_held)
        task_resume(process->task.name);
    process->may_have_replaced_handlers = true;
    process->task_is_held = false;
}

static bool describe_task(task_t task, mach_task_basic_info_data_t *info)
{
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    return task_info(task, MACH_TASK_BASIC_INFO, (task_info_t)info, &count) == KERN_SUCCESS;
}

int task_hold_count(task_t task)
{
    mach_task_basic_info_data_t info;
    return describe_task(task, &info) ? info.suspend_count : 0;
}

bool task_is_alive(task_t task)
{
    mach_task_basic_info_data_t info;
    return describe_task(task, &info);
}

static int run_state(const struct mach_thread *thread)
{
    thread_basic_info_data_t info;
    mach_msg_type_number_t count = THREAD_BASIC_INFO_COUNT;
    if (thread_info(thread->port.name, THREAD_BASIC_INFO, (thread_info_t)&info, &count) != KERN_SUCCESS)
        return TH_STATE_HALTED;
    /* A thread that is made in a suspended task sleeps uninterruptibly until it is first let run. */
    bool has_run = info.user_time.seconds || info.user_time.microseconds || info.system_time.seconds ||
                   info.system_time.microseconds;
    return info.run_state == TH_STATE_UNINTERRUPTIBLE && !has_run ? TH_STATE_WAITING : info.run_state;
}

bool thread_is_busy(const struct mach_thread *thread)
{
    int state = run_state(thread);
    return state == TH_STATE_RUNNING || state == TH_STATE_UNINTERRUPTIBLE;
}

bool thread_is_stuck(const struct mach_thread *thread)
{
    return run_state(thread) == TH_STATE_UNINTERRUPTIBLE;
}

bool threads_are_quiet(struct mach_process *process)
{
    uint64_t waited = process->busy_since ? now_ms() - process->busy_since : 0;
    EACH_THREAD (thread, process) {
        int state = thread->hold.kind == HOLD_NONE ? run_state(thread) : TH_STATE_WAITING;
        thread->is_known_stuck =
            state == TH_STATE_UNINTERRUPTIBLE && (thread->is_known_stuck || waited > STUCK_MILLISECONDS);
        if ((state == TH_STATE_RUNNING || state == TH_STATE_UNINTERRUPTIBLE) && !thread->is_known_stuck &&
            waited < BUSY_MILLISECONDS) {
            process->busy_since = now_ms() - waited;
            return false;
        }
    }
    process->busy_since = 0;
    return true;
}

bool threads_any_runs(const struct mach_process *process)
{
    EACH_THREAD (thread, process) {
        if (thread->running)
            return true;
    }
    return false;
}

struct mach_thread *thread_named(const struct mach_process *process, uint64_t id)
{
    return map_get(&process->threads_by_id, id);
}

struct mach_thread *threads_oldest(const struct mach_process *process)
{
    struct mach_thread *oldest = NULL;
    EACH_THREAD (thread, process) {
        if (!oldest || thread->id < oldest->id)
            oldest = thread;
    }
    return oldest;
}

uint64_t *threads_by_age(const struct mach_process *process)
{
    uint64_t *ids = xcalloc(process->threads_by_id.count, sizeof *ids);
    size_t count = 0;
    EACH_THREAD (thread, process)
        ids[count++] = thread->id;
    sort_array(ids, count, sizeof *ids, compare_keys);
    return ids;
}

bool thread_lookup(int pid, uint64_t tid, struct mach_process **process, struct mach_thread **thread, struct error *err)
{
    *process = process_named(pid);
    *thread = *process ? thread_named(*process, tid) : NULL;
    if (!*thread)
        return fail(err, ERROR_NOT_FOUND, "process %d has no thread 0x%" PRIx64, pid, tid);
    return true;
}

static bool identify(mach_port_t port, thread_identifier_info_data_t *identity)
{
    mach_msg_type_number_t count = THREAD_IDENTIFIER_INFO_COUNT;
    return thread_info(port, THREAD_IDENTIFIER_INFO, (thread_info_t)identity, &count) == KERN_SUCCESS;
}

struct mach_thread *thread_adopt(struct mach_process *process, mach_port_t port)
{
    struct mach_thread *thread = map_get(&process->threads_by_port, port);
    if (thread) {
        right_add_reference(&thread->port);
        return thread;
    }

    thread_identifier_info_data_t identity;
    bool is_alive = MACH_PORT_VALID(port) && identify(port, &identity);
    thread = is_alive ? thread_named(process, identity.thread_id) : NULL;
    if (!is_alive || thread) {
        port_release(port); /* a known thread under a second name is its read-only port */
        return thread;
    }

    thread = xcalloc(1, sizeof *thread);
    thread->id = identity.thread_id;
    thread->port = (struct right){port, 1};
    thread->has_debug_state = process->has_default_debug_state;
    thread->slots = process->default_slots;
    map_put(&process->threads_by_id, thread->id, thread);
    map_put(&process->threads_by_port, port, thread);

    if (process->phase == PHASE_ACTIVE) {
        if (!process->task_is_held)
            thread_hold(thread);
        emit_stop(process, thread, (struct target_event){.kind = EVENT_THREAD_BORN});
    }
    return thread;
}

static void thread_free(struct mach_process *process, struct mach_thread *thread)
{
    hold_answer(process, thread, KERN_SUCCESS);
    VEC_FREE(&thread->sleeper.left);
    right_release(&thread->port);
    free(thread);
}

static void thread_remove(struct mach_process *process, struct mach_thread *thread)
{
    map_remove(&process->threads_by_id, thread->id);
    map_remove(&process->threads_by_port, thread->port.name);
    if (process->phase == PHASE_ACTIVE)
        emit_process_event(process, (struct target_event){.kind = EVENT_THREAD_GONE, .tid = thread->id});
    thread_free(process, thread);
}

void thread_forget_dying(struct mach_process *process, struct mach_thread *thread)
{
    uint64_t id = thread->id;
    if (threads_scan(process) && process->threads_by_id.count > 1 && (thread = thread_named(process, id)))
        thread_remove(process, thread);
}

static void remove_unlisted(struct mach_process *process)
{
    VEC(struct mach_thread *) gone = {0};
    EACH_THREAD (thread, process) {
        if (thread->last_scan != process->scans)
            VEC_PUSH(&gone, thread);
    }
    VEC_EACH (thread, &gone)
        thread_remove(process, *thread);
    VEC_FREE(&gone);
}

mach_port_t thread_find_port(task_t task, uint64_t id)
{
    thread_act_array_t ports;
    mach_msg_type_number_t count;
    mach_port_t found = MACH_PORT_NULL;
    if (!task || task_threads(task, &ports, &count) != KERN_SUCCESS || count == 0)
        return found;
    for (mach_msg_type_number_t i = 0; i < count; i++) {
        thread_identifier_info_data_t identity;
        if (!found && identify(ports[i], &identity) && identity.thread_id == id)
            found = ports[i];
        else
            port_release(ports[i]);
    }
    vm_deallocate(mach_task_self(), (vm_address_t)ports, count * sizeof *ports);
    return found;
}

/* A short-lived thread may be on its way out by the time that it is first seen. */
static bool is_leaving_unseen(struct mach_process *process, mach_port_t port)
{
    return process->phase == PHASE_ACTIVE && MACH_PORT_VALID(port) && !map_get(&process->threads_by_port, port) &&
           syscall_ends_thread(process, &(struct mach_thread){.port = {port, 1}});
}

bool threads_scan(struct mach_process *process)
{
    thread_act_array_t ports;
    mach_msg_type_number_t count;
    if (task_threads(process->task.name, &ports, &count) != KERN_SUCCESS)
        return false;

    process->scans++;
    size_t listed = 0;
    for (mach_msg_type_number_t i = 0; i < count; i++) {
        if (is_leaving_unseen(process, ports[i])) {
            port_release(ports[i]);
            continue;
        }
        struct mach_thread *thread = thread_adopt(process, ports[i]);
        if (thread) {
            thread->last_scan = process->scans;
            listed++;
        }
    }
    if (count > 0)
        vm_deallocate(mach_task_self(), (vm_address_t)ports, count * sizeof *ports);
    if (listed > 0 && listed < process->threads_by_id.count)
        remove_unlisted(process);
    return listed > 0;
}

void threads_forget(struct mach_process *process)
{
    EACH_THREAD (thread, process)
        thread_free(process, thread);
    map_free(&process->threads_by_id);
    map_free(&process->threads_by_port);
}

void target_scan_threads(int pid)
{
    struct mach_process *process = process_named(pid);
    if (process && process->phase == PHASE_ACTIVE)
        threads_scan(process);
}

bool target_describe_thread(int pid, uint64_t tid, struct thread_info *info)
{
    struct mach_process *process;
    struct mach_thread *thread;
    if (!thread_lookup(pid, tid, &process, &thread, NULL))
        return false;

    /* dyld gives the main thread a block of its own first, and until libpthread has registered where the queue is, the
     * kernel names the start of the block (thread_dispatchqaddr). */
    thread_identifier_info_data_t identity = {0};
    identify(thread->port.name, &identity);
    *info = (struct thread_info){
        .core = -1,
        .thread_handle = identity.thread_handle,
        .dispatch_queue_slot = identity.dispatch_qaddr == identity.thread_handle ? 0 : identity.dispatch_qaddr,
    };

    thread_extended_info_data_t extended;
    mach_msg_type_number_t count = THREAD_EXTENDED_INFO_COUNT;
    if (thread_info(thread->port.name, THREAD_EXTENDED_INFO, (thread_info_t)&extended, &count) == KERN_SUCCESS) {
        extended.pth_name[sizeof extended.pth_name - 1] = '\0';
        copy_text(info->name, sizeof info->name, extended.pth_name);
    }
    return true;
}
