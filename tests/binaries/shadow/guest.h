/* A program in Unicorn, with rspd's unwinder looking at it. */
#pragma once

#include "tests/harness/emulator.h"
#include "unwind/walk/walk.h"

/* Addresses that no image of ours is linked at, on any CPU. */
enum {
    GUEST_PAGE = 0x1000,
    GUEST_GATE = 0x70000000,    /* a call through a register, then the end of the run */
    GUEST_OUTSIDE = 0x70001000, /* not executable: what an unresolved import points to */
    GUEST_STACK = 0x71000000,
    GUEST_STACK_TOP = 0x71400000,
};

struct guest {
    struct emulator emulator;
    enum cpu cpu;
    struct modules modules;
    struct unwinder unwinder;
    uint8_t *stack;
    bool has_exited;
    int status;
};

_Noreturn void PRINTF_LIKE(1, 2) die(const char *format, ...);
struct image *must_open(const char *path, int cpu);

void guest_open(struct guest *guest, enum cpu cpu, enum os os);
void guest_put_word(struct guest *guest, uint64_t address, uint64_t value);
bool guest_in_thumb(struct guest *guest);
void guest_frame(struct guest *guest, uint64_t pc, struct frame *frame);

/* Maps a file's segments at their link-time addresses plus `slide`, and makes it a module. */
struct module *guest_load(struct guest *guest, const char *path, uint64_t slide);

/* Points each of a module's imports at its own symbol of that name, or the provider's. Any other gets the provider's
 * `missing`; with no provider, an address in GUEST_OUTSIDE, for which this returns the name. */
void guest_bind(struct guest *guest, struct module *module, struct module *provider);
const char *guest_import_at(uint64_t address);

/* Prepares a call from the gate, and returns the address to start at. Bit 0 of `function` means Thumb. */
uint64_t guest_prepare_call(struct guest *guest, uint64_t function, const uint64_t arguments[4]);
uint64_t guest_gate_end(const struct guest *guest);

/* Runs a dynamically linked Linux program, through its loader. `arguments` ends with NULL. */
void linux_run(struct guest *guest, const char *loader, char **arguments);

/* Calls a library's functions with arbitrary arguments, for `instructions` in all. */
struct shadow;
void force_run(struct guest *guest, struct shadow *shadow, struct module *library, uint64_t instructions);
