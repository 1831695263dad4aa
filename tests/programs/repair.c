/* Writes to a protected page three times; each time its handler makes the page writable. */
#include "program.h"

#include <sys/mman.h>

#define SIZE 16384

static volatile char *page;
static volatile int repairs;

static void repair(int number)
{
    USE(number);
    repairs++;
    mprotect((void *)page, SIZE, PROT_READ | PROT_WRITE);
}

KEEP void touch(int i)
{
    page[i] = 1;
}

int main(void)
{
    signal(SIGSEGV, repair);
    signal(SIGBUS, repair);
    page = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    for (int i = 0; i < 3; i++) {
        mprotect((void *)page, SIZE, PROT_NONE);
        touch(i);
    }
    return repairs == 3 && page[0] + page[1] + page[2] == 3 ? 0 : 1;
}
