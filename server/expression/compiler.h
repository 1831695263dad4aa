/* What the two halves of the expression compiler share: operators in expression.c, and operands in operand.c. */
#pragma once

#include "expression/expression.h"

enum {
    POINTER_DEPTH_MAX = 8
};

/* An integer type, behind `stars` pointers. Values on the stack are always extended from their type to 64 bits. */
struct type {
    uint8_t bits; /* 0 for void */
    bool is_signed;
    uint8_t stars;
};

struct compiler {
    const struct expression_scope *scope;
    struct cursor text;
    struct buf code;
    unsigned depth;
    bool failed;
    bool has_large_number; /* so its author expects integers as large as a floating-point number's bits */
    size_t where;
    struct error *err;
};

/* Keeps the first fault, and ends the text so that parsing unwinds. Returns a type to carry on with. */
struct type compiler_fail(struct compiler *compiler, size_t where, const char *format, ...) PRINTF_LIKE(3, 4);

/* Skips white space first. */
bool compiler_accept(struct compiler *compiler, const char *token);
size_t compiler_position(struct compiler *compiler);

void emit(struct compiler *compiler, enum opcode opcode);
void emit_with(struct compiler *compiler, enum opcode opcode, size_t size, uint64_t operand);
void emit_constant(struct compiler *compiler, uint64_t value);

/* Cuts the top of the stack down to the type, and extends it again. */
void emit_conversion(struct compiler *compiler, struct type type);
void emit_load(struct compiler *compiler, struct type type);

/* The integer type that holds a value of this type. */
struct type representation(const struct compiler *compiler, struct type type);

enum symbol_use {
    USE_VALUE,
    USE_AS_POINTER, /* an array stands for its address */
    USE_ADDRESS,
};

/* A number, a character, a register or a symbol. */
struct type compile_operand(struct compiler *compiler, enum symbol_use use);

/* Takes a type name if one follows, such as `unsigned long *`. */
bool parse_type(struct compiler *compiler, struct type *type);
