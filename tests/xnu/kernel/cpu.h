/* The processors: a thread's saved state, an engine that runs it, and one table of facts for each CPU. */
#ifndef XNU_CPU_H
#define XNU_CPU_H

#include "vm.h"

#pragma GCC visibility push(hidden)

struct thread;
struct uc_struct;

struct registers {
    uint64_t r[32]; /* in the order of the CPU's thread state */
    uint64_t pc, flags, tls;
    uint8_t vector[32][16]; /* x86: xmm0-15, then the upper halves. armv7: d0-31, packed */
    uint32_t fp_status, fp_control;
    uint16_t x87_control, x87_status, x87_tags;
    uint8_t x87[8][16];
};

struct debug_state {
    uint64_t bvr[16], bcr[16], wvr[16], wcr[16], mdscr; /* ARM */
    uint64_t dr[8];                                     /* x86 */
    uint64_t block; /* stands for the address of the kernel's copy, or is 0 if there is none */
};

enum {
    BREAK_SLOTS = 6,
    WATCH_SLOTS = 4
};

/* A debug state, as the hardware acts on it. */
struct triggers {
    bool step;
    unsigned break_count, watch_count;
    struct {
        uint64_t address;
        unsigned slot;
    } breaks[2 * BREAK_SLOTS];
    struct watch {
        uint64_t start, end;
        vm_prot_t access;
        unsigned slot;
    } watches[4 * WATCH_SLOTS];
    struct range only_in; /* armv7's mismatch breakpoint: stop at any instruction outside */
    struct range invalid_page;
};

enum stop_kind {
    STOP_BUDGET,
    STOP_SYSCALL, /* pc is past the instruction */
    STOP_INTERRUPT,
    STOP_UNDEFINED,
    STOP_FAULT,
    STOP_STEP,
    STOP_BREAK,
    STOP_WATCH,
    STOP_INVALID_PAGE,
};

struct stop {
    uint64_t first_pc; /* where the run began */
    enum stop_kind kind;
    uint64_t address, executed;
    vm_prot_t access;
    unsigned interrupt;
    unsigned slots; /* a bit for each debug register that matched */
};

struct exception {
    exception_type_t type;
    int64_t code, subcode;
};

/* What sendsig hands to the trampoline. */
struct signal_frame {
    uint64_t trampoline, handler, style, signal, info, context, machine_context, stack;
};

struct machine {
    const char *name;
    cpu_type_t type;
    cpu_subtype_t subtype;
    unsigned word, page, sp; /* sp indexes registers.r */
    struct registers initial;
    uint64_t stack_top, stack_size, shared_cache, limit;
    thread_state_flavor_t no_flavor, general_flavor, debug_flavor;
    thread_state_flavor_t context_flavors[3]; /* what an mcontext holds, in order */
    bool coherent_caches;

    /* A new engine in user mode. */
    struct uc_struct *(*open)(void);
    void (*load)(struct uc_struct *uc, const struct registers *registers);
    void (*store)(struct uc_struct *uc, struct registers *registers);
    void (*set_triggers)(const struct thread *thread, struct triggers *triggers);
    /* The trap handler. */
    void (*trap)(struct thread *thread, const struct stop *stop, struct exception *exception);

    /* 0 for a flavor that the CPU lacks. The others are given only known flavors, with that many words. */
    unsigned (*state_count)(thread_state_flavor_t flavor);
    void (*get_state)(const struct thread *thread, thread_state_flavor_t flavor, void *state);
    kern_return_t (*set_state)(struct thread *thread, thread_state_flavor_t flavor, const void *state);

    /* Mach traps have negative numbers. */
    int (*syscall_arguments)(const struct registers *registers, uint64_t arguments[6]);
    void (*syscall_return)(struct registers *registers, bool failed, uint64_t first, uint64_t second);
    void (*syscall_restart)(struct registers *registers);
    /* Sets pc and the first argument. */
    void (*enter)(struct registers *registers, uint64_t function, uint64_t argument);
    /* Places the parts of a signal frame below `top`; then points the thread at the trampoline. */
    void (*place_signal_frame)(uint64_t top, struct signal_frame *frame);
    bool (*enter_trampoline)(struct thread *thread, const struct signal_frame *frame);
};

extern const struct machine machine_arm64, machine_x86_64, machine_armv7;
extern const struct machine *const machines[3];

struct engine;
/* Runs at most `budget` instructions, making *engine if there is none. */
struct stop engine_run(struct engine **slot, const struct machine *machine, struct vm_map *map,
                       struct registers *registers, const struct triggers *triggers, uint64_t budget);
void engine_destroy(struct engine *engine);
/* Runs the code that drops a new engine to user mode, up to its last `tail` bytes. */
void engine_boot(struct uc_struct *uc, const void *code, size_t size, size_t tail, const void *data, size_t data_size);
enum {
    BOOT_CODE = 0x1000,
    BOOT_DATA = 0x1800
};

uint64_t debug_block_allocate(void);

/* What arm64 and armv7 share. */
void arm_triggers(const struct debug_state *debug, struct triggers *triggers);
kern_return_t arm_set_debug_state(struct debug_state *debug, const struct debug_state *wanted, unsigned word);

/* Thumb's IT blocks, whose state Unicorn does not show to hooks. */
struct it_block {
    uint64_t start; /* of the first instruction that `state` governs */
    uint8_t state;  /* 0 outside a block */
};
struct it_block it_block_from_cpsr(uint64_t pc, uint64_t cpsr);
/* Brings `block` forward to `pc`, past any instructions whose condition failed. */
void it_block_reach(struct it_block *block, const struct vm_map *map, uint64_t pc);
uint64_t it_block_into_cpsr(const struct it_block *block, uint64_t cpsr);
enum {
    CPSR_THUMB = 0x20
};

/* Pointer authentication of thread states. A key of 0 stands for a process that does not sign. */
uint64_t debugger_key(void);
void state_to_user(uint64_t key, arm_thread_state64_t *state, bool preserve_flags);
kern_return_t state_from_user(uint64_t key, arm_thread_state64_t *state);

#pragma GCC visibility pop
#endif
