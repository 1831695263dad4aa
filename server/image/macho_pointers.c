/* The encodings are those of <mach-o/fixup-chains.h>, and the bind opcodes of <mach-o/loader.h>. */
#include "image/macho_pointers.h"

#include "base/search.h"
#include "image/format.h"

enum {
    CHAIN_ARM64E = 1,
    CHAIN_64 = 2,
    CHAIN_32 = 3,
    CHAIN_64_OFFSET = 6,
    CHAIN_ARM64E_USERLAND24 = 12,
    IMPORT_ADDEND = 2,
    IMPORT_ADDEND64 = 3,
    SUBTYPE_ARM64E = 2,
    BINDS_MAX = 1 << 20,
};

enum bind_opcode {
    BIND_DONE,
    BIND_ORDINAL_ULEB = 2,
    BIND_SYMBOL = 4,
    BIND_ADDEND = 6,
    BIND_SEGMENT,
    BIND_ADVANCE,
    BIND_DO,
    BIND_DO_ADVANCE,
    BIND_DO_ADVANCE_SCALED,
    BIND_DO_TIMES,
    BIND_THREADED,
};

static uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & ((UINT64_C(1) << count) - 1);
}

static uint32_t u32_at(struct cursor table, uint64_t offset)
{
    cursor_seek(&table, offset);
    return cursor_u32(&table);
}

/* Each segment names its own format, and no linker mixes them. */
static unsigned read_chain_format(const struct image *image, struct cursor chains)
{
    uint64_t starts = u32_at(chains, 4);
    for (uint64_t i = 0, count = min_u64(u32_at(chains, starts), IMAGE_SEGMENTS_MAX); i < count; i++) {
        uint64_t segment = u32_at(chains, starts + 4 + 4 * i);
        if (segment)
            return u32_at(chains, starts + segment + 4) >> 16;
    }
    /* Before it had that table, arm64e had the chains. */
    return image->cpu == CPU_ARM64 && (image->macho.cpu_subtype & 0xff) == SUBTYPE_ARM64E ? CHAIN_ARM64E : 0;
}

void macho_pointers_open(struct macho_pointers *pointers, struct image *image, uint64_t sample)
{
    *pointers = (struct macho_pointers){.image = image, .reader.source = &image->state->source};
    if (image->in_memory) {
        pointers->slide = image->state->header - image->base;
        pointers->is_fixed_up = true;
        if ((image->macho.flags & MACHO_IN_SHARED_CACHE) || image_segment_at(image, macho_pointer_at(pointers, sample)))
            return;
        pointers->is_fixed_up = false;
    }
    pointers->chains = macho_read_table(image, MACHO_CHAINED_FIXUPS, 8);
    pointers->chain_format = read_chain_format(image, pointers->chains);
}

void macho_pointers_close(struct macho_pointers *pointers)
{
    scattered_free(&pointers->reader);
    VEC_FREE(&pointers->binds);
}

uint64_t macho_number_at(struct macho_pointers *pointers, uint64_t address, unsigned size)
{
    uint8_t copy[8];
    if (pointers->image->in_memory)
        return scattered_read(&pointers->reader, address + pointers->slide, copy, size) ? load_le(copy, size) : 0;
    const uint8_t *bytes = image_bytes(pointers->image, address, size);
    return bytes ? load_le(bytes, size) : 0;
}

bool macho_string_at(struct macho_pointers *pointers, uint64_t address, size_t limit, struct buf *out)
{
    if (pointers->image->in_memory)
        return scattered_string(&pointers->reader, address + pointers->slide, limit, out);
    const char *text = image_string(pointers->image, address);
    if (text)
        buf_put(out, text, strnlen(text, limit));
    return text && *text;
}

/* Above the address lies a signature, or the flags of an isa. Where they start depends on the device. */
static uint64_t without_high_bits(struct macho_pointers *pointers, uint64_t value)
{
    static const unsigned address_bits[] = {47, 39, 36};
    uint8_t byte;
    for (size_t i = 0; i < COUNT(address_bits) && value >> 36; i++)
        if (scattered_read(&pointers->reader, value = low_bits(value, address_bits[i]), &byte, 1))
            break;
    return value;
}

/* The number of the import that a link of a chain binds, or -1 if it is a rebase. */
static int64_t chained_import(unsigned format, uint64_t link)
{
    if (format == CHAIN_32)
        return link >> 31 ? (int64_t)low_bits(link, 20) : -1;
    if (format == CHAIN_64 || format == CHAIN_64_OFFSET)
        return link >> 63 ? (int64_t)low_bits(link, 24) : -1;
    return link >> 62 & 1 ? (int64_t)low_bits(link, format == CHAIN_ARM64E_USERLAND24 ? 24 : 16) : -1;
}

