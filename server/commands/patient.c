#include "commands/patient.h"

#include <inttypes.h>
#include <poll.h>
#include <unistd.h>
#include <uv.h>

#include "arch/step.h"
#include "target/permissions.h"

enum {
    WAIT_MILLISECONDS = 10000,
    LIFETIME_SECONDS = 120,
};

int patient_sleep(void)
{
    for (int i = 0; i < LIFETIME_SECONDS; i++)
        sleep(1);
    return 0;
}

static size_t read_memory(void *context, uint64_t address, void *out, size_t len)
{
    const struct patient *patient = context;
    return target_read(patient->pid, address, out, len);
}

bool patient_launch(struct patient *patient, struct error *err)
{
    extern char **environ;
    char path[TARGET_PATH_MAX];
    if (!target_own_executable(path))
        return fail(err, ERROR_SYSTEM, "cannot find rspd's own executable");
    char *argv[] = {path, "doctor", PATIENT_OPTION, NULL};
    struct launch launch = {.argv = argv, .envp = environ, .stdio = {0, 1, 2}, .keep_aslr = true};
    *patient = (struct patient){.memory = {read_memory, patient}};
    patient->is_held = target_launch(&launch, &patient->pid, err);
    return patient->is_held;
}

static int64_t now_in_milliseconds(void)
{
    return (int64_t)(uv_hrtime() / 1000000);
}

static bool next_event(struct patient *patient, int milliseconds, struct target_event *event)
{
    for (int64_t deadline = now_in_milliseconds() + milliseconds;;) {
        while (target_next_event(event)) {
            if (event->kind == EVENT_THREAD_BORN && !patient->tid)
                patient->tid = event->tid;
            if (event->kind == EVENT_EXITED)
                patient->pid = 0;
            if (event->kind != EVENT_THREAD_BORN && event->kind != EVENT_THREAD_GONE)
                return true;
        }
        int64_t left = deadline - now_in_milliseconds();
        if (left <= 0)
            return false;
        poll(&(struct pollfd){.fd = target_fd(), .events = POLLIN}, 1, (int)left);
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

bool patient_await(struct patient *patient, const char *awaited, struct target_event *event, struct error *err)
{
    if (!next_event(patient, WAIT_MILLISECONDS, event))
        return fail(err, ERROR_SYSTEM, "there was no %s within %d seconds", awaited, WAIT_MILLISECONDS / 1000);
    return (event->kind != EVENT_EXITED && event->kind != EVENT_SIGNAL) || fail_at_event(event, err);
}

bool patient_await_start(struct patient *patient, struct error *err)
{
    struct target_event event;
    patient->tid = 0;
    if (!patient_await(patient, "first stop", &event, err) ||
        !target_describe_process(patient->pid, &patient->info, err))
        return false;
    patient->arch = arch_of(patient->info.cpu);
    return true;
}

bool patient_run(struct patient *patient, bool step, const char *awaited, struct target_event *event, struct error *err)
{
    target_resume(patient->pid, patient->tid, (struct resume){.step = step});
    target_commit(patient->pid);
    return patient_await(patient, awaited, event, err);
}

bool patient_idle(struct patient *patient, int milliseconds, struct error *err)
{
    struct target_event event;
    return !next_event(patient, milliseconds, &event) || fail_at_event(&event, err);
}

bool patient_get_pc(const struct patient *patient, uint64_t *pc, struct error *err)
{
    union general_regs regs;
    if (!target_get_general(patient->pid, patient->tid, &regs, err))
        return false;
    *pc = arch_pc(patient->arch, &regs);
    return true;
}

bool patient_run_to(struct patient *patient, uint64_t address, unsigned kind, struct error *err)
{
    struct trap trap;
    uint8_t original[sizeof trap.bytes];
    struct target_event event;
    union general_regs regs;
    if (!arch_trap(patient->arch, target_host()->os, kind, &trap) ||
        !memory_read(&patient->memory, address, original, trap.size))
        return fail(err, ERROR_MEMORY, "cannot read the code at 0x%" PRIx64, address);
    if (!target_write(patient->pid, address, trap.bytes, trap.size, err) ||
        !patient_run(patient, false, "stop at the breakpoint", &event, err) ||
        !target_write(patient->pid, address, original, trap.size, err) ||
        !target_get_general(patient->pid, patient->tid, &regs, err))
        return false;

    uint64_t pc = arch_pc(patient->arch, &regs);
    if (event.kind != EVENT_TRAP || pc != address + patient->arch->trap_pc_advance)
        return fail(err, ERROR_SYSTEM, "a breakpoint at 0x%" PRIx64 " gave a stop at 0x%" PRIx64, address, pc);
    arch_set_pc(patient->arch, &regs, address);
    return pc == address || target_set_general(patient->pid, patient->tid, &regs, err);
}

bool patient_list_images(struct patient *patient, struct loaded_images *images, struct error *err)
{
    static const struct program_source source = {
        .region = target_region, .auxv = target_read_auxv, .image_list_address = target_image_list_address};
    struct program program = {&source,       patient->pid,           target_host()->os,
                              patient->arch, .info = &patient->info, .memory = patient->memory};
    return program_ask_loader(&program, images, err);
}

bool patient_end(struct patient *patient, struct error *err)
{
    if (!patient->pid)
        return true;
    if (!patient->is_held)
        return target_send_signal(patient->pid, SIGNAL_KILL, err);
    target_kill(patient->pid);
    struct target_event event;
    while (patient->pid) {
        if (!next_event(patient, WAIT_MILLISECONDS, &event))
            return fail(err, ERROR_SYSTEM, "the child, process %d, did not end", patient->pid);
    }
    return true;
}
