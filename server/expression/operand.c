/* The leaves of an expression: numbers, registers, symbols and type names. */
#include "expression/compiler.h"

enum {
    NAME_MAX_LENGTH = 512
};

static const struct type int_type = {32, true, 0};

static bool is_digit(int byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_name_byte(int byte)
{
    return is_digit(byte) || byte == '_' || byte == '.' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static void take_name(struct cursor *text, char name[NAME_MAX_LENGTH])
{
    size_t len = 0;
    cursor_skip_spaces(text);
    while (len < NAME_MAX_LENGTH - 1 && is_name_byte(cursor_peek(text)))
        name[len++] = (char)cursor_u8(text);
    name[len] = '\0';
}

/* Applies one word of a type name. False if it is none. */
static bool apply_type_word(const char *word, uint8_t pointer_bits, struct type *type, unsigned *longs)
{
    static const struct {
        const char *word;
        int bits;      /* -1 leaves it, and 1 stands for a pointer's */
        int is_signed; /* -1 leaves it */
    } words[] = {
        {"void", 0, -1},     {"char", 8, -1},     {"short", 16, -1},    {"int", -1, -1},     {"signed", -1, 1},
        {"unsigned", -1, 0}, {"const", -1, -1},   {"volatile", -1, -1}, {"bool", 8, 0},      {"size_t", 1, 0},
        {"ssize_t", 1, 1},   {"intptr_t", 1, 1},  {"uintptr_t", 1, 0},  {"int8_t", 8, 1},    {"uint8_t", 8, 0},
        {"int16_t", 16, 1},  {"uint16_t", 16, 0}, {"int32_t", 32, 1},   {"uint32_t", 32, 0}, {"int64_t", 64, 1},
        {"uint64_t", 64, 0},
    };
    if (strcmp(word, "long") == 0) {
        type->bits = (*longs)++ ? 64 : pointer_bits;
        return true;
    }
    for (size_t i = 0; i < COUNT(words); i++) {
        if (strcmp(word, words[i].word) != 0)
            continue;
        if (words[i].bits >= 0)
            type->bits = words[i].bits == 1 ? pointer_bits : (uint8_t)words[i].bits;
        if (words[i].is_signed >= 0)
            type->is_signed = words[i].is_signed;
        return true;
    }
    return false;
}

bool parse_type(struct compiler *compiler, struct type *type)
{
    unsigned longs = 0;
    bool is_type = false;
    *type = int_type;
    for (;; is_type = true) {
        char word[NAME_MAX_LENGTH];
        struct cursor ahead = compiler->text;
        take_name(&ahead, word);
        if (!apply_type_word(word, compiler->scope->arch->pointer_size * 8, type, &longs))
            break;
        compiler->text = ahead;
    }
    while (is_type && type->stars < POINTER_DEPTH_MAX && compiler_accept(compiler, "*"))
        type->stars++;
    return is_type;
}

static unsigned take_base(struct cursor *text)
{
    if (cursor_accept_text(text, "0x") || cursor_accept_text(text, "0X"))
        return 16;
    if (cursor_accept_text(text, "0b") || cursor_accept_text(text, "0B"))
        return 2;
    return cursor_peek(text) == '0' ? 8 : 10;
}

/* A literal has the first type that holds it, as in C. */
static struct type compile_number(struct compiler *compiler)
{
    struct cursor *text = &compiler->text;
    size_t start = compiler_position(compiler);
    unsigned base = take_base(text);
    uint64_t value = 0;
    size_t digits = 0;
    for (int digit; (digit = hex_digit_value(cursor_peek(text))) >= 0 && digit < (int)base; digits++) {
        if (__builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, digit, &value))
            return compiler_fail(compiler, start, "the number does not fit in 64 bits");
        cursor_u8(text);
    }
    struct type type = int_type;
    while (cursor_peek(text) > 0 && strchr("uUlL", cursor_peek(text))) {
        if ((cursor_u8(text) | 0x20) == 'u')
            type.is_signed = false;
        else
            type.bits = 64;
    }
    if (!digits || is_name_byte(cursor_peek(text)))
        return compiler_fail(compiler, start, "this is not a whole number in base %u", base);
    if (value > UINT32_MAX || (base == 10 && type.is_signed && value > INT32_MAX))
        type.bits = 64;
    if (value > (type.bits == 64 ? INT64_MAX : INT32_MAX))
        type.is_signed = false;
    compiler->has_large_number |= value >> 28 != 0;
    emit_constant(compiler, value);
    return type;
}

static struct type compile_character(struct compiler *compiler, size_t start)
{
    static const char letters[] = "0nrt\\'";
    static const char meanings[] = "\0\n\r\t\\'";
    bool escaped = cursor_accept(&compiler->text, '\\');
    uint8_t byte = cursor_u8(&compiler->text);
    const char *known = byte ? strchr(letters, byte) : NULL;
    if ((escaped && !known) || !cursor_accept(&compiler->text, '\''))
        return compiler_fail(compiler, start, "expected one character between the quotes");
    emit_constant(compiler, escaped ? (uint8_t)meanings[known - letters] : byte);
    return int_type;
}

/* Rewrites another name of a register as the table's. Returns how many of its bits that name means, or 0 for all. */
static uint8_t resolve_register_alias(const struct arch *arch, char name[NAME_MAX_LENGTH])
{
    enum cpu cpu = arch->cpu;
    size_t len = strlen(name);
    size_t argument = len == 4 && starts_with(name, "arg") ? (size_t)(name[3] - '1') : SIZE_MAX;
    if (argument < COUNT(arch->arguments) && arch->arguments[argument].name) {
        copy_text(name, NAME_MAX_LENGTH, arch->arguments[argument].name);
        return 0;
    }
    if (cpu == CPU_ARM64 && name[0] == 'w')
        name[0] = 'x';
    else if (cpu == CPU_X86_64 && len == 3 && name[0] == 'e')
        name[0] = 'r';
    else if (cpu == CPU_X86_64 && len > 2 && is_digit(name[1]) && name[len - 1] == 'd')
        name[len - 1] = '\0';
    else
        return 0;
    return 32;
}

/* False if the name is neither a register nor one of our variables. */
static bool compile_variable(struct compiler *compiler, const char *typed, struct type *type)
{
    char name[NAME_MAX_LENGTH] = "";
    for (size_t len = 0; typed[len]; len++)
        name[len] = (char)(typed[len] >= 'A' && typed[len] <= 'Z' ? typed[len] | 0x20 : typed[len]);
    *type = (struct type){64, true, 0};
    if (strcmp(name, "hits") == 0 || strcmp(name, "tid") == 0) {
        emit_with(compiler, OP_GETV, 2, name[0] == 'h' ? VARIABLE_HITS : VARIABLE_TID);
        return true;
    }
    uint8_t bits = resolve_register_alias(compiler->scope->arch, name);
    int number = register_named(compiler->scope->registers, name);
    if (number < 0)
        return false;
    type->bits = bits ? bits : (uint8_t)min_u64(compiler->scope->registers->registers[number].size * 8ULL, 64);
    emit_with(compiler, OP_REG, 2, (uint64_t)number);
    emit_conversion(compiler, *type);
    return true;
}

/* With no types to go by, a symbol of an integer's size is taken for a signed one. */
static struct type compile_symbol(struct compiler *compiler, const struct expression_symbol *symbol, const char *name,
                                  size_t start, enum symbol_use use)
{
    bool is_integer = !symbol->is_code && symbol->size && symbol->size <= 8 && !(symbol->size & (symbol->size - 1));
    struct type type = {is_integer ? (uint8_t)(symbol->size * 8) : 0, true, 0};
    emit_constant(compiler, symbol->address);
    if (use == USE_ADDRESS || symbol->is_code ||
        (use == USE_AS_POINTER && symbol->size != compiler->scope->arch->pointer_size)) {
        type.stars = 1;
        return type;
    }
    if (!is_integer)
        return compiler_fail(compiler, start, "%.100s takes %llu bytes: say what to read, as in *(int *)&%.100s", name,
                             (unsigned long long)symbol->size, name);
    if (compiler->scope->untyped && use == USE_VALUE)
        untyped_add(compiler->scope->untyped, symbol->address, symbol->size);
    emit_load(compiler, type);
    return type;
}

struct type compile_operand(struct compiler *compiler, enum symbol_use use)
{
    const struct expression_scope *scope = compiler->scope;
    size_t start = compiler_position(compiler);
    if (use != USE_ADDRESS && is_digit(cursor_peek(&compiler->text)))
        return compile_number(compiler);
    if (use != USE_ADDRESS && cursor_accept(&compiler->text, '\''))
        return compile_character(compiler, start);

    char name[NAME_MAX_LENGTH] = "";
    bool is_variable = use != USE_ADDRESS && cursor_accept(&compiler->text, '$');
    take_name(&compiler->text, name);
    if (!name[0] || is_digit(name[0]))
        return compiler_fail(compiler, start, "expected %s", use == USE_ADDRESS ? "a symbol after &" : "a value");
    struct expression_symbol symbol;
    struct type type;
    if (!is_variable && scope->find_symbol(scope->context, name, &symbol))
        return compile_symbol(compiler, &symbol, name, start, use);
    if (use != USE_ADDRESS && compile_variable(compiler, name, &type))
        return type;
    if (is_variable)
        return compiler_fail(compiler, start, "%s has no register $%.100s", scope->arch->name, name);
    return compiler_fail(compiler, start, "there is no symbol %.100s (for a local, name its register or its address)",
                         name);
}
