/* gdb's agent bytecode, in which conditions and breakpoint commands arrive and into which ours are compiled. */
#pragma once

#include "program/program.h"

#define BYTECODE_SIZE_MAX 8192
#define BYTECODE_STACK_MAX 256
#define BYTECODE_STEPS_MAX 100000
#define BYTECODES_MAX 256 /* conditions, or commands, on one breakpoint */

enum opcode {
    OP_ADD = 0x02,
    OP_SUB = 0x03,
    OP_MUL = 0x04,
    OP_DIV_SIGNED = 0x05,
    OP_DIV_UNSIGNED = 0x06,
    OP_REM_SIGNED = 0x07,
    OP_REM_UNSIGNED = 0x08,
    OP_LSH = 0x09,
    OP_RSH_SIGNED = 0x0a,
    OP_RSH_UNSIGNED = 0x0b,
    OP_TRACE = 0x0c,
    OP_TRACE_QUICK = 0x0d,
    OP_LOG_NOT = 0x0e,
    OP_BIT_AND = 0x0f,
    OP_BIT_OR = 0x10,
    OP_BIT_XOR = 0x11,
    OP_BIT_NOT = 0x12,
    OP_EQUAL = 0x13,
    OP_LESS_SIGNED = 0x14,
    OP_LESS_UNSIGNED = 0x15,
    OP_EXT = 0x16,
    OP_REF8 = 0x17,
    OP_REF16 = 0x18,
    OP_REF32 = 0x19,
    OP_REF64 = 0x1a,
    OP_IF_GOTO = 0x20,
    OP_GOTO = 0x21,
    OP_CONST8 = 0x22,
    OP_CONST16 = 0x23,
    OP_CONST32 = 0x24,
    OP_CONST64 = 0x25,
    OP_REG = 0x26,
    OP_END = 0x27,
    OP_DUP = 0x28,
    OP_POP = 0x29,
    OP_ZERO_EXT = 0x2a,
    OP_SWAP = 0x2b,
    OP_GETV = 0x2c,
    OP_SETV = 0x2d,
    OP_TRACEV = 0x2e,
    OP_TRACENZ = 0x2f,
    OP_TRACE16 = 0x30,
    OP_PICK = 0x32,
    OP_ROT = 0x33,
    OP_PRINTF = 0x34,
};

/* For OP_GETV. gdb numbers its trace state variables from 1. */
enum {
    VARIABLE_HITS = 0xffff,
    VARIABLE_TID = 0xfffe
};

struct bytecode {
    uint8_t *bytes;
    size_t len;
};

struct bytecodes {
    VEC(struct bytecode) list;
};

void bytecodes_free(struct bytecodes *codes);

/* A trace's state variables, and the frame that is being collected, if one is. */
struct bytecode_tracer {
    uint64_t *(*variable)(void *variables, uint64_t number); /* null if there is no such */
    void *variables;
    void (*keep_memory)(void *frame, uint64_t address, uint64_t len, bool is_string);
    void (*keep_variable)(void *frame, uint64_t number, uint64_t value);
    void *frame;
};

/* What bytecode can see. */
struct bytecode_scope {
    const struct program *program;
    uint64_t hits, tid;
    struct buf *output; /* OP_PRINTF appends here */
    const struct bytecode_tracer *tracer;
};

/* Refuses code that is too long, ends inside an instruction or jumps outside itself. An opcode that we do not run,
 * such as a floating-point one, is left to fail when it is reached. */
bool bytecode_check(const struct bytecode *code, struct error *err);

/* Runs any bytes in bounded time. *result is the top of the stack at OP_END, or 0 if that is empty. */
bool bytecode_run(const struct bytecode *code, const struct bytecode_scope *scope, uint64_t *result, struct error *err);
