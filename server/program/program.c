#include "program/program.h"

bool program_is_executable(const struct program *program, uint64_t address)
{
    struct region region;
    return program_region(program, address, &region) && region.start <= address &&
           (region.protection & PROTECT_EXECUTE);
}

const uint8_t *program_register(const struct program *program, uint64_t tid, const struct register_info *info,
                                struct error *err)
{
    const uint8_t *set = program->source->registers(program->memory.context, tid, info->set, err);
    return set ? set + info->offset : NULL;
}

static bool is_executable(const void *program, uint64_t address)
{
    return program_is_executable(program, address);
}

bool program_begin_another_walk(struct program *program, uint64_t tid, struct walk *walk, struct error *err)
{
    const union general_regs *general = program_general(program, tid, err);
    struct unwinder *unwinder = &program->unwinder;
    struct frame frame;
    if (!general)
        return false;
    if (!unwinder->modules)
        *unwinder = (struct unwinder){.cpu = program->arch->cpu,
                                      .os = program->os,
                                      .address_mask = program->info->address_mask,
                                      .memory = program->memory,
                                      .modules = &program->modules,
                                      .is_executable = is_executable,
                                      .context = program};
    frame_from_registers(unwinder->cpu, general, NULL, &frame);
    walk_begin(walk, unwinder, &frame);
    return true;
}

bool program_begin_walk(struct program *program, uint64_t tid, struct walk *walk, struct error *err)
{
    program_modules(program);
    return program_begin_another_walk(program, tid, walk, err);
}

bool program_begin_quick_walk(struct program *program, uint64_t tid, struct walk *walk, struct error *err)
{
    bool ok = program_begin_walk(program, tid, walk, err);
    walk->trusts_tables = true;
    return ok;
}

void program_forget(struct program *program)
{
    attachments_free(&program->attachments);
    unwinder_free(&program->unwinder);
    program->unwinder = (struct unwinder){0};
    modules_clear(&program->modules);
    program->is_listed = false;
}
