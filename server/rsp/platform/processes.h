/* The machine around the debugged processes. */
#pragma once

#include "arch/arch.h"
#include "base/buf.h"

/* Appends the triple of this system with that CPU: bare, and as lldb's "triple:<hex>;". */
void platform_triple(struct buf *out, enum cpu cpu);
void platform_put_triple(struct buf *out, enum cpu cpu);
