#include "expression/bytecode.h"

#include "expression/format.h"
#include "expression/instruction.h"

struct machine {
    const struct bytecode_scope *scope;
    struct cursor code;
    uint64_t stack[BYTECODE_STACK_MAX];
    size_t depth;
    struct error *err;
};

void bytecodes_free(struct bytecodes *codes)
{
    VEC_EACH (code, &codes->list)
        free(code->bytes);
    VEC_FREE(&codes->list);
}

bool bytecode_check(const struct bytecode *code, struct error *err)
{
    if (code->len > BYTECODE_SIZE_MAX)
        return fail(err, ERROR_LIMIT, "bytecode of %zu bytes is over the limit of %d", code->len, BYTECODE_SIZE_MAX);
    struct cursor cursor = cursor_over(code->bytes, code->len);
    do {
        size_t at = cursor_offset(&cursor);
        struct instruction instruction = instruction_decode(&cursor);
        if (!cursor_ok(&cursor))
            return fail(err, ERROR_MALFORMED, "the bytecode ends inside the instruction at byte %zu", at);
        if ((instruction.opcode == OP_GOTO || instruction.opcode == OP_IF_GOTO) && instruction.operand >= code->len)
            return fail(err, ERROR_MALFORMED, "the jump at byte %zu leaves the bytecode", at);
    } while (cursor_left(&cursor));
    return true;
}

static bool need(struct machine *machine, uint64_t count)
{
    if (machine->depth < count)
        return fail(machine->err, ERROR_MALFORMED, "the bytecode takes a value from an empty stack");
    return true;
}

static bool push(struct machine *machine, uint64_t value)
{
    if (machine->depth == BYTECODE_STACK_MAX)
        return fail(machine->err, ERROR_LIMIT, "the bytecode needs a stack deeper than %d", BYTECODE_STACK_MAX);
    machine->stack[machine->depth++] = value;
    return true;
}

/* Callers have checked the depth. */
static uint64_t pop(struct machine *machine)
{
    return machine->depth ? machine->stack[--machine->depth] : 0;
}

static bool divide(struct machine *machine, uint8_t opcode, uint64_t a, uint64_t b)
{
    if (!b)
        return fail(machine->err, ERROR_MALFORMED, "division by zero");
    if (opcode == OP_DIV_UNSIGNED || opcode == OP_REM_UNSIGNED)
        return push(machine, opcode == OP_DIV_UNSIGNED ? a / b : a % b);
    /* The least integer divided by -1 would trap. */
    if (b == UINT64_MAX)
        return push(machine, opcode == OP_DIV_SIGNED ? -a : 0);
    return push(machine, (uint64_t)(opcode == OP_DIV_SIGNED ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b));
}

static bool run_binary(struct machine *machine, uint8_t opcode)
{
    if (!need(machine, 2))
        return false;
    uint64_t b = pop(machine);
    uint64_t a = pop(machine);
    switch (opcode) {
    case OP_ADD:
        return push(machine, a + b);
    case OP_SUB:
        return push(machine, a - b);
    case OP_MUL:
        return push(machine, a * b);
    case OP_LSH:
        return push(machine, b < 64 ? a << b : 0);
    case OP_RSH_SIGNED:
        return push(machine, (uint64_t)((int64_t)a >> min_u64(b, 63)));
    case OP_RSH_UNSIGNED:
        return push(machine, b < 64 ? a >> b : 0);
    case OP_BIT_AND:
        return push(machine, a & b);
    case OP_BIT_OR:
        return push(machine, a | b);
    case OP_BIT_XOR:
        return push(machine, a ^ b);
    case OP_EQUAL:
        return push(machine, a == b);
    case OP_LESS_SIGNED:
        return push(machine, (int64_t)a < (int64_t)b);
    case OP_LESS_UNSIGNED:
        return push(machine, a < b);
    case OP_SWAP:
        return push(machine, b) && push(machine, a);
    default:
        return divide(machine, opcode, a, b);
    }
}

static bool load(struct machine *machine, uint64_t address, size_t size)
{
    const struct bytecode_scope *scope = machine->scope;
    uint64_t value;
    if (scope->program->arch->pointer_size == 4)
        address = (uint32_t)address;
    if (!memory_read_le(&scope->program->memory, address, size, &value))
        return fail(machine->err, ERROR_MEMORY, "cannot read %zu bytes at %#llx", size, (unsigned long long)address);
    return push(machine, value);
}

static bool run_unary(struct machine *machine, struct instruction instruction)
{
    if (!need(machine, 1))
        return false;
    uint64_t a = pop(machine);
    uint64_t bits = min_u64(instruction.operand, 64);
    switch (instruction.opcode) {
    case OP_LOG_NOT:
        return push(machine, !a);
    case OP_BIT_NOT:
        return push(machine, ~a);
    case OP_EXT:
        return push(machine, bits ? (uint64_t)sign_extend(a, (unsigned)bits) : 0);
    case OP_ZERO_EXT:
        return push(machine, bits == 64 ? a : a & ((1ULL << bits) - 1));
    case OP_IF_GOTO:
        if (a)
            cursor_seek(&machine->code, instruction.operand);
        return true;
    case OP_POP:
        return true;
    default:
        return load(machine, a, (size_t)1 << (instruction.opcode - OP_REF8));
    }
}

static bool read_register(const struct machine *machine, uint64_t number, uint64_t *value)
{
    const struct bytecode_scope *scope = machine->scope;
    if (number >= scope->program->registers->count)
        return fail(machine->err, ERROR_MALFORMED, "there is no register %u", (unsigned)number);
    const struct register_info *info = &scope->program->registers->registers[number];
    const uint8_t *bytes = program_register(scope->program, scope->tid, info, machine->err);
    if (bytes)
        *value = load_le(bytes, min_u64(info->size, sizeof *value));
    return bytes != NULL;
}

