/* Compresses a text with the zlib that it is linked to, prints the result in hex, and exits with zlib's status. */
#include "program.h"

int compress2(unsigned char *out, unsigned long *out_size, const unsigned char *in, unsigned long size, int level);

static unsigned char text[4096], packed[4096];

int main(void)
{
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (unsigned char)('a' + i * i % 23);
    unsigned long size = sizeof packed;
    int status = compress2(packed, &size, text, sizeof text, 9);
    for (size_t i = 0; i < size; i++)
        printf("%02x", packed[i]);
    SAY("\n");
    return status;
}
