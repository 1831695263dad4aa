/* Registers in lldb's terms: as attributes in target.xml, and as the fields of qRegisterInfo. */
#include <stdio.h>

#include "rsp/client/packets.h"
#include "rsp/inspect/registers.h"

struct described {
    struct register_info info;
    const char *other_name;
    size_t offset;               /* in the reply to `g` */
    size_t parts[2], part_count; /* the registers that hold a slice */
    bool has_dwarf_number;
    unsigned dwarf_number;
    size_t argument; /* which one it passes, from 1; or 0 */
};

static size_t offset_of(const struct register_table *table, size_t number)
{
    size_t offset = 0;
    for (size_t i = 0; i < number; i++)
        offset += table->registers[i].size;
    return offset;
}

/* lldb derives eax and its kin by itself only if it has been given a file, and derives none once it is told of one. */
static bool describe_slice(const struct register_table *table, size_t index, struct described *slice)
{
    enum {
        GENERAL = 16,
        WITH_HIGH_BYTE = 4,
        X87 = 8
    };
    static const char *const old_names[][4] = {
        {"eax", "ax", "al", "ah"}, {"ebx", "bx", "bl", "bh"}, {"ecx", "cx", "cl", "ch"}, {"edx", "dx", "dl", "dh"},
        {"esi", "si", "sil"},      {"edi", "di", "dil"},      {"ebp", "bp", "bpl"},      {"esp", "sp", "spl"},
    };
    char *name = slice->info.name;
    size_t whole, name_size = sizeof slice->info.name;
    char high_half[16];
    int upper = -1;
    if (index < 3 * GENERAL + WITH_HIGH_BYTE) {
        size_t width = index / GENERAL;
        whole = index % GENERAL;
        slice->info = (struct register_info){.type = "int", .group = "general", .size = width < 3 ? 4 >> width : 1};
        slice->offset = width == 3;
        if (whole < COUNT(old_names))
            copy_text(name, name_size, old_names[whole][width]);
        else
            snprintf(name, name_size, "r%u%c", (uint8_t)whole, "dwl"[width]);
    } else if ((index -= 3 * GENERAL + WITH_HIGH_BYTE) < X87) {
        whole = (size_t)register_named(table, "st0") + index;
        slice->info = (struct register_info){.type = "int", .group = "float", .size = 8};
        snprintf(name, name_size, "mm%u", (uint8_t)index);
    } else {
        uint8_t number = (uint8_t)min_u64(index - X87, UINT8_MAX);
        snprintf(high_half, sizeof high_half, "ymm%uh", number);
        if ((upper = register_named(table, high_half)) < 0)
            return false;
        slice->info = (struct register_info){.type = "int", .group = "vector", .size = 32};
        snprintf(name, name_size, "xmm%u", number);
        whole = (size_t)register_named(table, name);
        name[0] = 'y';
    }
    slice->offset += offset_of(table, whole);
    slice->parts[slice->part_count++] = whole;
    if (upper >= 0)
        slice->parts[slice->part_count++] = (size_t)upper;
    return true;
}

static bool describe(const struct client *client, size_t number, struct described *described)
{
    const struct register_table *table = client_registers(client);
    enum cpu cpu = client->program->arch->cpu;
    *described = (struct described){0};
    if (number >= table->count)
        return cpu == CPU_X86_64 && client->dialect.takes_register_slices &&
               describe_slice(table, number - table->count, described);
    const struct register_info *info = &table->registers[number];
    described->info = *info;
    described->offset = offset_of(table, number);
    /* lldb has none for arm64's pc, without which it cannot apply compact unwind. After an exec that changes x86's word
     * size, it would look for numbers and arguments under the old program's names. */
    for (unsigned column = cpu_is_x86(cpu) ? 0 : UNWIND_PC; cpu != CPU_ARMV7 && column <= UNWIND_PC; column++) {
        if (strcmp(info->name, unwind_column_name(cpu, column)) == 0) {
            described->has_dwarf_number = true;
            described->dwarf_number = unwind_column_to_dwarf(cpu, column);
        }
    }
    const struct arch *arch = client->program->arch;
    for (size_t i = 0; cpu == CPU_X86_64 && i < COUNT(arch->arguments); i++)
        described->argument = strcmp(info->name, arch->arguments[i].name) ? described->argument : i + 1;
    described->other_name = info->role && strcmp(info->role, "ra") == 0 ? "lr" : info->role;
    if (described->other_name && strcmp(described->other_name, info->name) == 0)
        described->other_name = NULL;
    if (cpu == CPU_X86_64 && strcmp(info->name, "eflags") == 0) {
        described->info.name[0] = 'r';
        described->other_name = info->name;
    }
    return true;
}

