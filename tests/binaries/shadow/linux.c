/* Just enough of Linux for ld.so to load glibc and run a program that only computes. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest.h"

enum {
    LOADER_SLIDE = 0x10000000,
    HEAP_START = 0x20000000,
    HEAP_END = 0x50000000,
    MAP_IS_FIXED = 0x10,
    MAP_IS_ANONYMOUS = 0x20,
    DESCRIPTORS_MAX = 64,
    ARM_SET_TLS = 0xf0005,
};

enum call {
    CALL_READ,
    CALL_WRITEV,
    CALL_PREAD,
    CALL_OPENAT,
    CALL_CLOSE,
    CALL_FSTATAT,
    CALL_MMAP,
    CALL_MUNMAP,
    CALL_MPROTECT,
    CALL_FUTEX,
    CALL_SET_TLS,
    CALL_EXIT,
    CALL_UNKNOWN,
};

/* armv7 has statx and mmap2 in place of fstatat and mmap. */
static const int call_numbers[CPU_COUNT][CALL_UNKNOWN] = {
    [CPU_ARM64] = {63, 66, 67, 56, 57, 79, 222, 215, 226, 98, -1, 94},
    [CPU_ARMV7] = {3, 146, 180, 322, 6, 397, 192, 91, 125, 240, ARM_SET_TLS, 248},
    [CPU_X86_64] = {0, 20, 17, 257, 3, 262, 9, 11, 10, 202, 158, 231},
};

static uint8_t *heap;
static uint64_t heap_next = HEAP_START;
static char *open_paths[DESCRIPTORS_MAX];

static int64_t copy_from_file(struct guest *guest, int fd, uint64_t address, uint64_t size, off_t offset)
{
    uint8_t *bytes = xcalloc(size + 1, 1);
    ssize_t got = offset < 0 ? read(fd, bytes, size) : pread(fd, bytes, size, offset);
    if (got > 0)
        uc_mem_write(guest->emulator.engine, address, bytes, (size_t)got);
    free(bytes);
    return got < 0 ? -errno : got;
}

static int64_t open_file(struct guest *guest, uint64_t address)
{
    char path[4096];
    memory_read_string(&guest->unwinder.memory, address, path, sizeof path);
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fd >= DESCRIPTORS_MAX)
        return -ENOENT;
    open_paths[fd] = xstrdup(path);
    return fd;
}

/* ld.so wants a file's identity and size, and that it is a regular one. */
static int64_t describe_file(struct guest *guest, int fd, uint64_t address)
{
    static const struct {
        unsigned mode, inode, size;
    } offsets[] = {[CPU_ARM64] = {16, 8, 48}, [CPU_ARMV7] = {28, 32, 40}, [CPU_X86_64] = {24, 8, 48}};
    uint8_t bytes[256] = {0};
    struct stat status;
    if (fstat(fd, &status) != 0)
        return -ENOENT;
    store_le(bytes + offsets[guest->cpu].mode, 2, status.st_mode);
    store_le(bytes + offsets[guest->cpu].inode, 4, status.st_ino);
    store_le(bytes + offsets[guest->cpu].size, 8, (uint64_t)status.st_size);
    uc_mem_write(guest->emulator.engine, address, bytes, guest->cpu == CPU_ARMV7 ? 256 : 128);
    return 0;
}

/* All mappings are carved from one that allows everything. */
static int64_t map_memory(struct guest *guest, const uint64_t *args)
{
    uint64_t size = align_up(args[1], GUEST_PAGE), offset = args[5] * (guest->cpu == CPU_ARMV7 ? GUEST_PAGE : 1);
    uint64_t address = args[3] & MAP_IS_FIXED ? args[0] : heap_next;
    if (address < HEAP_START || address + size > HEAP_END)
        return -ENOMEM;
    heap_next = max_u64(heap_next, address + size);
    if (args[3] & MAP_IS_FIXED)
        memset(heap + (address - HEAP_START), 0, size);
    if (args[3] & MAP_IS_ANONYMOUS)
        return (int64_t)address;
    copy_from_file(guest, (int)args[4], address, size, (off_t)offset);
    if (!offset)
        modules_add(&guest->modules, module_new(open_paths[(int)args[4]], address));
    return (int64_t)address;
}

/* How ld.so and libc say what went wrong. */
static int64_t print_pieces(struct guest *guest, uint64_t vectors, uint64_t count)
{
    const struct memory *memory = &guest->unwinder.memory;
    unsigned word = guest->emulator.abi->word;
    int64_t total = 0;
    for (uint64_t address, size; count-- && memory_read_le(memory, vectors, word, &address) &&
                                 memory_read_le(memory, vectors + word, word, &size);
         vectors += 2 * word) {
        char text[256];
        total += write(STDERR_FILENO, text, memory->read(memory->context, address, text, min_u64(size, sizeof text)));
    }
    return total;
}

