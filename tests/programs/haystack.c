/* Maps a gigabyte, with one word near its end that lies across a multiple of any likely size of chunk. */
#include <sys/mman.h>

#include "program.h"

char *haystack, *needle;

KEEP void ready(void)
{
    USE(needle);
}

int main(void)
{
    haystack = mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    needle = haystack + (1008 << 20) - 2;
    memcpy(needle, &(uint32_t){0x5eed1e55}, 4);
    ready();
    return 0;
}
