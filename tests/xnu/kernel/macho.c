/* Parsing and mapping, after bsd/kern/mach_loader.c and mach_fat.c. */
#include "macho.h"

#include <sys/stat.h>

enum {
    LC_SEGMENT = 1,
    LC_SYMTAB = 2,
    LC_LOAD_DYLIB = 0xc,
    LC_ID_DYLIB = 0xd,
    LC_ID_DYLINKER = 0xf,
    LC_LOAD_WEAK_DYLIB = 0x18,
    LC_SEGMENT_64 = 0x19,
    LC_RPATH = 0x1c,
    LC_REEXPORT_DYLIB = 0x1f,
    LC_DYLD_INFO = 0x22,
    LC_LOAD_UPWARD_DYLIB = 0x23,
    LC_MAIN = 0x28,
    LC_DYLD_CHAINED_FIXUPS = 0x34,
};
#define LC_REQ_DYLD 0x80000000u

/* Start and end of dyld, libSystem and the idle program, for each of `machines`. From built_in.S. */
extern const uint8_t *const xnu_built_in[3][3][2];

uint64_t read_number(struct reader *reader, unsigned size)
{
    uint64_t value = 0;
    if ((size_t)(reader->end - reader->at) < size) {
        reader->failed = true;
        return 0;
    }
    memcpy(&value, reader->at, size);
    reader->at += size;
    return value;
}

static uint64_t read_leb(struct reader *reader, bool is_signed)
{
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        byte = read_number(reader, 1);
        value |= shift < 64 ? (byte & 0x7f) << shift : 0;
        shift += 7;
    } while (byte & 0x80);
    return is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value;
}

uint64_t read_uleb(struct reader *reader)
{
    return read_leb(reader, false);
}

int64_t read_sleb(struct reader *reader)
{
    return (int64_t)read_leb(reader, true);
}

const char *read_text(struct reader *reader)
{
    const char *text = (const char *)reader->at;
    while (read_number(reader, 1))
        continue;
    return reader->failed ? "" : text;
}

struct reader reader_from(struct reader whole, uint64_t offset)
{
    whole.failed |= offset > (uint64_t)(whole.end - whole.at);
    whole.at = whole.failed ? whole.end : whole.at + offset;
    return whole;
}

static struct reader part_of(struct reader whole, uint64_t offset, uint64_t size)
{
    struct reader part = reader_from(whole, offset);
    part.failed |= size > (uint64_t)(part.end - part.at);
    part.end = part.failed ? part.at : part.at + size;
    return part;
}

/* An offset and a count, as load commands give them. */
static struct reader read_table(const struct macho *macho, struct reader *command, unsigned entry_size)
{
    uint64_t offset = read_number(command, 4);
    struct reader table = part_of(macho->slice, offset, read_number(command, 4) * entry_size);
    command->failed |= table.failed;
    return table;
}

static bool parse_segment(struct macho *macho, struct reader *command)
{
    unsigned word = macho->machine->word;
    if (macho->segment_count == COUNT(macho->segments))
        return false;
    struct segment *segment = &macho->segments[macho->segment_count++];
    *command = reader_from(*command, 16);
    segment->address = read_number(command, word);
    segment->size = read_number(command, word);
    segment->file_offset = read_number(command, word);
    segment->file_size = read_number(command, word);
    segment->maximum = read_number(command, 4) & VM_PROT_ALL;
    segment->protection = read_number(command, 4) & VM_PROT_ALL;
    uint64_t section_count = read_number(command, 8) & UINT32_MAX;
    if (segment->address % macho->machine->page || (segment->address | segment->size) >> 47 ||
        segment->file_size > segment->size || part_of(macho->slice, segment->file_offset, segment->file_size).failed)
        return false;
    segment->size = ROUND_UP(segment->size, macho->machine->page);
    if (segment->protection) {
        macho->base = MIN(macho->base, segment->address);
        macho->end = MAX(macho->end, segment->address + segment->size);
    }

    for (; section_count && !command->failed && macho->section_count < COUNT(macho->sections); section_count--) {
        struct section *section = &macho->sections[macho->section_count++];
        for (size_t i = 0; i < 16; i++)
            section->name[i] = (char)read_number(command, 1);
        *command = reader_from(*command, 16);
        section->address = read_number(command, word);
        section->size = read_number(command, word);
        *command = reader_from(*command, 16);
        section->type = read_number(command, 4) & 0xff;
        *command = reader_from(*command, word + 4);
    }
    return true;
}

