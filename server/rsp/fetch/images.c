/* What lldb reads from memory for a Mach-O image of which it has no copy: the load commands and the symbols. It reads
 * images in the loader's order. */
#include "rsp/fetch/fetch.h"
#include "transport/fetch.h"

#define MACHO_MAGIC_32 0xfeedface
#define MACHO_MAGIC_64 0xfeedfacf

enum {
    COMMAND_SEGMENT_32 = 0x1,
    COMMAND_SYMBOLS = 0x2,
    COMMAND_DYNAMIC_SYMBOLS = 0xb,
    COMMAND_SEGMENT_64 = 0x19,
    COMMAND_DYLD_INFO = 0x22,
    COMMAND_FUNCTION_STARTS = 0x26,
    COMMAND_EXPORTS = 0x33,
    COMMAND_NUMBER_MASK = 0x7fffffff, /* without LC_REQ_DYLD */

    COMMANDS_MAX = 0x40000,
    /* In the shared cache all images have one string table, far longer than this. lldb reads it name by name. */
    TABLE_MAX = 0x100000,
    TABLES_MAX = 8,
};

struct layout {
    size_t pointer_size;
    uint64_t text_address, linkedit_address, linkedit_offset;
    struct table {
        uint64_t offset, size;
    } tables[TABLES_MAX];
    size_t table_count;
};

static void read_segment(struct cursor command, struct layout *layout)
{
    struct cursor name = cursor_slice(&command, 16);
    uint64_t address = cursor_le(&command, layout->pointer_size);
    cursor_le(&command, layout->pointer_size);
    uint64_t offset = cursor_le(&command, layout->pointer_size);
    const char *text = cursor_cstring(&name);
    if (!strcmp(text, "__TEXT")) {
        layout->text_address = address;
    } else if (!strcmp(text, "__LINKEDIT")) {
        layout->linkedit_address = address;
        layout->linkedit_offset = offset;
    }
}

/* An offset and a count, after `skipped` other words. */
static void read_table(struct cursor *command, size_t skipped, size_t entry_size, struct layout *layout)
{
    cursor_take(command, skipped * 4);
    struct table table = {.offset = cursor_u32(command)};
    table.size = (uint64_t)cursor_u32(command) * entry_size;
    if (table.size && table.size <= TABLE_MAX && layout->table_count < TABLES_MAX)
        layout->tables[layout->table_count++] = table;
}

static void read_command(struct cursor *commands, struct layout *layout)
{
    uint32_t number = cursor_u32(commands) & COMMAND_NUMBER_MASK;
    struct cursor command = cursor_slice(commands, (uint64_t)cursor_u32(commands) - 8);
    switch (number) {
    case COMMAND_SEGMENT_32:
    case COMMAND_SEGMENT_64:
        read_segment(command, layout);
        break;
    case COMMAND_SYMBOLS:
        read_table(&command, 0, 8 + layout->pointer_size, layout);
        read_table(&command, 0, 1, layout);
        break;
    case COMMAND_DYNAMIC_SYMBOLS:
        read_table(&command, 12, 4, layout); /* the indirect symbols */
        break;
    case COMMAND_DYLD_INFO:
        read_table(&command, 8, 1, layout); /* the exports */
        break;
    case COMMAND_FUNCTION_STARTS:
    case COMMAND_EXPORTS:
        read_table(&command, 0, 1, layout);
        break;
    default:
        break;
    }
}

/* 0 if no image starts there. */
static size_t pointer_size_at(struct fetch *fetch, uint64_t header)
{
    uint64_t magic = 0;
    memory_read_le(&fetch->process->memory, header, 4, &magic);
    return magic == MACHO_MAGIC_64 ? 8 : magic == MACHO_MAGIC_32 ? 4 : 0;
}

static void add_image(struct fetch *fetch, uint64_t header)
{
    enum {
        COMMANDS_SIZE_OFFSET = 20,
        HEADER_WITHOUT_PADDING = 24
    };
    struct layout layout = {.pointer_size = pointer_size_at(fetch, header)};
    uint64_t size, first_command = header + HEADER_WITHOUT_PADDING + layout.pointer_size;
    if (!layout.pointer_size || !memory_read_le(&fetch->process->memory, header + COMMANDS_SIZE_OFFSET, 4, &size) ||
        size > COMMANDS_MAX)
        return;
    fetch_add_memory(fetch, header, first_command - header + size);

    uint8_t *bytes = xcalloc(1, size + 1);
    struct cursor commands = cursor_over(bytes, process_read(fetch->process, first_command, bytes, size));
    while (cursor_left(&commands))
        read_command(&commands, &layout);
    free(bytes);

    uint64_t file_start = header - layout.text_address + layout.linkedit_address - layout.linkedit_offset;
    for (size_t i = 0; i < layout.table_count; i++)
        fetch_add_memory(fetch, file_start + layout.tables[i].offset, layout.tables[i].size);
}

void fetch_add_images(struct fetch *fetch, uint64_t header, uint64_t count)
{
    struct loaded_images images = {0};
    if (target_host()->os != OS_DARWIN || !pointer_size_at(fetch, header))
        return;
    add_image(fetch, header);
    buf_put_byte(&fetch->records, RECORD_IMAGES);
    bool follows = false;
    if (program_ask_loader(&fetch->process->program, &images, NULL)) {
        for (size_t i = 0; i < images.list.count && count && fetch->budget; i++) {
            if (follows) {
                add_image(fetch, images.list.items[i].address);
                count--;
            }
            follows |= images.list.items[i].address == header;
        }
    }
    loaded_images_free(&images);
}
