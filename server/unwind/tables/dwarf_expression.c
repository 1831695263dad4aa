/* DWARF 5 section 2.5.1, less the operations that section 6.4.2 rules out. */
#include "unwind/tables/dwarf_expression.h"

#include "base/cursor.h"

enum {
    OP_ADDR = 0x03,
    OP_DEREF = 0x06,
    OP_CONST1U = 0x08,
    OP_CONST8S = 0x0f,
    OP_CONSTU,
    OP_CONSTS,
    OP_DUP,
    OP_DROP,
    OP_OVER,
    OP_PICK,
    OP_SWAP,
    OP_ROT,
    OP_ABS = 0x19,
    OP_AND,
    OP_DIV,
    OP_MINUS,
    OP_MOD,
    OP_MUL,
    OP_NEG,
    OP_NOT,
    OP_OR,
    OP_PLUS,
    OP_PLUS_UCONST,
    OP_SHL,
    OP_SHR,
    OP_SHRA,
    OP_XOR,
    OP_BRA,
    OP_EQ,
    OP_GE,
    OP_GT,
    OP_LE,
    OP_LT,
    OP_NE,
    OP_SKIP,
    OP_LIT0,
    OP_REG0 = 0x50,
    OP_BREG0 = 0x70,
    OP_REGX = 0x90,
    OP_BREGX = 0x92,
    OP_DEREF_SIZE = 0x94,
    OP_NOP = 0x96,
    STACK_MAX = 64,
    STEPS_MAX = 1000,
};

struct machine {
    const struct dwarf_inputs *inputs;
    unsigned word;
    struct cursor code;
    const char *problem;
    bool lacks_register;
    size_t depth;
    uint64_t stack[STACK_MAX];
};

static void push(struct machine *machine, uint64_t value)
{
    if (machine->depth == STACK_MAX)
        machine->problem = "overflows its stack";
    else
        machine->stack[machine->depth++] = machine->word == 4 ? (uint32_t)value : value;
}

static uint64_t peek(struct machine *machine, size_t below)
{
    if (below < machine->depth)
        return machine->stack[machine->depth - 1 - below];
    machine->problem = "empties its stack";
    return 0;
}

static uint64_t pop(struct machine *machine)
{
    uint64_t value = peek(machine, 0);
    machine->depth -= machine->depth > 0;
    return value;
}

static int64_t as_signed(uint64_t value, unsigned size)
{
    return (int64_t)(size < 8 && value >> (8 * size - 1) ? value | UINT64_MAX << 8 * size : value);
}

static uint64_t read_register(struct machine *machine, uint64_t number)
{
    unsigned column = unwind_column_of_dwarf(machine->inputs->cpu, number);
    if (column != UNWIND_NONE && (machine->inputs->known & COLUMN_BIT(column)))
        return machine->inputs->values[column];
    machine->problem = "needs a register whose value is not known";
    machine->lacks_register = true;
    return 0;
}

static uint64_t read_memory(struct machine *machine, uint64_t address, unsigned size)
{
    uint8_t bytes[8] = {0};
    if (!machine->problem && (size > sizeof bytes || !memory_read(machine->inputs->memory, address, bytes, size)))
        machine->problem = "reads memory that cannot be read";
    return load_u64(bytes);
}

static uint64_t read_constant(struct cursor *code, unsigned opcode)
{
    unsigned size = 1U << (opcode - OP_CONST1U) / 2;
    uint64_t value = size == 1 ? cursor_u8(code) : size == 2 ? cursor_u16(code) : cursor_le(code, size);
    return opcode & 1 ? (uint64_t)as_signed(value, size) : value;
}

static uint64_t combine(struct machine *machine, unsigned opcode, uint64_t a, uint64_t b)
{
    int64_t signed_a = as_signed(a, machine->word), signed_b = as_signed(b, machine->word);
    if ((opcode == OP_DIV || opcode == OP_MOD) && !b) {
        machine->problem = "divides by zero";
        return 0;
    }
    switch (opcode) {
    case OP_AND:
        return a & b;
    case OP_DIV:
        return signed_b == -1 ? -a : (uint64_t)(signed_a / signed_b);
    case OP_MINUS:
        return a - b;
    case OP_MOD:
        return a % b;
    case OP_MUL:
        return a * b;
    case OP_OR:
        return a | b;
    case OP_PLUS:
        return a + b;
    case OP_SHL:
        return b < 64 ? a << b : 0;
    case OP_SHR:
        return b < 64 ? a >> b : 0;
    case OP_SHRA:
        return (uint64_t)(signed_a >> (b < 64 ? b : 63));
    case OP_XOR:
        return a ^ b;
    case OP_EQ:
        return a == b;
    case OP_GE:
        return signed_a >= signed_b;
    case OP_GT:
        return signed_a > signed_b;
    case OP_LE:
        return signed_a <= signed_b;
    case OP_LT:
        return signed_a < signed_b;
    case OP_NE:
        return a != b;
    default:
        machine->problem = "is not allowed in call frame information";
        return 0;
    }
}

