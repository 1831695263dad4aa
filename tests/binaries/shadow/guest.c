#include "guest.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    IMPORTS_MAX = 4096,
    IMPORT_STRIDE = 16,
};

static const char *imports[IMPORTS_MAX];
static size_t import_count;

void die(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    exit(2);
}

struct image *must_open(const char *path, int cpu)
{
    struct error err;
    struct image *image = image_open_file(path, cpu, &err);
    if (!image)
        die("%s: %s", path, err.text);
    return image;
}

static size_t read_memory(void *context, uint64_t address, void *out, size_t len)
{
    struct guest *guest = context;
    if (address >= GUEST_STACK && address < GUEST_STACK_TOP) {
        len = min_u64(len, GUEST_STACK_TOP - address);
        memcpy(out, guest->stack + (address - GUEST_STACK), len);
        return len;
    }
    size_t done = 0;
    for (size_t part; done < len; done += part) {
        part = min_u64(len - done, GUEST_PAGE - (address + done) % GUEST_PAGE);
        if (uc_mem_read(guest->emulator.engine, address + done, (uint8_t *)out + done, part) != UC_ERR_OK)
            break;
    }
    return done;
}

static bool is_executable(UNUSED const void *context, uint64_t address)
{
    return address - GUEST_GATE < GUEST_PAGE;
}

static void open_module(void *context, struct module *module)
{
    const struct guest *guest = context;
    module->image = must_open(module->path, (int)guest->cpu);
}

void guest_open(struct guest *guest, enum cpu cpu, enum os os)
{
    /* blr x16; blx r12; call *%rax */
    static const uint32_t gates[] = {[CPU_ARM64] = 0xd63f0200, [CPU_ARMV7] = 0xe12fff3c, [CPU_X86_64] = 0xd0ff};
    *guest =
        (struct guest){.cpu = cpu, .emulator = emulator_open(cpu), .stack = xcalloc(GUEST_STACK_TOP - GUEST_STACK, 1)};
    guest->modules = (struct modules){.open = open_module, .context = guest};
    guest->unwinder = (struct unwinder){.cpu = cpu,
                                        .os = os,
                                        .address_mask = (UINT64_C(1) << 48) - 1,
                                        .memory = {read_memory, guest},
                                        .modules = &guest->modules,
                                        .is_executable = is_executable};
    uc_mem_map_ptr(guest->emulator.engine, GUEST_STACK, GUEST_STACK_TOP - GUEST_STACK, UC_PROT_READ | UC_PROT_WRITE,
                   guest->stack);
    uc_mem_map(guest->emulator.engine, GUEST_GATE, GUEST_PAGE, UC_PROT_READ | UC_PROT_EXEC);
    uc_mem_map(guest->emulator.engine, GUEST_OUTSIDE, IMPORTS_MAX * IMPORT_STRIDE, UC_PROT_READ | UC_PROT_WRITE);
    uc_mem_write(guest->emulator.engine, GUEST_GATE, &gates[cpu], sizeof gates[cpu]);
}

void guest_put_word(struct guest *guest, uint64_t address, uint64_t value)
{
    uc_mem_write(guest->emulator.engine, address, &value, guest->emulator.abi->word);
}

bool guest_in_thumb(struct guest *guest)
{
    uint32_t cpsr = 0;
    if (guest->cpu == CPU_ARMV7)
        uc_reg_read(guest->emulator.engine, UC_ARM_REG_CPSR, &cpsr);
    return cpsr & ARMV7_CPSR_THUMB;
}

void guest_frame(struct guest *guest, uint64_t pc, struct frame *frame)
{
    *frame = (struct frame){.known = guest->emulator.abi->columns, .is_thumb = guest_in_thumb(guest)};
    emulator_get_all(&guest->emulator, frame->values);
    frame->values[UNWIND_PC] = pc;
}

struct module *guest_load(struct guest *guest, const char *path, uint64_t slide)
{
    struct image *image = must_open(path, (int)guest->cpu);
    for (const struct image_segment *segment = image->segments; segment < image->segments + image->segment_count;
         segment++) {
        uint64_t start = align_down(segment->address + slide, GUEST_PAGE),
                 size = min_u64(segment->size, segment->file_size);
        unsigned protection = UC_PROT_READ | (segment->protection & IMAGE_EXECUTE ? UC_PROT_EXEC : UC_PROT_WRITE);
        uc_mem_map(guest->emulator.engine, start,
                   align_up(segment->address + slide + segment->size, GUEST_PAGE) - start, protection);
        if (size && uc_mem_write(guest->emulator.engine, segment->address + slide,
                                 image_bytes(image, segment->address, size), size))
            die("%s: cannot load the segment at 0x%llx", path, (unsigned long long)segment->address);
    }
    struct module *module = module_new(path, image->base + slide);
    image_close(image);
    modules_add(&guest->modules, module);
    modules_open(&guest->modules, module);
    return module;
}

static uint64_t find_function(struct module *module, const char *name)
{
    const struct image_symbol *symbol = module ? image_symbol_named(module->image, name) : NULL;
    return symbol ? symbol->address + module->slide + symbol->is_thumb : 0;
}

void guest_bind(struct guest *guest, struct module *module, struct module *provider)
{
    struct image *image = module->image;
    for (const struct image_segment *segment = image->segments; segment < image->segments + image->segment_count;
         segment++) {
        for (uint64_t offset = 0; offset < segment->file_size; offset += guest->emulator.abi->word) {
            uint64_t slot = align_down(segment->address, guest->emulator.abi->word) + offset;
            const char *name = segment->protection & IMAGE_EXECUTE ? NULL : image_import_at(image, slot);
            if (!name)
                continue;
            uint64_t target = find_function(module, name);
            target = target ? target : find_function(provider, name);
            target = target ? target : find_function(provider, "missing");
            if (!target && import_count < IMPORTS_MAX) {
                imports[import_count] = name;
                target = GUEST_OUTSIDE + import_count++ * IMPORT_STRIDE;
            }
            guest_put_word(guest, slot + module->slide, target);
        }
    }
}

const char *guest_import_at(uint64_t address)
{
    uint64_t index = (address - GUEST_OUTSIDE) / IMPORT_STRIDE;
    return index < import_count ? imports[index] : NULL;
}

uint64_t guest_prepare_call(struct guest *guest, uint64_t function, const uint64_t arguments[4])
{
    static const uint8_t x86_arguments[] = {5, 4, 1, 2};
    static const uint8_t target[] = {[CPU_ARM64] = 16, [CPU_ARMV7] = 12, [CPU_X86_64] = 0};
    for (unsigned i = 0; i < 4; i++)
        emulator_set(&guest->emulator, guest->cpu == CPU_X86_64 ? x86_arguments[i] : i, arguments[i]);
    emulator_set(&guest->emulator, target[guest->cpu], function);
    emulator_set(&guest->emulator, guest->emulator.abi->sp, GUEST_STACK_TOP - GUEST_PAGE);
    return GUEST_GATE;
}

uint64_t guest_gate_end(const struct guest *guest)
{
    return GUEST_GATE + (guest->cpu == CPU_X86_64 ? 2 : 4);
}
