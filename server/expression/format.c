#include "expression/format.h"

#include "base/text.h"

enum {
    STRING_MAX = 4096,
    WIDTH_MAX = 1024
};

struct directive {
    bool left, zeros, alternate;
    char positive_sign; /* '+', ' ' or 0 */
    size_t width;
    int precision; /* -1 if there is none */
    unsigned bits;
    char conversion;
};

static void put_escape(struct cursor *format, struct buf *out)
{
    static const char letters[] = "abefnrtv";
    static const char meanings[] = "\a\b\033\f\n\r\t\v";
    unsigned octal = 0;
    int digits = 0;
    for (; digits < 3 && cursor_peek(format) >= '0' && cursor_peek(format) <= '7'; digits++)
        octal = octal * 8 + (cursor_u8(format) - '0');
    if (digits) {
        buf_put_byte(out, (uint8_t)octal);
        return;
    }
    uint8_t letter = cursor_u8(format);
    const char *known = letter ? strchr(letters, letter) : NULL;
    buf_put_byte(out, known ? (uint8_t)meanings[known - letters] : letter);
}

static size_t read_count(struct cursor *format)
{
    bool has_digits = cursor_peek(format) >= '0' && cursor_peek(format) <= '9';
    return has_digits ? min_u64(cursor_decimal(format), WIDTH_MAX) : 0;
}

static unsigned read_size(struct cursor *format, const struct arch *arch)
{
    if (cursor_accept_text(format, "hh"))
        return 8;
    if (cursor_accept(format, 'h'))
        return 16;
    if (cursor_accept_text(format, "ll") || cursor_accept(format, 'j'))
        return 64;
    if (cursor_accept(format, 'l') || cursor_accept(format, 'z') || cursor_accept(format, 't') ||
        cursor_peek(format) == 'p')
        return arch->pointer_size * 8U;
    return 32;
}

static struct directive read_directive(struct cursor *format, const struct arch *arch)
{
    struct directive directive = {.precision = -1};
    while (cursor_peek(format) > 0 && strchr("-0#+ ", cursor_peek(format))) {
        char flag = (char)cursor_u8(format);
        directive.left |= flag == '-';
        directive.zeros |= flag == '0';
        directive.alternate |= flag == '#';
        if (flag == '+' || (flag == ' ' && !directive.positive_sign))
            directive.positive_sign = flag;
    }
    directive.width = read_count(format);
    if (cursor_accept(format, '.'))
        directive.precision = (int)read_count(format);
    directive.bits = read_size(format, arch);
    directive.conversion = (char)cursor_u8(format);
    return directive;
}

static void put_repeated(struct buf *out, char byte, size_t wanted, size_t have)
{
    for (; have < wanted; have++)
        buf_put_byte(out, (uint8_t)byte);
}

static void put_prefix(const struct directive *directive, uint64_t magnitude, bool negative, struct buf *out)
{
    char conversion = directive->conversion;
    if (negative)
        buf_put_byte(out, '-');
    else if ((conversion == 'd' || conversion == 'i') && directive->positive_sign)
        buf_put_byte(out, (uint8_t)directive->positive_sign);
    else if (conversion == 'p' || (directive->alternate && magnitude && (conversion == 'x' || conversion == 'X')))
        buf_put_text(out, conversion == 'X' ? "0X" : "0x");
}

static void put_integer(const struct directive *directive, uint64_t value, struct buf *out)
{
    char conversion = directive->conversion;
    bool negative = (conversion == 'd' || conversion == 'i') && sign_extend(value, directive->bits) < 0;
    uint64_t magnitude = (negative ? -value : value) & (UINT64_MAX >> (64 - directive->bits));
    unsigned base = strchr("xXp", conversion) ? 16 : 10;
    if (conversion == 'o')
        base = 8;

    char digits[24];
    size_t count = 0;
    for (uint64_t rest = magnitude; rest; rest /= base)
        digits[count++] = (conversion == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[rest % base];
    if (base == 8 && directive->alternate)
        digits[count++] = '0';
    put_prefix(directive, magnitude, negative, out);
    size_t least = directive->precision < 0 ? 1 : (size_t)directive->precision;
    if (directive->zeros && !directive->left && directive->precision < 0 && directive->width > out->len + least)
        least = directive->width - out->len;
    put_repeated(out, '0', least, count);
    while (count)
        buf_put_byte(out, (uint8_t)digits[--count]);
}

static void put_target_text(struct buf *out, const char *text, size_t len)
{
    for (size_t at = 0; at < len;) {
        size_t plain = min_u64(strcspn(text + at, "\n\t"), len - at);
        text_put_terminal_bytes(out, text + at, plain);
        at += plain;
        if (at < len)
            buf_put_byte(out, (uint8_t)text[at++]);
    }
}

static bool put_string(const struct bytecode_scope *scope, const struct directive *directive, uint64_t address,
                       struct buf *out, struct error *err)
{
    char text[STRING_MAX] = "(null)";
    if (address && !memory_read_string(&scope->program->memory, address, text, sizeof text) && !text[0])
        return fail(err, ERROR_MEMORY, "cannot read a string at %#llx", (unsigned long long)address);
    put_target_text(out, text, strnlen(text, directive->precision < 0 ? sizeof text : (size_t)directive->precision));
    return true;
}

static bool put_value(const struct bytecode_scope *scope, const struct directive *directive, uint64_t value,
                      struct error *err)
{
    struct buf field = {0};
    bool ok = true;
    if (directive->conversion == 's')
        ok = put_string(scope, directive, value, &field, err);
    else if (directive->conversion == 'c')
        put_target_text(&field, (char[]){(char)value, 0}, 1);
    else if (directive->conversion && strchr("diuoxXp", directive->conversion))
        put_integer(directive, value, &field);
    else
        ok = fail(err, ERROR_UNSUPPORTED, "rspd prints only integers, characters, pointers and strings");
    put_repeated(scope->output, ' ', directive->left ? 0 : directive->width, field.len);
    buf_put(scope->output, field.data, field.len);
    put_repeated(scope->output, ' ', directive->left ? directive->width : 0, field.len);
    buf_free(&field);
    return ok;
}

bool format_print(const struct bytecode_scope *scope, struct cursor format, const uint64_t *arguments, size_t count,
                  struct error *err)
{
    size_t used = 0;
    while (cursor_peek(&format) > 0) {
        if (scope->output->len > FORMAT_OUTPUT_MAX)
            return fail(err, ERROR_LIMIT, "one hit prints more than %d bytes", FORMAT_OUTPUT_MAX);
        uint8_t byte = cursor_u8(&format);
        if (byte == '\\') {
            put_escape(&format, scope->output);
        } else if (byte != '%' || cursor_accept(&format, '%')) {
            buf_put_byte(scope->output, byte);
        } else {
            struct directive directive = read_directive(&format, scope->program->arch);
            if (used == count)
                return fail(err, ERROR_MALFORMED, "the format needs more than its %zu arguments", count);
            if (!put_value(scope, &directive, arguments[used++], err))
                return false;
        }
    }
    return true;
}
