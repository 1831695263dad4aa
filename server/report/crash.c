#include "report/crash.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"

enum {

    REGISTERS_MAX = 35,
};

struct named_value {
    const char *name;
    uint64_t value;
};

/* The fault lies in the crashed frame, or just under it, and the frames before it are sound. */
static bool is_stack_overflow(struct crash *crash)
{
    const struct backtrace *backtrace = &crash->backtraces.threads.items[0];
    int signal = signal_to_gdb(crash->os, crash->cause.signal);
    if (!crash->cause.is_fault || (signal != SIGNAL_SEGV && signal != SIGNAL_BUS) || backtrace->frames.count < 2)
        return false;
    const struct backtrace_frame *frames = backtrace->frames.items;
    return crash->cause.address != frames[0].pc && crash->cause.address + CRASH_OVERFLOW_REACH >= frames[0].sp &&
           crash->cause.address < frames[1].sp;
}

struct crash *crash_capture(struct program *program, const struct crash_cause *cause)
{
    struct crash *crash = xcalloc(1, sizeof *crash);
    const union general_regs *registers = program_general(program, cause->tid, NULL);
    crash->cause = *cause;
    crash->os = program->os;
    copy_text(crash->path, sizeof crash->path, program->info->path);
    if ((crash->has_registers = registers))
        crash->registers = *registers;
    crash->backtraces = (struct backtraces){.pid = program->pid, .folds = true};
    backtraces_take(&crash->backtraces, program, cause->tid);
    crash->is_stack_overflow = is_stack_overflow(crash);

    /* Of the images that no stack runs through, only the id is wanted. */
    VEC_EACH (module, &program->modules.list) {
        struct crash_image image = {.module = *module};
        struct image *loaded = image_open_memory(&program->memory, (*module)->header, NULL);
        if (loaded) {
            memcpy(image.id, loaded->id, sizeof image.id);
            image.id_size = loaded->id_size;
        }
        image_close(loaded);
        VEC_PUSH(&crash->images, image);
    }
    crash->backtraces.modules = program_take_modules(program);
    return crash;
}

void crash_free(struct crash *crash)
{
    if (!crash)
        return;
    backtraces_free(&crash->backtraces);
    VEC_FREE(&crash->images);
    free(crash);
}

static size_t list_registers(struct crash *crash, struct named_value registers[REGISTERS_MAX])
{
    enum cpu cpu = crash->backtraces.cpu;
    const union general_regs *general = &crash->registers;
    struct frame frame;
    size_t count = 0;
    if (!crash->has_registers)
        return 0;
    frame_from_registers(cpu, general, NULL, &frame);
    for (unsigned column = 0; column <= UNWIND_PC; column++)
        if (frame.known & COLUMN_BIT(column))
            registers[count++] = (struct named_value){unwind_column_name(cpu, column), frame.values[column]};
    if (cpu == CPU_X86_64)
        registers[count++] = (struct named_value){"rflags", general->x86_64.eflags};
    else
        registers[count++] = (struct named_value){"cpsr", cpu == CPU_ARM64 ? general->arm64.cpsr : general->armv7.cpsr};
    return count;
}

/* Each system's own tools spell it their way. */
static const char *id_text(const struct crash *crash, const struct crash_image *image, struct buf *text)
{
    bool is_uuid = crash->os == OS_DARWIN;
    text->len = 0;
    for (size_t i = 0; i < image->id_size; i++) {
        if (is_uuid && i >= 4 && i <= 10 && i % 2 == 0)
            buf_put_byte(text, '-');
        buf_printf(text, is_uuid ? "%02X" : "%02x", image->id[i]);
    }
    return image->id_size ? buf_text(text) : NULL;
}

static const char *exception_name(uint32_t type)
{
    static const char *const names[] = {"EXC_UNKNOWN",      "EXC_BAD_ACCESS", "EXC_BAD_INSTRUCTION", "EXC_ARITHMETIC",
                                        "EXC_EMULATION",    "EXC_SOFTWARE",   "EXC_BREAKPOINT",      "EXC_SYSCALL",
                                        "EXC_MACH_SYSCALL", "EXC_RPC_ALERT",  "EXC_CRASH",           "EXC_RESOURCE",
                                        "EXC_GUARD"};
    return names[type < COUNT(names) ? type : 0];
}

