/* Usage: xnu-mistakes CASE PUPPET. The case `version` prints the kernel's. */
#include "bench.h"

#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/sysctl.h>
#include <unistd.h>

pid_t pid;
task_t task;
mach_port_t port;
struct puppet_table puppet;

static struct {
    const char *name;
    void (*run)(void);
} cases[128];
static size_t case_count;
static char *program;
static int to_puppet, from_puppet;
static thread_t kept_thread;
static uint32_t original_instruction;

void add_case(const char *name, void (*run)(void))
{
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void expect(int64_t actual, int64_t expected, const char *text, const char *file, int line)
{
    if (actual == expected)
        return;
    SAW("%s:%d: %s is %#llx, not %#llx", strrchr(file, '/') + 1, line, text, (long long)actual, (long long)expected);
    _exit(1);
}

#ifdef __APPLE__
#define ANSWER_MILLISECONDS 2000

static bool puppet_is_busy(void)
{
    thread_act_array_t threads;
    mach_msg_type_number_t count;
    bool is_busy = false;
    if (task_threads(task, &threads, &count))
        return false;
    for (unsigned i = 0; i < count; i++) {
        thread_basic_info_data_t info = {0};
        thread_info(threads[i], THREAD_BASIC_INFO, (thread_info_t)&info,
                    &(mach_msg_type_number_t){THREAD_BASIC_INFO_COUNT});
        is_busy |= info.run_state != TH_STATE_WAITING;
        mach_port_deallocate(mach_task_self(), threads[i]);
    }
    vm_deallocate(mach_task_self(), (uintptr_t)threads, count * sizeof *threads);
    return is_busy;
}

void settle(void)
{
    for (int i = 0, quiet = 0; i < 100 && quiet < 2; i++) {
        usleep(10000);
        quiet = puppet_is_busy() ? 0 : quiet + 1;
    }
}
#else
#define ANSWER_MILLISECONDS 0

/* A queue with no filters is readable exactly while a guest can run. */
void settle(void)
{
    static int queue;
    struct kevent none;
    queue = queue ? queue : kqueue();
    for (int i = 0; i < 200 && (!i || poll(&(struct pollfd){.fd = queue, .events = POLLIN}, 1, 0)); i++)
        kevent(queue, NULL, 0, &none, 1, &(struct timespec){0});
}
#endif

static bool hear(void *bytes, size_t size)
{
    settle();
    return poll(&(struct pollfd){.fd = from_puppet, .events = POLLIN}, 1, ANSWER_MILLISECONDS) > 0 &&
           read(from_puppet, bytes, size) == (ssize_t)size;
}

bool read_table(void)
{
    bool has_come = hear(&puppet, sizeof puppet);
    settle();
    return has_come;
}

void command(enum puppet_command command)
{
    EXPECT(write(to_puppet, &(char){(char)command}, 1), 1);
}

int answer(void)
{
    char byte;
    return hear(&byte, 1) ? byte : -1;
}

void spawn(bool suspended)
{
    int input[2], output[2];
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    OK(pipe(input) | pipe(output));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input[0], 0);
    posix_spawn_file_actions_adddup2(&actions, output[1], 1);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_CLOEXEC_DEFAULT | (suspended ? POSIX_SPAWN_START_SUSPENDED : 0));
    OK(posix_spawn(&pid, program, &actions, &attributes, (char *[]){program, NULL}, (char *[]){NULL}));
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    to_puppet = input[1];
    from_puppet = output[0];
    OK(task_for_pid(mach_task_self(), pid, &task));
    EXPECT(read_table(), !suspended);
}

void install_port(exception_behavior_t behavior)
{
    OK(task_set_exception_ports(task, EXC_MASK_ALL, port, behavior, 0));
}

struct exception attach_stopped(bool suspended)
{
    spawn(suspended);
    install_port((exception_behavior_t)(EXCEPTION_DEFAULT | MACH_EXCEPTION_CODES));
    OK(ptrace(PT_ATTACHEXC, pid, NULL, 0));
    return next_signal(STOP);
}

void attach(void)
{
    struct exception stop = attach_stopped(false);
    deliver(&stop, 0);
    settle();
}

static void release_names(void)
{
    OK(mach_port_deallocate(mach_task_self(), task));
    OK(mach_port_deallocate(mach_task_self(), kept_thread));
    task = kept_thread = MACH_PORT_NULL;
}

