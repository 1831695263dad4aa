/* The walker and the search for a C++ handler. The input is an image file, and also the stack, the registers and the
 * rest of memory. Its last byte picks the OS, and the words before that seed the registers. */
/* Covers: server/unwind/walk/[a-z]*.c
 * server/unwind/tables/dwarf_expression.c server/report/handler.c server/report/rtti.c */
#include "report/handler.h"
#include "report/rtti.h"

enum {
    SEEDS_SIZE = 2 * UNWIND_COLUMNS + 1,
    DEPTH_MAX = 1 << 23, /* no walk over so small a stack gets this far, unless it cycles */
};

static size_t read_input(void *context, uint64_t address, void *out, size_t len)
{
    const struct cursor *input = context;
    if (address >= cursor_size(input))
        return 0;
    len = min_u64(len, cursor_size(input) - address);
    memcpy(out, input->start + address, len);
    return len;
}

static bool is_executable(const void *context, uint64_t address)
{
    const struct cursor *input = context;
    return address && address < cursor_size(input);
}

static void open_input(void *context, struct module *module)
{
    const struct cursor *input = context;
    struct error err;
    module->image = image_open_bytes(input->start, cursor_size(input), IMAGE_ANY_CPU, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct walk walk;
    if (size < SEEDS_SIZE)
        return 0;
    struct cursor input = cursor_at(data, size, 0);
    struct modules modules = {.open = open_input, .context = &input};
    struct module *module = module_new("input", 0);
    unsigned choice = data[size - 1];
    modules_add(&modules, module);
    enum cpu cpu = modules_open(&modules, module) ? module->image->cpu : choice / 8 % CPU_COUNT;
    struct unwinder unwinder = {.cpu = cpu,
                                .os = choice & 1 ? OS_DARWIN : OS_LINUX,
                                .address_mask = UINT32_MAX,
                                .memory = {read_input, &input},
                                .modules = &modules,
                                .is_executable = is_executable,
                                .context = &input};
    struct frame frame = {.known = unwind_abi(cpu)->columns, .is_thumb = cpu == CPU_ARMV7 && (choice & 2)};
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        frame.values[column] = load_u16(data + size - SEEDS_SIZE + 2 * column);

    struct error err;
    struct handler handler;
    size_t depth = 0;
    for (walk_begin(&walk, &unwinder, &frame); walk_step(&walk, &err) == WALK_CALLER;)
        if (++depth == DEPTH_MAX)
            abort();
    frame.pc_is_return = true;
    walk_begin(&walk, &unwinder, &frame);
    handler_skip_binding(&walk);
    handler_find(&walk, frame.values[0], &handler, &err);
    rtti_catches(&unwinder, frame.values[1], frame.values[2]);
    rtti_of_exception(&unwinder, frame.values[3]);
    unwinder_free(&unwinder);
    modules_clear(&modules);
    return 0;
}
