#include "expression/machine_code.h"

#include "arch/trampoline/assembler.h"
#include "expression/instruction.h"
#include "expression/tape_code.h"

/* The value at each depth of the bytecode's stack lives in the slot of that number. Two more are needed as spares. */
#define DEPTH_MAX (CAPTURE_SLOTS_START - 2)
#define UNREACHED (-1)

struct compiler {
    struct assembler *assembler;
    const struct register_table *registers;
    struct cursor code;
    int depth;
    int *depth_at;        /* for each offset that a jump goes to */
    unsigned first_label; /* there is one for each offset */
    unsigned if_true, if_false;
    bool counts;
    bool captures;
    bool keeps_value; /* in slot 0, and goes to `if_false` whatever it is */
    struct error *err;
};

bool bytecode_uses_hits(const struct bytecode *code)
{
    for (struct cursor cursor = cursor_over(code->bytes, code->len); cursor_left(&cursor);) {
        struct instruction instruction = instruction_decode(&cursor);
        if (instruction.opcode == OP_GETV && instruction.operand == VARIABLE_HITS)
            return true;
    }
    return false;
}

static bool is_irregular(struct compiler *compiler)
{
    return fail(compiler->err, ERROR_UNSUPPORTED, "the condition has a loop, or too deep or uneven a stack");
}

static bool needs(struct compiler *compiler, uint64_t count)
{
    return (uint64_t)compiler->depth >= count || is_irregular(compiler);
}

/* Of the accumulator. */
static bool push(struct compiler *compiler)
{
    if (compiler->depth == DEPTH_MAX)
        return is_irregular(compiler);
    assemble_store(compiler->assembler, (unsigned)compiler->depth++);
    return true;
}

/* Into the accumulator. */
static bool pop(struct compiler *compiler)
{
    if (!needs(compiler, 1))
        return false;
    assemble_fetch(compiler->assembler, (unsigned)--compiler->depth);
    return true;
}

/* Of the top of the stack and the accumulator. */
static bool combine(struct compiler *compiler, enum operation operation)
{
    if (!needs(compiler, 1))
        return false;
    assemble_operation(compiler->assembler, (unsigned)--compiler->depth, operation);
    return push(compiler);
}

static bool jump(struct compiler *compiler, enum branch_when when, size_t target)
{
    if (target < cursor_offset(&compiler->code) ||
        (compiler->depth_at[target] != UNREACHED && compiler->depth_at[target] != compiler->depth))
        return is_irregular(compiler);
    compiler->depth_at[target] = compiler->depth;
    assemble_branch(compiler->assembler, when, compiler->first_label + (unsigned)target);
    if (when == BRANCH_ALWAYS)
        compiler->depth = UNREACHED;
    return true;
}

/* Moves the top value under the `count` - 1 below it. */
static bool sink(struct compiler *compiler, unsigned count)
{
    if (!needs(compiler, count))
        return false;
    unsigned top = (unsigned)compiler->depth;
    for (unsigned slot = top; slot > top - count; slot--) {
        assemble_fetch(compiler->assembler, slot - 1);
        assemble_store(compiler->assembler, slot);
    }
    assemble_fetch(compiler->assembler, top);
    assemble_store(compiler->assembler, top - count);
    return true;
}

/* The register has been pushed. Jumps past its truncation if it points into the stack: see instruction.h. */
static bool skip_truncation_of_frame_base(struct compiler *compiler, size_t past_truncation)
{
    struct assembler *assembler = compiler->assembler;
    unsigned top = (unsigned)compiler->depth - 1;
    assemble_register(assembler, &compiler->registers->registers[register_named(compiler->registers, "sp")]);
    assemble_operation(assembler, top, OPERATION_SUBTRACT);
    assemble_store(assembler, top + 1);
    assemble_constant(assembler, FRAME_SIZE_MAX);
    assemble_operation(assembler, top + 1, OPERATION_LESS_UNSIGNED);
    return jump(compiler, BRANCH_IF_NOT_ZERO, past_truncation);
}

static bool push_register(struct compiler *compiler, uint64_t number)
{
    if (number >= compiler->registers->count)
        return fail(compiler->err, ERROR_MALFORMED, "there is no register %u", (unsigned)number);
    const struct register_info *info = &compiler->registers->registers[number];
    if (!assemble_register(compiler->assembler, info))
        return fail(compiler->err, ERROR_UNSUPPORTED, "the condition reads $%s", info->name);
    struct cursor after = compiler->code;
    return push(compiler) && (!instruction_may_truncate_frame_base(info, &after) ||
                              skip_truncation_of_frame_base(compiler, cursor_offset(&after)));
}

