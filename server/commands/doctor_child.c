#include "commands/doctor_child.h"

#include <inttypes.h>
#include <unistd.h>

#include "arch/step.h"
#include "target/permissions.h"

enum {
    WAIT_MILLISECONDS = 10000,
    LIFETIME_SECONDS = 120,
};

int child_sleep(void)
{
    for (int i = 0; i < LIFETIME_SECONDS; i++)
        sleep(1);
    return 0;
}

static size_t read_memory(void *context, uint64_t address, void *out, size_t len)
{
    const struct doctor_child *child = context;
    return target_read(child->pid, address, out, len);
}

bool child_launch(struct doctor_child *child, struct error *err)
{
    extern char **environ;
    char path[TARGET_PATH_MAX];
    if (!target_own_executable(path))
        return fail(err, ERROR_SYSTEM, "cannot find rspd's own executable");
    char *argv[] = {path, "doctor", "--" CHILD_OPTION, NULL};
    struct launch launch = {.argv = argv, .envp = environ, .stdio = {0, 1, 2}, .keep_aslr = true};
    child->memory = (struct memory){read_memory, child};
    child->is_held = target_launch(&launch, &child->pid, err);
    return child->is_held;
}

static bool next_event(struct doctor_child *child, int milliseconds, struct target_event *event)
{
    uv_update_time(&child->loop->uv);
    for (uint64_t deadline = uv_now(&child->loop->uv) + (uint64_t)milliseconds;;) {
        while (target_next_event(event)) {
            if (event->kind == EVENT_THREAD_BORN && !child->tid)
                child->tid = event->tid;
            if (event->kind == EVENT_EXITED)
                child->pid = 0;
            if (event->kind != EVENT_THREAD_BORN && event->kind != EVENT_THREAD_GONE)
                return true;
        }
        uint64_t now = uv_now(&child->loop->uv);
        if (now >= deadline)
            return false;
        loop_wait(child->loop, deadline - now);
    }
}

static bool fail_at_event(const struct target_event *event, struct error *err)
{
    const char *signal = event->signal ? signal_name(target_host()->os, event->signal) : "";
    if (event->kind == EVENT_EXITED && event->signal)
        return fail(err, ERROR_SYSTEM, "the child was killed by %s", signal);
    if (event->kind == EVENT_EXITED)
        return fail(err, ERROR_SYSTEM, "the child exited with status %d", event->status);
    if (event->kind == EVENT_SIGNAL)
        return fail(err, ERROR_SYSTEM, "the child got %s (exception %" PRIu32 ", codes 0x%" PRIx64 " 0x%" PRIx64 ")",
                    signal, event->exception.type, event->exception.codes[0], event->exception.codes[1]);
    return fail(err, ERROR_SYSTEM, "the child stopped for no reason (event %d)", event->kind);
}

bool child_await(struct doctor_child *child, const char *awaited, struct target_event *event, struct error *err)
{
    if (!next_event(child, WAIT_MILLISECONDS, event))
        return fail(err, ERROR_SYSTEM, "there was no %s within %d seconds", awaited, WAIT_MILLISECONDS / 1000);
    return (event->kind != EVENT_EXITED && event->kind != EVENT_SIGNAL) || fail_at_event(event, err);
}

bool child_await_start(struct doctor_child *child, struct error *err)
{
    struct target_event event;
    child->tid = 0;
    if (!child_await(child, "first stop", &event, err) || !target_describe_process(child->pid, &child->info, err))
        return false;
    child->arch = arch_of(child->info.cpu);
    return true;
}

bool child_run(struct doctor_child *child, bool step, const char *awaited, struct target_event *event,
               struct error *err)
{
    target_resume(child->pid, child->tid, (struct resume){.step = step});
    target_commit(child->pid);
    return child_await(child, awaited, event, err);
}

bool child_idle(struct doctor_child *child, int milliseconds, struct error *err)
{
    struct target_event event;
    return !next_event(child, milliseconds, &event) || fail_at_event(&event, err);
}

bool child_get_pc(const struct doctor_child *child, uint64_t *pc, struct error *err)
{
    union general_regs regs;
    if (!target_get_general(child->pid, child->tid, &regs, err))
        return false;
    *pc = arch_pc(child->arch, &regs);
    return true;
}

bool child_run_to(struct doctor_child *child, uint64_t address, unsigned kind, struct error *err)
{
    struct trap trap;
    uint8_t original[sizeof trap.bytes];
    struct target_event event;
    union general_regs regs;
    if (!arch_trap(child->arch, target_host()->os, kind, &trap) ||
        !memory_read(&child->memory, address, original, trap.size))
        return fail(err, ERROR_MEMORY, "cannot read the code at 0x%" PRIx64, address);
    if (!target_write(child->pid, address, trap.bytes, trap.size, err) ||
        !child_run(child, false, "stop at the breakpoint", &event, err) ||
        !target_write(child->pid, address, original, trap.size, err) ||
        !target_get_general(child->pid, child->tid, &regs, err))
        return false;

    uint64_t pc = arch_pc(child->arch, &regs);
    if (event.kind != EVENT_TRAP || pc != address + child->arch->trap_pc_advance)
        return fail(err, ERROR_SYSTEM, "a breakpoint at 0x%" PRIx64 " gave a stop at 0x%" PRIx64, address, pc);
    arch_set_pc(child->arch, &regs, address);
    return pc == address || target_set_general(child->pid, child->tid, &regs, err);
}

bool child_list_images(struct doctor_child *child, struct loaded_images *images, struct error *err)
{
    static const struct program_source source = {
        .region = target_region, .auxv = target_read_auxv, .image_list_address = target_image_list_address};
    struct program program = {&source,     child->pid,           target_host()->os,
                              child->arch, .info = &child->info, .memory = child->memory};
    return program_ask_loader(&program, images, err);
}

bool child_end(struct doctor_child *child, struct error *err)
{
    if (!child->pid)
        return true;
    if (!child->is_held)
        return target_send_signal(child->pid, SIGNAL_KILL, err);
    target_kill(child->pid);
    struct target_event event;
    while (child->pid) {
        if (!next_event(child, WAIT_MILLISECONDS, &event))
            return fail(err, ERROR_SYSTEM, "the child, process %d, did not end", child->pid);
    }
    return true;
}
