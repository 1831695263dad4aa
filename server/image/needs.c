#include "image/needs.h"

#include "image/format.h"

#define LC_REQ_DYLD 0x80000000U

enum {
    DT_NEEDED = 1,
    DT_STRTAB = 5,
    DT_RPATH = 15,
    DT_RUNPATH = 29,
    LC_LOAD_DYLIB = 0xc,
    LC_LOAD_WEAK_DYLIB = 0x18,
    LC_RPATH = 0x1c,
    LC_REEXPORT_DYLIB = 0x1f,
    LC_LOAD_UPWARD_DYLIB = 0x23,
    NEEDS_MAX = 1024,
};

static void add(struct image_needs *needs, bool is_run_path, const char *text)
{
    if (!text || !text[0] || needs->libraries.count + needs->run_paths.count == NEEDS_MAX)
        return;
    if (is_run_path)
        VEC_PUSH(&needs->run_paths, text);
    else
        VEC_PUSH(&needs->libraries, text);
}

static void read_elf(struct image *image, struct image_needs *needs)
{
    struct cursor entries = image_section_cursor(image, image_section_named(image, ".dynamic"));
    uint64_t strings = 0;
    for (int pass = 0; pass < 2; pass++) {
        struct cursor cursor = entries;
        for (uint64_t tag; (tag = cursor_le(&cursor, image->pointer_size));) {
            uint64_t value = cursor_le(&cursor, image->pointer_size);
            if (tag == DT_STRTAB)
                strings = value;
            else if (pass && (tag == DT_NEEDED || tag == DT_RPATH || tag == DT_RUNPATH))
                add(needs, tag != DT_NEEDED, image_string(image, strings + value));
        }
    }
}

static void read_macho(struct image *image, struct image_needs *needs)
{
    struct cursor commands = image_cursor(image, image->base, image->macho.size);
    cursor_take(&commands, 24 + image->pointer_size);
    while (cursor_left(&commands)) {
        uint32_t type = cursor_u32(&commands) & ~LC_REQ_DYLD;
        struct cursor command = cursor_slice(&commands, cursor_u32(&commands) - UINT64_C(8));
        cursor_seek(&command, (uint64_t)cursor_u32(&command) - 8); /* the offset counts the type and the size */
        if (type == LC_RPATH || type == LC_LOAD_DYLIB || type == LC_LOAD_WEAK_DYLIB || type == LC_REEXPORT_DYLIB ||
            type == LC_LOAD_UPWARD_DYLIB)
            add(needs, type == LC_RPATH, cursor_cstring(&command));
    }
}

struct image_needs image_needs_read(struct image *image)
{
    struct image_needs needs = {0};
    if (image->format == IMAGE_ELF)
        read_elf(image, &needs);
    else if (image->format == IMAGE_MACHO)
        read_macho(image, &needs);
    return needs;
}

void image_needs_free(struct image_needs *needs)
{
    VEC_FREE(&needs->libraries);
    VEC_FREE(&needs->run_paths);
}