static const char *read_name(struct reader whole, struct reader *command)
{
    struct reader name = reader_from(whole, read_number(command, 4));
    const char *text = read_text(&name);
    command->failed |= name.failed;
    return text;
}

static bool parse_command(struct macho *macho, struct reader whole)
{
    struct reader command = whole;
    uint32_t kind = read_number(&command, 8) & ~LC_REQ_DYLD;
    switch (kind) {
    case LC_SEGMENT:
    case LC_SEGMENT_64:
        return parse_segment(macho, &command) && !command.failed;
    case LC_SYMTAB:
        macho->symbols = read_table(macho, &command, 8 + macho->machine->word);
        macho->strings = read_table(macho, &command, 1);
        break;
    case LC_LOAD_DYLIB:
    case LC_LOAD_WEAK_DYLIB:
    case LC_REEXPORT_DYLIB:
    case LC_LOAD_UPWARD_DYLIB:
        macho->libraries = reallocate(macho->libraries, (macho->library_count + 1) * sizeof *macho->libraries);
        macho->libraries[macho->library_count++] =
            (struct library){read_name(whole, &command), kind == LC_LOAD_WEAK_DYLIB};
        break;
    case LC_RPATH:
        if (macho->search_path_count < COUNT(macho->search_paths))
            macho->search_paths[macho->search_path_count++] = read_name(whole, &command);
        break;
    case LC_DYLD_INFO:
        macho->rebases = read_table(macho, &command, 1);
        macho->binds = read_table(macho, &command, 1);
        read_table(macho, &command, 1); /* Weak definitions keep their own image's copy. */
        macho->lazy_binds = read_table(macho, &command, 1);
        break;
    case LC_DYLD_CHAINED_FIXUPS:
        macho->chains = read_table(macho, &command, 1);
        break;
    case LC_MAIN:
        macho->entry = read_number(&command, 8);
        break;
    }
    return !command.failed;
}

static const struct machine *machine_for(uint64_t type)
{
    for (size_t i = 0; i < COUNT(machines); i++)
        if ((uint64_t)machines[i]->type == type)
            return machines[i];
    return NULL;
}

static uint64_t read_big(struct reader *reader, unsigned size)
{
    return __builtin_bswap64(read_number(reader, size)) >> (64 - 8 * size);
}

/* fatfile_getbestarch. A thin file is its own slice. */
static int choose_slice(struct reader file, const struct machine *machine, struct reader *slice)
{
    struct reader header = file;
    uint64_t magic = read_big(&header, 4);
    unsigned word = magic == 0xcafebabf ? 8 : 4;
    int error = EBADARCH;
    *slice = file;
    if (magic != 0xcafebabe && magic != 0xcafebabf)
        return 0;
    for (uint64_t count = read_big(&header, 4); count && !header.failed; count--) {
        const struct machine *candidate = machine_for(read_big(&header, 8) >> 32);
        uint64_t offset = read_big(&header, word), size = read_big(&header, word);
        read_big(&header, word);
        if (candidate && (error || candidate == machine)) {
            *slice = part_of(file, offset, size);
            error = 0;
        }
        if (candidate == machine)
            break;
    }
    return header.failed || slice->failed ? EBADMACHO : error;
}

