/* The map of the program's memory. */
#include "target/linux/proc.h"
#include "target/linux/tracee.h"

/* "start-end rwxp offset device inode   name" */
static bool parse_mapping(const char *text, char *line, struct mapping *mapping)
{
    char *at;
    mapping->start = strtoull(line, &at, 16);
    if (*at != '-')
        return false;
    mapping->end = strtoull(at + 1, &at, 16);
    if (strnlen(at, 6) < 6)
        return false;
    mapping->protection =
        (at[1] == 'r' ? PROTECT_READ : 0) | (at[2] == 'w' ? PROTECT_WRITE : 0) | (at[3] == 'x' ? PROTECT_EXECUTE : 0);
    mapping->shared = at[4] == 's';
    mapping->file_offset = strtoull(at + 5, &at, 16);
    uint64_t major = strtoull(at, &at, 16);
    mapping->device = major << 32 | strtoull(at + (*at == ':'), &at, 16);
    strtoull(at, &at, 10);
    mapping->name_offset = (size_t)(at + strspn(at, " ") - text);
    return true;
}

static void read_mappings(struct traced_process *process)
{
    struct mappings *mappings = &process->mappings;
    mappings->list.count = 0;
    mappings->epoch = backend.epoch;
    mappings->were_moving = process->running_count > 0;
    /* The descriptor lasts only as long as the thread under whose name it was opened. */
    if (!proc_reread(process->maps_fd, &mappings->text) || mappings->text.len == 0)
        proc_read(process_spokesman(process->pid), "maps", &mappings->text);
    char *text = buf_text(&mappings->text), *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        struct mapping mapping;
        if (parse_mapping(text, line, &mapping))
            VEC_PUSH(&mappings->list, mapping);
    }
}

static const struct mapping *first_ending_above(const struct mappings *mappings, uint64_t address)
{
    size_t low = 0, high = mappings->list.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (mappings->list.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < mappings->list.count ? &mappings->list.items[low] : NULL;
}

/* The map of a running process is read for each question, except in the course of one walk. */
const struct mapping *mapping_from(struct traced_process *process, uint64_t address)
{
    struct mappings *mappings = &process->mappings;
    bool continues_walk = address != 0 && address == mappings->walk_end;
    if (mappings->epoch != backend.epoch || (mappings->were_moving && !continues_walk))
        read_mappings(process);
    const struct mapping *mapping = first_ending_above(mappings, address);
    mappings->walk_end = mapping ? mapping->end : 0;
    return mapping;
}

const char *mapping_name(const struct traced_process *process, const struct mapping *mapping)
{
    return (const char *)process->mappings.text.data + mapping->name_offset;
}

bool target_region(int pid, uint64_t address, struct region *region)
{
    struct traced_process *process = process_held(pid, NULL);
    const struct mapping *mapping = process ? mapping_from(process, address) : NULL;
    if (!mapping)
        return false;

    const char *name = mapping_name(process, mapping);
    region->start = mapping->start;
    region->end = mapping->end;
    region->protection = mapping->protection;
    region->shared = mapping->shared;
    region->is_stack = starts_with(name, "[stack");
    region->is_heap = strcmp(name, "[heap]") == 0;
    region->file_offset = mapping->file_offset;
    copy_text(region->name, sizeof region->name, name);
    return true;
}
