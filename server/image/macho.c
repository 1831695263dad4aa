/* Mach-O headers and load commands, as <mach-o/loader.h> defines them. */
#include <stdlib.h>

#include "image/format.h"

enum {
    MH_EXECUTE = 2,
    MH_DYLIB = 6,
    MH_DYLINKER = 7,
    MH_BUNDLE = 8,
    MH_DSYM = 10,
    MH_KEXT_BUNDLE = 11,
    LC_SEGMENT = 0x1,
    LC_SYMTAB = 0x2,
    LC_UNIXTHREAD = 0x5,
    LC_DYSYMTAB = 0xb,
    LC_ID_DYLIB = 0xd,
    LC_ID_DYLINKER = 0xf,
    LC_SEGMENT_64 = 0x19,
    LC_UUID = 0x1b,
    LC_ENCRYPTION_INFO = 0x21,
    LC_DYLD_INFO = 0x22,
    LC_VERSION_MIN_MACOSX = 0x24,
    LC_VERSION_MIN_IPHONEOS = 0x25,
    LC_FUNCTION_STARTS = 0x26,
    LC_MAIN = 0x28,
    LC_DATA_IN_CODE = 0x29,
    LC_ENCRYPTION_INFO_64 = 0x2c,
    LC_VERSION_MIN_TVOS = 0x2f,
    LC_VERSION_MIN_WATCHOS = 0x30,
    LC_BUILD_VERSION = 0x32,
    LC_DYLD_EXPORTS_TRIE = 0x33,
    LC_DYLD_CHAINED_FIXUPS = 0x34,
    PLATFORM_MACOS = 1,
    PLATFORM_IOS = 2,
    PLATFORM_TVOS = 3,
    PLATFORM_WATCHOS = 4,
    S_ZEROFILL = 0x1,
    S_NON_LAZY_SYMBOL_POINTERS = 0x6,
    S_LAZY_SYMBOL_POINTERS = 0x7,
    S_SYMBOL_STUBS = 0x8,
    S_GB_ZEROFILL = 0xc,
    S_THREAD_LOCAL_ZEROFILL = 0x12,
    LISTED_SEGMENTS_MAX = 255,
    COMMANDS_MAX = 4 << 20, /* bytes */
};

#define LC_REQ_DYLD 0x80000000U         /* a flag in some commands' numbers, left out of those above */
#define S_ATTR_INSTRUCTIONS 0x80000400U /* pure, or some */

bool macho_cpu(uint32_t cputype, enum cpu *cpu)
{
    *cpu = cputype == 0x0100000c ? CPU_ARM64 : cputype == 0xc ? CPU_ARMV7 : CPU_X86_64;
    return *cpu != CPU_X86_64 || cputype == 0x01000007;
}

static bool read_section(struct image *image, struct cursor *command, const struct image_segment *segment,
                         struct error *err)
{
    unsigned word = image->pointer_size;
    struct image_section section = {0};
    cursor_name(command, 16, section.name);
    cursor_name(command, 16, section.segment);
    section.address = cursor_le(command, word);
    section.size = cursor_le(command, word);
    section.file_offset = cursor_u32(command);
    cursor_take(command, 12);
    uint32_t flags = cursor_u32(command), type = flags & 0xff;
    struct macho_slots slots = {.address = section.address, .size = section.size, .first = cursor_u32(command)};
    uint32_t stub_size = cursor_u32(command);
    cursor_take(command, word - 4);
    if (!cursor_ok(command))
        return fail(err, ERROR_MALFORMED, "a segment command is too short for its sections");

    /* A dSYM repeats the program's sections, without their contents. */
    section.has_bytes = type != S_ZEROFILL && type != S_GB_ZEROFILL && type != S_THREAD_LOCAL_ZEROFILL &&
                        (section.file_offset || image->kind != IMAGE_DEBUG);
    section.is_compressed = starts_with(section.name, "__zdebug_"); /* as Go links them */
    section.has_bytes &= !section.is_compressed;
    section.is_stubs =
        type == S_SYMBOL_STUBS || !strcmp(section.name, "__stub_helper") || !strcmp(section.name, "__objc_stubs");
    if (strcmp(section.segment, "__DWARF") != 0)
        section.protection = segment->protection & (flags & S_ATTR_INSTRUCTIONS ? ~0U : ~(unsigned)IMAGE_EXECUTE);
    slots.stride = type == S_SYMBOL_STUBS ? stub_size : word;
    if (slots.stride &&
        (type == S_SYMBOL_STUBS || type == S_LAZY_SYMBOL_POINTERS || type == S_NON_LAZY_SYMBOL_POINTERS))
        VEC_PUSH(&image->state->slots, slots);
    return image_add_section(image, &section, err);
}

