/* Expressions are judged against this compiler's own value for the same text, and printf against the C library's. */
#include <stdio.h>

#include "check.h"
#include "condition_scope.h"

#pragma GCC diagnostic ignored "-Wparentheses"
#pragma GCC diagnostic ignored "-Wsign-compare"

/* The value, or the error with the column that it points at. */
static const char *evaluate(const char *text)
{
    static char result[600];
    struct bytecode code;
    struct error err;
    size_t where;
    uint64_t value;
    if (!scope_compile(cursor_over_text(text), &code, &where, &err))
        snprintf(result, sizeof result, "%zu: %s", where + 1, err.text);
    else if (bytecode_check(&code, &err) && scope_run(&code, NULL, &value, &err))
        snprintf(result, sizeof result, "%lld", (long long)value);
    else
        snprintf(result, sizeof result, "%s", err.text);
    free(code.bytes);
    return result;
}

static void check_value(const char *text, long long expected)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%lld", expected);
    CHECK_TEXT(text, evaluate(text), digits);
}

#define AS_IN_C(expression) check_value(#expression, (long long)(expression))

TEST(expressions_mean_what_they_do_in_c)
{
    /* NOLINTBEGIN(bugprone-*,misc-redundant-expression) */
    volatile int count = scope_memory.count;
    volatile short small = scope_memory.small;
    const int *table = scope_memory.table;
    const void *pointer = table;
    AS_IN_C(1 + 2 * 3 - 8 / 3 % 2);
    AS_IN_C(1 << 4 >> 1 | 3 ^ 6 & 12);
    AS_IN_C(count / 2 + count % 2 + (count >> 1));
    AS_IN_C(count < 1U);
    AS_IN_C(count < 1L);
    AS_IN_C(count == 0xFFFFFFFB);
    AS_IN_C(count - 4294967291);
    AS_IN_C((unsigned)count / 2 + 0x7fffffff * 2U);
    AS_IN_C((unsigned long)count >> 60);
    AS_IN_C((unsigned char)small + (int8_t)small + 010 + 'a');
    AS_IN_C(-count * ~small + !count + !!small);
    AS_IN_C(count >= -5 && small <= 299 || small != count);
    AS_IN_C(count > 0 ? 1 : small > 0 ? count : 3U);
    AS_IN_C(*(int *)pointer + ((int *)pointer)[1] + *((int *)table + 2));
    AS_IN_C(*(2 + (unsigned short *)table) + *(int *)&count);
    AS_IN_C((int *)table + 2 - (int *)table);
    /* NOLINTEND(bugprone-*,misc-redundant-expression) */
}

TEST(expressions_see_the_thread)
{
    check_value("$rdi", 0xfffffffe);
    check_value("$edi == -2 && (int)$arg1 == -2 && $RSI == -1", 1);
    check_value("$hits + $tid + rdx", SCOPE_HITS + SCOPE_TID + 12);
    check_value("tick == 0X4000 && &tick == tick", 1);
    check_value("$rdx == 0 && *(int *)0", 0);
}

