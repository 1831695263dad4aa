/* mappings N: makes N mappings that the kernel cannot merge, then calls ready(). `code` has room for breakpoints. */
#include <stdlib.h>
#include <sys/mman.h>

enum {
    PAGE = 4096,
    CODE_SIZE = 1 << 20
};

char *code;

__attribute__((noinline)) void ready(void)
{
    __asm__ volatile("" : : "r"(code) : "memory");
}

int main(int argc, char **argv)
{
    long count = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    code = mmap(NULL, CODE_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0; i < count; i++) {
        int protection = i % 2 ? PROT_READ : PROT_READ | PROT_WRITE;
        if (mmap(NULL, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
            return 1;
    }
    ready();
    return 0;
}
