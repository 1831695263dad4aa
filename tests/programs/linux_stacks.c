/* Usage: linux_stacks fibre|jit. Waits on a stack made by makecontext, or under code that it has written (x86-64). */
#include <sys/mman.h>
#include <ucontext.h>

#include "program.h"

KEEP void waiter(void)
{
    char line[8];
    SAY("ready\n");
    while (read_line(line, sizeof line))
        continue;
}

KEEP void fibre(void)
{
    waiter();
    USE(0);
}

static void run_fibre(void)
{
    static ucontext_t home, away;
    static char stack[65536];
    memset(stack, 0x41, sizeof stack);
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    away.uc_link = &home;
    makecontext(&away, fibre, 0);
    swapcontext(&home, &away);
}

static void run_jit(void)
{
    /* push rbp; mov rbp, rsp; call rdi; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    memcpy(page, code, sizeof code);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 100 replaced\nnot a line\n%p 0x8 JS:*hot loop.js:3\r\n%lx 8 next\n", (long)page, page,
            (long)page + 8);
    fclose(map);
    ((void (*)(void (*)(void)))page)(waiter);
    unlink(path);
}

int main(int argc, char **argv)
{
    (strcmp(argv[argc - 1], "jit") == 0 ? run_jit : run_fibre)();
    return 0;
}
