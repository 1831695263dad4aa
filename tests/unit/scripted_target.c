#include "scripted_target.h"

#include <string.h>

#include "base/vec.h"
#include "program/program.h"

enum {
    CODE = 0x1000,
    HANDLER = CODE + 0x80,
    AREA_SIZE = 0x100,
    STACK_TOP = 0x900000,
    FRAME_SIZE = 0x400, /* a signal's: a ucontext, and half way up its mcontext */
    NESTING_MAX = 64
};

struct scripted_thread {
    int pid;
    union general_regs regs;
    union general_regs interrupted[NESTING_MAX];
    size_t nesting;
    bool announced, running, stepping, halt_asked;
    bool trap_in_flight, watches, catches_syscalls, is_in_sigreturn;
    int signal; /* with the kernel, and not yet reported */
};

struct scripted_process {
    uint8_t code[AREA_SIZE], scratch[AREA_SIZE];
    bool held, detached, newcomers_watch;
    bool exec_is_queued; /* control still means the old program */
};

static struct {
    struct scripted_setup setup;
    const struct arch *arch;
    struct host_info host;
    uint8_t original[AREA_SIZE];
    struct scripted_thread threads[SCRIPTED_THREADS_MAX];
    struct scripted_process processes[SCRIPTED_THREADS_MAX];
    size_t thread_count;
    int signals_owed;
    const char *harm;
    struct target_event events[64];
    size_t event_count;
} kernel;

#define EACH_THREAD(tid, of_pid)                                                                                       \
    for (uint64_t tid = 1; tid <= kernel.thread_count; tid++)                                                          \
        if (thread_of(tid)->pid == (of_pid))

static struct scripted_process *process_of(int pid)
{
    return &kernel.processes[pid - 1];
}

static struct scripted_thread *thread_of(uint64_t tid)
{
    return &kernel.threads[tid - 1];
}

static void harm(const char *what)
{
    if (!kernel.harm)
        kernel.harm = what;
}

static struct target_event *queue(enum event_kind kind, uint64_t tid)
{
    kernel.events[kernel.event_count] = (struct target_event){.kind = kind, .pid = thread_of(tid)->pid, .tid = tid};
    return &kernel.events[kernel.event_count++];
}

/* Returns the event, for its details to be filled in. */
static struct target_event *stop_with(uint64_t tid, enum event_kind kind)
{
    struct scripted_thread *thread = thread_of(tid);
    struct target_event *birth = thread->announced ? NULL : queue(EVENT_THREAD_BORN, tid);
    thread->announced = true;
    thread->running = thread->halt_asked = false;
    return birth && kind == EVENT_HALTED ? birth : queue(kind, tid);
}

static uint8_t *memory_at(int pid, uint64_t address, size_t *len)
{
    uint64_t base = address - CODE < AREA_SIZE ? CODE : kernel.setup.scratch;
    if (!base || address - base >= AREA_SIZE)
        return NULL;
    *len = min_u64(*len, AREA_SIZE - (address - base));
    return (base == CODE ? process_of(pid)->code : process_of(pid)->scratch) + (address - base);
}

uint64_t *scripted_counter(union general_regs *regs, int index)
{
    uint64_t *on_x86[] = {&regs->x86_64.rax, &regs->x86_64.rcx, &regs->x86_64.rdx};
    return kernel.setup.cpu == CPU_ARM64 ? &regs->arm64.x[index] : on_x86[index];
}

struct instruction {
    enum {
        INCREMENT,
        JUMP,
        TRAP,
        RETURN_FROM_SIGNAL,
        ILLEGAL
    } action;
    int counter;
    uint64_t next;
};

static struct instruction decode_arm64(const uint8_t *bytes, uint64_t pc)
{
    uint32_t word = (uint32_t)load_le(bytes, 4);
    if ((word & ~0x63U) == 0x91000400)
        return (struct instruction){INCREMENT, (int)(word & 3), pc + 4};
    if (word >> 26 == 5)
        return (struct instruction){JUMP, -1, pc + (uint64_t)sign_extend(word, 26) * 4};
    if (word == 0xd4000001)
        return (struct instruction){RETURN_FROM_SIGNAL, -1, pc + 4};
    return (struct instruction){word == 0xd4200000 ? TRAP : ILLEGAL, -1, pc};
}

