/* printf's conversions. Floating point is printed in fixed notation, to nine places, for values that fit 64 bits. */
#include "internal.h"

struct output {
    void (*put)(void *sink, const char *text, size_t size);
    void *sink;
    int length;
};

struct field {
    bool left, zeros, alternate;
    const char *sign;
    int width, precision, size;
};

static void emit(struct output *output, const char *text, size_t size)
{
    if (size)
        output->put(output->sink, text, size);
    output->length += (int)size;
}

static void pad(struct output *output, const char *character, int count)
{
    while (count-- > 0)
        emit(output, character, 1);
}

static void emit_field(struct output *output, const struct field *field, const char *prefix, const char *text,
                       size_t size)
{
    int room = field->width - (int)(strlen(prefix) + size);
    pad(output, " ", field->left || field->zeros ? 0 : room);
    emit(output, prefix, strlen(prefix));
    pad(output, "0", field->zeros && !field->left ? room : 0);
    emit(output, text, size);
    pad(output, " ", field->left ? room : 0);
}

/* Writes backwards from `end`, and returns the first digit. */
static char *digits(char *end, uint64_t value, unsigned base, int least, bool upper)
{
    for (; value || least > 0; least--, value /= base)
        *--end = (upper ? "0123456789ABCDEF" : "0123456789abcdef")[value % base];
    return end;
}

static void emit_integer(struct output *output, const struct field *field, char conversion, uint64_t value)
{
    char buffer[64], *end = buffer + sizeof buffer;
    bool is_signed = conversion == 'd' || conversion == 'i', hex = strchr("xXp", conversion);
    int unused_bits = 64 - 8 * field->size;
    value =
        is_signed ? (uint64_t)((int64_t)(value << unused_bits) >> unused_bits) : value << unused_bits >> unused_bits;
    bool negative = is_signed && value >> 63;
    const char *prefix = negative                                                  ? "-"
                         : is_signed                                               ? field->sign
                         : conversion == 'p' || (hex && field->alternate && value) ? "0x"
                                                                                   : "";
    char *text = digits(end, negative ? -value : value,
                        hex                 ? 16
                        : conversion == 'o' ? 8
                                            : 10,
                        field->precision < 0 ? 1 : MIN(field->precision, 60), conversion == 'X');
    emit_field(output, field, prefix, text, (size_t)(end - text));
}

static void emit_real(struct output *output, const struct field *field, char conversion, double value)
{
    char buffer[40], *end = buffer + sizeof buffer;
    int places = field->precision < 0 ? 6 : MIN(field->precision, 9);
    unsigned scale = 1;
    for (int i = 0; i < places; i++)
        scale *= 10;
    double rounded = __builtin_fabs(value) + 0.5 / scale;
    uint64_t whole = (uint64_t)rounded;
    char *text = digits(end, (unsigned)((rounded - (double)whole) * scale), 10, places, false);
    while (conversion == 'g' && end > text && end[-1] == '0')
        end--;
    if (end > text)
        *--text = '.';
    text = digits(text, whole, 10, 1, false);
    emit_field(output, field, value < 0 ? "-" : field->sign, text, (size_t)(end - text));
}

static int read_count(const char **format, va_list *arguments)
{
    int count = 0;
    if (**format == '*') {
        ++*format;
        return va_arg(*arguments, int);
    }
    for (; **format >= '0' && **format <= '9'; ++*format)
        count = count * 10 + **format - '0';
    return count;
}

static struct field read_field(const char **format, va_list *arguments)
{
    struct field field = {.sign = "", .precision = -1, .size = sizeof(int)};
    for (; **format && strchr("-0#+ ", **format); ++*format) {
        field.left |= **format == '-';
        field.zeros |= **format == '0';
        field.alternate |= **format == '#';
        field.sign = **format == '+' ? "+" : **format == ' ' ? " " : field.sign;
    }
    field.width = read_count(format, arguments);
    if (**format == '.') {
        ++*format;
        field.precision = read_count(format, arguments);
    }
    for (char last = 0; **format && strchr("hlzjt", **format); last = *(*format)++)
        field.size = **format == 'h' ? field.size / 2 : **format == 'j' || last == 'l' ? 8 : (int)sizeof(long);
    if (**format == 'p')
        field.size = sizeof(void *);
    return field;
}

int format_text(void (*put)(void *sink, const char *text, size_t size), void *sink, const char *format, va_list given)
{
    struct output output = {put, sink, 0};
    va_list arguments;
    va_copy(arguments, given);
    while (*format) {
        const char *plain = format;
        while (*format && *format != '%')
            format++;
        emit(&output, plain, (size_t)(format - plain));
        if (!*format++)
            break;
        struct field field = read_field(&format, &arguments);
        char conversion = *format;
        if (!*format++)
            break;
        if (conversion == 's') {
            const char *text = va_arg(arguments, const char *);
            text = text ? text : "(null)";
            emit_field(&output, &field, "", text, strnlen(text, (size_t)field.precision));
        } else if (conversion == 'c' || conversion == '%') {
            emit_field(&output, &field, "", &(char){conversion == 'c' ? (char)va_arg(arguments, int) : '%'}, 1);
        } else if (strchr("feg", conversion)) {
            emit_real(&output, &field, conversion, va_arg(arguments, double));
        } else {
            emit_integer(&output, &field, conversion,
                         field.size == 8 ? va_arg(arguments, uint64_t) : va_arg(arguments, unsigned));
        }
    }
    va_end(arguments);
    return output.length;
}
