/* What runs when the debugger spawns its own executable, which on this host is no Mach-O. */
#include <unistd.h>

volatile unsigned long counter;

int main(void)
{
    for (;;) {
        counter++;
        usleep(1000);
    }
}