static struct instruction decode_x86(const uint8_t *bytes, uint64_t pc)
{
    if (bytes[0] == 0x48 && bytes[1] == 0xff)
        return (struct instruction){INCREMENT, bytes[2] & 3, pc + 3};
    if (bytes[0] == 0xe9)
        return (struct instruction){JUMP, -1, pc + 5 + (uint64_t)sign_extend(load_le(bytes + 1, 4), 32)};
    if (bytes[0] == 0xff && bytes[1] == 0x25)
        return (struct instruction){JUMP, -1, load_le(bytes + 6 + load_le(bytes + 2, 4), 8)};
    if (bytes[0] == 0x0f && bytes[1] == 0x05)
        return (struct instruction){RETURN_FROM_SIGNAL, -1, pc + 2};
    return (struct instruction){bytes[0] == 0xcc ? TRAP : ILLEGAL, -1, pc + 1};
}

static void stop_at_watch(uint64_t tid, bool stepped)
{
    struct target_event *event = stop_with(tid, EVENT_WATCH);
    event->address = SCRIPTED_WATCHED;
    event->stepped = stepped;
}

static struct instruction fetch(const struct scripted_thread *thread)
{
    uint64_t pc = arch_pc(kernel.arch, &thread->regs);
    size_t len = 1;
    const uint8_t *bytes = memory_at(thread->pid, pc, &len);
    if (!bytes)
        return (struct instruction){ILLEGAL, -1, pc};
    return kernel.setup.cpu == CPU_ARM64 ? decode_arm64(bytes, pc) : decode_x86(bytes, pc);
}

static void execute(uint64_t tid)
{
    struct scripted_thread *thread = thread_of(tid);
    bool detached = process_of(thread->pid)->detached;
    struct instruction instruction = fetch(thread);
    if (instruction.action == ILLEGAL || (instruction.action == TRAP && detached)) {
        harm("a thread ran into something that is not its program");
        return;
    }
    bool is_watched = thread->watches && instruction.counter == 2;
    if (is_watched && kernel.arch->watch_fires_before) {
        stop_at_watch(tid, false);
        return;
    }
    arch_set_pc(kernel.arch, &thread->regs, instruction.next);
    if (instruction.action == TRAP) {
        thread->trap_in_flight = true;
        return;
    }
    if (thread->announced && !detached)
        kernel.setup.before_instruction(tid, instruction.counter);
    if (instruction.action == INCREMENT)
        ++*scripted_counter(&thread->regs, instruction.counter);
    if (instruction.action == RETURN_FROM_SIGNAL && thread->catches_syscalls && !thread->stepping) {
        thread->is_in_sigreturn = true;
        stop_with(tid, EVENT_SYSCALL_ENTRY);
        return;
    }
    if (instruction.action == RETURN_FROM_SIGNAL)
        thread->regs = thread->interrupted[--thread->nesting];
    if (is_watched)
        stop_at_watch(tid, thread->stepping);
    else if (thread->stepping)
        stop_with(tid, EVENT_STEPPED);
}

static void finish_sigreturn(uint64_t tid)
{
    struct scripted_thread *thread = thread_of(tid);
    thread->is_in_sigreturn = false;
    thread->regs = thread->interrupted[--thread->nesting];
    if (thread->stepping || thread->catches_syscalls)
        stop_with(tid, thread->stepping ? EVENT_STEPPED : EVENT_SYSCALL_RETURN);
}

/* Each thread has a stack of its own, on which only signal frames can be read. */
static uint64_t stack_of(uint64_t tid)
{
    return tid * STACK_TOP;
}

static size_t read_signal_frame(uint64_t address, void *out, size_t len)
{
    uint64_t tid = address / STACK_TOP + 1;
    uint64_t frame = align_down(address, FRAME_SIZE);
    size_t depth = (stack_of(tid) - frame) / FRAME_SIZE;
    if (tid > kernel.thread_count || depth > thread_of(tid)->nesting || len != 8)
        return 0;
    const union general_regs *regs = &thread_of(tid)->interrupted[depth - 1];
    uint64_t machine = frame + FRAME_SIZE / 2;
    store_le(out, len, address == frame + 48 ? machine : address == machine + 264 ? regs->arm64.sp : regs->arm64.pc);
    return len;
}

