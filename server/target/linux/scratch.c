/* Finds room for our own code without running the program: the part of an executable page that its segment does not
 * fill. The program's own image is best, since most breakpoints are within a short jump of it. */
#include <elf.h>

#include "target/linux/tracee.h"

#define SEGMENTS_MAX 64
#define SLACK_ALIGNMENT 32
#define SLACK_AMPLE 512

struct slack {
    uint64_t start, end;
};

struct segments {
    Elf64_Phdr list[SEGMENTS_MAX];
    size_t count;
    uint64_t bias;
};

static uint64_t auxv_entry(const struct traced_process *process, unsigned long type)
{
    const struct buf *auxv = &process->auxv;
    const size_t word = arch_of(process->cpu)->pointer_size;
    for (size_t at = 0; at + 2 * word <= auxv->len; at += 2 * word) {
        if (load_le(auxv->data + at, word) == type)
            return load_le(auxv->data + at + word, word);
    }
    return 0;
}

static bool read_segments(int pid, uint64_t header_address, struct segments *segments)
{
    union {
        Elf64_Ehdr wide;
        Elf32_Ehdr narrow;
    } header;
    if (!header_address || target_read(pid, header_address, &header, sizeof header) != sizeof header ||
        memcmp(header.wide.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    bool is_wide = header.wide.e_ident[EI_CLASS] == ELFCLASS64;
    Elf32_Phdr narrow[SEGMENTS_MAX];
    segments->count = is_wide ? header.wide.e_phnum : header.narrow.e_phnum;
    size_t entry_size = is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr), size = segments->count * entry_size;
    uint64_t table = header_address + (is_wide ? header.wide.e_phoff : header.narrow.e_phoff);
    if ((is_wide ? header.wide.e_phentsize : header.narrow.e_phentsize) != entry_size ||
        segments->count > SEGMENTS_MAX ||
        target_read(pid, table, is_wide ? (void *)segments->list : narrow, size) != size)
        return false;
    for (size_t i = 0; !is_wide && i < segments->count; i++)
        segments->list[i] = (Elf64_Phdr){narrow[i].p_type, narrow[i].p_flags, narrow[i].p_offset, narrow[i].p_vaddr,
                                         .p_memsz = narrow[i].p_memsz};
    for (size_t i = 0; i < segments->count; i++) {
        if (segments->list[i].p_type == PT_LOAD && segments->list[i].p_offset == 0) {
            segments->bias = header_address - segments->list[i].p_vaddr;
            return true;
        }
    }
    return false;
}

static void consider(int pid, const struct segments *segments, struct slack slack, struct slack *best)
{
    slack.start = align_up(slack.start, SLACK_ALIGNMENT);
    slack.end = align_down(slack.end, SLACK_ALIGNMENT);
    if (slack.end <= slack.start || slack.end - slack.start <= best->end - best->start)
        return;
    for (size_t i = 0; i < segments->count; i++) {
        const Elf64_Phdr *other = &segments->list[i];
        uint64_t start = segments->bias + other->p_vaddr;
        if (other->p_type == PT_LOAD && start < slack.end && start + other->p_memsz > slack.start)
            return;
    }
    /* A program may have moved or replaced its text, as those that want huge pages do. */
    struct region region;
    if (target_region(pid, slack.start, &region) && region.start <= slack.start && region.end >= slack.end &&
        (region.protection & PROTECT_EXECUTE) && !region.shared)
        *best = slack;
}

static void search_image(int pid, uint64_t header_address, struct slack *best)
{
    struct segments segments;
    if (!read_segments(pid, header_address, &segments))
        return;
    uint64_t page = target_host()->page_size;
    for (size_t i = 0; i < segments.count; i++) {
        const Elf64_Phdr *segment = &segments.list[i];
        if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_X | PF_W)) != PF_X)
            continue;
        uint64_t start = segments.bias + segment->p_vaddr, end = start + segment->p_memsz;
        consider(pid, &segments, (struct slack){end, align_up(end, page)}, best);
        consider(pid, &segments, (struct slack){align_down(start, page), start}, best);
    }
}

/* The vDSO is left alone: debuggers read its section headers, which lie beyond its segment. */
static void find_slack(struct traced_process *process)
{
    if (process->knows_slack)
        return;
    struct slack best = {0};
    search_image(process->pid, align_down(auxv_entry(process, AT_PHDR), target_host()->page_size), &best);
    if (best.end - best.start < SLACK_AMPLE)
        search_image(process->pid, auxv_entry(process, AT_BASE), &best);

    process->knows_slack = true;
    process->slack_start = best.start;
    process->slack_end = best.end;
    process->entry = align_down(auxv_entry(process, AT_ENTRY), 4);
}

/* The first block of the slack is kept for scratch_call_site. */
bool target_scratch(int pid, uint64_t *address, size_t *size)
{
    struct traced_process *process = process_held(pid, NULL);
    if (!process)
        return false;
    find_slack(process);
    if (process->slack_end - process->slack_start <= SLACK_ALIGNMENT)
        return false;
    *address = process->slack_start + SLACK_ALIGNMENT;
    *size = process->slack_end - *address;
    return true;
}

uint64_t scratch_call_site(struct traced_process *process)
{
    find_slack(process);
    return process->slack_start ? process->slack_start : process->entry;
}
