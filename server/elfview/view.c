#include "elfview/view.h"

#include <stdio.h>
#include <zlib.h>

#include "elfview/elf.h"
#include "elfview/frames.h"
#include "elfview/symbols.h"

enum {
    NOTE_BUILD_ID = 3,
    HEADER_SUBTYPE_OFFSET = 8,
    SUBTYPE_ARM64E = 2,
    READ_UNIT = 4096,
    SECTIONS_MAX = 4096,
};

struct view {
    struct image *image;
    struct elf elf;
    struct buf build_id, frames, debug_link;
    uint64_t slide; /* of its addresses from the image's */
};

static const struct {
    uint16_t machine;
    uint32_t flags;
} machines[CPU_COUNT] = {
    [CPU_ARM64] = {183, 0},
    /* Apple's armv7 keeps the APCS that came before the EABI, and passes VFP-format floats in general registers. */
    [CPU_ARMV7] = {40, 0x600},
    [CPU_X86_64] = {62, 0},
};

struct renaming {
    const char *macho, *elf;
};

/* The names that mean something to gdb. */
static const struct renaming loaded_names[] = {
    {"__TEXT.__text", ".text"},
    {"__TEXT.__const", ".rodata"},
    {"__DATA.__data", ".data"},
    {"__DATA.__bss", ".bss"},
};

/* Mach-O cuts names at 16 bytes. The indexes of names are left out, since gdb builds its own. */
static const struct renaming dwarf_names[] = {
    {"__debug_abbrev", ".debug_abbrev"},
    {"__debug_str", ".debug_str"},
    {"__debug_str_offs", ".debug_str_offsets"},
    {"__debug_line_str", ".debug_line_str"},
    {"__debug_addr", ".debug_addr"},
    {"__debug_aranges", ".debug_aranges"},
    {"__debug_ranges", ".debug_ranges"},
    {"__debug_rnglists", ".debug_rnglists"},
    {"__debug_info", ".debug_info"},
    {"__debug_types", ".debug_types"},
    {"__debug_line", ".debug_line"},
    {"__debug_loc", ".debug_loc"},
    {"__debug_loclists", ".debug_loclists"},
    {"__debug_macinfo", ".debug_macinfo"},
    {"__debug_macro", ".debug_macro"},
};

static void name_section(const struct image_section *section, char *name, size_t size)
{
    /* gdb steps on through a section of this name, until it reaches the function that was called. */
    if (section->is_stubs) {
        copy_text(name, size, ".plt");
        return;
    }
    snprintf(name, size, "%s.%s", section->segment, section->name);
    for (size_t i = 0; i < COUNT(loaded_names); i++) {
        if (strcmp(name, loaded_names[i].macho) == 0)
            copy_text(name, size, loaded_names[i].elf);
    }
}

static bool lies_within(const struct image_section *section, uint64_t address, uint64_t size)
{
    return section->address >= address && section->size <= size && section->address - address <= size - section->size;
}

static void add_section(struct elf *elf, const struct image_section *section, const struct elf_segment *segment)
{
    bool has_bytes = section->has_bytes && lies_within(section, segment->address, segment->file_size);
    struct elf_section added = {
        .type = has_bytes ? ELF_SECTION_PROGBITS : ELF_SECTION_NOBITS,
        .flags = ELF_SECTION_ALLOC | (section->protection & IMAGE_WRITE ? ELF_SECTION_WRITE : 0) |
                 (section->protection & IMAGE_EXECUTE ? ELF_SECTION_EXECUTE : 0),
        .address = section->address,
        .size = section->size,
        .segment = elf->segments.count,
    };
    name_section(section, added.name, sizeof added.name);
    VEC_PUSH(&elf->sections, added);
}

/* One without sections is left out. That is __LINKEDIT, which in the shared cache spans hundreds of megabytes. */
static void add_segment(struct view *view, const struct image_segment *segment, uint16_t *section_numbers)
{
    struct image *image = view->image;
    struct elf *elf = &view->elf;
    struct elf_segment added = {
        .address = segment->address,
        .size = segment->size,
        .file_size = min_u64(segment->file_size, segment->size),
        .flags = (segment->protection & IMAGE_READ ? ELF_SEGMENT_READ : 0) |
                 (segment->protection & IMAGE_WRITE ? ELF_SEGMENT_WRITE : 0) |
                 (segment->protection & IMAGE_EXECUTE ? ELF_SEGMENT_EXECUTE : 0),
    };
    size_t sections_before = elf->sections.count;
    for (size_t i = 0; i < image->section_count; i++) {
        const struct image_section *section = &image->sections[i];
        if (section_numbers[i] || !section->protection || !section->size ||
            !lies_within(section, segment->address, segment->size))
            continue;
        add_section(elf, section, &added);
        section_numbers[i] = elf->sections.count;
    }
    if (elf->sections.count > sections_before || elf->segments.count == 0)
        VEC_PUSH(&elf->segments, added);
}

