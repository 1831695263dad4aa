#include "commands/descendant.h"

#include "base/search.h"

static size_t read_memory(void *context, uint64_t address, void *out, size_t len)
{
    return target_read(((struct descendant *)context)->program.pid, address, out, len);
}

static uint64_t thread_at(void *context, size_t index)
{
    const struct descendant *descendant = context;
    return index < descendant->count ? descendant->tids[index] : 0;
}

static const void *registers_of(void *context, uint64_t tid, enum register_set set, struct error *err)
{
    struct descendant *descendant = context;
    size_t index = COUNT_LEADING(i, descendant->count - 1, descendant->tids[i] < tid);
    int pid = descendant->program.pid;
    if (set == SET_GENERAL)
        return target_get_general(pid, tid, &descendant->general[index], err) ? &descendant->general[index] : NULL;
    return target_get_vector(pid, tid, &descendant->vector[index], err) ? &descendant->vector[index] : NULL;
}

static uint64_t version_of(void *context UNUSED)
{
    return 1;
}

bool descendant_open(struct descendant *descendant, int pid, const uint64_t *tids, size_t count, struct error *err)
{
    static const struct program_source source = {thread_at, registers_of, version_of, BACKEND_PROGRAM_QUERIES};
    *descendant = (struct descendant){.tids = tids, .count = count};
    if (!target_describe_process(pid, &descendant->info, err))
        return false;
    const struct arch *arch = arch_of(descendant->info.cpu);
    descendant->program = (struct program){&source,
                                           pid,
                                           target_host()->os,
                                           arch,
                                           register_table_of(arch, descendant->info.features),
                                           &descendant->info,
                                           .memory = {read_memory, descendant}};
    descendant->general = xcalloc(count, sizeof *descendant->general);
    descendant->vector = xcalloc(count, sizeof *descendant->vector);
    return true;
}

void descendant_close(struct descendant *descendant)
{
    program_forget(&descendant->program);
    free(descendant->general);
    free(descendant->vector);
}