static int64_t run_call(struct guest *guest, enum call call, const uint64_t *args)
{
    bool is_32 = guest->cpu == CPU_ARMV7;

    switch (call) {
    case CALL_READ:
    case CALL_PREAD:
        return copy_from_file(guest, (int)args[0], args[1], args[2],
                              call == CALL_READ ? -1 : (off_t)args[is_32 ? 4 : 3]);
    case CALL_WRITEV:
        return print_pieces(guest, args[1], args[2]);
    case CALL_OPENAT:
        return open_file(guest, args[1]);
    case CALL_CLOSE:
        return close((int)args[0]);
    case CALL_FSTATAT:
        return describe_file(guest, (int)args[0], args[is_32 ? 4 : 2]);
    case CALL_MMAP:
        return map_memory(guest, args);
    case CALL_SET_TLS:
        if (!is_32 && args[0] != 0x1002) /* ARCH_SET_FS */
            return -EINVAL;
        return uc_reg_write(guest->emulator.engine, is_32 ? UC_ARM_REG_C13_C0_3 : UC_X86_REG_FS_BASE, &args[!is_32]);
    case CALL_EXIT:
        guest->has_exited = true;
        guest->status = (int)args[0];
        return uc_emu_stop(guest->emulator.engine);
    case CALL_UNKNOWN:
        return -ENOSYS;
    default:
        return 0;
    }
}

static void on_system_call(UNUSED uc_engine *engine, void *context)
{
    static const uint8_t x86_arguments[] = {5, 4, 1, 10, 8, 9};
    struct guest *guest = context;
    uint64_t number = emulator_get(&guest->emulator, guest->cpu == CPU_ARM64   ? 8
                                                     : guest->cpu == CPU_ARMV7 ? 7
                                                                               : 0),
             args[6];
    for (unsigned i = 0; i < COUNT(args); i++)
        args[i] = emulator_get(&guest->emulator, guest->cpu == CPU_X86_64 ? x86_arguments[i] : i);
    enum call call = 0;
    while (call < CALL_UNKNOWN && (uint64_t)call_numbers[guest->cpu][call] != number)
        call++;
    emulator_set(&guest->emulator, 0, (uint64_t)run_call(guest, call, args));
}

static void on_interrupt(uc_engine *engine, uint32_t number, void *context)
{
    if (number != 2)
        die("the program raised exception %u at 0x%llx", number,
            (unsigned long long)emulator_get(&((struct guest *)context)->emulator, UNWIND_PC));
    on_system_call(engine, context);
}

/* Unicorn's own answers lack what glibc requires. These name an Intel processor with SSE2 and nothing later. */
static int on_cpuid(UNUSED uc_engine *engine, void *context)
{
    static const uint32_t leaves[3][4] = {{1, 0x49656e69, 0x6c65746e, 0x756e6547}, {0x600, 0x078bfbff, 0, 0}};
    uint64_t leaf = min_u64((uint32_t)emulator_get(&((struct guest *)context)->emulator, 0), 2);
    for (unsigned column = 0; column < 4; column++)
        emulator_set(&((struct guest *)context)->emulator, column, leaves[leaf][column]);
    return 1;
}

static void build_stack(struct guest *guest, const struct module *loader, char **arguments)
{
    const struct image *image = loader->image;
    const uint8_t *header = image_bytes(loader->image, image->base, 64);
    bool is_32 = guest->cpu == CPU_ARMV7;
    uint64_t text = GUEST_STACK_TOP - 4 * GUEST_PAGE, sp = text - GUEST_PAGE, next = sp,
             word = guest->emulator.abi->word;
    /* AT_PHDR, AT_PHNUM, AT_PAGESZ, AT_ENTRY, AT_HWCAP (floating point and vectors), AT_RANDOM */
    const uint64_t auxv[] = {3,  loader->header + load_word(header + (is_32 ? 28 : 32), word),
                             5,  load_u16(header + (is_32 ? 44 : 56)),
                             6,  GUEST_PAGE,
                             9,  image->entry + loader->slide,
                             16, is_32 ? 0xb0d6 : 3,
                             25, text};
    size_t count = 0;
    while (arguments[count])
        count++;
    guest_put_word(guest, next, count + 1);
    for (size_t i = 0; i <= count; i++) {
        const char *argument = i ? arguments[i - 1] : loader->path;
        guest_put_word(guest, next += word, text);
        uc_mem_write(guest->emulator.engine, text, argument, strlen(argument) + 1);
        text += strlen(argument) + 1;
    }
    next += 2 * word; /* the ends of argv and of the environment */
    for (size_t i = 0; i < COUNT(auxv); i++)
        guest_put_word(guest, next += word, auxv[i]);
    emulator_set(&guest->emulator, guest->emulator.abi->sp, sp);
}

void linux_run(struct guest *guest, const char *loader, char **arguments)
{
    uc_hook hook;
    struct module *module = guest_load(guest, loader, LOADER_SLIDE);
    heap = xcalloc(HEAP_END - HEAP_START, 1);
    uc_mem_map_ptr(guest->emulator.engine, HEAP_START, HEAP_END - HEAP_START, UC_PROT_ALL, heap);
    build_stack(guest, module, arguments);
    if (guest->cpu == CPU_X86_64) {
        uc_hook_add(guest->emulator.engine, &hook, UC_HOOK_INSN, on_system_call, guest, 1, 0, UC_X86_INS_SYSCALL);
        uc_hook_add(guest->emulator.engine, &hook, UC_HOOK_INSN, on_cpuid, guest, 1, 0, UC_X86_INS_CPUID);
    } else {
        uc_hook_add(guest->emulator.engine, &hook, UC_HOOK_INTR, on_interrupt, guest, 1, 0);
    }
    uc_err error = uc_emu_start(guest->emulator.engine, module->image->entry + module->slide, GUEST_GATE, 0, 0);
    if (error)
        die("%s at 0x%llx", uc_strerror(error), (unsigned long long)emulator_get(&guest->emulator, UNWIND_PC));
}