static void PRINTF_LIKE(5, 6)
    put_field(struct buf *out, bool in_xml, const char *attribute, const char *key, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    buf_printf(out, in_xml ? " %s=\"" : "%s:", in_xml ? attribute : key);
    buf_vprintf(out, format, values);
    buf_put_byte(out, in_xml ? '"' : ';');
    va_end(values);
}

static const char *set_name(const struct register_info *info)
{
    if (strcmp(info->group, "system") == 0)
        return "System Registers";
    if (info->set == SET_GENERAL && strcmp(info->group, "general") == 0)
        return "General Purpose Registers";
    bool is_avx = starts_with(info->name, "ymm") || starts_with(info->name, "zmm");
    return is_avx ? "Advanced Vector Extensions" : "Floating Point Registers";
}

static void put_fields(const struct described *described, bool in_xml, struct buf *out)
{
    const struct register_info *info = &described->info;
    bool is_vector = info->size > 8, is_float = strcmp(info->type, "ieee_double") == 0;
    put_field(out, in_xml, "name", "name", "%s", info->name);
    if (described->other_name)
        put_field(out, in_xml, "altname", "alt-name", "%s", described->other_name);
    put_field(out, in_xml, "bitsize", "bitsize", "%u", info->size * 8U);
    put_field(out, in_xml, "offset", "offset", "%zu", described->offset);
    put_field(out, in_xml, "encoding", "encoding", is_vector ? "vector" : is_float ? "ieee754" : "uint");
    put_field(out, in_xml, "format", "format", is_vector ? "vector-uint8" : is_float ? "float" : "hex");
    put_field(out, in_xml, "group", "set", "%s", set_name(info));
    if (described->has_dwarf_number) {
        put_field(out, in_xml, "ehframe_regnum", "ehframe", "%u", described->dwarf_number);
        put_field(out, in_xml, "dwarf_regnum", "dwarf", "%u", described->dwarf_number);
    }
    if (info->role)
        put_field(out, in_xml, "generic", "generic", "%s", info->role);
    if (described->argument)
        put_field(out, in_xml, "generic", "generic", "arg%zu", described->argument);
    /* The numbers are hex in qRegisterInfo, and in XML whatever their prefix says. */
    const char *base = in_xml ? "0x" : "";
    if (described->part_count == 1)
        put_field(out, in_xml, "value_regnums", "container-regs", "%s%zx", base, described->parts[0]);
    if (described->part_count == 2)
        put_field(out, in_xml, "value_regnums", "container-regs", "%s%zx,%s%zx", base, described->parts[0], base,
                  described->parts[1]);
}

bool lldb_register_put_xml(const struct client *client, size_t number, struct buf *out)
{
    struct described described;
    if (!describe(client, number, &described))
        return false;
    buf_put_text(out, "<reg");
    put_fields(&described, true, out);
    buf_printf(out, " type=\"%s\" regnum=\"%zu\"/>\n", described.info.type, number);
    return true;
}

static bool describe_one(struct client *client, struct cursor *args, struct error *err)
{
    struct described described;
    uint64_t number = cursor_hex(args);
    if (!cursor_finish(args, err))
        return false;
    if (describe(client, min_u64(number, UINT16_MAX), &described))
        put_fields(&described, false, &client->reply);
    else
        buf_put_text(&client->reply, "E45");
    return true;
}

const struct packet lldb_register_packets[] = {
    {"qRegisterInfo*", NEEDS_PROCESS, describe_one},
    {0},
};