static void put_cause_text(struct crash *crash, struct buf *out)
{
    const struct crash_cause *cause = &crash->cause;
    buf_printf(out, "Process %d (", crash->backtraces.pid);
    text_put_terminal(out, crash->path);
    buf_printf(out, ") crashed with %s", signal_name(crash->os, cause->signal));
    if (cause->is_fault)
        buf_printf(out, " at address 0x%" PRIx64, cause->address);
    buf_put_text(out, crash->is_stack_overflow ? ": stack overflow\n" : "\n");
    if (cause->exception.type && cause->is_fault)
        buf_printf(out, "Exception: %s (0x%" PRIx64 ", 0x%" PRIx64 ")\n", exception_name(cause->exception.type),
                   cause->exception.codes[0], cause->exception.codes[1]);
    buf_put_text(out, "\n");
}

void crash_put_text(struct crash *crash, struct buf *out)
{
    struct named_value registers[REGISTERS_MAX];
    struct buf id = {0};
    int digits = 2 * unwind_abi(crash->backtraces.cpu)->word;
    put_cause_text(crash, out);
    backtraces_put_text(&crash->backtraces, crash->cause.tid, out);
    buf_printf(out, "\nRegisters of thread %" PRIu64 ":\n", crash->cause.tid);
    for (size_t i = 0, count = list_registers(crash, registers); i < count; i++)
        buf_printf(out, "%6s 0x%0*" PRIx64 "%s", registers[i].name, digits, registers[i].value,
                   i % 4 == 3 || i + 1 == count ? "\n" : " ");
    buf_put_text(out, "\nImages:\n");
    VEC_EACH (image, &crash->images) {
        const char *text = id_text(crash, image, &id);
        buf_printf(out, "0x%0*" PRIx64 " %s ", digits, image->module->header, text ? text : "-");
        text_put_terminal(out, image->module->path);
        buf_put_text(out, "\n");
    }
    buf_free(&id);
}

static void put_cause_json(struct crash *crash, struct buf *out)
{
    const struct crash_cause *cause = &crash->cause;
    json_put_string(out, "path", crash->path);
    json_put_string(out, "arch", arch_of(crash->backtraces.cpu)->name);
    json_put_number(out, "signal", (uint64_t)cause->signal);
    json_put_string(out, "signal_name", signal_name(crash->os, cause->signal));
    json_put_number(out, "crashed_tid", cause->tid);
    json_put_bool(out, "stack_overflow", crash->is_stack_overflow);
    if (cause->is_fault)
        json_put_address(out, "fault_address", cause->address);
    if (!cause->exception.type || !cause->is_fault)
        return;
    json_open_object(out, "exception");
    json_put_string(out, "type", exception_name(cause->exception.type));
    json_open_array(out, "codes");
    for (size_t i = 0; i < cause->exception.count && i < COUNT(cause->exception.codes); i++)
        json_put_address(out, NULL, cause->exception.codes[i]);
    json_close_array(out);
    json_close_object(out);
}

void crash_put_json(struct crash *crash, struct buf *out)
{
    struct named_value registers[REGISTERS_MAX];
    struct buf id = {0};
    json_open_object(out, NULL);
    put_cause_json(crash, out);
    backtraces_put_json(&crash->backtraces, out);
    json_open_object(out, "registers");
    for (size_t i = 0, count = list_registers(crash, registers); i < count; i++)
        json_put_address(out, registers[i].name, registers[i].value);
    json_close_object(out);
    json_open_array(out, "images");
    VEC_EACH (image, &crash->images) {
        json_open_object(out, NULL);
        json_put_string(out, "path", image->module->path);
        json_put_address(out, "address", image->module->header);
        json_put_string(out, crash->os == OS_DARWIN ? "uuid" : "build_id", id_text(crash, image, &id));
        json_close_object(out);
    }
    json_close_array(out);
    json_close_object(out);
    buf_free(&id);
}