static bool keep_memory(struct compiler *compiler, struct instruction instruction)
{
    if (!compiler->captures)
        return fail(compiler->err, ERROR_UNSUPPORTED, "the condition collects memory");
    if (instruction.opcode != OP_TRACE)
        assemble_constant(compiler->assembler, instruction.operand);
    else if (!pop(compiler))
        return false;
    assemble_store(compiler->assembler, CAPTURE_LENGTH);
    if (!pop(compiler))
        return false;
    assemble_store(compiler->assembler, CAPTURE_ADDRESS);
    capture_memory(compiler->assembler);
    compiler->depth += instruction.opcode != OP_TRACE;
    return true;
}

static void end(struct compiler *compiler)
{
    if (compiler->keeps_value) {
        if (compiler->depth > 0)
            pop(compiler);
        else
            assemble_constant(compiler->assembler, 0);
        assemble_store(compiler->assembler, 0);
    } else if (compiler->depth > 0) {
        pop(compiler);
        assemble_branch(compiler->assembler, BRANCH_IF_NOT_ZERO, compiler->if_true);
    }
    assemble_branch(compiler->assembler, BRANCH_ALWAYS, compiler->if_false);
    compiler->depth = UNREACHED;
}

static bool compile_instruction(struct compiler *compiler, struct instruction instruction)
{
    struct assembler *assembler = compiler->assembler;
    uint8_t opcode = instruction.opcode;
    switch (opcode) {
    case OP_ADD ... OP_RSH_UNSIGNED:
        return pop(compiler) && combine(compiler, OPERATION_ADD + opcode - OP_ADD);
    case OP_BIT_AND ... OP_BIT_XOR:
        return pop(compiler) && combine(compiler, OPERATION_AND + opcode - OP_BIT_AND);
    case OP_EQUAL ... OP_LESS_UNSIGNED:
        return pop(compiler) && combine(compiler, OPERATION_EQUAL + opcode - OP_EQUAL);
    case OP_LOG_NOT:
    case OP_BIT_NOT:
        assemble_constant(assembler, opcode == OP_LOG_NOT ? 0 : UINT64_MAX);
        return combine(compiler, opcode == OP_LOG_NOT ? OPERATION_EQUAL : OPERATION_XOR);
    case OP_EXT:
    case OP_ZERO_EXT:
    case OP_REF8 ... OP_REF64:
        if (!pop(compiler))
            return false;
        if (opcode == OP_EXT || opcode == OP_ZERO_EXT)
            assemble_extension(assembler, (unsigned)instruction.operand, opcode == OP_EXT);
        else
            assemble_load(assembler, 1U << (opcode - OP_REF8));
        return push(compiler);
    case OP_IF_GOTO:
        return pop(compiler) && jump(compiler, BRANCH_IF_NOT_ZERO, instruction.operand);
    case OP_GOTO:
        return jump(compiler, BRANCH_ALWAYS, instruction.operand);
    case OP_CONST8 ... OP_CONST64:
        assemble_constant(assembler, instruction.operand);
        return push(compiler);
    case OP_REG:
        return push_register(compiler, instruction.operand);
    case OP_END:
        end(compiler);
        return true;
    case OP_DUP:
    case OP_PICK:
        if (!needs(compiler, instruction.operand + 1))
            return false;
        assemble_fetch(assembler, (unsigned)compiler->depth - 1 - (unsigned)instruction.operand);
        return push(compiler);
    case OP_POP:
        return pop(compiler);
    case OP_SWAP:
    case OP_ROT:
        return sink(compiler, opcode == OP_SWAP ? 2 : 3);
    case OP_TRACE:
    case OP_TRACE_QUICK:
    case OP_TRACE16:
        return keep_memory(compiler, instruction);
    case OP_GETV:
        if (instruction.operand != VARIABLE_HITS || !compiler->counts)
            return fail(compiler->err, ERROR_UNSUPPORTED, "it reads a variable that only rspd has");
        assemble_hit_number(assembler);
        return push(compiler);
    default:
        return fail(compiler->err, ERROR_UNSUPPORTED, "its bytecode has opcode %#x", opcode);
    }
}

