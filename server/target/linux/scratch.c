/* Finds room for our own code without running the program: the part of an executable page that its segment does not
 * fill. The program's own image is best, since most breakpoints are within a short jump of it. */
#include <link.h>

#include "target/linux/tracee.h"

#define SEGMENTS_MAX 64
#define SLACK_ALIGNMENT 32
#define SLACK_AMPLE 512

struct slack {
    uint64_t start, end;
};

struct segments {
    ElfW(Phdr) list[SEGMENTS_MAX];
    size_t count;
    uint64_t bias;
};

static uint64_t auxv_entry(const struct buf *auxv, unsigned long type)
{
    const size_t word = sizeof(unsigned long);
    for (size_t at = 0; at + 2 * word <= auxv->len; at += 2 * word) {
        if (load_le(auxv->data + at, word) == type)
            return load_le(auxv->data + at + word, word);
    }
    return 0;
}

static bool read_segments(int pid, uint64_t header_address, struct segments *segments)
{
    ElfW(Ehdr) header;
    if (!header_address || target_read(pid, header_address, &header, sizeof header) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof segments->list[0] ||
        header.e_phnum > SEGMENTS_MAX)
        return false;
    segments->count = header.e_phnum;
    size_t size = segments->count * sizeof segments->list[0];
    if (target_read(pid, header_address + header.e_phoff, segments->list, size) != size)
        return false;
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
        const ElfW(Phdr) *other = &segments->list[i];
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
        const ElfW(Phdr) *segment = &segments.list[i];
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
    const struct buf *auxv = &process->auxv;
    struct slack best = {0};
    search_image(process->pid, align_down(auxv_entry(auxv, AT_PHDR), target_host()->page_size), &best);
    if (best.end - best.start < SLACK_AMPLE)
        search_image(process->pid, auxv_entry(auxv, AT_BASE), &best);

    process->knows_slack = true;
    process->slack_start = best.start;
    process->slack_end = best.end;
    process->entry = align_down(auxv_entry(auxv, AT_ENTRY), 4);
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
