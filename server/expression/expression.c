/* The operators of an expression, with C's precedence and its usual arithmetic conversions. */
#include <stdio.h>

#include "expression/compiler.h"

static const struct type int_type = {32, true, 0};

struct type compiler_fail(struct compiler *compiler, size_t where, const char *format, ...)
{
    if (!compiler->failed) {
        char text[sizeof compiler->err->text];
        va_list values;
        va_start(values, format);
        vsnprintf(text, sizeof text, format, values);
        va_end(values);
        error_set(compiler->err, ERROR_MALFORMED, "%s", text);
        compiler->where = where;
    }
    compiler->failed = true;
    compiler->text.at = compiler->text.end;
    return int_type;
}

size_t compiler_position(struct compiler *compiler)
{
    cursor_skip_spaces(&compiler->text);
    return cursor_offset(&compiler->text);
}

bool compiler_accept(struct compiler *compiler, const char *token)
{
    cursor_skip_spaces(&compiler->text);
    return cursor_accept_text(&compiler->text, token);
}

static void expect(struct compiler *compiler, const char *token)
{
    if (!compiler_accept(compiler, token))
        compiler_fail(compiler, compiler_position(compiler), "expected %s", token);
}

void emit(struct compiler *compiler, enum opcode opcode)
{
    buf_put_byte(&compiler->code, opcode);
}

void emit_with(struct compiler *compiler, enum opcode opcode, size_t size, uint64_t operand)
{
    emit(compiler, opcode);
    while (size--)
        buf_put_byte(&compiler->code, (uint8_t)(operand >> (8 * size)));
}

void emit_constant(struct compiler *compiler, uint64_t value)
{
    unsigned log_size = (value > UINT8_MAX) + (value > UINT16_MAX) + (value > UINT32_MAX);
    emit_with(compiler, OP_CONST8 + log_size, (size_t)1 << log_size, value);
}

/* Returns the place to hand to land_jump. */
static size_t emit_jump(struct compiler *compiler, enum opcode opcode)
{
    emit_with(compiler, opcode, 2, 0);
    return compiler->code.len - 2;
}

static void land_jump(struct compiler *compiler, size_t place)
{
    compiler->code.data[place] = (uint8_t)(compiler->code.len >> 8);
    compiler->code.data[place + 1] = (uint8_t)compiler->code.len;
}

struct type representation(const struct compiler *compiler, struct type type)
{
    return type.stars ? (struct type){compiler->scope->arch->pointer_size * 8, false, 0} : type;
}

void emit_conversion(struct compiler *compiler, struct type type)
{
    type = representation(compiler, type);
    if (type.bits < 64)
        emit_with(compiler, type.is_signed ? OP_EXT : OP_ZERO_EXT, 1, type.bits);
}

void emit_load(struct compiler *compiler, struct type type)
{
    emit(compiler, OP_REF8 + __builtin_ctz(representation(compiler, type).bits / 8U));
    emit_conversion(compiler, type);
}

static struct type promoted(const struct compiler *compiler, struct type type)
{
    type = representation(compiler, type);
    return type.bits < 32 ? int_type : type;
}

static struct type common_type(const struct compiler *compiler, struct type left, struct type right)
{
    left = promoted(compiler, left);
    right = promoted(compiler, right);
    if (left.bits != right.bits)
        return left.bits > right.bits ? left : right;
    return (struct type){left.bits, left.is_signed && right.is_signed, 0};
}

static struct type pointee(struct type pointer)
{
    pointer.stars--;
    return pointer;
}

/* Multiplies the top of the stack by the size of what the pointer points to. */
static void emit_scaling(struct compiler *compiler, struct type pointer, enum opcode opcode)
{
    emit_constant(compiler, max_u64(representation(compiler, pointee(pointer)).bits / 8U, 1));
    emit(compiler, opcode);
}

/* An integer points to a pointer-sized one, so that *$sp needs no cast. */
static struct type dereference(struct compiler *compiler, struct type type, size_t where)
{
    type = type.stars ? pointee(type) : (struct type){compiler->scope->arch->pointer_size * 8, true, 0};
    if (!type.bits && !type.stars)
        return compiler_fail(compiler, where, "say what type to read there, as in *(int *)");
    emit_load(compiler, type);
    return type;
}

static struct type compile_pointer_arithmetic(struct compiler *compiler, enum opcode opcode, struct type left,
                                              struct type right)
{
    if (left.stars && right.stars) {
        emit(compiler, opcode);
        emit_scaling(compiler, left, OP_DIV_SIGNED);
        return (struct type){64, true, 0};
    }
    struct type pointer = left.stars ? left : right;
    if (right.stars)
        emit(compiler, OP_SWAP);
    emit_scaling(compiler, pointer, OP_MUL);
    if (right.stars)
        emit(compiler, OP_SWAP);
    emit(compiler, opcode);
    emit_conversion(compiler, pointer);
    return pointer;
}