static bool read_segment(struct image *image, struct cursor *command, struct error *err)
{
    unsigned word = image->pointer_size;
    struct image_segment segment = {0};
    cursor_name(command, 16, segment.name);
    segment.address = cursor_le(command, word);
    segment.size = cursor_le(command, word);
    segment.file_offset = cursor_le(command, word);
    segment.file_size = cursor_le(command, word);
    struct macho_segment listed = {
        "", segment.address, segment.size, segment.file_offset, segment.file_size, cursor_u32(command)};
    memcpy(listed.name, segment.name, sizeof listed.name);
    if (cursor_ok(command) && image->macho.segments.count < LISTED_SEGMENTS_MAX)
        VEC_PUSH(&image->macho.segments, listed);
    segment.protection = cursor_u32(command) & 7; /* VM_PROT_* has the same bits */
    uint32_t section_count = cursor_u32(command);
    cursor_u32(command);
    if (!strcmp(segment.name, "__PAGEZERO"))
        return true;
    if (!image->segment_count || !strcmp(segment.name, "__TEXT"))
        image->base = segment.address;
    for (uint32_t i = 0; i < section_count; i++)
        if (!read_section(image, command, &segment, err))
            return false;
    return image_add_segment(image, &segment, err);
}

/* An offset and a count, after `skipped` other words. */
static struct macho_extent read_extent(struct cursor *command, unsigned skipped, unsigned entry_size)
{
    cursor_take(command, 4 * skipped);
    uint64_t offset = cursor_u32(command);
    return (struct macho_extent){offset, (uint64_t)cursor_u32(command) * entry_size};
}

/* A library that serves both macOS and Catalyst names macOS first. */
static void read_platform(struct macho_header *header, uint32_t platform, struct cursor *command)
{
    if (header->platform)
        return;
    header->platform = platform;
    header->minimum_os = cursor_u32(command);
}

static uint64_t read_thread_pc(const struct image *image, struct cursor *command)
{
    unsigned pc_index = image->cpu == CPU_ARM64 ? 32 : image->cpu == CPU_ARMV7 ? 15 : 16;
    cursor_take(command, 8 + pc_index * image->pointer_size);
    return cursor_le(command, image->pointer_size);
}

static bool read_command(struct image *image, uint32_t type, struct cursor *command, uint64_t *main_offset,
                         struct error *err)
{
    struct macho_header *header = &image->macho;
    const uint8_t *uuid;
    switch (type & ~LC_REQ_DYLD) {
    case LC_SEGMENT:
    case LC_SEGMENT_64:
        if ((type == LC_SEGMENT_64) != (image->pointer_size == 8))
            return fail(err, ERROR_MALFORMED, "a segment command has the wrong width for this CPU");
        if (!read_segment(image, command, err))
            return false;
        break;
    case LC_SYMTAB:
        header->tables[MACHO_SYMBOLS] = read_extent(command, 0, 8 + image->pointer_size);
        header->tables[MACHO_STRINGS] = read_extent(command, 0, 1);
        break;
    case LC_DYSYMTAB:
        header->tables[MACHO_INDIRECT_SYMBOLS] = read_extent(command, 12, 4);
        break;
    case LC_DYLD_INFO:
        header->tables[MACHO_BINDS] = read_extent(command, 2, 1);
        header->tables[MACHO_EXPORTS] = read_extent(command, 4, 1);
        break;
    case LC_DYLD_EXPORTS_TRIE:
        header->tables[MACHO_EXPORTS] = read_extent(command, 0, 1);
        break;
    case LC_DYLD_CHAINED_FIXUPS:
        header->tables[MACHO_CHAINED_FIXUPS] = read_extent(command, 0, 1);
        break;
    case LC_ENCRYPTION_INFO:
    case LC_ENCRYPTION_INFO_64:
        cursor_take(command, 8);
        header->is_encrypted = cursor_u32(command) != 0;
        break;
    case LC_FUNCTION_STARTS:
    case LC_DATA_IN_CODE:
        header->tables[type == LC_DATA_IN_CODE ? MACHO_DATA_IN_CODE : MACHO_FUNCTION_STARTS] =
            read_extent(command, 0, 1);
        break;
    case LC_ID_DYLIB:
    case LC_ID_DYLINKER:
        cursor_seek(command, (uint64_t)cursor_u32(command) - 8); /* the offset counts the type and the size */
        copy_text(header->install_name, sizeof header->install_name, cursor_cstring(command));
        return true;
    case LC_BUILD_VERSION:
        read_platform(header, cursor_u32(command), command);
        break;
    case LC_VERSION_MIN_MACOSX:
    case LC_VERSION_MIN_IPHONEOS:
        read_platform(header, type == LC_VERSION_MIN_IPHONEOS ? PLATFORM_IOS : PLATFORM_MACOS, command);
        break;
    case LC_VERSION_MIN_TVOS:
    case LC_VERSION_MIN_WATCHOS:
        read_platform(header, type == LC_VERSION_MIN_TVOS ? PLATFORM_TVOS : PLATFORM_WATCHOS, command);
        break;
    case LC_UUID:
        if ((uuid = cursor_take(command, 16)))
            memcpy(image->id, uuid, image->id_size = 16);
        break;
    case LC_MAIN:
        *main_offset = cursor_u64(command);
        break;
    case LC_UNIXTHREAD:
        image->entry = read_thread_pc(image, command);
        break;
    }
    return cursor_ok(command) || fail(err, ERROR_MALFORMED, "load command 0x%x is too short", type);
}