/* Moves the top of the stack under the next `count` - 1 entries. */
static void rotate(struct machine *machine, size_t count)
{
    uint64_t top = peek(machine, 0);
    peek(machine, count - 1);
    if (machine->problem)
        return;
    uint64_t *first = &machine->stack[machine->depth - count];
    memmove(first + 1, first, (count - 1) * sizeof *first);
    *first = top;
}

static void run_other(struct machine *machine, unsigned opcode)
{
    struct cursor *code = &machine->code;
    uint64_t operand;
    switch (opcode) {
    case OP_ADDR:
        push(machine, cursor_le(code, machine->word) + machine->inputs->slide);
        break;
    case OP_DEREF:
    case OP_DEREF_SIZE:
        push(machine, read_memory(machine, pop(machine), opcode == OP_DEREF ? machine->word : cursor_u8(code)));
        break;
    case OP_CONSTU:
    case OP_CONSTS:
        push(machine, cursor_leb(code, opcode == OP_CONSTS));
        break;
    case OP_DUP:
    case OP_OVER:
    case OP_PICK:
        push(machine, peek(machine, opcode == OP_PICK ? cursor_u8(code) : opcode == OP_OVER));
        break;
    case OP_DROP:
        pop(machine);
        break;
    case OP_SWAP:
    case OP_ROT:
        rotate(machine, opcode == OP_SWAP ? 2 : 3);
        break;
    case OP_ABS:
    case OP_NEG:
        operand = pop(machine);
        push(machine, opcode == OP_NEG || as_signed(operand, machine->word) < 0 ? -operand : operand);
        break;
    case OP_NOT:
        push(machine, ~pop(machine));
        break;
    case OP_PLUS_UCONST:
        push(machine, pop(machine) + cursor_uleb(code));
        break;
    case OP_BRA:
    case OP_SKIP:
        operand = (uint64_t)as_signed(cursor_u16(code), 2);
        if (opcode == OP_SKIP || pop(machine))
            cursor_seek(code, cursor_offset(code) + operand);
        break;
    case OP_REGX:
    case OP_BREGX:
        operand = read_register(machine, cursor_uleb(code));
        push(machine, operand + (opcode == OP_BREGX ? (uint64_t)cursor_sleb(code) : 0));
        break;
    case OP_NOP:
        break;
    default:
        operand = pop(machine);
        push(machine, combine(machine, opcode, pop(machine), operand));
    }
}

bool dwarf_evaluate(const struct dwarf_inputs *inputs, const uint8_t *expressions, struct unwind_rule rule,
                    const uint64_t *cfa, uint64_t *result, struct error *err)
{
    struct machine machine = {.inputs = inputs,
                              .word = unwind_abi(inputs->cpu)->word,
                              .code = cursor_at(expressions + rule.offset, rule.length, 0)};
    if (cfa)
        push(&machine, *cfa);
    for (unsigned steps = 0; cursor_left(&machine.code); steps++) {
        unsigned opcode = cursor_u8(&machine.code);
        if (steps == STEPS_MAX)
            machine.problem = "runs too long";
        else if (opcode >= OP_CONST1U && opcode <= OP_CONST8S)
            push(&machine, read_constant(&machine.code, opcode));
        else if (opcode >= OP_LIT0 && opcode < OP_REG0)
            push(&machine, opcode - OP_LIT0);
        else if (opcode >= OP_REG0 && opcode < OP_BREG0)
            push(&machine, read_register(&machine, opcode - OP_REG0));
        else if (opcode >= OP_BREG0 && opcode < OP_REGX)
            push(&machine, read_register(&machine, opcode - OP_BREG0) + (uint64_t)cursor_sleb(&machine.code));
        else
            run_other(&machine, opcode);
        if (machine.problem || !cursor_ok(&machine.code))
            return fail(err, machine.lacks_register ? ERROR_NOT_FOUND : ERROR_MALFORMED, "DWARF operation 0x%02x %s",
                        opcode, machine.problem ? machine.problem : "passes the end of its expression");
    }
    *result = pop(&machine);
    return !machine.problem || fail(err, ERROR_MALFORMED, "a DWARF expression gives no result");
}