static struct type compile_conditional(struct compiler *compiler);
static struct type compile_unary(struct compiler *compiler, enum symbol_use use);

static struct type compile_indexing(struct compiler *compiler, struct type type)
{
    for (size_t where; where = compiler_position(compiler), compiler_accept(compiler, "[");) {
        if (!type.stars)
            return compiler_fail(compiler, where, "only a pointer can be indexed, as in ((int *)p)[1]");
        type = compile_pointer_arithmetic(compiler, OP_ADD, type, promoted(compiler, compile_conditional(compiler)));
        expect(compiler, "]");
        type = dereference(compiler, type, where);
    }
    return type;
}

/* After an opening parenthesis: a cast, or an expression. */
static struct type compile_parenthesised(struct compiler *compiler, size_t where)
{
    struct type type;
    bool is_cast = parse_type(compiler, &type);
    if (!is_cast)
        type = compile_conditional(compiler);
    expect(compiler, ")");
    if (!is_cast)
        return compile_indexing(compiler, type);
    if (!type.bits && !type.stars)
        return compiler_fail(compiler, where, "a condition needs a value, and void has none");
    compile_unary(compiler, type.stars ? USE_AS_POINTER : USE_VALUE);
    emit_conversion(compiler, type);
    return type;
}

static struct type compile_prefixed(struct compiler *compiler, enum symbol_use use)
{
    size_t where = compiler_position(compiler);
    if (compiler_accept(compiler, "("))
        return compile_parenthesised(compiler, where);
    if (compiler_accept(compiler, "&"))
        return compile_operand(compiler, USE_ADDRESS);
    if (compiler_accept(compiler, "*"))
        return dereference(compiler, compile_unary(compiler, USE_AS_POINTER), where);
    int prefix = cursor_peek(&compiler->text);
    if (prefix <= 0 || !strchr("!~-+", prefix))
        return compile_indexing(compiler, compile_operand(compiler, use));

    cursor_u8(&compiler->text);
    struct type type = promoted(compiler, compile_unary(compiler, USE_VALUE));
    if (prefix == '!') {
        emit(compiler, OP_LOG_NOT);
        return int_type;
    }
    if (prefix != '+')
        emit(compiler, OP_BIT_NOT);
    if (prefix == '-') {
        emit_constant(compiler, 1);
        emit(compiler, OP_ADD);
    }
    emit_conversion(compiler, type);
    return type;
}

static bool descend(struct compiler *compiler)
{
    if (++compiler->depth > EXPRESSION_DEPTH_MAX)
        compiler_fail(compiler, compiler_position(compiler), "the expression is nested deeper than the limit of %d",
                      EXPRESSION_DEPTH_MAX);
    return !compiler->failed;
}

static struct type compile_unary(struct compiler *compiler, enum symbol_use use)
{
    struct type type = descend(compiler) ? compile_prefixed(compiler, use) : int_type;
    compiler->depth--;
    return type;
}

enum operator_form {
    FORM_ARITHMETIC,
    FORM_SHIFT,
    FORM_COMPARISON,
    FORM_AND,
    FORM_OR,
};

/* A token comes before any that it starts with. */
static const struct binary_operator {
    const char *token;
    int precedence;
    enum operator_form form;
    enum opcode if_signed, if_unsigned;
    bool swaps, negates;
} operators[] = {
    {"||", 1, FORM_OR, OP_END, OP_END, false, false},
    {"&&", 2, FORM_AND, OP_END, OP_END, false, false},
    {"|", 3, FORM_ARITHMETIC, OP_BIT_OR, OP_BIT_OR, false, false},
    {"^", 4, FORM_ARITHMETIC, OP_BIT_XOR, OP_BIT_XOR, false, false},
    {"&", 5, FORM_ARITHMETIC, OP_BIT_AND, OP_BIT_AND, false, false},
    {"==", 6, FORM_COMPARISON, OP_EQUAL, OP_EQUAL, false, false},
    {"!=", 6, FORM_COMPARISON, OP_EQUAL, OP_EQUAL, false, true},
    {"<<", 8, FORM_SHIFT, OP_LSH, OP_LSH, false, false},
    {">>", 8, FORM_SHIFT, OP_RSH_SIGNED, OP_RSH_UNSIGNED, false, false},
    {"<=", 7, FORM_COMPARISON, OP_LESS_SIGNED, OP_LESS_UNSIGNED, true, true},
    {">=", 7, FORM_COMPARISON, OP_LESS_SIGNED, OP_LESS_UNSIGNED, false, true},
    {"<", 7, FORM_COMPARISON, OP_LESS_SIGNED, OP_LESS_UNSIGNED, false, false},
    {">", 7, FORM_COMPARISON, OP_LESS_SIGNED, OP_LESS_UNSIGNED, true, false},
    {"+", 9, FORM_ARITHMETIC, OP_ADD, OP_ADD, false, false},
    {"-", 9, FORM_ARITHMETIC, OP_SUB, OP_SUB, false, false},
    {"*", 10, FORM_ARITHMETIC, OP_MUL, OP_MUL, false, false},
    {"/", 10, FORM_ARITHMETIC, OP_DIV_SIGNED, OP_DIV_UNSIGNED, false, false},
    {"%", 10, FORM_ARITHMETIC, OP_REM_SIGNED, OP_REM_UNSIGNED, false, false},
};

