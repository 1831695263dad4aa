/* A freestanding program whose functions have every shape of frame that compilers make. Each is short, so that
 * prologues and epilogues are a large share of what runs. */
#include <stdarg.h>

#include "support.h"

#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

struct big {
    uint32_t words[9];
};

static uint32_t state = 1;
KEEP uint32_t dispatch(uint32_t depth);

KEEP uint32_t leaf(uint32_t x)
{
    return state = state * 1664525 + 1013904223 + x;
}

KEEP uint32_t leaf_with_locals(uint32_t x)
{
    uint32_t table[12];
    for (uint32_t i = 0; i < 4; i++)
        table[i] = x + i;
    USE(table);
    return table[x & 3];
}

KEEP uint32_t leaf_under_pressure(const volatile uint32_t *in)
{
    uint32_t a = in[0], b = in[1], c = in[2], d = in[3], e = in[4], f = in[5], g = in[6], h = in[7], i = in[8];
    uint32_t j = in[0], k = in[1], l = in[2], m = in[3], n = in[4], o = in[5], p = in[6], q = in[7], r = in[8];
    uint32_t s = in[0], t = in[1], u = in[2], last = in[3];
    return ((((((((((last * a ^ b) * c ^ d) * e ^ f) * g ^ h) * i ^ j) * k ^ l) * m ^ n) * o ^ p) * q ^ r) * s ^ t) * u;
}

KEEP uint32_t saves_many(uint32_t depth)
{
    uint32_t a = leaf(1), b = leaf(a), c = leaf(b), d = leaf(c), e = leaf(d), f = leaf(e), g = leaf(f), h = leaf(g);
    uint32_t i = leaf(h), j = leaf(i);
    return ((((dispatch(depth) * a ^ b) * c ^ d) * e ^ f) * g ^ h) * i ^ j;
}

KEEP uint32_t saves_one(uint32_t depth)
{
    return dispatch(depth) + depth;
}

KEEP double scale(double x)
{
    return x * 1.5 + (leaf(0) & 7);
}

KEEP uint32_t saves_doubles(uint32_t depth)
{
    double a = scale(depth), b = scale(a), c = scale(b), d = scale(c), e = scale(d);
    return (uint32_t)(((dispatch(depth) & 7) * a + b) * c + d - e);
}

KEEP uint32_t shrink_wrapped(uint32_t depth)
{
    if (__builtin_expect(state & 0x300, 1))
        return state >> 3;
    uint32_t kept = leaf(depth);
    return dispatch(depth) ^ kept;
}

KEEP uint32_t several_exits(uint32_t depth)
{
    uint32_t x = leaf(depth);
    if (x & 0x1000)
        return leaf_with_locals(x);
    if (x & 0x2000)
        return x >> 7;
    return x & 0x4000 ? dispatch(depth) : dispatch(depth) - x;
}

KEEP uint32_t variable_frame(uint32_t depth)
{
    uint32_t *block = __builtin_alloca((leaf(0) >> 26) + 4);
    *block = depth;
    USE(block);
    return dispatch(*block) + *block;
}

KEEP uint32_t aligned_frame(uint32_t depth)
{
    _Alignas(128) uint32_t block[8];
    block[0] = depth;
    USE(block);
    return dispatch(block[0]) + block[0];
}

KEEP uint32_t aligned_and_variable(uint32_t depth)
{
    _Alignas(64) uint32_t fixed[4];
    uint32_t *block = __builtin_alloca((leaf(0) >> 27) + 4);
    *block = fixed[0] = depth;
    USE(block);
    USE(fixed);
    return dispatch(*block) + fixed[0];
}

#define SIZED_FRAME(name, size)                                                                                        \
    KEEP uint32_t name(uint32_t depth)                                                                                 \
    {                                                                                                                  \
        uint8_t block[size];                                                                                           \
        block[0] = (uint8_t)depth;                                                                                     \
        USE(block);                                                                                                    \
        return dispatch(block[0]) + block[0];                                                                          \
    }

SIZED_FRAME(medium_frame, 700)
SIZED_FRAME(large_frame, 5000)
SIZED_FRAME(huge_frame, 70000)

KEEP uint32_t variadic(uint32_t depth, int count, ...)
{
    va_list values;
    uint32_t sum = 0;
    va_start(values, count);
    while (count--)
        sum += va_arg(values, uint32_t);
    va_end(values);
    return dispatch(depth) + sum;
}

KEEP uint32_t passes_on_the_stack(uint32_t depth)
{
    return variadic(depth, 11, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, leaf(depth)) + 1;
}

KEEP struct big by_value(uint32_t depth, struct big in)
{
    USE(&in);
    in.words[2] = dispatch(depth) + leaf_under_pressure(in.words);
    return in;
}

KEEP uint32_t passes_a_struct(uint32_t depth)
{
    struct big value;
    value.words[0] = depth;
    USE(&value);
    return by_value(depth, value).words[2];
}

KEEP __attribute__((cold)) uint32_t rare(uint32_t x)
{
    return leaf(x) + 1;
}

KEEP uint32_t has_a_cold_part(uint32_t depth)
{
    uint32_t x = leaf(depth);
    if (x & 0x10000)
        x = rare(x) + dispatch(depth) + rare(depth);
    return dispatch(depth >> 1) + x;
}

KEEP uint32_t tail_calls(uint32_t depth)
{
    uint32_t (*volatile next)(uint32_t) = leaf(depth) & 0x800 ? saves_one : several_exits;
    return next(depth);
}

uint32_t dispatch(uint32_t depth)
{
    if (!depth--)
        return leaf(0);
    switch (leaf(depth) >> 28) {
    case 0:
        return saves_many(depth) + 1;
    case 1:
        return saves_doubles(depth);
    case 2:
        return shrink_wrapped(depth) + dispatch(depth);
    case 3:
        return several_exits(depth) ^ depth;
    case 4:
        return variable_frame(depth);
    case 5:
        return aligned_frame(depth) + 2;
    case 6:
        return aligned_and_variable(depth);
    case 7:
        return medium_frame(depth) + 3;
    case 8:
        return large_frame(depth);
    case 9:
        return huge_frame(depth) + 4;
    case 10:
        return passes_on_the_stack(depth);
    case 11:
        return passes_a_struct(depth) + 5;
    case 12:
        return has_a_cold_part(depth);
    case 13:
        return tail_calls(depth) + 6;
    default:
        return saves_one(depth) + leaf_with_locals(depth);
    }
}

int main(void)
{
    for (int round = 0; round < 2000; round++)
        dispatch(10);
    return 0;
}
