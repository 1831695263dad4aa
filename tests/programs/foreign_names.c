/* Crashes under functions that have the symbols of other languages. */
#include "program.h"

#ifdef __APPLE__
#define NAMED(name) __asm__("_" name)
#else
#define NAMED(name) __asm__(name)
#endif

void rust_v0(void) NAMED("_RNvNtCs1234_7mycrate3foo3bar");
void rust_legacy(void) NAMED("_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE");
void swift(void) NAMED("$s4main5greetyyF");

KEEP void rust_v0(void)
{
    *(volatile int *)0x1230 = 1;
}

KEEP void rust_legacy(void)
{
    rust_v0();
    USE(0);
}

KEEP void swift(void)
{
    rust_legacy();
    USE(0);
}

int main(void)
{
    swift();
    return 0;
}
