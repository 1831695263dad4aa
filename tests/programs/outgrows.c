/* Has Darwin kill it for its use of memory, by going past a fatal limit. Only root may set one. */
#include "program.h"

#include <sys/mman.h>

#define SET_MEMLIMIT_PROPERTIES 7
#define MEGABYTE (1 << 20)

int memorystatus_control(uint32_t command, int32_t pid, uint32_t flags, void *buffer, size_t size);

int main(void)
{
    struct {
        int32_t megabytes, is_fatal;
    } when_active_and_not[] = {{16, 1}, {16, 1}};
    if (memorystatus_control(SET_MEMLIMIT_PROPERTIES, getpid(), 0, when_active_and_not, sizeof when_active_and_not))
        return 1;
    for (int i = 0; i < 64; i++) {
        volatile char *block = mmap(NULL, MEGABYTE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        for (int offset = 0; offset < MEGABYTE; offset += 4096)
            block[offset] = 1;
    }
    return 0;
}
