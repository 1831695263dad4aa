/* Symbols have no types, so an expression reads each as an integer. That makes a condition on a `float` or a `double`
 * quietly wrong, and only the symbol's value can give it away. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

/* The symbols of an expression that have held nothing but zero so far. A zeroed one is empty. */
struct untyped_symbols {
    struct {
        uint64_t address;
        uint8_t size;
    } list[4];
    size_t count;
};

void untyped_add(struct untyped_symbols *symbols, uint64_t address, uint64_t size);

/* Fails if one holds what is an everyday floating-point number and an unlikely integer. Forgets those that hold
 * anything else but zero. */
bool untyped_check(struct untyped_symbols *symbols, const struct memory *memory, struct error *err);