TEST(a_bad_expression_is_refused_at_its_place)
{
    static const char *const cases[][2] = {
        {"1 +", "4: expected a value"},
        {"(1 + 2", "7: expected )"},
        {"count = 3", "7: a condition cannot assign"},
        {"1 2", "3: expected an operator"},
        {"1 + $x0", "5: x86_64 has no register $x0"},
        {"2 * nothing", "5: there is no symbol nothing"},
        {"table == 1", "1: table takes 12 bytes"},
        {"*(void *)8", "1: say what type"},
        {"1.5", "1: this is not a whole number"},
        {"99999999999999999999", "1: the number does not fit"},
        {"*(int *)8", "cannot read 4 bytes at 0x8"},
        {"1 / ($rdx - 12)", "division by zero"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK_CONTAINS(cases[i][0], evaluate(cases[i][0]), cases[i][1]);

    char deep[EXPRESSION_LENGTH_MAX + 2] = "";
    memset(deep, '(', EXPRESSION_LENGTH_MAX);
    CHECK_CONTAINS("nesting", evaluate(deep), "nested deeper");
    deep[EXPRESSION_LENGTH_MAX] = '(';
    CHECK_CONTAINS("length", evaluate(deep), "longer than the limit");
}

static const char *run_hex(const char *hex)
{
    static char result[600];
    struct cursor text = cursor_over_text(hex);
    struct buf bytes = {0};
    struct error err;
    uint64_t value;
    cursor_hex_run(&text, &bytes);
    struct bytecode code = {bytes.data, bytes.len};
    if (bytecode_check(&code, &err) && scope_run(&code, NULL, &value, &err))
        snprintf(result, sizeof result, "%lld", (long long)value);
    else
        snprintf(result, sizeof result, "%s", err.text);
    buf_free(&bytes);
    return result;
}

/* From "Bytecode Descriptions" in GDB's manual. */
TEST(bytecode_is_run_within_bounds)
{
    static const char *const cases[][2] = {
        {"2201220222033303032a0827", "4"}, /* 1 2 3 rot: 3 - (1 - 2) */
        {"2207220932010327", "2"},         /* 7 9 pick 1: 9 - 7 */
        {"25800000000000000022ff16080527", "-9223372036854775808"},
        {"210000", "the bytecode is still running after 100000 steps"},
        {"2201210000", "the bytecode needs a stack deeper than 256"},
        {"0227", "the bytecode takes a value from an empty stack"},
        {"2201", "the bytecode runs past its end"},
        {"2401", "the bytecode ends inside the instruction at byte 0"},
        {"220121ffff", "the jump at byte 2 leaves the bytecode"},
        {"26ffff27", "there is no register 65535"},
        {"0127", "rspd does not run opcode 0x1"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK_TEXT(cases[i][0], run_hex(cases[i][0]), cases[i][1]);
}

TEST(the_frame_base_that_gdb_truncates_is_kept_whole)
{
    union general_regs before = scope_general;
    scope_general.x86_64.rsp = 0x7ffe00000000 + SCOPE_MEMORY - 32;
    scope_general.x86_64.rbp = 0x7ffe00000000 + SCOPE_MEMORY + 4;
    CHECK_TEXT("a local at rbp-4", run_hex("260006162022040319162027"), "-5");
    scope_general.x86_64.rbp = 0xfffffffd;
    CHECK_TEXT("an int that lives in rbp", run_hex("260006162022010227"), "-2");
    scope_general = before;
}

static void check_print(const char *format, uint64_t value, const char *expected)
{
    struct buf code = {0};
    struct buf output = {0};
    uint64_t ignored;
    buf_put_byte(&code, OP_CONST64);
    for (int shift = 56; shift >= 0; shift -= 8)
        buf_put_byte(&code, (uint8_t)(value >> shift));
    buf_put(&code, (uint8_t[]){OP_CONST8, 0, OP_CONST8, 0, OP_PRINTF, 1, 0, (uint8_t)(strlen(format) + 1)}, 8);
    buf_put(&code, format, strlen(format) + 1);
    buf_put_byte(&code, OP_END);
    CHECK(scope_run(&(struct bytecode){code.data, code.len}, &output, &ignored, NULL));
    CHECK_TEXT(format, buf_text(&output), expected);
    buf_free(&code);
    buf_free(&output);
}

#pragma GCC diagnostic ignored "-Wformat-nonliteral"

TEST(dprintf_prints_integers_as_the_c_library_does)
{
    static const char *const flags[] = {"", "-", "0", "#", "+", " ", "#0", "+-"};
    static const char *const sizes[] = {"", "7", "24", ".0", ".5", "9.3"};
    static const char *const lengths[] = {"hh", "h", "", "ll"};
    uint64_t random = 0;
    for (int i = 0; i < 5000; i++) {
        char format[32];
        char expected[64];
        const char *flag = flags[check_random(&random) % COUNT(flags)];
        const char *size = sizes[check_random(&random) % COUNT(sizes)];
        const char *length = lengths[check_random(&random) % COUNT(lengths)];
        snprintf(format, sizeof format, "%%%s%s%s%c|", flag, size, length, "diuoxX"[check_random(&random) % 6]);
        unsigned shift = check_random(&random) % 64;
        uint64_t value = check_random(&random) >> shift >> 1;
        if (length[0] == 'l')
            snprintf(expected, sizeof expected, format, value = i % 2 ? value : -value);
        else
            snprintf(expected, sizeof expected, format, (unsigned)value);
        check_print(format, value, expected);
    }
}

TEST(dprintf_keeps_the_targets_strings_text)
{
    check_print("%s|100%%\\t\\101\\n", SCOPE_MEMORY + offsetof(struct scope_memory, name), "a\\x1bb\n|100%\tA\n");
    check_print("%-8s|", 0, "(null)  |");
}
