/* Rebases and binds, in both encodings: the opcodes of mach-o/loader.h and the chains of mach-o/fixup-chains.h.
 * Lazy binds are made at once. */
#include "macho.h"

struct fixer {
    const struct macho *macho;
    struct vm_map *map;
    uint64_t slide;
    const struct binder *binder;
    unsigned word;
    bool failed;
};

static uint64_t load(struct fixer *fixer, uint64_t address)
{
    uint64_t value = 0;
    fixer->failed |= !copyin(fixer->map, address, &value, fixer->word);
    return value;
}

static void store(struct fixer *fixer, uint64_t address, uint64_t value)
{
    bool inside = address - fixer->slide >= fixer->macho->base && address - fixer->slide < fixer->macho->end;
    fixer->failed |= !inside || !vm_store(fixer->map, address, &value, fixer->word);
}

static uint64_t segment_start(struct fixer *fixer, uint64_t index)
{
    fixer->failed |= index >= fixer->macho->segment_count;
    return fixer->failed ? 0 : fixer->macho->segments[index].address + fixer->slide;
}

static uint64_t resolve(struct fixer *fixer, int ordinal, const char *name, bool weak)
{
    uint64_t address = 0;
    fixer->failed |= !fixer->binder->resolve(fixer->binder->context, ordinal, name, weak, &address);
    return address;
}

/* A 32-bit image's steps wrap at 32 bits. */
static uint64_t step(const struct fixer *fixer, uint64_t address, uint64_t by)
{
    return fixer->word == 4 ? (uint32_t)(address + by) : address + by;
}

static void run_rebases(struct fixer *fixer, struct reader code)
{
    enum {
        DONE,
        SET_TYPE,
        SET_SEGMENT,
        ADD_ULEB,
        ADD_SCALED,
        DO_IMMEDIATE_TIMES,
        DO_TIMES,
        DO_AND_ADD,
        DO_SKIPPING
    };
    uint64_t address = 0;
    while (code.at < code.end && !fixer->failed) {
        uint64_t byte = read_number(&code, 1), opcode = byte >> 4, immediate = byte & 15, times = 0, skip = 0;
        if (opcode == DONE)
            break;
        if (opcode == SET_SEGMENT)
            address = segment_start(fixer, immediate) + read_uleb(&code);
        else if (opcode == ADD_ULEB || opcode == ADD_SCALED)
            address = step(fixer, address, opcode == ADD_ULEB ? read_uleb(&code) : immediate * fixer->word);
        else if (opcode >= DO_IMMEDIATE_TIMES)
            times = opcode == DO_IMMEDIATE_TIMES ? immediate : opcode == DO_AND_ADD ? 1 : read_uleb(&code);
        if (opcode == DO_AND_ADD || opcode == DO_SKIPPING)
            skip = read_uleb(&code);
        fixer->failed |= code.failed || opcode > DO_SKIPPING || times > fixer->macho->end - fixer->macho->base;
        for (; times && !fixer->failed; times--, address = step(fixer, address, fixer->word + skip))
            store(fixer, address, load(fixer, address) + fixer->slide);
    }
}

static void run_binds(struct fixer *fixer, struct reader code, bool lazy)
{
    enum {
        DONE,
        ORDINAL,
        ORDINAL_ULEB,
        SPECIAL,
        SYMBOL,
        TYPE,
        ADDEND,
        SEGMENT,
        ADD,
        DO,
        DO_ADD,
        DO_SCALED,
        DO_TIMES
    };
    uint64_t address = 0, addend = 0;
    const char *name = "";
    int ordinal = 0;
    bool weak = false;
    while (code.at < code.end && !fixer->failed) {
        uint64_t byte = read_number(&code, 1), opcode = byte >> 4, immediate = byte & 15;
        if (opcode == DONE && !lazy)
            break;
        if (opcode == ORDINAL || opcode == ORDINAL_ULEB) {
            ordinal = (int)(opcode == ORDINAL ? immediate : read_uleb(&code));
        } else if (opcode == SPECIAL) {
            ordinal = immediate ? (int)immediate - 16 : 0;
        } else if (opcode == SYMBOL) {
            name = read_text(&code);
            weak = immediate & 1;
        } else if (opcode == ADDEND) {
            addend = (uint64_t)read_sleb(&code);
        } else if (opcode == SEGMENT) {
            address = segment_start(fixer, immediate) + read_uleb(&code);
        } else if (opcode == ADD) {
            address = step(fixer, address, read_uleb(&code));
        } else if (opcode >= DO) {
            uint64_t times = opcode == DO_TIMES ? read_uleb(&code) : 1;
            uint64_t skip = opcode == DO ? 0 : opcode == DO_SCALED ? immediate * fixer->word : read_uleb(&code);
            uint64_t target = resolve(fixer, ordinal, name, weak) + addend;
            fixer->failed |= opcode > DO_TIMES || times > fixer->macho->end - fixer->macho->base;
            for (; times && !fixer->failed; times--, address = step(fixer, address, fixer->word + skip))
                store(fixer, address, target);
        }
        fixer->failed |= code.failed;
    }
}

