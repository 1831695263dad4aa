/* Scores rspd's unwinder against a shadow stack, at every instruction of a run in Unicorn. Prints one JSON object. */
#include <inttypes.h>
#include <stdio.h>

#include "shadow.h"

enum {
    FORCED_SLIDE = 0x10000000, /* keeps a null pointer from reaching the library */
};

static const char usage[] =
    "usage: shadow [--time] CPU INSTRUCTIONS MODE...\n"
    "  run PROGRAM [LIBRARY]   call a freestanding program's entry point, with the addresses\n"
    "                          of the library's functions that its `wanted` names\n"
    "  linux LOADER ARGS...    run a dynamically linked program\n"
    "  force LIBRARY           call its functions with arbitrary arguments\n"
    "  divert LIBRARY FUNCTION STUB END\n"
    "                          resume a fault under FUNCTION at STUB, run to END, and print the walk\n"
    "                          and the error in its last sp";

/* The program's `wanted` is a list of names, each ended by a zero; `found` gets their addresses. */
static void link_library(struct guest *guest, struct module *program, struct module *library)
{
    const struct image_symbol *wanted = image_symbol_named(program->image, "wanted");
    const struct image_symbol *found = image_symbol_named(program->image, "found");
    if (!wanted || !found)
        die("%s does not drive a library", program->path);
    guest_bind(guest, library, program);
    uint64_t slot = found->address;
    for (const char *name = (const char *)image_bytes(program->image, wanted->address, wanted->size); *name;
         name += strlen(name) + 1, slot += guest->emulator.abi->word) {
        const struct image_symbol *symbol = image_symbol_named(library->image, name);
        guest_put_word(guest, slot, symbol ? symbol->address : 0);
    }
}

/* Both stay at their link-time addresses, so neither needs rebasing. */
static void run_freestanding(struct shadow *shadow, const char *path, const char *library)
{
    struct guest *guest = shadow->guest;
    struct module *program = guest_load(guest, path, 0);
    if (library)
        link_library(guest, program, guest_load(guest, library, 0));
    uint64_t start = guest_prepare_call(guest, program->image->entry, (const uint64_t[4]){0});
    uc_err error = uc_emu_start(guest->emulator.engine, start, guest_gate_end(guest), 0, 0);
    if (error)
        die("%s at 0x%" PRIx64 ", called from 0x%" PRIx64, uc_strerror(error),
            emulator_get(&guest->emulator, UNWIND_PC),
            shadow->callers.items[shadow->callers.count - 1].values[UNWIND_PC]);
    guest->has_exited = emulator_get(&guest->emulator, UNWIND_PC) == guest_gate_end(guest);
    guest->status = guest->has_exited ? (int)emulator_get(&guest->emulator, 0) : 0;
}

static uint64_t address_of(struct module *module, const char *name)
{
    const struct image_symbol *symbol = name ? image_symbol_named(module->image, name) : NULL;
    if (!symbol)
        die("%s", usage);
    return symbol->address;
}

/* As a fault handler would: sp is untouched, and x1 holds the faulting pc. */
static int print_diverted_walk(struct shadow *shadow, char **args)
{
    struct guest *guest = shadow->guest;
    static struct walk walk;
    struct module *module = guest_load(guest, args[0], 0);
    struct frame frame;
    struct error err;
    uint64_t start = guest_prepare_call(guest, address_of(module, args[1]), (const uint64_t[4]){0});
    if (uc_emu_start(guest->emulator.engine, start, guest_gate_end(guest), 0, 0) != UC_ERR_READ_UNMAPPED)
        die("%s did not fault", args[1]);
    emulator_set(&guest->emulator, 1, shadow->pc);
    uc_emu_start(guest->emulator.engine, address_of(module, args[2]), address_of(module, args[3]), 0, 0);
    guest_frame(guest, emulator_get(&guest->emulator, UNWIND_PC), &frame);
    walk_begin(&walk, &guest->unwinder, &frame);
    do
        printf("%s ", module_symbol_at(module, frame_lookup_pc(&walk.frame))->name);
    while (walk_step(&walk, &err) == WALK_CALLER && walk.frame.values[UNWIND_PC] != guest_gate_end(guest));
    printf("%+" PRId64 "\n", (int64_t)(walk.frame.values[guest->emulator.abi->sp] - (GUEST_STACK_TOP - GUEST_PAGE)));
    return 0;
}

int main(int argc, char **argv)
{
    static struct guest guest;
    static struct shadow shadow;
    bool times = argc > 1 && !strcmp(argv[1], "--time");
    char **args = argv + 1 + times;
    const struct arch *arch = argc - times >= 5 ? arch_named(args[0]) : NULL;
    if (!arch || !parse_decimal(args[1], UINT64_MAX, &shadow.limit))
        die("%s", usage);
    struct image *image = must_open(args[3], (int)arch->cpu);
    guest_open(&guest, arch->cpu, image->format == IMAGE_MACHO ? OS_DARWIN : OS_LINUX);
    image_close(image);
    shadow_attach(&shadow, &guest);
    shadow.observe = times ? timing_observe : NULL;
    if (!strcmp(args[2], "divert") && argc - times == 8)
        return print_diverted_walk(&shadow, args + 3);
    if (!strcmp(args[2], "run"))
        run_freestanding(&shadow, args[3], args[4]);
    else if (!strcmp(args[2], "linux"))
        linux_run(&guest, args[3], args + 4);
    else if (!strcmp(args[2], "force"))
        force_run(&guest, &shadow, guest_load(&guest, args[3], FORCED_SLIDE), shadow.limit);
    else
        die("%s", usage);

    shadow_print_misses(&shadow);
    if (guest.status)
        die("the program ended with status %d", guest.status);
    printf("{\"instructions\": %" PRIu64 ", \"exact\": %" PRIu64 ", \"with_registers\": %" PRIu64
           ", \"by_frame_pointer\": %" PRIu64 ", \"rewritten\": %" PRIu64,
           shadow.instructions, shadow.exact, shadow.with_registers, shadow.by_frame_pointer, shadow.rewritten);
    if (times) {
        uint64_t frames;
        double nanoseconds = timing_nanoseconds_per_frame(&guest, &frames);
        printf(", \"frames\": %" PRIu64 ", \"nanoseconds_per_frame\": %.1f", frames, nanoseconds);
    }
    puts("}");
    return 0;
}
