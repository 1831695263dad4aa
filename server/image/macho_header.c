#include "image/macho_header.h"

#include "base/cursor.h"

#define MAGIC_32 0xfeedfaceU
#define MAGIC_64 0xfeedfacfU

enum {
    COMMANDS_SIZE_MAX = 1 << 18,
    SEGMENTS_MAX = 255,
};

enum {
    COMMAND_SEGMENT = 0x1,
    COMMAND_ID_DYLIB = 0xd,
    COMMAND_ID_DYLINKER = 0xf,
    COMMAND_SEGMENT_64 = 0x19,
    COMMAND_UUID = 0x1b,
    COMMAND_MINIMUM_MACOS = 0x24,
    COMMAND_MINIMUM_IOS = 0x25,
    COMMAND_MINIMUM_TVOS = 0x2f,
    COMMAND_MINIMUM_WATCHOS = 0x30,
    COMMAND_BUILD_VERSION = 0x32,
};

enum {
    PLATFORM_MACOS = 1,
    PLATFORM_IOS = 2,
    PLATFORM_TVOS = 3,
    PLATFORM_WATCHOS = 4,
};

static void read_segment(struct cursor *command, size_t word, struct macho_header *header)
{
    struct macho_segment segment = {0};
    const uint8_t *name = cursor_take(command, sizeof segment.name - 1);
    segment.address = cursor_le(command, word);
    segment.size = cursor_le(command, word);
    segment.file_offset = cursor_le(command, word);
    segment.file_size = cursor_le(command, word);
    segment.max_protection = cursor_u32(command);
    if (!cursor_ok(command) || header->segments.count == SEGMENTS_MAX)
        return;
    memcpy(segment.name, name, sizeof segment.name - 1);
    VEC_PUSH(&header->segments, segment);
}

/* A library that serves both macOS and Catalyst names macOS first. */
static void set_platform(struct macho_header *header, uint32_t platform, struct cursor *command)
{
    if (header->platform)
        return;
    header->platform = platform;
    header->minimum_os = cursor_u32(command);
}

static void read_command(uint32_t type, struct cursor *command, struct macho_header *header)
{
    const uint8_t *uuid;
    switch (type) {
    case COMMAND_SEGMENT:
    case COMMAND_SEGMENT_64:
        read_segment(command, type == COMMAND_SEGMENT ? 4 : 8, header);
        break;
    case COMMAND_UUID:
        if ((uuid = cursor_take(command, sizeof header->uuid)))
            memcpy(header->uuid, uuid, sizeof header->uuid);
        break;
    case COMMAND_ID_DYLIB:
    case COMMAND_ID_DYLINKER:
        cursor_seek(command, (uint64_t)cursor_u32(command) - 8); /* the offset counts the type and the size */
        copy_text(header->install_name, sizeof header->install_name, cursor_cstring(command));
        break;
    case COMMAND_BUILD_VERSION:
        set_platform(header, cursor_u32(command), command);
        break;
    case COMMAND_MINIMUM_MACOS:
    case COMMAND_MINIMUM_IOS:
        set_platform(header, type == COMMAND_MINIMUM_IOS ? PLATFORM_IOS : PLATFORM_MACOS, command);
        break;
    case COMMAND_MINIMUM_TVOS:
    case COMMAND_MINIMUM_WATCHOS:
        set_platform(header, type == COMMAND_MINIMUM_TVOS ? PLATFORM_TVOS : PLATFORM_WATCHOS, command);
        break;
    default:
        break;
    }
}

bool macho_header_read(const struct memory *memory, uint64_t address, struct macho_header *header)
{
    uint8_t fixed[28];
    *header = (struct macho_header){0};
    if (!memory_read(memory, address, fixed, sizeof fixed))
        return false;

    struct cursor in = cursor_over(fixed, sizeof fixed);
    header->magic = cursor_u32(&in);
    header->cpu_type = cursor_u32(&in);
    header->cpu_subtype = cursor_u32(&in);
    header->file_type = cursor_u32(&in);
    uint32_t count = cursor_u32(&in);
    uint32_t commands_size = cursor_u32(&in);
    header->flags = cursor_u32(&in);
    if ((header->magic != MAGIC_32 && header->magic != MAGIC_64) || commands_size > COMMANDS_SIZE_MAX)
        return false;
    uint32_t fixed_size = header->magic == MAGIC_64 ? 32 : 28;
    header->size = fixed_size + commands_size;

    uint8_t *commands = xcalloc(commands_size + 1, 1);
    in = cursor_over(commands, memory->read(memory->context, address + fixed_size, commands, commands_size));
    for (uint32_t i = 0; i < count; i++) {
        uint32_t type = cursor_u32(&in);
        struct cursor command = cursor_slice(&in, (uint64_t)cursor_u32(&in) - 8);
        if (!cursor_ok(&in))
            break;
        read_command(type, &command, header);
    }
    free(commands);
    return true;
}

void macho_header_free(struct macho_header *header)
{
    VEC_FREE(&header->segments);
}