static void enter_handler(struct scripted_thread *thread)
{
    if (arch_pc(kernel.arch, &thread->regs) - CODE >= AREA_SIZE)
        harm("a signal handler saw a scratch address");
    kernel.signals_owed--;
    if (thread->nesting == NESTING_MAX)
        return;
    thread->interrupted[thread->nesting++] = thread->regs;
    uint64_t frame = stack_of((uint64_t)(thread - kernel.threads) + 1) - thread->nesting * FRAME_SIZE;
    arch_set_pc(kernel.arch, &thread->regs, HANDLER);
    arch_set_sp(kernel.arch, &thread->regs, frame);
    if (kernel.setup.like_mach)
        thread->regs.arm64.x[0] = frame;
}

void scripted_turn(uint64_t tid)
{
    struct scripted_thread *thread = thread_of(tid);
    if (thread->trap_in_flight) {
        thread->trap_in_flight = false;
        stop_with(tid, EVENT_TRAP);
    } else if (!scripted_is_running(tid)) {
        return;
    } else if (thread->is_in_sigreturn) {
        finish_sigreturn(tid);
    } else if (thread->signal && !process_of(thread->pid)->detached) {
        stop_with(tid, EVENT_SIGNAL)->signal = thread->signal;
        thread->signal = 0;
    } else if (thread->halt_asked) {
        stop_with(tid, EVENT_HALTED);
    } else {
        execute(tid);
    }
}

static void start_at_top(struct scripted_thread *thread, int pid)
{
    *thread = (struct scripted_thread){.pid = pid, .running = true, .watches = process_of(pid)->newcomers_watch};
    arch_set_pc(kernel.arch, &thread->regs, CODE);
    arch_set_sp(kernel.arch, &thread->regs, stack_of((uint64_t)(thread - kernel.threads) + 1));
}

static void load_program(int pid)
{
    *process_of(pid) = (struct scripted_process){0};
    memcpy(process_of(pid)->code, kernel.original, AREA_SIZE);
}

void scripted_add_thread(int pid)
{
    if (kernel.thread_count == SCRIPTED_THREADS_MAX)
        return;
    start_at_top(thread_of(++kernel.thread_count), pid);
    if (!kernel.setup.like_mach)
        stop_with(kernel.thread_count, EVENT_HALTED);
}

int scripted_add_process(size_t threads)
{
    int pid = (int)kernel.thread_count + 1;
    load_program(pid);
    while (threads--)
        start_at_top(thread_of(++kernel.thread_count), pid);
    return pid;
}

/* The third instruction, which has no breakpoint, stands in for the system call. */
static bool can_make_call(uint64_t tid)
{
    const struct scripted_thread *thread = thread_of(tid);
    return scripted_is_running(tid) && !process_of(thread->pid)->detached && !kernel.setup.like_mach &&
           !thread->nesting && !thread->trap_in_flight && fetch(thread).counter == 2;
}

void scripted_fork(uint64_t tid)
{
    if (!can_make_call(tid) || kernel.thread_count == SCRIPTED_THREADS_MAX)
        return;
    int child = (int)++kernel.thread_count;
    *process_of(child) = *process_of(thread_of(tid)->pid);
    *thread_of((uint64_t)child) = (struct scripted_thread){child, thread_of(tid)->regs, .announced = true};
    stop_with(tid, EVENT_FORKED)->child = child;
}

/* As a backend does, this drops the stops of threads that are dead, but not their births and children. */
static void drop_stops(int pid)
{
    size_t kept = 0;
    for (size_t i = 0; i < kernel.event_count; i++) {
        const struct target_event *event = &kernel.events[i];
        if (event->pid != pid || event->kind == EVENT_THREAD_BORN || event->kind == EVENT_FORKED)
            kernel.events[kept++] = *event;
    }
    kernel.event_count = kept;
}