static const struct binary_operator *take_operator(struct compiler *compiler, int least_precedence)
{
    struct cursor before = compiler->text;
    for (size_t i = 0; i < COUNT(operators); i++) {
        if (!compiler_accept(compiler, operators[i].token))
            continue;
        if (operators[i].precedence >= least_precedence)
            return &operators[i];
        break;
    }
    compiler->text = before;
    return NULL;
}

/* Both operands are on the stack. */
static struct type apply_operator(struct compiler *compiler, const struct binary_operator *op, struct type left,
                                  struct type right)
{
    if ((left.stars || right.stars) && (op->if_signed == OP_ADD || op->if_signed == OP_SUB))
        return compile_pointer_arithmetic(compiler, op->if_signed, left, right);
    struct type type = op->form == FORM_SHIFT ? promoted(compiler, left) : common_type(compiler, left, right);
    /* Only the change from a negative int to unsigned alters a value that is held in 64 bits. */
    for (int operand = 0; operand < 2 && type.bits == 32 && !type.is_signed; operand++) {
        emit_conversion(compiler, type);
        emit(compiler, OP_SWAP);
    }
    if (op->swaps)
        emit(compiler, OP_SWAP);
    emit(compiler, type.is_signed ? op->if_signed : op->if_unsigned);
    if (op->negates)
        emit(compiler, OP_LOG_NOT);
    if (op->form == FORM_COMPARISON)
        return int_type;
    emit_conversion(compiler, type);
    return type;
}

static void emit_truth(struct compiler *compiler)
{
    emit(compiler, OP_LOG_NOT);
    emit(compiler, OP_LOG_NOT);
}

static struct type compile_binary(struct compiler *compiler, int least_precedence)
{
    struct type type = compile_unary(compiler, USE_VALUE);
    for (const struct binary_operator *op; (op = take_operator(compiler, least_precedence));) {
        if (op->form != FORM_AND && op->form != FORM_OR) {
            type = apply_operator(compiler, op, type, compile_binary(compiler, op->precedence + 1));
            continue;
        }
        emit(compiler, OP_DUP);
        if (op->form == FORM_AND)
            emit(compiler, OP_LOG_NOT);
        size_t decided = emit_jump(compiler, OP_IF_GOTO);
        emit(compiler, OP_POP);
        compile_binary(compiler, op->precedence + 1);
        land_jump(compiler, decided);
        emit_truth(compiler);
        type = int_type;
    }
    return type;
}

static struct type compile_conditional(struct compiler *compiler)
{
    struct type type = compile_binary(compiler, 1);
    if (!compiler_accept(compiler, "?") || !descend(compiler))
        return type;
    emit(compiler, OP_LOG_NOT);
    size_t to_second = emit_jump(compiler, OP_IF_GOTO);
    struct type first = compile_conditional(compiler);
    size_t to_end = emit_jump(compiler, OP_GOTO);
    expect(compiler, ":");
    land_jump(compiler, to_second);
    struct type second = compile_conditional(compiler);
    land_jump(compiler, to_end);
    type = first.stars ? first : common_type(compiler, first, second);
    emit_conversion(compiler, type);
    compiler->depth--;
    return type;
}

bool expression_compile(const struct expression_scope *scope, struct cursor text, struct bytecode *code, size_t *where,
                        struct error *err)
{
    struct compiler compiler = {.scope = scope, .text = cursor_over(text.at, cursor_left(&text)), .err = err};
    if (cursor_left(&text) > EXPRESSION_LENGTH_MAX)
        compiler_fail(&compiler, 0, "the expression is longer than the limit of %d bytes", EXPRESSION_LENGTH_MAX);
    compile_conditional(&compiler);
    size_t end = compiler_position(&compiler);
    if (cursor_peek(&compiler.text) == '=')
        compiler_fail(&compiler, end, "a condition cannot assign: write == to compare");
    else if (cursor_left(&compiler.text))
        compiler_fail(&compiler, end, "expected an operator");
    emit(&compiler, OP_END);
    if (compiler.code.len > BYTECODE_SIZE_MAX)
        compiler_fail(&compiler, 0, "the expression needs more than the limit of %d bytes of code", BYTECODE_SIZE_MAX);
    if (compiler.has_large_number && scope->untyped)
        scope->untyped->count = 0;
    *where = compiler.where;
    if (compiler.failed)
        buf_free(&compiler.code);
    *code = (struct bytecode){compiler.code.data, compiler.code.len};
    return !compiler.failed;
}
