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
        if (uc_mem_read(guest->engine, address + done, (uint8_t *)out + done, part) != UC_ERR_OK)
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

static void number_registers(struct guest *guest)
{
    static const int x86[] = {UC_X86_REG_RAX, UC_X86_REG_RDX, UC_X86_REG_RCX, UC_X86_REG_RBX,
                              UC_X86_REG_RSI, UC_X86_REG_RDI, UC_X86_REG_RBP, UC_X86_REG_RSP};
    int *ids = guest->register_ids;
    if (guest->cpu == CPU_X86_64) {
        for (int i = 0; i < 16; i++)
            ids[i] = i < 8 ? x86[i] : UC_X86_REG_R8 + i - 8;
        ids[UNWIND_PC] = UC_X86_REG_RIP;
        return;
    }
    bool is_64 = guest->cpu == CPU_ARM64;
    for (int i = 0; i < (is_64 ? 29 : 13); i++)
        ids[i] = (is_64 ? UC_ARM64_REG_X0 : UC_ARM_REG_R0) + i;
    for (int i = 0; i < 8; i++)
        ids[UNWIND_D8 + i] = (is_64 ? UC_ARM64_REG_D8 : UC_ARM_REG_D8) + i;
    if (is_64)
        ids[29] = UC_ARM64_REG_X29;
    ids[guest->abi->lr] = is_64 ? UC_ARM64_REG_X30 : UC_ARM_REG_LR;
    ids[guest->abi->sp] = is_64 ? UC_ARM64_REG_SP : UC_ARM_REG_SP;
    ids[UNWIND_PC] = is_64 ? UC_ARM64_REG_PC : UC_ARM_REG_PC;
}

static void start_engine(struct guest *guest)
{
    uint64_t vectors_on = guest->cpu == CPU_ARM64 ? 3 << 20 : 1 << 30;
    if (guest->cpu == CPU_ARM64) {
        uc_open(UC_ARCH_ARM64, UC_MODE_ARM, &guest->engine);
        uc_ctl_set_cpu_model(guest->engine, UC_CPU_ARM64_MAX);
        uc_reg_write(guest->engine, UC_ARM64_REG_CPACR_EL1, &vectors_on);
    } else if (guest->cpu == CPU_ARMV7) {
        uc_open(UC_ARCH_ARM, UC_MODE_ARM, &guest->engine);
        uc_reg_write(guest->engine, UC_ARM_REG_FPEXC, &vectors_on);
    } else {
        uc_open(UC_ARCH_X86, UC_MODE_64, &guest->engine);
    }
    if (!guest->engine)
        die("Unicorn does not support this CPU");
}

void guest_open(struct guest *guest, enum cpu cpu, enum os os)
{
    /* blr x16; blx r12; call *%rax */
    static const uint32_t gates[] = {[CPU_ARM64] = 0xd63f0200, [CPU_ARMV7] = 0xe12fff3c, [CPU_X86_64] = 0xd0ff};
    *guest = (struct guest){.cpu = cpu, .abi = unwind_abi(cpu), .stack = xcalloc(GUEST_STACK_TOP - GUEST_STACK, 1)};
    guest->modules = (struct modules){.open = open_module, .context = guest};
    guest->unwinder = (struct unwinder){.cpu = cpu,
                                        .os = os,
                                        .address_mask = (UINT64_C(1) << 48) - 1,
                                        .memory = {read_memory, guest},
                                        .modules = &guest->modules,
                                        .is_executable = is_executable};
    number_registers(guest);
    start_engine(guest);
    uc_mem_map_ptr(guest->engine, GUEST_STACK, GUEST_STACK_TOP - GUEST_STACK, UC_PROT_READ | UC_PROT_WRITE,
                   guest->stack);
    uc_mem_map(guest->engine, GUEST_GATE, GUEST_PAGE, UC_PROT_READ | UC_PROT_EXEC);
    uc_mem_map(guest->engine, GUEST_OUTSIDE, IMPORTS_MAX * IMPORT_STRIDE, UC_PROT_READ | UC_PROT_WRITE);
    uc_mem_write(guest->engine, GUEST_GATE, &gates[cpu], sizeof gates[cpu]);
}

uint64_t guest_get(struct guest *guest, unsigned column)
{
    uint64_t value = 0;
    uc_reg_read(guest->engine, guest->register_ids[column], &value);
    return value;
}

void guest_set(struct guest *guest, unsigned column, uint64_t value)
{
    uc_reg_write(guest->engine, guest->register_ids[column], &value);
}

void guest_put_word(struct guest *guest, uint64_t address, uint64_t value)
{
    uc_mem_write(guest->engine, address, &value, guest->abi->word);
}

bool guest_in_thumb(struct guest *guest)
{
    uint32_t cpsr = 0;
    if (guest->cpu == CPU_ARMV7)
        uc_reg_read(guest->engine, UC_ARM_REG_CPSR, &cpsr);
    return cpsr & ARMV7_CPSR_THUMB;
}

void guest_frame(struct guest *guest, uint64_t pc, struct frame *frame)
{
    *frame = (struct frame){.known = guest->abi->columns, .is_thumb = guest_in_thumb(guest)};
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (guest->register_ids[column])
            frame->values[column] = guest_get(guest, column);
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
        uc_mem_map(guest->engine, start, align_up(segment->address + slide + segment->size, GUEST_PAGE) - start,
                   protection);
        if (size &&
            uc_mem_write(guest->engine, segment->address + slide, image_bytes(image, segment->address, size), size))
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
        for (uint64_t offset = 0; offset < segment->file_size; offset += guest->abi->word) {
            uint64_t slot = align_down(segment->address, guest->abi->word) + offset;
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
        guest_set(guest, guest->cpu == CPU_X86_64 ? x86_arguments[i] : i, arguments[i]);
    guest_set(guest, target[guest->cpu], function);
    guest_set(guest, guest->abi->sp, GUEST_STACK_TOP - GUEST_PAGE);
    return GUEST_GATE;
}

uint64_t guest_gate_end(const struct guest *guest)
{
    return GUEST_GATE + (guest->cpu == CPU_X86_64 ? 2 : 4);
}
