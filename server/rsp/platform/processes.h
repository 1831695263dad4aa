/* The machine around the debugged processes. */
#pragma once

#include "arch/arch.h"
#include "base/buf.h"

/* Appends lldb's "triple:<hex>;" for this system with that CPU. */
void platform_put_triple(struct buf *out, enum cpu cpu);