void scripted_exec(uint64_t tid)
{
    int pid = thread_of(tid)->pid;
    if (!can_make_call(tid))
        return;
    drop_stops(pid);
    EACH_THREAD (other, pid)
        *thread_of(other) = (struct scripted_thread){0};
    load_program(pid);
    process_of(pid)->exec_is_queued = true;
    start_at_top(thread_of((uint64_t)pid), pid);
    thread_of((uint64_t)pid)->announced = true;
    stop_with((uint64_t)pid, EVENT_EXECED)->former_tid = tid;
}

int scripted_pid_of(uint64_t tid)
{
    return thread_of(tid)->pid;
}

void scripted_send_signal(uint64_t tid, int signal)
{
    if (!thread_of(tid)->pid)
        return;
    kernel.signals_owed += !thread_of(tid)->signal;
    thread_of(tid)->signal = signal;
}

struct scripted_places scripted_begin(struct scripted_setup setup)
{
    static const uint8_t arm64[] = {0x00, 4, 0, 0x91, 0x21, 4, 0, 0x91, 0x42, 4, 0, 0x91, 0xfd, 0xff, 0xff, 0x17};
    static const uint8_t x86[] = {0x48, 0xff, 0xc0, 0x48, 0xff, 0xc1, 0x48, 0xff, 0xc2, 0xe9, 0xf2, 0xff, 0xff, 0xff};
    bool is_arm = setup.cpu == CPU_ARM64;
    memset(&kernel, 0, sizeof kernel);
    kernel.setup = setup;
    kernel.arch = arch_of(setup.cpu);
    kernel.host = (struct host_info){.os = OS_LINUX,
                                     .cpu = setup.cpu,
                                     .announces_threads = !setup.like_mach,
                                     .has_syscall_events = !setup.like_mach};
    memcpy(kernel.original, is_arm ? arm64 : x86, is_arm ? sizeof arm64 : sizeof x86);
    store_le(kernel.original + HANDLER - CODE, 4, is_arm ? 0xd4000001 : 0x050f);
    return (struct scripted_places){CODE, CODE + (is_arm ? 4 : 3), CODE + (is_arm ? 12 : 9)};
}

size_t scripted_thread_count(void)
{
    return kernel.thread_count;
}

bool scripted_is_running(uint64_t tid)
{
    return thread_of(tid)->running && !process_of(thread_of(tid)->pid)->held;
}

uint64_t scripted_count(uint64_t tid, int index)
{
    return *scripted_counter(&thread_of(tid)->regs, index);
}

int scripted_signals_missing(void)
{
    int missing = kernel.signals_owed;
    for (size_t i = 0; i < kernel.thread_count; i++)
        missing -= kernel.threads[i].signal != 0;
    return missing;
}

const char *scripted_harm(void)
{
    return kernel.harm;
}

const struct host_info *target_host(void)
{
    return &kernel.host;
}

bool target_next_event(struct target_event *event)
{
    if (!kernel.event_count)
        return false;
    *event = kernel.events[0];
    memmove(kernel.events, kernel.events + 1, --kernel.event_count * sizeof *event);
    if (event->kind == EVENT_EXECED)
        process_of(event->pid)->exec_is_queued = false;
    return true;
}

bool target_attach(int pid, struct error *err UNUSED)
{
    target_scan_threads(pid);
    queue(EVENT_STARTED, (uint64_t)pid);
    return true;
}

void target_detach(int pid, const struct parting_signal *signals, size_t count)
{
    static const uint8_t zeros[AREA_SIZE];
    struct scripted_process *process = process_of(pid);
    if (memcmp(process->code, kernel.original, AREA_SIZE) != 0 || memcmp(process->scratch, zeros, AREA_SIZE) != 0)
        harm("memory was left changed");
    EACH_THREAD (tid, pid) {
        struct scripted_thread *thread = thread_of(tid);
        if (scripted_is_running(tid) && thread->announced)
            harm("a running thread was detached");
        thread->running = true;
        thread->stepping = thread->halt_asked = thread->trap_in_flight = thread->watches = thread->catches_syscalls =
            false;
        if (thread->is_in_sigreturn)
            finish_sigreturn(tid);
    }
    for (size_t i = 0; i < count; i++)
        enter_handler(thread_of(signals[i].tid));
    process->held = false;
    process->detached = true;
    queue(EVENT_DETACHED, (uint64_t)pid);
}

