/* Signals and non-local jumps. */
#include "internal.h"

#include <setjmp.h>

enum {
    UC_FLAVOR = 30,
    UC_SET_ALT_STACK = 0x40000000
};
#define UC_RESET_ALT_STACK 0x80000000u

struct kernel_action {
    void *handler, *trampoline;
    sigset_t mask;
    int flags;
};

int __sigaction(int number, const struct kernel_action *action, struct sigaction *old);
int __sigsuspend(sigset_t mask);
int __sigwait(const sigset_t *set, int *number);
int __sigreturn(void *context, unsigned style);
int __pthread_sigmask(int how, const sigset_t *set, sigset_t *old);
_Noreturn void __longjmp_registers(long *buffer, int value);
void _sigtramp(void (*handler)(int, siginfo_t *, void *), int style, int number, siginfo_t *info, ucontext_t *context);

#ifndef __x86_64__
/* Compiled C, as on Darwin: its unwind information says nothing of the interrupted code. */
void _sigtramp(void (*handler)(int, siginfo_t *, void *), int style, int number, siginfo_t *info, ucontext_t *context)
{
    (void)style;
    handler(number, info, context);
    __sigreturn(context, UC_FLAVOR);
    __builtin_trap();
}
#endif

int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!action)
        return __sigaction(number, NULL, old);
    return __sigaction(number,
                       &(struct kernel_action){action->sa_handler, _sigtramp, action->sa_mask, action->sa_flags}, old);
}

void (*signal(int number, void (*handler)(int)))(int)
{
    struct sigaction old;
    return sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, &old) ? SIG_ERR
                                                                                                       : old.sa_handler;
}

int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    return __pthread_sigmask(how, set, old) ? errno : 0;
}

int pthread_kill(pthread_t thread, int number)
{
    return __pthread_kill(thread->id, number) ? errno : 0;
}

int raise(int number)
{
    return pthread_kill(pthread_self(), number) ? -1 : 0;
}

int sigsuspend(const sigset_t *mask)
{
    return __sigsuspend(*mask);
}

/* As in libpthread, an interruption passes for success. */
int sigwait(const sigset_t *set, int *number)
{
    return __sigwait(set, number) && errno != EINTR ? errno : 0;
}

int pause(void)
{
    sigset_t mask;
    __pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return __sigsuspend(mask);
}

void abort(void)
{
    sigset_t all_but_abort = ~(1u << (SIGABRT - 1));
    __pthread_sigmask(SIG_SETMASK, &all_but_abort, NULL);
    pthread_kill(pthread_self(), SIGABRT);
    signal(SIGABRT, SIG_DFL);
    pthread_kill(pthread_self(), SIGABRT);
    __builtin_trap();
}

int sigemptyset(sigset_t *set)
{
    *set = 0;
    return 0;
}

int sigfillset(sigset_t *set)
{
    *set = ~0u;
    return 0;
}

int sigaddset(sigset_t *set, int number)
{
    *set |= 1u << (number - 1);
    return 0;
}

int sigdelset(sigset_t *set, int number)
{
    *set &= ~(1u << (number - 1));
    return 0;
}

int sigismember(const sigset_t *set, int number)
{
    return *set >> (number - 1) & 1;
}

enum {
    SAVED_WHAT,
    SAVED_MASK
};
enum {
    HAS_MASK = 1,
    ON_ALTERNATE_STACK = 2
};

int __setjmp_mask(long *buffer, int saves_mask)
{
    sigset_t mask = 0;
    stack_t stack;
    if (saves_mask)
        __pthread_sigmask(SIG_BLOCK, NULL, &mask);
    sigaltstack(NULL, &stack);
    buffer[SAVED_WHAT] = (saves_mask ? HAS_MASK : 0) | (stack.ss_flags & SS_ONSTACK ? ON_ALTERNATE_STACK : 0);
    buffer[SAVED_MASK] = (long)mask;
    return 0;
}

void siglongjmp(sigjmp_buf buffer, int value)
{
    sigset_t mask = (sigset_t)buffer[SAVED_MASK];
    if (buffer[SAVED_WHAT] & HAS_MASK)
        __pthread_sigmask(SIG_SETMASK, &mask, NULL);
    __sigreturn(NULL, buffer[SAVED_WHAT] & ON_ALTERNATE_STACK ? UC_SET_ALT_STACK : UC_RESET_ALT_STACK);
    __longjmp_registers(buffer, value ? value : 1);
}

void longjmp(jmp_buf buffer, int value)
{
    siglongjmp(buffer, value);
}

void _longjmp(jmp_buf buffer, int value)
{
    __longjmp_registers(buffer, value ? value : 1);
}
