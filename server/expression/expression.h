/* Compiles the C-like expressions of `monitor condition` into agent bytecode. */
#pragma once

#include "expression/bytecode.h"
#include "expression/untyped.h"

#define EXPRESSION_LENGTH_MAX 2048
#define EXPRESSION_DEPTH_MAX 64

struct expression_symbol {
    uint64_t address, size;
    bool is_code;
};

struct expression_scope {
    const struct arch *arch;
    const struct register_table *registers;
    bool (*find_symbol)(void *context, const char *name, struct expression_symbol *symbol);
    void *context;
    struct untyped_symbols *untyped; /* gets those that the expression reads, unless it is null */
};

/* On failure, *where is the offset in the text at which the fault lies. The caller frees code->bytes. */
bool expression_compile(const struct expression_scope *scope, struct cursor text, struct bytecode *code, size_t *where,
                        struct error *err);
