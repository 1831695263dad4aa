/* What compilers call where armv7 has no instruction. */
#include <stdint.h>

#ifdef __arm__
static uint64_t divide(uint64_t dividend, uint64_t divisor, uint64_t *remainder)
{
    uint64_t quotient = 0;
    int shift = divisor && divisor <= dividend ? __builtin_clzll(divisor) - __builtin_clzll(dividend) : -1;
    for (; shift >= 0; shift--) {
        quotient <<= 1;
        if (dividend >= divisor << shift) {
            dividend -= divisor << shift;
            quotient |= 1;
        }
    }
    *remainder = dividend;
    return quotient;
}

static uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static int64_t divide_signed(int64_t dividend, int64_t divisor, int64_t *remainder)
{
    uint64_t rest, quotient = divide(magnitude(dividend), magnitude(divisor), &rest);
    *remainder = (int64_t)(dividend < 0 ? -rest : rest);
    return (int64_t)((dividend < 0) != (divisor < 0) ? -quotient : quotient);
}

#define DIVISION(quotient_name, remainder_name, both_name, type, wide, function)                                       \
    type both_name(type dividend, type divisor, __typeof__(type) *remainder)                                           \
    {                                                                                                                  \
        wide rest, quotient = function(dividend, divisor, &rest);                                                      \
        *remainder = (type)rest;                                                                                       \
        return (type)quotient;                                                                                         \
    }                                                                                                                  \
    type quotient_name(type dividend, type divisor)                                                                    \
    {                                                                                                                  \
        return both_name(dividend, divisor, &divisor);                                                                 \
    }                                                                                                                  \
    type remainder_name(type dividend, type divisor)                                                                   \
    {                                                                                                                  \
        both_name(dividend, divisor, &divisor);                                                                        \
        return divisor;                                                                                                \
    }

DIVISION(__udivsi3, __umodsi3, __udivmodsi4, uint32_t, uint64_t, divide)
DIVISION(__udivdi3, __umoddi3, __udivmoddi4, uint64_t, uint64_t, divide)
DIVISION(__divsi3, __modsi3, __divmodsi4, int32_t, int64_t, divide_signed)
DIVISION(__divdi3, __moddi3, __divmoddi4, int64_t, int64_t, divide_signed)

double __floatundidf(uint64_t value)
{
    return (uint32_t)(value >> 32) * 0x1p32 + (uint32_t)value;
}

double __floatdidf(int64_t value)
{
    return (int32_t)(value >> 32) * 0x1p32 + (uint32_t)value;
}

uint64_t __fixunsdfdi(double value)
{
    uint32_t high = (uint32_t)(value / 0x1p32);
    return (uint64_t)high << 32 | (uint32_t)(value - high * 0x1p32);
}

int64_t __fixdfdi(double value)
{
    return value < 0 ? -(int64_t)__fixunsdfdi(-value) : (int64_t)__fixunsdfdi(value);
}
#endif
