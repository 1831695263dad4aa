#include "base/md5.h"

#include <string.h>
#include <unistd.h>

enum {
    BLOCK = 64,
    READ_SIZE = 1024 * BLOCK,
};

/* The integer parts of 2^32 |sin(i + 1)|. */
static const uint32_t sines[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391,
};

static void take_block(uint32_t state[4], const uint8_t *block)
{
    static const unsigned turns[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
    uint32_t words[16], a = state[0], b = state[1], c = state[2], d = state[3];
    memcpy(words, block, BLOCK); /* every host is little-endian */
#pragma GCC unroll 64
    for (unsigned i = 0; i < 64; i++) {
        const uint32_t mixes[] = {(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)};
        const unsigned places[] = {i, 5 * i + 1, 3 * i + 5, 7 * i}, round = i / 16, turn = turns[round][i % 4];
        uint32_t sum = a + mixes[round] + sines[i] + words[places[round] % 16];
        a = d;
        d = c;
        c = b;
        b += sum << turn | sum >> (32 - turn);
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
}

bool md5_of_file(int fd, uint8_t digest[MD5_SIZE])
{
    uint32_t state[] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
    uint8_t bytes[READ_SIZE];
    uint64_t total = 0;
    size_t len = 0;
    for (ssize_t got = 1; got;) {
        got = read(fd, bytes + len, sizeof bytes - len);
        if (got < 0)
            return false;
        total += (uint64_t)got;
        len += (size_t)got;
        if (!got) {
            size_t padded = align_up(len + 9, BLOCK);
            memset(bytes + len, 0, padded - len);
            bytes[len] = 0x80;
            store_le(bytes + padded - 8, 8, total * 8);
            len = padded;
        }
        for (size_t at = 0; at + BLOCK <= len; at += BLOCK)
            take_block(state, bytes + at);
        memmove(bytes, bytes + align_down(len, BLOCK), len % BLOCK);
        len %= BLOCK;
    }
    memcpy(digest, state, MD5_SIZE);
    return true;
}
