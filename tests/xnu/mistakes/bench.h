/* A debugger small enough to make mistakes on purpose. Its helpers do things right, and end the test if they fail.
 * It builds against the model, and for Darwin itself. */
#ifndef BENCH_H
#define BENCH_H

/* Not every SDK has these two. */
#include "../include/mach/mach_vm.h"
#include "../include/sys/ptrace.h"

#include "../programs/puppet.h"

#include <errno.h>
#include <mach/mach.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/event.h>
#include <sys/wait.h>
#include <time.h>

enum {
    TRAP = 5,
    KILL = 9,
    SEGV = 11,
    STOP = 17,
    CONT = 19,
    USR1 = 30
};

#define EXPECT(actual, expected) expect((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)
#define OK(call) EXPECT(call, 0)
#define REQUIRE(condition) EXPECT(!!(condition), 1)
#define FAILS_WITH(call, error) (EXPECT(call, -1), EXPECT(errno, error))
void expect(int64_t actual, int64_t expected, const char *text, const char *file, int line);

/* For what differs between kernels, or is worth a record in the kernel's own words. */
#define SAW(...) (printf(__VA_ARGS__), putchar('\n'), fflush(stdout))
#define YES_OR_NO(condition) ((condition) ? "yes" : "no")

/* Defines a case, which main runs by name. */
#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void register_##name(void)                                                     \
    {                                                                                                                  \
        add_case(#name, name);                                                                                         \
    }                                                                                                                  \
    static void name(void)
void add_case(const char *name, void (*run)(void));

#pragma pack(push, 4)
struct exception {
    mach_msg_header_t header;
    mach_msg_body_t body;
    mach_msg_port_descriptor_t thread, task;
    NDR_record_t ndr;
    exception_type_t type;
    mach_msg_type_number_t code_count;
    int64_t code, subcode;
    mach_msg_trailer_t trailer;
};
#pragma pack(pop)

extern pid_t pid;
extern task_t task;
extern mach_port_t port;
extern struct puppet_table puppet;

/* Spawns the puppet and takes its task port. Unless it is suspended, it is then waiting for a command. */
void spawn(bool suspended);
void install_port(exception_behavior_t behavior);
/* Both of those, and the attach, whose SIGSTOP is returned unanswered. */
struct exception attach_stopped(bool suspended);
/* The same, with the puppet going on. */
void attach(void);
/* Answers everything until the puppet is gone, and reaps it. Returns its status. */
int await_exit(void);
/* Kills it first. */
void finish(void);
/* Detaches at a SIGSTOP, restoring the exception ports if asked to. */
void detach(bool restore_ports);

/* Lets the puppet run until it cannot, or for a good while. */
void settle(void);
void command(enum puppet_command command);
/* The puppet's next answer, or -1 if it has none. */
int answer(void);
bool read_table(void);

/* A thread that has run the int3 of set_breakpoint is put back on it, as on ARM. */
bool receive(struct exception *exception, unsigned milliseconds);
bool poll_exception(struct exception *exception);
struct exception next_exception(exception_type_t type);
struct exception next_signal(int signal);
mach_msg_return_t send_reply(const struct exception *exception, mach_msg_id_t id, kern_return_t result);
void release_rights(const struct exception *exception);
void reply(const struct exception *exception, kern_return_t result);
int thread_update(const struct exception *exception, int signal);
/* Answers a signal exception, delivering `signal` in its place. */
void deliver(const struct exception *exception, int signal);

uint64_t peek(uint64_t address, size_t size);
#define INT_AT(address) ((int)peek(address, 4))
void patch(uint64_t address, uint32_t value, size_t size, bool flush);
/* Plants a trap in tick, or restores it. */
void set_breakpoint(void);
void clear_breakpoint(void);
#define BRK 0xd4200000u
uint32_t trap_instruction(void);
/* Attaches, and stops the puppet at the start of tick with no breakpoint left there. */
struct exception stop_at_tick(void);
struct exception resume_to_trap(const struct exception *from, int64_t code, uint64_t subcode);
/* Expects the puppet's answer, and finishes. */
void resume_to_the_end(const struct exception *from);
/* Of a puppet that has been detached from. */
int status_after_tick(void);
kern_return_t try_read(uint64_t address, size_t size);
vm_region_submap_short_info_data_64_t region_from(mach_vm_address_t *address, natural_t depth);

void get_state(thread_t thread, thread_state_flavor_t flavor, void *state, mach_msg_type_number_t count);
#define GET_STATE(thread, flavor, state) get_state(thread, flavor, state, flavor##_COUNT)
#define SET_STATE(thread, flavor, state) thread_set_state(thread, flavor, (thread_state_t)(state), flavor##_COUNT)
bool is_x86(void);
/* The general registers, of which either CPU has the result of a system call first. */
struct general {
    uint64_t words[34];
};
struct general general_of(thread_t thread);
uint64_t pc_of(thread_t thread);
void set_pc(thread_t thread, uint64_t pc);
bool carry_of(thread_t thread);
#if !defined(__APPLE__) || defined(__arm64__)
/* Frees the old state first, so that no core keeps it. */
static inline void set_debug(thread_t thread, arm_debug_state64_t debug)
{
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &(arm_debug_state64_t){0}));
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &debug));
}
#endif
/* The name stays good until the puppet is finished with. */
thread_t first_thread(void);
unsigned thread_count(void);
int task_holds(void);

#endif
