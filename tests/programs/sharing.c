/* sharing FILE: maps the file's first page as shared memory at `shared`, then counts in `counter` for as long as it
 * runs, calling lap() now and then. */
#include "program.h"

#include <fcntl.h>
#include <sys/mman.h>

volatile unsigned char *shared;
volatile unsigned counter;

KEEP void lap(void)
{
    USE(counter);
}

int main(int argc, char **argv)
{
    shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[argc - 1], O_RDWR), 0);
    for (;;) {
        counter++;
        lap();
        usleep(100);
    }
}