int await_exit(void)
{
    struct exception exception;
    int status = 0x7f, result = 0;
    for (int turn = 0; turn < 1000 && result >= 0; turn++) {
        if (poll_exception(&exception)) {
            thread_update(&exception, (int)exception.subcode);
            reply(&exception, KERN_FAILURE);
        }
        result = waitpid(pid, &status, WNOHANG);
    }
    EXPECT(result, -1);
    release_names();
    return status;
}

void finish(void)
{
    settle(); /* A thread that is just parking would sleep through it. */
    OK(kill(pid, KILL));
    EXPECT(await_exit(), KILL);
}

void detach(bool restore_ports)
{
    OK(kill(pid, STOP));
    struct exception stop = next_signal(STOP);
    if (restore_ports)
        OK(task_set_exception_ports(task, EXC_MASK_ALL, MACH_PORT_NULL, 0, 0));
    OK(ptrace(PT_DETACH, pid, (char *)1, 0));
    reply(&stop, KERN_SUCCESS);
    release_names();
}

bool receive(struct exception *exception, unsigned milliseconds)
{
    if (mach_msg(&exception->header, MACH_RCV_MSG | MACH_RCV_TIMEOUT, 0, sizeof *exception, port, milliseconds, 0))
        return false;
    if (exception->type == EXC_BREAKPOINT && is_x86() && pc_of(exception->thread.name) == puppet.tick + 1)
        set_pc(exception->thread.name, puppet.tick);
    return true;
}

bool poll_exception(struct exception *exception)
{
    settle();
    return receive(exception, 0);
}

struct exception next_exception(exception_type_t type)
{
    struct exception exception;
    REQUIRE(receive(&exception, 30000));
    EXPECT(exception.type, type);
    return exception;
}

struct exception next_signal(int signal)
{
    struct exception exception = next_exception(EXC_SOFTWARE);
    EXPECT(exception.code, EXC_SOFT_SIGNAL);
    EXPECT(exception.subcode, signal);
    return exception;
}

mach_msg_return_t send_reply(const struct exception *exception, mach_msg_id_t id, kern_return_t result)
{
    mig_reply_error_t message = {{.msgh_bits = MACH_MSG_TYPE_MOVE_SEND_ONCE,
                                  .msgh_remote_port = exception->header.msgh_remote_port,
                                  .msgh_id = id},
                                 NDR_record,
                                 result};
    return mach_msg(&message.Head, MACH_SEND_MSG, sizeof message, 0, 0, 0, 0);
}

void release_rights(const struct exception *exception)
{
    OK(mach_port_deallocate(mach_task_self(), exception->thread.name));
    OK(mach_port_deallocate(mach_task_self(), exception->task.name));
}

void reply(const struct exception *exception, kern_return_t result)
{
    if (send_reply(exception, exception->header.msgh_id + 100, result))
        OK(mach_port_deallocate(mach_task_self(), exception->header.msgh_remote_port));
    release_rights(exception);
}

int thread_update(const struct exception *exception, int signal)
{
    return ptrace(PT_THUPDATE, pid, (char *)(uintptr_t)exception->thread.name, signal);
}

void deliver(const struct exception *exception, int signal)
{
    OK(thread_update(exception, signal));
    reply(exception, KERN_SUCCESS);
}

uint64_t peek(uint64_t address, size_t size)
{
    uint64_t value = 0;
    mach_vm_size_t count;
    OK(mach_vm_read_overwrite(task, address, size, (uintptr_t)&value, &count));
    return value;
}

void patch(uint64_t address, uint32_t value, size_t size, bool flush)
{
    OK(task_suspend(task));
    OK(mach_vm_protect(task, address, size, FALSE, VM_PROT_READ | VM_PROT_WRITE | VM_PROT_COPY));
    OK(mach_vm_write(task, address, (uintptr_t)&value, (mach_msg_type_number_t)size));
    OK(mach_vm_protect(task, address, size, FALSE, VM_PROT_READ | VM_PROT_EXECUTE));
    if (flush && !is_x86())
        OK(mach_vm_machine_attribute(task, address, size, MATTR_CACHE, &(int){MATTR_VAL_CACHE_FLUSH}));
    OK(task_resume(task));
}

uint32_t trap_instruction(void)
{
    return is_x86() ? 0xcccccccc : BRK;
}

void set_breakpoint(void)
{
    original_instruction = (uint32_t)peek(puppet.tick, 4);
    patch(puppet.tick, trap_instruction(), 4, true);
}

void clear_breakpoint(void)
{
    patch(puppet.tick, original_instruction, 4, true);
}

void get_state(thread_t thread, thread_state_flavor_t flavor, void *state, mach_msg_type_number_t count)
{
    OK(thread_get_state(thread, flavor, state, &count));
}