static bool push_register(struct machine *machine, uint64_t number)
{
    uint64_t value;
    if (!read_register(machine, number, &value))
        return false;
    const struct register_table *registers = machine->scope->program->registers;
    struct cursor after = machine->code;
    uint64_t sp;
    if (instruction_may_truncate_frame_base(&registers->registers[number], &after) &&
        read_register(machine, (uint64_t)register_named(registers, "sp"), &sp) && value - sp < FRAME_SIZE_MAX)
        machine->code = after;
    return push(machine, value);
}

static bool use_variable(struct machine *machine, uint8_t opcode, uint64_t number)
{
    const struct bytecode_tracer *tracer = machine->scope->tracer;
    if (opcode == OP_GETV && (number == VARIABLE_HITS || number == VARIABLE_TID))
        return push(machine, number == VARIABLE_HITS ? machine->scope->hits : machine->scope->tid);
    uint64_t *value = tracer ? tracer->variable(tracer->variables, number) : NULL;
    if (!value)
        return fail(machine->err, ERROR_NOT_FOUND, "there is no trace state variable %u", (unsigned)number);
    if (opcode == OP_GETV)
        return push(machine, *value);
    if (opcode == OP_TRACEV) {
        if (tracer->frame)
            tracer->keep_variable(tracer->frame, number, *value);
        return true;
    }
    if (!need(machine, 1))
        return false;
    *value = machine->stack[machine->depth - 1];
    return true;
}

/* The forms that carry their size leave the address on the stack. */
static bool keep_memory(struct machine *machine, struct instruction instruction)
{
    const struct bytecode_tracer *tracer = machine->scope->tracer;
    bool has_size = instruction.opcode == OP_TRACE_QUICK || instruction.opcode == OP_TRACE16;
    if (!tracer || !tracer->frame)
        return fail(machine->err, ERROR_UNSUPPORTED, "only a tracepoint's action can collect memory");
    if (!need(machine, has_size ? 1 : 2))
        return false;
    uint64_t len = has_size ? instruction.operand : pop(machine);
    uint64_t address = pop(machine);
    tracer->keep_memory(tracer->frame, address, len, instruction.opcode == OP_TRACENZ);
    return !has_size || push(machine, address);
}

static bool rotate(struct machine *machine)
{
    if (!need(machine, 3))
        return false;
    uint64_t c = pop(machine);
    uint64_t b = pop(machine);
    uint64_t a = pop(machine);
    return push(machine, c) && push(machine, a) && push(machine, b);
}

/* The top two values name a function and a channel to print through, which we have no use for. The first argument
 * lies right under them. */
static bool print(struct machine *machine, struct instruction instruction)
{
    uint64_t arguments[BYTECODE_STACK_MAX];
    if (!need(machine, instruction.operand + 2))
        return false;
    machine->depth -= 2;
    for (size_t i = 0; i < instruction.operand; i++)
        arguments[i] = pop(machine);
    return format_print(machine->scope, instruction.format, arguments, (size_t)instruction.operand, machine->err);
}

static bool execute(struct machine *machine, struct instruction instruction)
{
    switch (instruction.opcode) {
    case OP_ADD ... OP_RSH_UNSIGNED:
    case OP_BIT_AND ... OP_BIT_XOR:
    case OP_EQUAL ... OP_LESS_UNSIGNED:
    case OP_SWAP:
        return run_binary(machine, instruction.opcode);
    case OP_LOG_NOT:
    case OP_BIT_NOT:
    case OP_EXT:
    case OP_ZERO_EXT:
    case OP_REF8 ... OP_REF64:
    case OP_IF_GOTO:
    case OP_POP:
        return run_unary(machine, instruction);
    case OP_CONST8 ... OP_CONST64:
        return push(machine, instruction.operand);
    case OP_GOTO:
        cursor_seek(&machine->code, instruction.operand);
        return true;
    case OP_DUP:
    case OP_PICK:
        return need(machine, instruction.operand + 1) &&
               push(machine, machine->stack[machine->depth - 1 - instruction.operand]);
    case OP_ROT:
        return rotate(machine);
    case OP_REG:
        return push_register(machine, instruction.operand);
    case OP_GETV ... OP_TRACEV:
        return use_variable(machine, instruction.opcode, instruction.operand);
    case OP_TRACE:
    case OP_TRACE_QUICK:
    case OP_TRACENZ:
    case OP_TRACE16:
        return keep_memory(machine, instruction);
    case OP_PRINTF:
        return print(machine, instruction);
    default:
        return fail(machine->err, ERROR_UNSUPPORTED, "rspd does not run opcode %#x", instruction.opcode);
    }
}

bool bytecode_run(const struct bytecode *code, const struct bytecode_scope *scope, uint64_t *result, struct error *err)
{
    struct machine machine;
    machine.scope = scope;
    machine.code = cursor_over(code->bytes, code->len);
    machine.depth = 0;
    machine.err = err;
    for (int steps = 0; steps < BYTECODE_STEPS_MAX; steps++) {
        struct instruction instruction = instruction_decode(&machine.code);
        if (!cursor_ok(&machine.code))
            return fail(err, ERROR_MALFORMED, "the bytecode runs past its end");
        if (instruction.opcode == OP_END) {
            *result = pop(&machine);
            return true;
        }
        if (!execute(&machine, instruction))
            return false;
    }
    return fail(err, ERROR_LIMIT, "the bytecode is still running after %d steps", BYTECODE_STEPS_MAX);
}
