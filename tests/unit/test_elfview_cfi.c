/* Rows as call frame instructions. The expected bytes are assembled from DWARF 5, sections 7.7.1 and 7.24. */
#include "check.h"

#include "elfview/cfi.h"

#define MASK_47_BITS 0x7fffffffffffU

static struct unwind_row row_over(enum cpu cpu, uint64_t start, uint64_t end)
{
    struct unwind_row row;
    row_at_entry(cpu, UNWIND_BY_CODE, &row);
    row.start = start;
    row.end = end;
    return row;
}

/* `expected` is the FDE from after its address range, without padding. */
static void check_instructions(const char *name, enum cpu cpu, const struct unwind_row *rows, size_t count,
                               const char *expected)
{
    struct buf out = {0};
    struct cfi cfi;
    cfi_begin(&cfi, cpu, MASK_47_BITS, &out);
    size_t start = out.len + 8 + 2 * unwind_abi(cpu)->word;
    for (size_t i = 0; i < count; i++)
        cfi_add_row(&cfi, &rows[i]);

    struct buf text = {0};
    for (size_t i = start; i < out.len; i++)
        buf_printf(&text, i == start ? "%02x" : " %02x", out.data[i]);
    CHECK_TEXT(name, buf_text(&text), expected);
    buf_free(&text);
    buf_free(&out);
}

TEST(each_kind_of_rule)
{
    static const struct {
        const char *name;
        enum cpu cpu;
        unsigned column;
        struct unwind_rule rule;
        const char *expected;
    } cases[] = {
        {"below the CFA", CPU_ARM64, 19, {RULE_AT, UNWIND_CFA, 0, -24}, "93 03"},
        {"above the CFA", CPU_ARM64, 19, {RULE_AT, UNWIND_CFA, 0, 8}, "11 13 7f"},
        {"d8 on arm64", CPU_ARM64, UNWIND_D8, {RULE_AT, UNWIND_CFA, 0, -16}, "11 48 02"},
        {"d8 on armv7", CPU_ARMV7, UNWIND_D8, {RULE_AT, UNWIND_CFA, 0, -16}, "11 88 02 04"},
        {"unaligned", CPU_X86_64, 3, {RULE_AT, UNWIND_CFA, 0, -12}, "10 03 03 11 74 22"},
        {"by another base", CPU_X86_64, 3, {RULE_AT, 7, 0, 16}, "10 03 03 92 07 10"},
        {"in a register", CPU_X86_64, 3, {RULE_VALUE, 12, 0, 0}, "09 03 0c"},
        {"a register and a constant", CPU_X86_64, 3, {RULE_VALUE, 12, 0, -1}, "16 03 03 92 0c 7f"},
        {"the outermost frame", CPU_X86_64, UNWIND_PC, {RULE_UNDEFINED, 0, 0, 0}, "07 10"},
        {"pc goes to lr on arm64", CPU_ARM64, UNWIND_PC, {RULE_VALUE, 20, 0, 0}, "09 1e 14"},
        {"pc goes to lr on armv7", CPU_ARMV7, UNWIND_PC, {RULE_AT, UNWIND_CFA, 0, -4}, "8e 01"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct unwind_row row = row_over(cases[i].cpu, 0x1000, 0x1010);
        row.rules[cases[i].column] = cases[i].rule;
        check_instructions(cases[i].name, cases[i].cpu, &row, 1, cases[i].expected);
    }
}

TEST(only_changes_are_written)
{
    struct unwind_row rows[] = {row_over(CPU_X86_64, 0, 1), row_over(CPU_X86_64, 1, 4), row_over(CPU_X86_64, 4, 0x50),
                                row_over(CPU_X86_64, 0x50, 0x204), row_over(CPU_X86_64, 0x204, 0x205)};
    rows[1].cfa = rule_value(7, 16);
    rows[2].cfa = rows[3].cfa = rule_value(6, 16);
    rows[1].rules[6] = rows[2].rules[6] = rows[3].rules[6] = rule_at(UNWIND_CFA, -16);
    check_instructions("push, mov, pop", CPU_X86_64, rows, COUNT(rows),
                       "41 0e 10 86 02 43 0c 06 10 04 00 02 00 00 0c 07 08 c6");
}

TEST(a_signed_return_address_is_stripped_wherever_it_is)
{
    struct unwind_row rows[] = {row_over(CPU_ARM64, 0, 4), row_over(CPU_ARM64, 4, 8), row_over(CPU_ARM64, 8, 12)};
    rows[0].return_is_signed = rows[1].return_is_signed = true;
    rows[1].rules[30] = rule_at(UNWIND_CFA, -8);
    check_instructions("in lr, saved, authenticated", CPU_ARM64, rows, COUNT(rows),
                       "16 1e 0c 92 1e 00 10 ff ff ff ff ff ff 1f 1a "
                       "44 16 1e 0d 11 78 22 06 10 ff ff ff ff ff ff 1f 1a "
                       "44 de");
}

TEST(a_gap_starts_another_entry)
{
    struct buf out = {0};
    struct cfi cfi;
    cfi_begin(&cfi, CPU_ARMV7, UINT32_MAX, &out);
    size_t start = out.len;
    struct unwind_row rows[] = {row_over(CPU_ARMV7, 0x100, 0x110), row_over(CPU_ARMV7, 0x118, 0x120)};
    cfi_add_row(&cfi, &rows[0]);
    cfi_add_row(&cfi, &rows[1]);
    cfi_end_entry(&cfi);

    static const uint32_t expected[] = {12, 0, 0x100, 0x10, 12, 0, 0x118, 8};
    if (CHECK_EQUAL("size", out.len - start, sizeof expected)) {
        for (size_t i = 0; i < COUNT(expected); i++)
            CHECK_EQUAL("field", load_le(out.data + start + 4 * i, 4), expected[i]);
    }
    buf_free(&out);
}
