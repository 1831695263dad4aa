#include "loop/rescue.h"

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

static void on_fatal_signal(int number)
{
    static const char message[] = "rspd: fatal signal: restoring the program's code and detaching\n";
    restore_actions();
    /* The crash may have left a lock held, and a hung rspd would keep the program stopped for good. */
    signal(SIGALRM, SIG_DFL);
    alarm(RESCUE_SECONDS);
    control_rescue(watched);
    ssize_t written UNUSED = write(STDERR_FILENO, message, sizeof message - 1);
    raise(number);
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
    for (size_t i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &earlier_actions[i]);
}
