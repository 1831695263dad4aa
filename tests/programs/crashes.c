/* Dies in the way that its argument names, always below main and outer. */
#include <setjmp.h>

#include "program.h"

int *volatile nowhere = (int *)0x1234;
void (*volatile no_function)(void);
static char not_code[64];
static sigjmp_buf recovered;
static volatile int handlers_to_nest;

/* At -O2 it has no frame, so only a register knows its caller. */
KEEP int leaf(void)
{
    return *nowhere;
}

KEEP void calls_pointer(void)
{
    no_function();
    USE(0);
}

static void handle_faults(void (*handler)(int), int flags)
{
    struct sigaction action = {.sa_flags = flags | SA_NODEFER};
    action.sa_handler = handler;
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
}

KEEP void on_fault(int signal)
{
    if (!handlers_to_nest--)
        handle_faults(SIG_DFL, 0);
    USE(leaf() + signal);
}

KEEP void recover(int signal)
{
    siglongjmp(recovered, signal);
}

KEEP int recurse(int depth)
{
    char block[64];
    USE(block);
    int deeper = depth < 0 ? 0 : recurse(depth + 1);
    USE(deeper);
    return deeper;
}

/* It needs a frame pointer. */
KEEP void smashes(void)
{
    ((volatile uintptr_t *)__builtin_frame_address(0))[1] = 0x4140;
    USE(leaf());
}

KEEP void *in_thread(void *unused)
{
    name_thread("doomed");
    USE(leaf());
    return unused;
}

static void use_alternate_stack(void)
{
    stack_t stack = {.ss_size = 1 << 17};
    stack.ss_sp = malloc(stack.ss_size);
    sigaltstack(&stack, NULL);
}

KEEP int outer(const char *how)
{
    pthread_t thread;
    if (strstr(how, "alternate"))
        use_alternate_stack();
    if (strstr(how, "handler"))
        handle_faults(on_fault, strstr(how, "alternate") ? SA_ONSTACK : 0);
    handlers_to_nest = strstr(how, "nested") ? 2 : 0;
    no_function = strstr(how, "data") ? (void (*)(void))not_code : NULL;
    if (strstr(how, "recovers")) {
        handle_faults(recover, 0);
        if (sigsetjmp(recovered, 1))
            return 7;
    }
    if (strstr(how, "null") || strstr(how, "data"))
        calls_pointer();
    else if (strstr(how, "overflow"))
        USE(recurse(0));
    else if (strstr(how, "smash"))
        smashes();
    else if (strstr(how, "abort"))
        abort();
    else if (strstr(how, "kill"))
        kill(getpid(), SIGKILL);
    else if (strstr(how, "thread") && pthread_create(&thread, NULL, in_thread, NULL) == 0)
        pthread_join(thread, NULL);
    else
        USE(leaf());
    return 0;
}

/* With no argument, it reads one. */
int main(int argc, char **argv)
{
    char line[64];
    if (argc < 2 && (SAY("ready\n"), !read_line(line, sizeof line)))
        return 0;
    int status = outer(argc < 2 ? line : argv[1]);
    USE(status);
    return status;
}
