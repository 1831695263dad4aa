/* Holds bytes that mean something to the protocol, and a megabyte of pattern. */
#include "program.h"

char texts[][8] = {"E01", "OK", "b", "}", "#", "$", "*", "E.x", "*****", "+-\x03"};
unsigned char every_byte[256];
unsigned char large[1 << 20];

KEEP void filled(void)
{
    USE(large);
}

int main(void)
{
    for (int i = 0; i < 256; i++)
        every_byte[i] = (unsigned char)i;
    for (size_t i = 0; i < sizeof large; i += 251)
        large[i] = (unsigned char)(i / 251);
    filled();
    return memcmp(every_byte, "}#$*", 4) == 0 ? 7 : 0;
}