static uint64_t bits(uint64_t value, unsigned first, unsigned count)
{
    return value >> first & ((UINT64_C(1) << count) - 1);
}

static uint64_t chained_import(struct fixer *fixer, uint64_t index)
{
    enum {
        PLAIN = 1,
        ADDEND_32,
        ADDEND_64
    };
    struct reader all = fixer->macho->chains, header = reader_from(all, 8);
    uint64_t imports = read_number(&header, 4), names = read_number(&header, 4);
    uint64_t count = read_number(&header, 4), format = read_number(&header, 4);
    bool wide = format == ADDEND_64;
    struct reader entry = reader_from(all, imports + index * (wide ? 16 : format == ADDEND_32 ? 8 : 4));
    uint64_t import = read_number(&entry, wide ? 8 : 4);
    uint64_t addend = wide                  ? read_number(&entry, 8)
                      : format == ADDEND_32 ? (uint64_t)(int32_t)read_number(&entry, 4)
                                            : 0;
    struct reader name = reader_from(all, names + (import >> (wide ? 32 : 9)));

    int limit = wide ? 0x10000 : 0x100, ordinal = (int)import & (limit - 1);
    fixer->failed |= index >= count || entry.failed;
    return resolve(fixer, ordinal > limit - 16 ? ordinal - limit : ordinal, read_text(&name),
                   import & (unsigned)limit) +
           addend;
}

/* Returns the distance to the next pointer of the chain. Only key IB is live, so no pointer is signed. */
static uint64_t fix_chained_pointer(struct fixer *fixer, uint64_t address, uint64_t format)
{
    enum {
        ARM64E = 1,
        PLAIN_64 = 2,
        OFFSET_64 = 6,
        ARM64E_USERLAND = 9,
        ARM64E_USERLAND24 = 12
    };
    uint64_t raw = load(fixer, address), header = fixer->macho->base + fixer->slide;
    uint64_t origin = format == ARM64E || format == PLAIN_64 ? fixer->slide : header;
    if (format == PLAIN_64 || format == OFFSET_64) {
        store(fixer, address,
              raw >> 63 ? chained_import(fixer, bits(raw, 0, 24)) + bits(raw, 24, 8)
                        : (origin + bits(raw, 0, 36)) | bits(raw, 36, 8) << 56);
        return bits(raw, 51, 12) * 4;
    }
    fixer->failed |= format != ARM64E && format != ARM64E_USERLAND && format != ARM64E_USERLAND24;
    bool authenticated = raw >> 63;
    if (bits(raw, 62, 1))
        store(fixer, address,
              chained_import(fixer, bits(raw, 0, format == ARM64E_USERLAND24 ? 24 : 16)) +
                  (authenticated ? 0 : (uint64_t)((int64_t)(raw << 13) >> 45)));
    else
        store(fixer, address,
              authenticated ? header + bits(raw, 0, 32) : (origin + bits(raw, 0, 43)) | bits(raw, 43, 8) << 56);
    return bits(raw, 51, 11) * 8;
}

static void walk_segment(struct fixer *fixer, struct reader starts)
{
    enum {
        NO_CHAIN = 0xffff
    };
    starts = reader_from(starts, 4);
    uint64_t page_size = read_number(&starts, 2), format = read_number(&starts, 2);
    uint64_t page = fixer->macho->base + fixer->slide + read_number(&starts, 8);
    read_number(&starts, 4);
    for (uint64_t count = read_number(&starts, 2); count && !fixer->failed; count--, page += page_size) {
        uint64_t offset = read_number(&starts, 2), next = offset != NO_CHAIN;
        fixer->failed |= starts.failed;
        for (; next && !fixer->failed; offset += next)
            next = fix_chained_pointer(fixer, page + offset, format);
    }
}

static void walk_chains(struct fixer *fixer, struct reader all)
{
    struct reader header = reader_from(all, 4);
    struct reader starts = reader_from(all, read_number(&header, 4)), list = starts;
    for (uint64_t count = read_number(&list, 4); count && !list.failed; count--) {
        uint64_t offset = read_number(&list, 4);
        if (offset)
            walk_segment(fixer, reader_from(starts, offset));
    }
    fixer->failed |= list.failed;
}

bool macho_fix_up(const struct macho *macho, struct vm_map *map, uint64_t slide, const struct binder *binder)
{
    struct fixer fixer = {macho, map, slide, binder, macho->machine->word, false};
    run_rebases(&fixer, macho->rebases);
    run_binds(&fixer, macho->binds, false);
    run_binds(&fixer, macho->lazy_binds, true);
    if (macho->chains.at < macho->chains.end)
        walk_chains(&fixer, macho->chains);
    return !fixer.failed;
}