static uint64_t chained_target(unsigned format, uint64_t link, uint64_t base)
{
    if (format == CHAIN_32)
        return low_bits(link, 26);
    if (format == CHAIN_64 || format == CHAIN_64_OFFSET)
        return low_bits(link, 36) + (format == CHAIN_64 ? 0 : base);
    bool is_signed = link >> 63;
    return is_signed ? base + low_bits(link, 32) : low_bits(link, 43) + (format == CHAIN_ARM64E ? 0 : base);
}

uint64_t macho_pointer_at(struct macho_pointers *pointers, uint64_t slot)
{
    uint64_t value = macho_number_at(pointers, slot, pointers->image->pointer_size);
    unsigned format = pointers->chain_format;
    if (value && pointers->is_fixed_up)
        return without_high_bits(pointers, value) - pointers->slide;
    if (value && format)
        return chained_import(format, value) < 0 ? chained_target(format, value, pointers->image->base) : 0;
    return value;
}

static const char *chained_import_name(struct cursor chains, uint64_t index)
{
    uint64_t imports = u32_at(chains, 8), names = u32_at(chains, 12), format = u32_at(chains, 20);
    if (index >= u32_at(chains, 16))
        return NULL;
    cursor_seek(&chains, names + (format == IMPORT_ADDEND64
                                      ? u32_at(chains, imports + 16 * index + 4)
                                      : u32_at(chains, imports + (format == IMPORT_ADDEND ? 8 : 4) * index) >> 9));
    return cursor_cstring(&chains);
}

/* In the first arm64e files the opcodes only number the imports, for the chains. That number is then the slot. */
static void read_binds(struct macho_pointers *pointers)
{
    struct image *image = pointers->image;
    struct cursor code = macho_read_table(image, MACHO_BINDS, 8);
    uint64_t word = image->pointer_size, offset = 0;
    const struct macho_segment *segment = NULL;
    const char *name = NULL;
    while (cursor_left(&code)) {
        unsigned byte = cursor_u8(&code), opcode = byte >> 4, operand = byte & 15;
        if (opcode == BIND_DONE || byte > BIND_THREADED << 4 || pointers->binds.count == BINDS_MAX)
            break;
        if (opcode == BIND_ORDINAL_ULEB || opcode == BIND_ADDEND || opcode == BIND_THREADED) {
            cursor_leb(&code, opcode == BIND_ADDEND);
        } else if (opcode == BIND_SYMBOL) {
            name = cursor_cstring(&code);
        } else if (opcode == BIND_SEGMENT) {
            segment = operand < image->macho.segments.count ? &image->macho.segments.items[operand] : NULL;
            offset = cursor_uleb(&code);
        } else if (opcode == BIND_ADVANCE) {
            offset = (offset + cursor_uleb(&code)) & (UINT64_MAX >> (64 - 8 * word)); /* backwards, by wrapping */
        } else if (opcode == BIND_DO && pointers->chain_format) {
            VEC_PUSH(&pointers->binds, (struct macho_bind){pointers->binds.count, name});
        } else if (opcode >= BIND_DO) {
            uint64_t times = opcode == BIND_DO_TIMES ? cursor_uleb(&code) : 1;
            uint64_t gap = opcode == BIND_DO                  ? 0
                           : opcode == BIND_DO_ADVANCE_SCALED ? operand * word
                                                              : cursor_uleb(&code);
            for (; times && segment && offset < segment->size && pointers->binds.count < BINDS_MAX; times--) {
                VEC_PUSH(&pointers->binds, (struct macho_bind){segment->address + offset, name});
                offset += word + gap;
            }
        }
    }
    sort_array(pointers->binds.items, pointers->binds.count, sizeof *pointers->binds.items, compare_keys);
    pointers->has_read_binds = true;
}

const char *macho_bind_at(struct macho_pointers *pointers, uint64_t slot)
{
    if (pointers->is_fixed_up)
        return NULL;
    if (pointers->chain_format) {
        uint64_t link = macho_number_at(pointers, slot, pointers->image->pointer_size);
        slot = (uint64_t)chained_import(pointers->chain_format, link);
        if (cursor_size(&pointers->chains))
            return chained_import_name(pointers->chains, slot);
    }
    if (!pointers->has_read_binds)
        read_binds(pointers);
    size_t end = COUNT_LEADING(i, pointers->binds.count, pointers->binds.items[i].slot <= slot);
    return end && pointers->binds.items[end - 1].slot == slot ? pointers->binds.items[end - 1].name : NULL;
}
