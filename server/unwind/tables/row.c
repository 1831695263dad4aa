#include "unwind/tables/row.h"

#include <stdio.h>

#define COLUMN_RANGE(first, last) ((COLUMN_BIT(last) << 1) - COLUMN_BIT(first))
#define PC_AND_VECTORS COLUMN_RANGE(UNWIND_PC, UNWIND_D8 + 7)
#define VECTORS COLUMN_RANGE(UNWIND_D8, UNWIND_D8 + 7)

enum {
    DWARF_ARM64_V8 = 72,
    DWARF_ARM_S16 = 80, /* an obsolete numbering that gcc still uses */
    DWARF_ARM_D8 = 264,
};

const struct unwind_abi *unwind_abi(enum cpu cpu)
{
    static const struct unwind_abi arm64 = {
        CPU_ARM64, 8, 31, 29, 30, COLUMN_RANGE(0, 31) | PC_AND_VECTORS, COLUMN_RANGE(19, 29) | VECTORS};
    static const struct unwind_abi armv7 = {
        CPU_ARMV7, 4, 13, 7, 14, COLUMN_RANGE(0, 14) | PC_AND_VECTORS, COLUMN_RANGE(4, 11) | VECTORS};
    static const struct unwind_abi x86_64 = {CPU_X86_64,
                                             8,
                                             7,
                                             6,
                                             UNWIND_NONE,
                                             COLUMN_RANGE(0, 15) | COLUMN_BIT(UNWIND_PC),
                                             COLUMN_BIT(3) | COLUMN_BIT(6) | COLUMN_RANGE(12, 15)};
    static const struct unwind_abi x86_32 = {
        CPU_I386, 4, 4, 5, UNWIND_NONE, COLUMN_RANGE(0, 7) | COLUMN_BIT(UNWIND_PC), COLUMN_BIT(3) | COLUMN_RANGE(5, 7)};
    return cpu == CPU_ARM64 ? &arm64 : cpu == CPU_ARMV7 ? &armv7 : cpu == CPU_I386 ? &x86_32 : &x86_64;
}

const char *unwind_column_name(enum cpu cpu, unsigned column)
{
    static const char *const arm64[] = {"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",  "x9",  "x10",
                                        "x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",
                                        "x22", "x23", "x24", "x25", "x26", "x27", "x28", "fp",  "lr",  "sp"};
    static const char *const armv7[] = {"r0", "r1", "r2",  "r3",  "r4",  "r5", "r6", "r7",
                                        "r8", "r9", "r10", "r11", "r12", "sp", "lr"};
    static const char *const x86_64[] = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp",
                                         "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15"};
    static const char *const x86_32[] = {"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"};
    static const char *const vectors[] = {"d8", "d9", "d10", "d11", "d12", "d13", "d14", "d15"};
    if (column == UNWIND_CFA)
        return "cfa";
    if (column >= UNWIND_COLUMNS || !(unwind_abi(cpu)->columns & COLUMN_BIT(column)))
        return "?";
    if (column == UNWIND_PC)
        return cpu == CPU_X86_64 ? "rip" : cpu == CPU_I386 ? "eip" : "pc";
    if (column >= UNWIND_D8)
        return vectors[column - UNWIND_D8];
    return (cpu == CPU_ARM64 ? arm64 : cpu == CPU_ARMV7 ? armv7 : cpu == CPU_I386 ? x86_32 : x86_64)[column];
}

unsigned unwind_column_of_dwarf(enum cpu cpu, uint64_t number)
{
    unsigned pc = unwind_column_to_dwarf(cpu, UNWIND_PC);
    if (number <= pc)
        return number == pc ? UNWIND_PC : (unsigned)number;
    if (cpu == CPU_ARM64 && number - DWARF_ARM64_V8 < 8)
        return UNWIND_D8 + (unsigned)(number - DWARF_ARM64_V8);
    if (cpu == CPU_ARMV7 && number - DWARF_ARM_D8 < 8)
        return UNWIND_D8 + (unsigned)(number - DWARF_ARM_D8);
    if (cpu == CPU_ARMV7 && number - DWARF_ARM_S16 < 16 && number % 2 == 0)
        return UNWIND_D8 + (unsigned)(number - DWARF_ARM_S16) / 2;
    return UNWIND_NONE;
}

unsigned unwind_column_to_dwarf(enum cpu cpu, unsigned column)
{
    if (column == UNWIND_PC)
        return arch_of(cpu)->dwarf_pc;
    if (column >= UNWIND_D8)
        return column - UNWIND_D8 + (cpu == CPU_ARM64 ? DWARF_ARM64_V8 : DWARF_ARM_D8);
    return column;
}

const char *unwind_method_name(enum unwind_method method)
{
    static const char *const names[] = {
        [UNWIND_BY_REGISTERS] = "registers",
        [UNWIND_BY_COMPACT] = "compact",
        [UNWIND_BY_DWARF] = "dwarf",
        [UNWIND_BY_EHABI] = "ehabi",
        [UNWIND_BY_PDATA] = "pdata",
        [UNWIND_BY_CODE] = "code",
        [UNWIND_BY_SIGNAL] = "signal",
        [UNWIND_BY_LEAF] = "leaf",
        [UNWIND_BY_FRAME_POINTER] = "frame-pointer",
    };
    return names[method];
}

void row_at_entry(enum cpu cpu, enum unwind_method method, struct unwind_row *row)
{
    int32_t pushed = cpu_is_x86(cpu) ? unwind_abi(cpu)->word : 0;
    *row = (struct unwind_row){.method = method, .cfa = rule_value(unwind_abi(cpu)->sp, pushed)};
    if (pushed)
        row->rules[UNWIND_PC] = rule_at(UNWIND_CFA, -pushed);
}

static size_t put_rule(enum cpu cpu, unsigned column, struct unwind_rule rule, char *text, size_t used)
{
    char value[32];
    if (rule.kind == RULE_VALUE || rule.kind == RULE_AT)
        snprintf(value, sizeof value, rule.offset || column == UNWIND_CFA ? "%s%+d" : "%s",
                 unwind_column_name(cpu, rule.base), (int)rule.offset);
    else
        snprintf(value, sizeof value, "%s", rule.kind == RULE_UNDEFINED ? "undefined" : "expression");
    bool at = rule.kind == RULE_AT || rule.kind == RULE_AT_EXPRESSION;
    /* Each of the columns takes at most 22 characters, so the text always fits. */
    return used + (size_t)snprintf(text + used, ROW_TEXT_MAX - used, at ? "%s%s=[%s]" : "%s%s=%s", used ? " " : "",
                                   unwind_column_name(cpu, column), value);
}

const char *row_text(enum cpu cpu, const struct unwind_row *row, char text[ROW_TEXT_MAX])
{
    size_t used = put_rule(cpu, UNWIND_CFA, row->cfa, text, 0);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (row->rules[column].kind != RULE_SAME)
            used = put_rule(cpu, column, row->rules[column], text, used);
    return text;
}
