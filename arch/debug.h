/* Hardware breakpoints and watchpoints: how a request becomes slots, and a slot becomes debug register values. */
#pragma once

#include "arch/arch.h"

/* The values are the protocol's Z packet types. */
enum watch_kind {
    WATCH_EXECUTE = 1,
    WATCH_WRITE = 2,
    WATCH_READ = 3,
    WATCH_ACCESS = 4,
};

/* What one hardware slot can hold. */
struct debug_slot {
    uint64_t address;
    uint64_t length; /* for WATCH_EXECUTE, the breakpoint's kind (see arch_trap) */
    enum watch_kind kind;
};

#define DEBUG_SLOTS_MAX 32

/* On ARM the breakpoints and the watchpoints each fill their own bank, in this order. On x86 all share four slots. */
struct debug_slots {
    struct debug_slot slots[DEBUG_SLOTS_MAX];
    size_t count;
};

/* What the kernel and the CPU offer. */
struct debug_capacity {
    uint8_t breakpoints, watchpoints;
    bool shared;    /* one bank serves both, so the two numbers are the same slots */
    bool has_masks; /* an arm64 slot may cover an aligned power of two above 8 bytes */
};

/* Adds the slots that cover exactly this range, reusing any equal slot that is there already. False, with *slots
 * unchanged, if they do not fit in `capacity` or the CPU cannot watch that way (x86 has no WATCH_READ). */
bool debug_slots_add(const struct arch *arch, const struct debug_capacity *capacity, struct debug_slot request,
                     struct debug_slots *slots);

/* The value and control registers of one ARM slot, in the architecture's layout, enabled for user mode. */
uint64_t debug_arm_value(const struct arch *arch, const struct debug_slot *slot);
uint32_t debug_arm_control(const struct arch *arch, const struct debug_slot *slot);

/* dr7 for these slots, whose addresses go in dr0 to dr3 in order. */
uint64_t debug_x86_control(const struct debug_slots *slots);

/* The slot that dr6 says has fired, or null. Of several, one for writes comes first, and a breakpoint last. */
const struct debug_slot *debug_x86_hit(const struct debug_slots *slots, uint64_t dr6);
