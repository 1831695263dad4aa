/* target.xml: the registers, in gdb's style, which lldb reads too. */
#include "rsp/client/packets.h"
#include "rsp/inspect/registers.h"

/* A vector type, and the member of the register's union that shows it. */
struct lanes {
    const char *group, *member, *element;
    unsigned count;
};

static const struct lanes x86_lanes[] = {
    {NULL, "v8_bfloat16", "bfloat16", 8},  {NULL, "v8_half", "ieee_half", 8}, {NULL, "v4_float", "ieee_single", 4},
    {NULL, "v2_double", "ieee_double", 2}, {NULL, "v16_int8", "int8", 16},    {NULL, "v8_int16", "int16", 8},
    {NULL, "v4_int32", "int32", 4},        {NULL, "v2_int64", "int64", 2},    {0},
};

static const struct lanes arm64_lanes[] = {
    {"d", "f", "ieee_double", 2}, {"d", "u", "uint64", 2},
    {"d", "s", "int64", 2},       {"s", "f", "ieee_single", 4},
    {"s", "u", "uint32", 4},      {"s", "s", "int32", 4},
    {"h", "f", "ieee_half", 8},   {"h", "u", "uint16", 8},
    {"h", "s", "int16", 8},       {"b", "u", "uint8", 16},
    {"b", "s", "int8", 16},       {"q", "u", "uint128", 1},
    {"q", "s", "int128", 1},      {0},
};

/* Names of single bits from bit 0 up; "" for one that has none. */
static const char *const eflags_bits[] = {"CF", "", "PF", "", "AF", "",   "ZF", "SF",  "TF",  "IF", "DF", "OF",
                                          "",   "", "NT", "", "RF", "VM", "AC", "VIF", "VIP", "ID", NULL};
static const char *const mxcsr_bits[] = {"IE", "DE", "ZE", "OE", "UE", "PE", "DAZ", "IM", "DM",
                                         "ZM", "OM", "UM", "PM", "",   "",   "FZ",  NULL};

static void put_flags(struct buf *out, const char *id, const char *const *bits)
{
    buf_printf(out, "<flags id=\"%s\" size=\"4\">", id);
    for (unsigned i = 0; bits[i]; i++) {
        if (bits[i][0])
            buf_printf(out, "<field name=\"%s\" start=\"%u\" end=\"%u\"/>", bits[i], i, i);
    }
    buf_put_text(out, "</flags>\n");
}

static void put_vectors(struct buf *out, const struct lanes *all)
{
    for (const struct lanes *lanes = all; lanes->member; lanes++)
        buf_printf(out, "<vector id=\"v%u_%s\" type=\"%s\" count=\"%u\"/>", lanes->count, lanes->element,
                   lanes->element, lanes->count);
}

static void put_member(struct buf *out, const struct lanes *lanes)
{
    buf_printf(out, "<field name=\"%s\" type=\"v%u_%s\"/>", lanes->member, lanes->count, lanes->element);
}

static void put_x86_vector_type(struct buf *out)
{
    put_vectors(out, x86_lanes);
    buf_put_text(out, "<union id=\"vec128\">");
    for (const struct lanes *lanes = x86_lanes; lanes->member; lanes++)
        put_member(out, lanes);
    buf_put_text(out, "<field name=\"uint128\" type=\"uint128\"/></union>\n");
}

static void put_arm64_vector_type(struct buf *out)
{
    static const char groups[] = "dshbq";
    put_vectors(out, arm64_lanes);
    for (const char *group = groups; *group; group++) {
        buf_printf(out, "<union id=\"vn%c\">", *group);
        for (const struct lanes *lanes = arm64_lanes; lanes->member; lanes++) {
            if (lanes->group[0] == *group)
                put_member(out, lanes);
        }
        buf_put_text(out, "</union>\n"); /* gdb cannot read a trace file with a line of 1,000 bytes */
    }
    buf_put_text(out, "<union id=\"aarch64v\">");
    for (const char *group = groups; *group; group++)
        buf_printf(out, "<field name=\"%c\" type=\"vn%c\"/>", *group, *group);
    buf_put_text(out, "</union>\n");
}

/* Types belong to a feature, and must come before its registers. */
static void open_feature(struct buf *out, const char *feature)
{
    buf_printf(out, "<feature name=\"org.gnu.gdb.%s\">\n", feature);
    if (strcmp(feature, "i386.core") == 0)
        put_flags(out, "i386_eflags", eflags_bits);
    if (strcmp(feature, "i386.sse") == 0 || strcmp(feature, "i386.avx512") == 0)
        put_x86_vector_type(out);
    if (strcmp(feature, "i386.sse") == 0)
        put_flags(out, "i386_mxcsr", mxcsr_bits);
    if (strcmp(feature, "i386.avx512") == 0)
        buf_put_text(out, "<vector id=\"v2ui128\" type=\"uint128\" count=\"2\"/>\n");
    if (strcmp(feature, "aarch64.fpu") == 0)
        put_arm64_vector_type(out);
}

static void put_register(const struct register_info *info, size_t number, struct buf *out)
{
    buf_printf(out, "<reg name=\"%s\" bitsize=\"%u\" type=\"%s\" regnum=\"%zu\"", info->name, info->size * 8U,
               info->type, number);
    /* gdb groups the others by their types, and keeps halves of registers out of sight. */
    if (info->size == 4 && strcmp(info->group, "general") != 0 && strcmp(info->group, "system") != 0)
        buf_printf(out, " group=\"%s\"", info->group);
    buf_put_text(out, "/>\n");
}

static bool read_description(struct client *client, struct cursor *annex, struct error *err)
{
    struct buf *out = &client->reply;
    if (!cursor_is(annex, "target.xml"))
        return fail(err, ERROR_NOT_FOUND, "the only description is target.xml");
    const struct register_table *table = client_registers(client);
    buf_printf(out, "<?xml version=\"1.0\"?>\n<target version=\"1.0\">\n<architecture>%s</architecture>\n",
               table->gdb_architecture);
    /* gdb has no Darwin ABI, and under its default one it would look for a Linux loader. */
    if (client->program->os == OS_LINUX || client->dialect.needs_elf)
        buf_printf(out, "<osabi>%s</osabi>\n", client->program->os == OS_LINUX ? "GNU/Linux" : "none");
    for (size_t i = 0; i < table->count; i++) {
        const struct register_info *info = &table->registers[i];
        if (i == 0 || strcmp(info->feature, info[-1].feature) != 0) {
            buf_put_text(out, i ? "</feature>\n" : "");
            open_feature(out, info->feature);
        }
        if (client->dialect.takes_register_roles)
            lldb_register_put_xml(client, i, out);
        else
            put_register(info, i, out);
    }
    for (size_t i = table->count; lldb_register_put_xml(client, i, out); i++)
        continue;
    buf_put_text(out, "</feature>\n");
    if (client->program->arch->cpu == CPU_ARMV7)
        buf_put_text(out, "<feature name=\"org.gnu.gdb.arm.neon\"/>\n");
    buf_put_text(out, "</target>\n");
    return true;
}

const struct packet description_packets[] = {
    {"qXfer:features:read", OBJECT | NEEDS_PROCESS, read_description},
    {0},
};