static bool add_segments(struct view *view, uint16_t *section_numbers, struct error *err)
{
    struct image *image = view->image;
    /* gdb is told where the header is loaded, and takes that for the address of the first segment. */
    const struct image_segment *first = image_segment_at(image, image->base);
    if (!first || first->address != image->base)
        return fail(err, ERROR_MALFORMED, "none of its segments starts with its header");
    add_segment(view, first, section_numbers);
    for (size_t i = 0; i < image->segment_count; i++) {
        if (&image->segments[i] != first)
            add_segment(view, &image->segments[i], section_numbers);
    }
    VEC_EACH (segment, &view->elf.segments) {
        uint64_t last = segment->address + segment->file_size - 1;
        if (!image->in_memory && segment->file_size && !image_bytes(image, last, 1))
            return fail(err, ERROR_MALFORMED, "truncated: a segment passes the end of the file");
    }
    return true;
}

/* gdb compares the program's with that of its own file, and so notices a view that was made from another build.
 * A library's would only send it searching the device for a debug file. */
static void add_build_id(struct view *view)
{
    static const char owner[] = "GNU";
    struct buf *note = &view->build_id;
    if (view->image->id_size == 0 || view->image->kind != IMAGE_PROGRAM)
        return;
    buf_put_le(note, 4, sizeof owner);
    buf_put_le(note, 4, view->image->id_size);
    buf_put_le(note, 4, NOTE_BUILD_ID);
    buf_put(note, owner, sizeof owner);
    buf_put(note, view->image->id, view->image->id_size);
    elf_add_data(&view->elf, ".note.gnu.build-id", ELF_SECTION_NOTE, note->data, note->len);
}

static bool add_dwarf(struct view *view, struct image *dsym, struct error *err)
{
    for (size_t i = 0; dsym && i < COUNT(dwarf_names); i++) {
        const struct image_section *section = image_section_named(dsym, dwarf_names[i].macho);
        if (!section || section->size == 0)
            continue;
        const uint8_t *bytes = image_section_bytes(dsym, section);
        if (!bytes)
            return fail(err, ERROR_MALFORMED, "its dSYM is truncated: %s passes the end", dwarf_names[i].macho);
        elf_add_data(&view->elf, dwarf_names[i].elf, ELF_SECTION_PROGBITS, bytes, section->size);
    }
    return true;
}

static bool check_image(const struct image *image, struct error *err)
{
    if (image->format != IMAGE_MACHO)
        return fail(err, ERROR_UNSUPPORTED, "it is not a Mach-O file");
    if (image->kind == IMAGE_DEBUG)
        return fail(err, ERROR_UNSUPPORTED, "it is a dSYM, which has no code: name its program, and it with --dsym");
    if (image->kind == IMAGE_OBJECT)
        return fail(err, ERROR_UNSUPPORTED, "it is not a linked program or library");
    if (image->section_count > SECTIONS_MAX || image->segment_count > SECTIONS_MAX)
        return fail(err, ERROR_LIMIT, "it has more than %d segments or sections", SECTIONS_MAX);
    return true;
}

static bool fill(struct view *view, struct image *dsym, const struct view_options *options, struct error *err)
{
    uint16_t section_numbers[SECTIONS_MAX] = {0};
    if (!add_segments(view, section_numbers, err))
        return false;
    add_build_id(view);
    symbols_add(&view->elf, section_numbers, view->image, dsym);
    frames_describe(view->image, options, &view->frames);
    elf_add_data(&view->elf, ".debug_frame", ELF_SECTION_PROGBITS, view->frames.data, view->frames.len);
    return add_dwarf(view, dsym, err) && elf_lay_out(&view->elf, err);
}

static struct view *view_new(struct image *image)
{
    struct view *view = xcalloc(1, sizeof *view);
    view->image = image;
    view->elf = (struct elf){
        .word = image->pointer_size,
        .type = image->kind == IMAGE_PROGRAM ? ELF_TYPE_EXEC : ELF_TYPE_DYN,
        .machine = machines[image->cpu].machine,
        .flags = machines[image->cpu].flags,
        /* gdb ends backtraces at the entry point and returns there from its calls, so it must not be in main. */
        .entry = image->kind == IMAGE_PROGRAM ? image->base : 0,
    };
    return view;
}

