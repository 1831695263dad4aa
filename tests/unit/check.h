/* The unit test harness. A TEST registers itself; a failed check reports its place and the test goes on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void check_register(const char *name, void (*run)(void));
bool check_true(const char *file, int line, const char *what, bool holds);
bool check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected);
bool check_text(const char *file, int line, const char *what, const char *actual, const char *expected);
bool check_contains(const char *file, int line, const char *what, const char *actual, const char *part);

#define TEST(name)                                                                                                     \
    static void test_##name(void);                                                                                     \
    __attribute__((constructor)) static void register_##name(void)                                                     \
    {                                                                                                                  \
        check_register(#name, test_##name);                                                                            \
    }                                                                                                                  \
    static void test_##name(void)

/* Each yields whether it held. `what` names the case. */
#define CHECK(condition) check_true(__FILE__, __LINE__, #condition, (condition))
#define CHECK_EQUAL(what, actual, expected) check_equal(__FILE__, __LINE__, what, actual, expected)
#define CHECK_TEXT(what, actual, expected) check_text(__FILE__, __LINE__, what, actual, expected)
#define CHECK_CONTAINS(what, actual, part) check_contains(__FILE__, __LINE__, what, actual, part)

/* Ends the test if the condition fails. */
#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            check_true(__FILE__, __LINE__, #condition, false);                                                         \
            return;                                                                                                    \
        }                                                                                                              \
    } while (0)

/* The next number of a seeded sequence, for property tests. */
uint64_t check_random(uint64_t *state);
