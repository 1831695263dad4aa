/* Each expected row is worked out from the format's definition. */
#include "base/buf.h"
#include "check.h"
#include "unwind/tables/dwarf.h"
#include "unwind/tables/dwarf_expression.h"
#include "unwind/tables/pdata.h"

#define BYTES(...) (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})

struct bytes_case {
    const char *expected;
    const uint8_t *bytes;
    size_t size;
};

static const char *outcome(bool ok, enum cpu cpu, const struct unwind_row *row, const struct error *err)
{
    static char text[ROW_TEXT_MAX];
    return ok ? row_text(cpu, row, text) : err->text;
}

TEST(compact_rows)
{
    static const struct {
        enum cpu cpu;
        uint32_t word;
        const char *expected;
    } cases[] = {
        {CPU_ARM64, 0x04000000, "cfa=fp+16 fp=[cfa-16] lr=[cfa-8]"},
        {CPU_ARM64, 0x04000104, "cfa=fp+16 x23=[cfa-24] x24=[cfa-32] fp=[cfa-16] lr=[cfa-8] d8=[cfa-40] d9=[cfa-48]"},
        {CPU_ARM64, 0x02002001, "cfa=sp+32 x19=[cfa-8] x20=[cfa-16]"},
        {CPU_ARM64, 0x07000000, "compact unwind mode 7 is not defined for arm64"},
        {CPU_X86_64, 0x01030141, "cfa=rbp+16 rbx=[cfa-40] rbp=[cfa-16] r15=[cfa-24] rip=[cfa-8]"},
        {CPU_X86_64, 0x01010007, "compact unwind register 7 cannot be saved in an rbp frame"},
        /* Two registers, order 17 = 3 * 5 + 2: the fourth of six, then the third of the rest. */
        {CPU_X86_64, 0x02040811, "cfa=rsp+32 r13=[cfa-16] r14=[cfa-24] rip=[cfa-8]"},
        {CPU_X86_64, 0x03034400, "cfa=rsp+4112 rbx=[cfa-16] rip=[cfa-8]"},
        {CPU_X86_64, 0x02040406, "compact unwind word 0x02040406 has no valid order of saved registers"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct unwind_row row;
        struct error err;
        bool ok = cases[i].cpu == CPU_ARM64 ? compact_decode_arm64(cases[i].word, &row, &err)
                                            : compact_decode_x86_64(cases[i].word, 4096, &row, &err);
        CHECK_TEXT("row", outcome(ok, cases[i].cpu, &row, &err), cases[i].expected);
    }
}

TEST(ehabi_rows)
{
    const struct bytes_case cases[] = {
        {"cfa=sp+0", BYTES(0xb0, 0x3f)},
        {"cfa=sp+24 r4=[cfa-12] r5=[cfa-8] lr=[cfa-4]", BYTES(0x02, 0xa9)},
        {"cfa=r7+8 r4=[cfa-12] r7=[cfa-8] lr=[cfa-4]", BYTES(0x97, 0x40, 0x84, 0x09)},
        {"cfa=sp+1028", BYTES(0xb2, 0x80, 0x01)},
        {"cfa=sp+24 r0=[cfa-8] r3=[cfa-4] d8=[cfa-24] d9=[cfa-16]", BYTES(0xd1, 0xb1, 0x09)},
        {"cfa=sp+20 d8=[cfa-12]", BYTES(0xb3, 0x71)},
        {"cfa=[sp+0] pc=[sp+4]", BYTES(0x8a, 0x00)},
        {"cfa=sp+0 pc=undefined", BYTES(0x80, 0x00)},
        {"EHABI opcode 0x9d is reserved", BYTES(0x9d)},
        {"EHABI opcode 0xc9 lacks its operand", BYTES(0xc9)},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct unwind_row row;
        struct error err;
        bool ok = ehabi_decode(cases[i].bytes, cases[i].size, &row, &err);
        CHECK_TEXT("row", outcome(ok, CPU_ARMV7, &row, &err), cases[i].expected);
    }
}

TEST(pe_rows)
{
    const struct bytes_case cases[] = {
        {"cfa=fp+32 fp=[cfa-32] lr=[cfa-24]", BYTES(0x04, 0xe1, 0x83, 0xfc, 0xe4)},
        {"cfa=sp+48 x19=[cfa-48] x20=[cfa-40] x21=[cfa-32] x22=[cfa-24] x23=[cfa-16] x24=[cfa-8]",
         BYTES(0xe6, 0xe6, 0x26, 0xe4)},
        {"cfa=sp+32 x21=[cfa-16] lr=[cfa-8] d9=[cfa-32]", BYTES(0xd6, 0x42, 0xe5, 0xde, 0x23, 0xe4)},
        {"cfa=sp+32 d8=[cfa-32] d9=[cfa-16]", BYTES(0xe7, 0x68, 0x81, 0xe4)},
        {"cfa=sp+1048576", BYTES(0xe0, 0x01, 0x00, 0x00)},
        {"cfa=[sp+48] fp=[sp+32] lr=[sp+40] pc=[sp+56]", BYTES(0x02, 0x81, 0xe9, 0xe3, 0xe3, 0xe3, 0xe4)},
        {"cfa=[sp+48] fp=[sp+32] lr=[sp+40] sp=cfa+80 pc=[sp+56]", BYTES(0x02, 0x81, 0xe9, 0xe3, 0x05, 0xe3, 0xe4)},
        {"save_next at byte 0 has no pair of registers to extend", BYTES(0xe6, 0x01, 0xe4)},
        {"unwind code 0xf0 at byte 1 is reserved", BYTES(0x01, 0xf0)},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct pdata_codes codes;
        struct unwind_row row;
        struct error err;
        bool ok = pdata_decode_codes(cases[i].bytes, cases[i].size, 0, &codes, &err) &&
                  pdata_run_codes(&codes, 0, &row, &err);
        CHECK_TEXT("row", outcome(ok, CPU_ARM64, &row, &err), cases[i].expected);
    }
}

/* The first example of Microsoft's page: str x19, [sp, #-16]!; sub sp, sp, #0x810; stp fp, lr, [sp]; mov fp, sp. */
TEST(a_packed_prologue_at_each_instruction)
{
    static const char *const rows[] = {
        "cfa=fp+2080 x19=[cfa-16] fp=[cfa-2080] lr=[cfa-2072]",
        "cfa=sp+2080 x19=[cfa-16] fp=[cfa-2080] lr=[cfa-2072]",
        "cfa=sp+2080 x19=[cfa-16]",
        "cfa=sp+16 x19=[cfa-16]",
        "cfa=sp+0",
    };
    struct pdata_codes codes;
    struct unwind_row row;
    struct error err;
    REQUIRE(pdata_expand_packed(0x416101ed, false, &codes, &err));
    for (size_t skip = 0; skip < COUNT(rows); skip++)
        CHECK_TEXT("row", outcome(pdata_run_codes(&codes, skip, &row, &err), CPU_ARM64, &row, &err), rows[skip]);
}

static void append_row(void *context, const struct unwind_row *row)
{
    char text[ROW_TEXT_MAX];
    buf_printf(context, "%u: %s; ", (unsigned)(row->start - 0x1000), row_text(CPU_X86_64, row, text));
}

TEST(dwarf_rows)
{
    /* A CIE as on x86-64, and an FDE for 16 bytes at 0x1000. */
    static const uint8_t cie[] = {14, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1};
    const struct bytes_case cases[] = {
        {"0: cfa=rsp+8 rip=[cfa-8]; 1: cfa=rsp+16 rbp=[cfa-16] rip=[cfa-8]; 4: cfa=rbp+16 rbp=[cfa-16] rip=[cfa-8]; ",
         BYTES(0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6)},
        {"0: cfa=rsp+32 rip=[cfa-8]; 2: cfa=rsp+8 rip=rdi; 3: cfa=rsp+32 rip=[cfa-8]; ",
         BYTES(0x0e, 32, 0x42, 0x0a, 0x0e, 8, 0x09, 16, 5, 0x41, 0x0b)},
        {"0: cfa=expression rbx=cfa+8 rip=undefined; 8: cfa=rbp+8 rbx=cfa+8 rip=[cfa-8]; ",
         BYTES(0x0f, 2, 0x77, 0, 0x15, 3, 0x7f, 0x07, 16, 0x02, 8, 0x0d, 6, 0xd0)},
        {"call frame instruction 0x0b at 0x1000 is a restore_state with no remember_state before it", BYTES(0x0b)},
        {"call frame instruction 0x2d at 0x1000 is reserved", BYTES(0x2d)},
        {"call frame instruction 0x10 at 0x1000 is cut short", BYTES(0x10, 3, 100)},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf bytes = {0}, rows = {0};
        struct error err;
        buf_put(&bytes, cie, sizeof cie);
        buf_put_le(&bytes, 4, 20 + cases[i].size);
        buf_put_le(&bytes, 4, sizeof cie + 4);
        buf_put_le(&bytes, 8, 0x1000);
        buf_put_le(&bytes, 8, 16);
        buf_put(&bytes, cases[i].bytes, cases[i].size);
        struct image image = {.format = IMAGE_ELF, .cpu = CPU_X86_64, .pointer_size = 8};
        struct dwarf_section section = {
            .image = &image, .is_located = true, .contents = cursor_at(bytes.data, bytes.len, 0)};
        bool ok = dwarf_each_row(&section, sizeof cie, (struct image_range){0, UINT64_MAX},
                                 (struct row_visitor){append_row, &rows}, &err);
        CHECK_TEXT("rows", ok ? buf_text(&rows) : err.text, cases[i].expected);
        buf_free(&bytes);
        buf_free(&rows);
    }
}

static size_t read_nothing(UNUSED void *context, UNUSED uint64_t address, UNUSED void *out, UNUSED size_t len)
{
    return 0;
}

TEST(dwarf_expressions)
{
    const struct bytes_case cases[] = {
        /* The linker's rule for a PLT entry: rsp + 8, and 8 more from its eleventh byte on. */
        {"4112", BYTES(0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22)},
        {"-3", BYTES(0x09, 0xf9, 0x32, 0x1b)},
        {"2", BYTES(0x31, 0x32, 0x33, 0x17)},
        {"5", BYTES(0x35, 0x31, 0x28, 1, 0, 0x36)},
        {"DWARF operation 0x2f runs too long", BYTES(0x2f, 0xfd, 0xff)},
        {"DWARF operation 0x1d divides by zero", BYTES(0x31, 0x30, 0x1d)},
        {"DWARF operation 0x06 reads memory that cannot be read", BYTES(0x30, 0x06)},
        {"DWARF operation 0x70 needs a register whose value is not known", BYTES(0x70, 0)},
        {"DWARF operation 0x13 empties its stack", BYTES(0x13)},
    };
    const uint64_t values[UNWIND_COLUMNS] = {[7] = 4096, [UNWIND_PC] = 0x102b};
    const struct dwarf_inputs inputs = {CPU_X86_64, values, COLUMN_BIT(7) | COLUMN_BIT(UNWIND_PC),
                                        &(struct memory){read_nothing, NULL}, 0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct unwind_rule rule = {.kind = RULE_EXPRESSION, .length = (uint16_t)cases[i].size};
        struct buf text = {0};
        struct error err;
        uint64_t result;
        bool ok = dwarf_evaluate(&inputs, cases[i].bytes, rule, NULL, &result, &err);
        buf_printf(&text, "%lld", ok ? (long long)result : 0);
        CHECK_TEXT("result", ok ? buf_text(&text) : err.text, cases[i].expected);
        buf_free(&text);
    }
}