static int parse(struct macho *macho, size_t size, const struct machine *machine, bool exactly)
{
    int error = choose_slice((struct reader){macho->file, macho->file + size, false}, machine, &macho->slice);
    if (error)
        return error;
    struct reader header = macho->slice;
    uint64_t magic = read_number(&header, 4);
    if (magic != 0xfeedface && magic != 0xfeedfacf)
        return ENOEXEC;
    macho->machine = machine_for(read_number(&header, 4));
    if (!macho->machine || (exactly && macho->machine != machine))
        return EBADARCH;
    macho->subtype = read_number(&header, 4) & ~CPU_SUBTYPE_MASK;
    macho->type = read_number(&header, 4);
    uint64_t count = read_number(&header, 4), commands_size = read_number(&header, 4);
    macho->flags = read_number(&header, macho->machine->word);
    macho->base = UINT64_MAX;

    for (struct reader rest = part_of(header, 0, commands_size); count; count--) {
        struct reader peek = rest;
        uint64_t command_size = read_number(&peek, 8) >> 32;
        struct reader command = part_of(rest, 0, command_size);
        if (command_size < 8 || command.failed || !parse_command(macho, command))
            return EBADMACHO;
        rest = reader_from(rest, command_size);
    }
    return macho->end ? 0 : EBADMACHO;
}

static int adopt(uint8_t *file, size_t size, const struct machine *machine, bool exactly, struct macho **macho)
{
    *macho = allocate(sizeof **macho);
    (*macho)->references = 1;
    (*macho)->file = file;
    int error = parse(*macho, size, machine, exactly);
    if (error)
        macho_release(*macho);
    return error;
}

int macho_open(const char *path, const struct machine *machine, bool exactly, struct macho **macho)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
        close(fd);
        return EACCES;
    }
    uint8_t *file = allocate((size_t)status.st_size);
    ssize_t size = read(fd, file, (size_t)status.st_size);
    close(fd);
    return adopt(file, size < 0 ? 0 : (size_t)size, machine, exactly, macho);
}

/* No linker at hand makes a dynamic linker, so dyld is linked as a library and relabelled. */
static void relabel_as_dyld(struct macho *macho)
{
    uint32_t *header = (uint32_t *)macho->file, *command = header + (macho->machine->word == 8 ? 8 : 7);
    header[3] = macho->type = MH_DYLINKER;
    for (uint32_t i = 0; i < header[4]; i++, command += command[1] / 4)
        if (command[0] == LC_ID_DYLIB)
            command[0] = LC_ID_DYLINKER;
}

int macho_open_built_in(enum built_in which, const struct machine *machine, struct macho **macho)
{
    size_t index = 0;
    while (machines[index] != machine)
        index++;
    const uint8_t *start = xnu_built_in[index][which][0];
    size_t size = (size_t)(xnu_built_in[index][which][1] - start);
    if (!size)
        return EBADARCH;
    int error = adopt(memcpy(allocate(size), start, size), size, machine, true, macho);
    if (!error && which == BUILT_IN_DYLD)
        relabel_as_dyld(*macho);
    return error;
}

void macho_release(struct macho *macho)
{
    if (--macho->references)
        return;
    free(macho->file);
    free(macho->libraries);
    free(macho);
}

bool macho_find_symbol(const struct macho *macho, const char *name, uint64_t *address)
{
    enum {
        EXTERNAL_IN_SECTION = 0x0f,
        THUMB = 8
    };
    for (struct reader symbols = macho->symbols; symbols.at < symbols.end;) {
        struct reader text = reader_from(macho->strings, read_number(&symbols, 4));
        uint64_t type = read_number(&symbols, 2) & 0xff, description = read_number(&symbols, 2);
        uint64_t value = read_number(&symbols, macho->machine->word);
        if (type == EXTERNAL_IN_SECTION && !strcmp(read_text(&text), name)) {
            *address = value | (macho->machine == &machine_armv7 && description & THUMB);
            return true;
        }
    }
    return false;
}

/* load_segment. Page zero only keeps other mappings out. */
bool macho_map(const struct macho *macho, struct vm_map *map, uint64_t slide, const char *path)
{
    for (const struct segment *segment = macho->segments; segment < macho->segments + macho->segment_count; segment++) {
        if (!segment->protection || !segment->size)
            continue;
        struct region *region = vm_enter(map, segment->address + slide, segment->size, segment->protection, 0);
        if (!region)
            return false;
        region->maximum = segment->maximum | segment->protection;
        region->object->path = copy_text(path);
        memcpy(region->object->bytes, macho->slice.at + segment->file_offset, segment->file_size);
    }
    return true;
}
