/* A program to read: its OS, CPU, memory, regions, threads, registers and modules. Nothing here changes it.
 * A live process provides one, and so can anything else that fills in a `program_source`. */
#pragma once

#include "arch/registers.h"
#include "base/attachments.h"
#include "image/loader.h"
#include "target/description.h"
#include "unwind/walk/walk.h"

/* The first group gets the context of the program's `memory`. The second has the meanings of target.h. */
struct program_source {
    uint64_t (*thread_at)(void *context, size_t index);
    const void *(*registers)(void *context, uint64_t tid, enum register_set set, struct error *err);
    /* What is read stays true for as long as this stays the same. 0 promises nothing. */
    uint64_t (*version)(void *context);

    bool (*region)(int pid, uint64_t address, struct region *region);
    bool (*describe_thread)(int pid, uint64_t tid, struct thread_info *info);
    bool (*siginfo)(int pid, uint64_t tid, struct buf *out, struct error *err);
    bool (*auxv)(int pid, struct buf *out);
    uint64_t (*image_list_address)(int pid);
    void (*filesystem_root)(int pid, char root[TARGET_NAME_MAX]);
    bool (*dirty_pages)(int pid, uint64_t start, uint64_t end, struct page_runs *runs, struct error *err);
};

/* The second group, for a process of the backend's. */
#define BACKEND_PROGRAM_QUERIES                                                                                        \
    target_region, target_describe_thread, target_get_siginfo, target_read_auxv, target_image_list_address,            \
        target_filesystem_root, target_dirty_pages

/* The provider fills in the first group of members and zeroes the rest. It may not move afterwards. */
struct program {
    const struct program_source *source;
    int pid;
    enum os os;
    const struct arch *arch;
    const struct register_table *registers;
    const struct process_info *info;
    struct memory memory; /* as the program sees it: without breakpoints */

    struct attachments attachments; /* what its readers keep, until program_forget. No release may read the program */
    struct modules modules;
    struct unwinder unwinder;
    bool is_listed;
    uint64_t listed_version, last_serial;
};

/* Frees what has been learnt of it, as when it execs or goes. It may be read again afterwards. */
void program_forget(struct program *program);

/* ---- Memory ---- */

/* Copies up to the first byte that cannot be read, and returns the number copied. */
static inline size_t program_read(const struct program *program, uint64_t address, void *out, size_t len)
{
    return program->memory.read(program->memory.context, address, out, len);
}

/* The mapping that holds `address`, or else the next one above; false past the last. */
static inline bool program_region(const struct program *program, uint64_t address, struct region *region)
{
    return program->source->region(program->pid, address, region) && region->end > address;
}

/* Visits each mapping in turn, in the caller's `region`. */
#define PROGRAM_EACH_REGION(program, region) for ((region)->end = 0; program_region(program, (region)->end, region);)

bool program_is_executable(const struct program *program, uint64_t address);

static inline bool program_dirty_pages(const struct program *program, uint64_t start, uint64_t end,
                                       struct page_runs *runs, struct error *err)
{
    return program->source->dirty_pages(program->pid, start, end, runs, err);
}

/* Linux: appends the auxiliary vector. */
static inline bool program_auxv(const struct program *program, struct buf *out)
{
    return program->source->auxv(program->pid, out);
}

/* ---- Threads ---- */

/* The tid of thread 0, 1, ..., oldest first; 0 past the last. */
static inline uint64_t program_thread_at(const struct program *program, size_t index)
{
    return program->source->thread_at(program->memory.context, index);
}

static inline bool program_describe_thread(const struct program *program, uint64_t tid, struct thread_info *info)
{
    return program->source->describe_thread(program->pid, tid, info);
}

static inline bool program_siginfo(const struct program *program, uint64_t tid, struct buf *out, struct error *err)
{
    return program->source->siginfo(program->pid, tid, out, err);
}

/* These three fail for a thread that runs. The pointers last until it does. */
static inline const union general_regs *program_general(const struct program *program, uint64_t tid, struct error *err)
{
    return program->source->registers(program->memory.context, tid, SET_GENERAL, err);
}

static inline const union vector_regs *program_vector(const struct program *program, uint64_t tid, struct error *err)
{
    return program->source->registers(program->memory.context, tid, SET_VECTOR, err);
}

const uint8_t *program_register(const struct program *program, uint64_t tid, const struct register_info *info,
                                struct error *err);

/* Starts a walk at a stopped thread's registers. */
bool program_begin_walk(struct program *program, uint64_t tid, struct walk *walk, struct error *err);

/* The same over the modules as they were last listed, so that several walks agree while other threads run. */
bool program_begin_another_walk(struct program *program, uint64_t tid, struct walk *walk, struct error *err);

/* As program_begin_walk, but it takes ELF's DWARF at its word, as clients and the C++ runtime do. */
bool program_begin_quick_walk(struct program *program, uint64_t tid, struct walk *walk, struct error *err);

/* ---- Modules ---- */

/* What the dynamic loader says now, in its own order and terms, for a client. The caller frees the list. */
bool program_ask_loader(const struct program *program, struct loaded_images *images, struct error *err);

/* For the readers of image/dyld.h. */
struct dyld_process program_dyld(const struct program *program);

/* The modules, brought up to date. They last until the program has run and they are asked for again. */
struct modules *program_modules(struct program *program);

/* The file that a loaded image came from, or NULL if that is missing or has been replaced. */
struct image *program_open_file(const struct program *program, const struct image *loaded, const char *path);

/* The run-time address of a symbol in any module, the executable first. Bit 0 is set for a Thumb function.
 * `size` may be NULL. */
bool program_find_symbol(struct program *program, const char *name, uint64_t *address, uint64_t *size,
                         struct error *err);
