/* Runs the registered tests: all of them, or those named. `--list` prints their names. */
#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TESTS_MAX = 1024
};

static struct {
    const char *name;
    void (*run)(void);
} tests[TESTS_MAX];
static size_t test_count;
static unsigned failed_checks;

void check_register(const char *name, void (*run)(void))
{
    if (test_count == TESTS_MAX)
        abort();
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

bool check_true(const char *file, int line, const char *what, bool holds)
{
    if (!holds) {
        printf("%s:%d: failed: %s\n", file, line, what);
        failed_checks++;
    }
    return holds;
}

bool check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected)
{
    if (check_true(file, line, what, actual == expected))
        return true;
    printf("    got 0x%" PRIx64 ", expected 0x%" PRIx64 "\n", actual, expected);
    return false;
}

bool check_text(const char *file, int line, const char *what, const char *actual, const char *expected)
{
    if (check_true(file, line, what, actual && strcmp(actual, expected) == 0))
        return true;
    printf("    got      \"%s\"\n    expected \"%s\"\n", actual ? actual : "(null)", expected);
    return false;
}

bool check_contains(const char *file, int line, const char *what, const char *actual, const char *part)
{
    if (check_true(file, line, what, actual && strstr(actual, part)))
        return true;
    printf("    got \"%s\", which lacks \"%s\"\n", actual ? actual : "(null)", part);
    return false;
}

/* SplitMix64 */
uint64_t check_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

static bool is_chosen(const char *name, int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], name) == 0)
            return true;
    }
    return argc == 1;
}

int main(int argc, char **argv)
{
    bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    unsigned passed = 0;
    unsigned failed = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < test_count; i++) {
        if (listing)
            puts(tests[i].name);
        if (!is_chosen(tests[i].name, argc, argv))
            continue;
        failed_checks = 0;
        tests[i].run();
        if (failed_checks)
            printf("FAILED %s\n", tests[i].name);
        failed += failed_checks > 0;
        passed += failed_checks == 0;
    }
    if (listing)
        return 0;
    printf("%s: %u ok, %u not ok\n", argv[0], passed, failed);
    return failed || !passed;
}