static bool compile_instructions(struct compiler *compiler, size_t len)
{
    while (cursor_left(&compiler->code)) {
        size_t at = cursor_offset(&compiler->code);
        if (compiler->depth_at[at] != UNREACHED) {
            if (compiler->depth != UNREACHED && compiler->depth != compiler->depth_at[at])
                return is_irregular(compiler);
            compiler->depth = compiler->depth_at[at];
            compiler->depth_at[at] = UNREACHED;
            assembler_bind(compiler->assembler, compiler->first_label + (unsigned)at);
        }
        struct instruction instruction = instruction_decode(&compiler->code);
        if (compiler->depth != UNREACHED && !compile_instruction(compiler, instruction))
            return false;
    }
    /* What is left is a run past the end, or a jump into the middle of an instruction. */
    for (size_t at = 0; at < len; at++) {
        if (compiler->depth_at[at] != UNREACHED)
            return is_irregular(compiler);
    }
    return compiler->depth == UNREACHED || is_irregular(compiler);
}

static bool compile_bytecode(struct compiler compiler, const struct bytecode *code)
{
    if (!bytecode_check(code, compiler.err))
        return false;
    compiler.code = cursor_over(code->bytes, code->len);
    compiler.first_label = assembler_new_labels(compiler.assembler, code->len);
    compiler.depth_at = xcalloc(code->len, sizeof *compiler.depth_at);
    for (size_t at = 0; at < code->len; at++)
        compiler.depth_at[at] = UNREACHED;
    bool is_compiled = compile_instructions(&compiler, code->len);
    free(compiler.depth_at);
    return is_compiled;
}

/* Whatever its value, the code goes on after it. */
static bool compile_action(struct compiler compiler, const struct bytecode *code)
{
    compiler.keeps_value = true;
    compiler.if_false = assembler_new_labels(compiler.assembler, 1);
    bool is_compiled = compile_bytecode(compiler, code);
    assembler_bind(compiler.assembler, compiler.if_false);
    return is_compiled;
}

static bool compile_capture(struct compiler compiler, const struct capture *capture, const struct bytecode *condition)
{
    compiler.if_true = assembler_new_labels(compiler.assembler, 1);
    compiler.if_false = LABEL_GO_ON;
    if (condition && !compile_bytecode(compiler, condition))
        return false;
    assembler_bind(compiler.assembler, compiler.if_true);
    if (!capture_begin(compiler.assembler, capture, compiler.registers, compiler.err))
        return false;
    compiler.captures = true;
    VEC_EACH (expression, &capture->expressions->list) {
        if (!compile_action(compiler, expression))
            return false;
    }
    capture_end(compiler.assembler);
    return true;
}

bool machine_code_compile(const struct program *program, const struct site_conditions *conditions,
                          struct trampoline *trampoline, struct error *err)
{
    struct assembler assembler;
    const struct bytecode *filter = conditions->filter;
    bool captures = conditions->captured.serial;
    assembler_begin(&assembler, trampoline, conditions->counters,
                    !filter                      ? COUNT_BY_TICKET
                    : bytecode_uses_hits(filter) ? COUNT_FIRST_WITH_NUMBER
                                                 : COUNT_FIRST);
    struct compiler compiler = {.assembler = &assembler, .registers = program->registers, .err = err};
    bool is_compiled = true;
    if (filter) {
        struct compiler first = compiler;
        first.counts = conditions->counters != 0;
        first.if_true = conditions->count ? assembler_new_labels(&assembler, 1) : LABEL_TRAP;
        first.if_false = LABEL_GO_ON;
        is_compiled = compile_bytecode(first, filter);
        assembler_bind(&assembler, first.if_true);
    }
    for (size_t i = 0; is_compiled && i < conditions->count + (captures ? 0 : conditions->traced_count); i++) {
        compiler.if_true = LABEL_TRAP;
        compiler.if_false = assembler_new_labels(&assembler, 1);
        is_compiled = compile_bytecode(compiler, i < conditions->count ? &conditions->conditions[i]
                                                                       : conditions->traced[i - conditions->count]);
        assembler_bind(&assembler, compiler.if_false);
    }
    if (is_compiled && conditions->recorded) {
        is_compiled = compile_action(compiler, conditions->recorded);
        tape_code_assemble(&assembler, program, conditions->tid_offset);
    }
    if (is_compiled && captures)
        is_compiled = compile_capture(compiler, &conditions->captured, conditions->traced[0]);
    return assembler_finish(&assembler, &program->memory, is_compiled ? err : NULL) && is_compiled;
}
