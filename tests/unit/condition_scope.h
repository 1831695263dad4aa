/* An x86-64 thread for conditions to look at: a few registers, and one block of memory with symbols in it. */
#pragma once

#include "expression/expression.h"

enum {
    SCOPE_MEMORY = 0x100000,
    SCOPE_HITS = 40000,
    SCOPE_TID = 7
};

static struct scope_memory {
    int count;
    short small;
    uint64_t pointer; /* to `table` */
    int table[3];
    char name[8];
} scope_memory = {-5, 300, SCOPE_MEMORY + offsetof(struct scope_memory, table), {10, -20, 30}, "a\033b\n"};

static union general_regs scope_general = {.x86_64 = {.rdi = 0xfffffffe, .rsi = UINT64_MAX, .rdx = 12}};

static size_t read_scope_memory(void *context UNUSED, uint64_t address, void *out, size_t len)
{
    uint64_t offset = (address & UINT32_MAX) - SCOPE_MEMORY;
    if (offset >= sizeof scope_memory || address >> 32 != scope_general.x86_64.rsp >> 32)
        return 0;
    len = min_u64(len, sizeof scope_memory - offset);
    memcpy(out, (const char *)&scope_memory + offset, len);
    return len;
}

static const void *scope_registers(void *context UNUSED, uint64_t tid UNUSED, enum register_set set,
                                   struct error *err UNUSED)
{
    static const union vector_regs vector;
    return set == SET_GENERAL ? (const void *)&scope_general : &vector;
}

static bool find_scope_symbol(void *context UNUSED, const char *name, struct expression_symbol *symbol)
{
#define SYMBOL(field)                                                                                                  \
    {                                                                                                                  \
        #field,                                                                                                        \
        {                                                                                                              \
            SCOPE_MEMORY + offsetof(struct scope_memory, field), sizeof scope_memory.field, false                      \
        }                                                                                                              \
    }
    static const struct {
        const char *name;
        struct expression_symbol symbol;
    } symbols[] = {SYMBOL(count), SYMBOL(small), SYMBOL(pointer), SYMBOL(table), {"tick", {0x4000, 32, true}}};
    for (size_t i = 0; i < COUNT(symbols); i++) {
        *symbol = symbols[i].symbol;
        if (strcmp(name, symbols[i].name) == 0)
            return true;
    }
    return false;
}

static inline bool scope_compile(struct cursor text, struct bytecode *code, size_t *where, struct error *err)
{
    const struct arch *arch = arch_of(CPU_X86_64);
    struct expression_scope scope = {arch, register_table_of(arch, 0), find_scope_symbol, NULL, NULL};
    return expression_compile(&scope, text, code, where, err);
}

static inline bool scope_run(const struct bytecode *code, struct buf *output, uint64_t *value, struct error *err)
{
    const struct arch *arch = arch_of(CPU_X86_64);
    struct program_source source = {.registers = scope_registers};
    struct program program = {
        .source = &source, .arch = arch, .registers = register_table_of(arch, 0), .memory = {read_scope_memory, NULL}};
    struct bytecode_scope scope = {.program = &program, .hits = SCOPE_HITS, .tid = SCOPE_TID, .output = output};
    return bytecode_run(code, &scope, value, err);
}
