#include "loop/rescue.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum {
    HANDLER_STACK_SIZE = 256 << 10,
    RESCUE_SECONDS = 10
};

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
static struct sigaction earlier_actions[COUNT(fatal_signals)];
static struct control *watched;

static void restore_actions(void)
{
    for (size_t i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &earlier_actions[i], NULL);
}

void rescue_and_die(int number, unsigned seconds)
{
    static const char message[] = "rspd: fatal signal: restoring the program's code and detaching\n";
    restore_actions();
    /* A lock may be held, and a hung rspd would keep the program stopped for good. */
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGALRM);
    sigdelset(&others, number);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &others, NULL);
    alarm(seconds);
    control_rescue(watched);
    bool has_room = poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
    ssize_t written UNUSED = has_room ? write(STDERR_FILENO, message, sizeof message - 1) : 0;
    raise(number);
}

static void on_fatal_signal(int number)
{
    rescue_and_die(number, RESCUE_SECONDS);
}

void rescue_on_crash(struct control *control)
{
    static uint8_t stack[HANDLER_STACK_SIZE];
    if (watched)
        restore_actions();
    watched = control;
    if (!control)
        return;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_ONSTACK};
    /* Another handler might jump out of the rescue. */
    sigfillset(&action.sa_mask);
    sigdelset(&action.sa_mask, SIGALRM);
    for (size_t i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &earlier_actions[i]);
}
