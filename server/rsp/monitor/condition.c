#include "rsp/monitor/condition.h"

#include "base/text.h"
#include "control/breakpoints.h"
#include "expression/expression.h"

static bool find_symbol(void *context, const char *name, struct expression_symbol *symbol)
{
    struct process *process = context;
    if (!program_find_symbol(&process->program, name, &symbol->address, &symbol->size, NULL))
        return false;
    /* Constants may share a mapping with code, and what has the size of an int or a long is more likely one of them. */
    symbol->is_code =
        program_is_executable(&process->program, symbol->address) && !(symbol->size == 4 || symbol->size == 8);
    /* Without its Thumb bit, a function's address compares equal to pc. */
    if (symbol->is_code && process->arch->cpu == CPU_ARMV7)
        symbol->address &= ~(uint64_t)1;
    return true;
}

static uint64_t parse_number(struct cursor *text, bool is_hex)
{
    is_hex = cursor_accept_text(text, "0x") || cursor_accept_text(text, "0X") || is_hex;
    return is_hex ? cursor_hex(text) : cursor_decimal(text);
}

bool condition_parse_place(struct process *process, struct cursor word, uint64_t *address, struct error *err)
{
    cursor_accept(&word, '*');
    cursor_accept(&word, '&');
    struct cursor base = cursor_field(&word, '+');
    char *name = xstrndup((const char *)base.at, cursor_left(&base));
    bool starts_with_digit = name[0] >= '0' && name[0] <= '9';
    bool found = !starts_with_digit && program_find_symbol(&process->program, name, address, NULL, NULL);
    if (!found) {
        *address = parse_number(&base, true);
        found = cursor_finish(&base, NULL) ||
                fail(err, ERROR_NOT_FOUND, "`%.100s` is neither a hex address nor a symbol of the process", name);
    }
    free(name);
    *address += cursor_left(&word) ? parse_number(&word, false) : 0;
    return found && (cursor_finish(&word, NULL) || fail(err, ERROR_MALFORMED, "the offset after + is not a number"));
}

static void put_filter(const struct process *process, const struct filter *filter, struct buf *out)
{
    buf_printf(out, "0x%llx: ", (unsigned long long)filter->address);
    text_put_terminal(out, filter->text);
    buf_printf(out, " (%llu hits%s)\n", (unsigned long long)filter_hits(process, filter),
               filter->stands_alone ? "; a breakpoint itself, until the debugger sets one there" : "");
}

static bool list_filters(const struct process *process, struct buf *out)
{
    uint64_t position = 0;
    for (const struct filter *filter; (filter = filter_next(process, &position));)
        put_filter(process, filter, out);
    if (!out->len)
        buf_put_text(out, "No conditions.\n");
    struct patch_state state;
    for (uint64_t address = 0; patching_next_state(process, &address, &state);) {
        if (state.is_compiled)
            buf_printf(out, "At 0x%llx the program judges hits itself.\n", (unsigned long long)state.address);
        else if (state.reason)
            buf_printf(out, "At 0x%llx each hit traps: %s.\n", (unsigned long long)state.address, state.reason);
    }
    return true;
}

static bool clear_filters(struct process *process, struct cursor place, struct buf *out, struct error *err)
{
    size_t cleared = 0;
    uint64_t position = 0;
    uint64_t address;
    if (!cursor_left(&place) || cursor_is(&place, "all")) {
        for (const struct filter *filter; (filter = filter_next(process, &position));)
            cleared += filter_clear(process, filter->address);
    } else if (!condition_parse_place(process, place, &address, err)) {
        return false;
    } else if (filter_clear(process, address)) {
        cleared = 1;
    } else {
        return fail(err, ERROR_NOT_FOUND, "there is no condition at 0x%llx", (unsigned long long)address);
    }
    buf_printf(out, "Cleared %zu condition%s.\n", cleared, cleared == 1 ? "" : "s");
    return true;
}

static void point_at(struct cursor text, size_t where, struct buf *out)
{
    struct buf before = {0};
    text_put_terminal_bytes(&before, text.at, where);
    text_put_terminal_bytes(out, text.at, min_u64(cursor_left(&text), EXPRESSION_LENGTH_MAX));
    buf_printf(out, "\n%*s^\n", (int)before.len, "");
    buf_free(&before);
}

/* People add the `if` of gdb's `break`, or the quotes that lldb's own conditions need. */
static struct cursor strip_decoration(struct cursor text)
{
    cursor_accept_text(&text, "if ");
    cursor_trim(&text);
    uint8_t quote = cursor_left(&text) > 4 ? text.at[0] : 0;
    if ((quote == '"' || quote == '\'') && text.end[-1] == quote &&
        !memchr(text.at + 1, quote, cursor_left(&text) - 2)) {
        text.at++;
        text.end--;
    }
    return text;
}

bool condition_compile(struct process *process, struct cursor *text, struct bytecode *code,
                       struct untyped_symbols *untyped, struct buf *out, struct error *err)
{
    struct expression_scope scope = {process->arch, process->program.registers, find_symbol, process, untyped};
    size_t where;
    *text = strip_decoration(*text);
    if (expression_compile(&scope, *text, code, &where, err))
        return true;
    point_at(*text, where, out);
    return fail(err, err->kind, "column %zu: %s", where + 1, err->text);
}

/* As `break` takes it: a symbol with no offset and no star. */
static bool names_function(struct cursor place)
{
    int first = cursor_peek(&place);
    return first != '*' && first != '&' && (first < '0' || first > '9') && !memchr(place.at, '+', cursor_left(&place));
}

static bool set_filter(struct process *process, struct cursor place, struct cursor text, struct buf *out,
                       struct error *err)
{
    struct bytecode code;
    struct untyped_symbols untyped = {0};
    uint64_t address;
    if (!cursor_left(&text))
        return fail(err, ERROR_MALFORMED, "usage: monitor condition ADDRESS EXPRESSION | list | clear [ADDRESS]");
    if (!condition_parse_place(process, place, &address, err) ||
        !condition_compile(process, &text, &code, &untyped, out, err))
        return false;
    char *kept = xstrndup((const char *)text.at, cursor_left(&text));
    const struct filter *filter = filter_set(process, address, names_function(place), kept, code, untyped, err);
    free(kept);
    if (filter)
        put_filter(process, filter, out);
    return filter != NULL;
}

bool condition_command(struct client *client, struct cursor words, struct buf *out, struct error *err)
{
    struct cursor first = cursor_word(&words);
    if (!cursor_left(&first) || (cursor_is(&first, "list") && !cursor_left(&words)))
        return list_filters(client->process, out);
    if (cursor_is(&first, "clear"))
        return clear_filters(client->process, words, out, err);
    return set_filter(client->process, first, words, out, err);
}
