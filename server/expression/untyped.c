#include "expression/untyped.h"

#include <string.h>

void untyped_add(struct untyped_symbols *symbols, uint64_t address, uint64_t size)
{
    if ((size != sizeof(float) && size != sizeof(double)) || symbols->count == COUNT(symbols->list))
        return;
    symbols->list[symbols->count].address = address;
    symbols->list[symbols->count++].size = (uint8_t)size;
}

/* A float's range is the narrower, to leave out the integers that are in common use, such as times. */
static bool looks_floating(uint64_t bits, size_t size, double *value)
{
    float narrow;
    memcpy(&narrow, &(uint32_t){(uint32_t)bits}, sizeof narrow);
    memcpy(value, &bits, sizeof *value);
    if (size == sizeof narrow)
        *value = narrow;
    double magnitude = *value < 0 ? -*value : *value;
    return size == sizeof narrow ? magnitude >= 1e-6 && magnitude <= 1e7 : magnitude >= 1e-9 && magnitude <= 1e13;
}

bool untyped_check(struct untyped_symbols *symbols, const struct memory *memory, struct error *err)
{
    for (size_t i = symbols->count; i-- > 0;) {
        uint64_t bits;
        double value;
        if (!memory_read_le(memory, symbols->list[i].address, symbols->list[i].size, &bits) || !bits)
            continue;
        if (looks_floating(bits, symbols->list[i].size, &value))
            return fail(err, ERROR_UNSUPPORTED,
                        "a symbol seems to hold the floating-point number %g, and rspd has only integers. Use the "
                        "debugger's own condition, or read an integer as *(%s *)&NAME",
                        value, symbols->list[i].size == sizeof(float) ? "int" : "int64_t");
        symbols->list[i] = symbols->list[--symbols->count];
    }
    return true;
}
