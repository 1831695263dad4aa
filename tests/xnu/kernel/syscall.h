/* The guests' system calls. */
#ifndef XNU_SYSCALL_H
#define XNU_SYSCALL_H

#include "proc.h"

#pragma GCC visibility push(hidden)

/* A call returns its result, a negated host errno, or one of these. */
enum {
    CALL_SLEEPS = -0x1000,
    CALL_SET_REGISTERS = -0x1001, /* EJUSTRETURN, or the thread is gone */
};

enum {
    MACH_MSG_TRAP = -31
};

struct syscall {
    int number; /* of bsd/kern/syscalls.master, or negated, of osfmk/kern/syscall_sw.c */
    int64_t (*run)(struct thread *thread, const uint64_t *argument);
};

/* Each ends with a null entry. */
extern const struct syscall file_syscalls[], mach_syscalls[], process_syscalls[], thread_syscalls[];

/* What sigwait returns after its sleep. */
int64_t sigwait_end(struct thread *thread, bool is_success);

/* A signed argument as wide as the guest's long. */
int64_t long_argument(const struct thread *thread, uint64_t argument);
bool copyin_words(const struct thread *thread, uint64_t address, uint64_t *words, size_t count);
bool copyout_words(struct thread *thread, uint64_t address, const uint64_t *words, size_t count);

#pragma GCC visibility pop
#endif