struct view *view_make(struct image *image, struct image *dsym, const struct view_options *options, struct error *err)
{
    if (!check_image(image, err) || !image_check_decrypted(image, err))
        return NULL;
    struct view *view = view_new(image);
    if (fill(view, dsym, options, err))
        return view;
    view_free(view);
    return NULL;
}

bool view_is_arm64e(struct image *image)
{
    const uint8_t *subtype = image_bytes(image, image->base + HEADER_SUBTYPE_OFFSET, 1);
    return image->cpu == CPU_ARM64 && subtype && *subtype == SUBTYPE_ARM64E;
}

/* Its sections say where the debug file's go. gdb demands the checksum, and reads the whole file to compare it. */
static void add_debug_link(struct view *shell, const struct view *view, const char *name)
{
    uint8_t block[READ_UNIT];
    uLong checksum = crc32(0, NULL, 0);
    size_t len;
    for (uint64_t offset = 0; (len = view_read(view, offset, block, sizeof block)) > 0; offset += len)
        checksum = crc32(checksum, block, len);
    struct buf *link = &shell->debug_link;
    buf_put_text(link, name);
    buf_put_zeros(link, 4 - link->len % 4);
    buf_put_le(link, 4, checksum);
    elf_add_data(&shell->elf, ".gnu_debuglink", ELF_SECTION_PROGBITS, link->data, link->len);
}

struct view *view_make_shell(const struct view *view, uint64_t slide, const char *name, struct error *err)
{
    struct view *shell = view_new(view->image);
    shell->slide = slide;
    shell->elf.entry += slide;
    for (size_t i = 0; i < view->elf.segments.count; i++) {
        struct elf_segment segment = view->elf.segments.items[i];
        segment.address += slide;
        VEC_PUSH(&shell->elf.segments, segment);
    }
    for (size_t i = 0; i < view->elf.sections.count; i++) {
        struct elf_section section = view->elf.sections.items[i];
        section.address += slide;
        if (section.flags & ELF_SECTION_ALLOC)
            VEC_PUSH(&shell->elf.sections, section);
    }
    add_debug_link(shell, view, name);
    if (elf_lay_out(&shell->elf, err))
        return shell;
    view_free(shell);
    return NULL;
}

void view_free(struct view *view)
{
    if (!view)
        return;
    elf_free(&view->elf);
    buf_free(&view->build_id);
    buf_free(&view->frames);
    buf_free(&view->debug_link);
    free(view);
}

uint64_t view_size(const struct view *view)
{
    return view->elf.size;
}

/* The part of the file that a read asks for. */
struct window {
    uint64_t start, end;
    uint8_t *out;
};

static void copy_overlap(const struct window *window, uint64_t offset, const uint8_t *bytes, uint64_t size)
{
    uint64_t start = max_u64(window->start, offset);
    uint64_t end = min_u64(window->end, offset + size);
    if (bytes && start < end)
        memcpy(window->out + (start - window->start), bytes + (start - offset), end - start);
}

static void copy_segment(const struct window *window, const struct view *view, const struct elf_segment *segment)
{
    uint64_t end = min_u64(window->end, segment->offset + segment->file_size);
    for (uint64_t offset = max_u64(window->start, segment->offset); offset < end;) {
        uint64_t address = segment->address - view->slide + (offset - segment->offset);
        uint64_t size = min_u64(end - offset, READ_UNIT - address % READ_UNIT);
        copy_overlap(window, offset, image_bytes(view->image, address, size), size);
        offset += size;
    }
}

size_t view_read(const struct view *view, uint64_t offset, void *out, size_t len)
{
    const struct elf *elf = &view->elf;
    if (offset >= elf->size || len == 0)
        return 0;
    len = min_u64(len, elf->size - offset);
    memset(out, 0, len);
    struct window window = {offset, offset + len, out};
    copy_overlap(&window, 0, elf->headers.data, elf->headers.len);
    for (size_t i = 0; i < elf->sections.count; i++) {
        const struct elf_section *section = &elf->sections.items[i];
        copy_overlap(&window, section->offset, section->bytes, section->size);
    }
    for (size_t i = 0; i < elf->segments.count; i++)
        copy_segment(&window, view, &elf->segments.items[i]);
    return len;
}
