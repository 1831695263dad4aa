/* What a backend says of a process, for those who read it and make no call of their own. */
#pragma once

#include "arch/debug.h"
#include "base/vec.h"

#define TARGET_PATH_MAX 4096
#define TARGET_NAME_MAX 64

enum protection {
    PROTECT_READ = 1,
    PROTECT_WRITE = 2,
    PROTECT_EXECUTE = 4,
};

struct region {
    uint64_t start, end;
    unsigned protection;
    bool shared; /* another process may change it */
    bool is_stack, is_heap;
    uint64_t file_offset;
    char name[TARGET_PATH_MAX]; /* a path, a label such as "[vdso]", or empty */
};

struct page_run {
    uint64_t start, end;
};

struct page_runs {
    VEC(struct page_run) list;
};

/* `start` is not below the last run's end. */
static inline void page_runs_add(struct page_runs *runs, uint64_t start, uint64_t size)
{
    if (runs->list.count && runs->list.items[runs->list.count - 1].end == start)
        runs->list.items[runs->list.count - 1].end += size;
    else
        VEC_PUSH(&runs->list, (struct page_run){start, start + size});
}

struct process_info {
    enum cpu cpu;
    unsigned features;                        /* enum cpu_feature */
    uint32_t mach_cpu_type, mach_cpu_subtype; /* Darwin */
    const char *os_type;                      /* as in host_info, or a simulator's or Catalyst's */
    uint64_t address_mask;                    /* the bits of a pointer that are its address */
    uint32_t page_size;
    int own_pid; /* as it knows itself, in a pid namespace; or 0 */
    bool has_hardware_step;
    bool step_hides_watchpoints; /* an access that the hardware steps over goes unseen */
    bool general_is_read_only;   /* `warning` says why */
    struct debug_capacity debug;
    char path[TARGET_PATH_MAX];
    char file_link[TARGET_NAME_MAX]; /* a path that reaches the executable even after it is deleted, or empty */
    char warning[256];               /* what will not work for this process and why, or empty */
};

struct thread_info {
    char name[TARGET_NAME_MAX];
    int core;                     /* the CPU that it last ran on, or -1 */
    uint64_t thread_handle;       /* Darwin: its thread-local storage */
    uint64_t dispatch_queue_slot; /* Darwin: the address of its queue pointer, or 0 */

    /* For a thread that owes a stop: where in the kernel it is. Otherwise empty. */
    char kernel_state[2 * TARGET_NAME_MAX];
    bool is_runnable;
    uint64_t pc, sp; /* at which it entered the kernel, or 0 */
};

/* The Mach exception behind an event. `type` is 0 if there was none. */
struct mach_exception {
    uint32_t type, count;
    uint64_t codes[2];
};
