/* Prints the size and CRC of some text that zlib compressed, and whether it came back whole. */
#include <stdio.h>
#include <string.h>

int compress(unsigned char *to, unsigned long *size, const unsigned char *from, unsigned long from_size);
int uncompress(unsigned char *to, unsigned long *size, const unsigned char *from, unsigned long from_size);
unsigned long crc32(unsigned long crc, const unsigned char *bytes, unsigned size);

static unsigned char text[50000], packed[60000], unpacked[50000];

int main(void)
{
    unsigned long packed_size = sizeof packed, unpacked_size = sizeof unpacked;
    for (unsigned i = 0; i < sizeof text; i++)
        text[i] = (unsigned char)('a' + i * i / 97 % 23);
    if (compress(packed, &packed_size, text, sizeof text) || uncompress(unpacked, &unpacked_size, packed, packed_size))
        return 1;
    printf("%lu %lu %d\n", packed_size, crc32(0, packed, (unsigned)packed_size), !memcmp(text, unpacked, sizeof text));
    return 0;
}