bool is_x86(void)
{
    cpu_type_t type;
    OK(sysctlbyname("hw.cputype", &type, &(size_t){sizeof type}, NULL, 0));
    return type == CPU_TYPE_X86;
}

/* x86_THREAD_STATE64 and ARM_THREAD_STATE64, of which Apple's headers give only one. The flags follow pc. */
#define GENERAL_FLAVOR (is_x86() ? 4 : 6)
#define GENERAL_COUNT (is_x86() ? 42 : 68)
#define PC_INDEX (is_x86() ? 16 : 32)

struct general general_of(thread_t thread)
{
    struct general general;
    get_state(thread, GENERAL_FLAVOR, &general, GENERAL_COUNT);
    return general;
}

uint64_t pc_of(thread_t thread)
{
    return general_of(thread).words[PC_INDEX];
}

void set_pc(thread_t thread, uint64_t pc)
{
    struct general general = general_of(thread);
    general.words[PC_INDEX] = pc;
    OK(thread_set_state(thread, GENERAL_FLAVOR, (thread_state_t)&general, GENERAL_COUNT));
}

bool carry_of(thread_t thread)
{
    return general_of(thread).words[PC_INDEX + 1] >> (is_x86() ? 0 : 29) & 1;
}

struct exception stop_at_tick(void)
{
    attach();
    set_breakpoint();
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    clear_breakpoint();
    return hit;
}

struct exception resume_to_trap(const struct exception *from, int64_t code, uint64_t subcode)
{
    reply(from, KERN_SUCCESS);
    struct exception next = next_exception(EXC_BREAKPOINT);
    EXPECT(next.code, code);
    EXPECT(next.subcode, subcode);
    return next;
}

void resume_to_the_end(const struct exception *from)
{
    struct exception false_step; /* from a core that has kept the step bit */
    reply(from, KERN_SUCCESS);
    while (poll_exception(&false_step)) {
        EXPECT(false_step.subcode, 0);
        reply(&false_step, KERN_SUCCESS);
    }
    EXPECT(answer(), 0);
    finish();
}

int status_after_tick(void)
{
    int status;
    signal(SIGPIPE, SIG_IGN);
    command(TICK);
    (void)!write(to_puppet, &(char){QUIT}, 1);
    EXPECT(waitpid(pid, &status, 0), pid);
    return status;
}

kern_return_t try_read(uint64_t address, size_t size)
{
    char bytes[16];
    mach_vm_size_t count;
    return mach_vm_read_overwrite(task, address, size, (uintptr_t)bytes, &count);
}

vm_region_submap_short_info_data_64_t region_from(mach_vm_address_t *address, natural_t depth)
{
    vm_region_submap_short_info_data_64_t info;
    mach_vm_size_t size;
    OK(mach_vm_region_recurse(task, address, &size, &depth, (vm_region_recurse_info_t)&info,
                              &(mach_msg_type_number_t){VM_REGION_SUBMAP_SHORT_INFO_COUNT_64}));
    return info;
}

unsigned thread_count(void)
{
    thread_act_array_t threads;
    mach_msg_type_number_t count;
    OK(task_threads(task, &threads, &count));
    OK(mach_port_deallocate(mach_task_self(), kept_thread));
    kept_thread = threads[0];
    for (unsigned i = 1; i < count; i++)
        OK(mach_port_deallocate(mach_task_self(), threads[i]));
    OK(vm_deallocate(mach_task_self(), (uintptr_t)threads, count * sizeof *threads));
    return count;
}

thread_t first_thread(void)
{
    thread_count();
    return kept_thread;
}

int task_holds(void)
{
    mach_task_basic_info_data_t info;
    OK(task_info(task, MACH_TASK_BASIC_INFO, (task_info_t)&info,
                 &(mach_msg_type_number_t){MACH_TASK_BASIC_INFO_COUNT}));
    return info.suspend_count;
}

int main(int argc, char **argv)
{
    char version[256];
    if (argc == 3 && !strcmp(argv[1], "version")) {
        OK(sysctlbyname("kern.version", version, &(size_t){sizeof version}, NULL, 0));
        SAW("%s", version);
        return 0;
    }
    for (size_t i = 0; argc == 3 && i < case_count; i++) {
        if (!strcmp(cases[i].name, argv[1])) {
            program = argv[2];
            OK(mach_port_allocate(mach_task_self(), MACH_PORT_RIGHT_RECEIVE, &port));
            OK(mach_port_insert_right(mach_task_self(), port, port, MACH_MSG_TYPE_MAKE_SEND));
            cases[i].run();
            SAW("holds");
            return 0;
        }
    }
    return 2;
}