static bool read_commands(struct image *image, struct cursor commands, uint32_t count, struct error *err)
{
    uint64_t main_offset = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t type = cursor_u32(&commands), size = cursor_u32(&commands);
        struct cursor command = cursor_slice(&commands, size - UINT64_C(8));
        bool is_sound = cursor_ok(&commands) ? read_command(image, type, &command, &main_offset, err)
                                             : fail(err, ERROR_MALFORMED, "load command %u has a bad size", i);
        if (!is_sound && !image->in_memory)
            return false;
        if (!is_sound) /* a program may have overwritten its header, and what came before still holds */
            break;
    }
    if (main_offset)
        image->entry = image->base + main_offset;
    return true;
}

static enum image_kind kind_of(uint32_t filetype)
{
    switch (filetype) {
    case MH_EXECUTE:
        return IMAGE_PROGRAM;
    case MH_DYLIB:
    case MH_BUNDLE:
    case MH_KEXT_BUNDLE:
        return IMAGE_LIBRARY;
    case MH_DYLINKER:
        return IMAGE_LOADER;
    case MH_DSYM:
        return IMAGE_DEBUG;
    default:
        return IMAGE_OBJECT;
    }
}

static bool read_headers(struct image *image, struct error *err)
{
    uint8_t header[28];
    if (!image_read_header(image, 0, header, sizeof header))
        return fail(err, ERROR_MALFORMED, "truncated: the file ends within its Mach-O header");
    image->pointer_size = header[0] & 1 ? 8 : 4;
    if (!macho_cpu(load_u32(header + 4), &image->cpu) || (image->cpu == CPU_ARMV7) != (image->pointer_size == 4))
        return fail(err, ERROR_UNSUPPORTED, "Mach-O CPU type 0x%x is not arm64, armv7 or x86-64", load_u32(header + 4));
    image->kind = kind_of(load_u32(header + 12));
    uint32_t size = load_u32(header + 20);
    if (size > COMMANDS_MAX)
        return fail(err, ERROR_MALFORMED, "the load commands claim %u bytes", size);
    image->macho =
        (struct macho_header){load_u32(header),      load_u32(header + 4),  load_u32(header + 8),
                              load_u32(header + 12), load_u32(header + 24), .size = 24 + image->pointer_size + size};
    uint8_t *commands = xcalloc(size + 1, 1);
    bool ok = image_read_header(image, 24 + image->pointer_size, commands, size)
                  ? read_commands(image, cursor_at(commands, size, 0), load_u32(header + 16), err)
                  : fail(err, ERROR_MALFORMED, "truncated: the load commands cannot be read");
    free(commands);
    return ok;
}

const struct format macho_format = {IMAGE_MACHO, read_headers, macho_read_symbols, macho_read_imports};