void target_resume(int pid UNUSED, uint64_t tid, struct resume how)
{
    struct scripted_thread *thread = thread_of(tid);
    if (thread->running)
        harm("a running thread was resumed");
    thread->running = true;
    thread->stepping = how.step;
    thread->catches_syscalls = how.catch_syscalls;
    /* A thread that has trapped takes no signal before its trap is reported. */
    if (how.signal && (thread->trap_in_flight || thread->is_in_sigreturn)) {
        kernel.signals_owed--;
    } else if (how.signal) {
        enter_handler(thread);
        if (how.step)
            stop_with(tid, EVENT_STEPPED);
    }
}

void target_scan_threads(int pid)
{
    EACH_THREAD (tid, pid) {
        if (!thread_of(tid)->announced)
            stop_with(tid, EVENT_HALTED);
    }
}

void target_commit(int pid)
{
    if (process_of(pid)->held)
        target_scan_threads(pid);
    process_of(pid)->held = false;
}

void target_halt_thread(int pid UNUSED, uint64_t tid)
{
    if (thread_of(tid)->running && kernel.setup.like_mach)
        stop_with(tid, EVENT_HALTED);
    thread_of(tid)->halt_asked = thread_of(tid)->running;
}

void target_halt_process(int pid)
{
    EACH_THREAD (tid, pid)
        target_halt_thread(pid, tid);
    process_of(pid)->held = kernel.setup.like_mach;
}

size_t target_read(int pid, uint64_t address, void *out, size_t len)
{
    const uint8_t *bytes = memory_at(pid, address, &len);
    if (!bytes)
        return read_signal_frame(address, out, len);
    memcpy(out, bytes, len);
    return len;
}

bool target_write(int pid, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    size_t room = len;
    uint8_t *place = memory_at(pid, address, &room);
    if (!place || room < len)
        return fail(err, ERROR_MEMORY, "unmapped");
    memcpy(place, bytes, len);
    return true;
}

bool target_set_debug(int pid UNUSED, uint64_t tid, const struct debug_slots *slots, struct error *err UNUSED)
{
    if (thread_of(tid)->running)
        harm("the debug registers of a running thread were written");
    thread_of(tid)->watches = slots->count > 0;
    return true;
}

void target_set_default_debug(int pid, const struct debug_slots *slots)
{
    process_of(pid)->newcomers_watch = kernel.setup.like_mach && slots->count > 0;
}

bool target_scratch(int pid UNUSED, uint64_t *address, size_t *size)
{
    *address = kernel.setup.scratch;
    *size = AREA_SIZE / 2;
    return *address != 0;
}

bool target_get_general(int pid, uint64_t tid, union general_regs *regs, struct error *err)
{
    if (!thread_of(tid)->pid || process_of(pid)->exec_is_queued)
        return fail(err, ERROR_NOT_FOUND, "the thread has exited");
    if (thread_of(tid)->running)
        harm("the registers of a running thread were read");
    *regs = thread_of(tid)->regs;
    return true;
}

bool target_set_general(int pid UNUSED, uint64_t tid, const union general_regs *regs, struct error *err UNUSED)
{
    if (thread_of(tid)->running)
        harm("the registers of a running thread were written");
    thread_of(tid)->regs = *regs;
    return true;
}

bool target_describe_process(int pid UNUSED, struct process_info *info, struct error *err UNUSED)
{
    *info = (struct process_info){.cpu = kernel.setup.cpu,
                                  .has_hardware_step = true,
                                  .debug = {.breakpoints = 4, .watchpoints = 4},
                                  .address_mask = UINT64_MAX};
    return true;
}

bool target_catches_signal(int pid UNUSED, int signal UNUSED)
{
    return true;
}

/* The program's one symbol is __sigreturn, which is all that its handler consists of. */
__typeof__(program_find_symbol) __wrap_program_find_symbol; /* NOLINT(bugprone-reserved-identifier) */
bool __wrap_program_find_symbol(struct program *program UNUSED, const char *name UNUSED, uint64_t *address, /* NOLINT */
                                uint64_t *size UNUSED, struct error *err UNUSED)
{
    *address = HANDLER;
    return true;
}
