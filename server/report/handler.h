/* The search for the handler of a C++ exception: what the runtime's first phase will do, done from outside. */
#pragma once

#include "unwind/walk/walk.h"

struct handler {
    uint64_t pad;             /* where its function is entered; bit 0 means Thumb */
    struct image_range frame; /* sp will lie in here meanwhile */
};

/* Walks on from the thrower's frame. Fails with ERROR_NOT_FOUND if the program will terminate instead, and with any
 * other kind if the stack or a table cannot be followed. */
bool handler_find(struct walk *walk, uint64_t thrown_type, struct handler *handler, struct error *err);

/* The walk is at a return from __cxa_begin_catch. This is the address, with the Thumb bit, after the instructions that
 * copy the result to the clause's parameter: there a debugger shows the parameter and the clause's own lines. */
uint64_t handler_skip_binding(struct walk *walk);
