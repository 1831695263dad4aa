// Exercises ld.so, libc, libm, libstdc++ and libgcc. It includes no C++ header, so it builds without a cross g++.
#include <math.h>
#include <regex.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

extern "C" char *__cxa_demangle(const char *name, char *out, size_t *size, int *status);

struct Base {
    virtual ~Base() = default;
};

struct Derived : Base {
};

static jmp_buf back;

static int compare(const void *a, const void *b)
{
    return strcmp(static_cast<const char *>(a), static_cast<const char *>(b));
}

static bool format_and_sort(int round)
{
    char lines[12][48];
    double value;
    for (int i = 0; i < 12; i++)
        snprintf(lines[i], sizeof lines[i], "%.9g %d %s", sin(i + round) * pow(1.7, i) + lgamma(i + 1.5), i, "x");
    qsort(lines, 12, sizeof lines[0], compare);
    return sscanf(lines[0], "%lf", &value) == 1 && strtod(lines[0], nullptr) == value;
}

static bool match_a_date(time_t when)
{
    char text[64];
    struct tm parts;
    regex_t pattern;
    strftime(text, sizeof text, "%a %Y-%m-%d", gmtime_r(&when, &parts));
    bool matches = !regcomp(&pattern, "^[A-Z].. ([0-9]+-?)+$", REG_EXTENDED) && !regexec(&pattern, text, 0, nullptr, 0);
    regfree(&pattern);
    return matches;
}

[[gnu::noinline]] static void leave(int depth, bool by_exception)
{
    struct Guard {
        Base *object = new Derived;
        ~Guard()
        {
            delete dynamic_cast<Derived *>(object);
        }
    };
    if (depth && by_exception)
        Guard(), leave(depth - 1, true);
    else if (by_exception)
        throw Derived();
    else
        longjmp(back, 1);
}

static bool throws_and_jumps()
{
    if (!setjmp(back))
        leave(0, false);
    try {
        leave(2, true);
    } catch (const Base &) {
        return true;
    }
    return false;
}

int main()
{
    for (int round = 0; round < 4; round++) {
        int status;
        free(__cxa_demangle("_ZNSt6vectorISt4pairIiPKcESaIS3_EE9push_backERKS3_", nullptr, nullptr, &status));
        if (status || !format_and_sort(round) || !match_a_date(round * 100000000) || !throws_and_jumps())
            return 1;
    }
    return 0;
}
