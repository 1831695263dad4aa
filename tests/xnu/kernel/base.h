/* What every part of the model uses: settings, seeded chance, time and the report. */
#ifndef XNU_BASE_H
#define XNU_BASE_H

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mach/mach.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The build makes hidden names local to the model, so that none can meet one of the server's. */
#pragma GCC visibility push(hidden)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_DOWN(value, unit) ((value) & ~((uint64_t)(unit) - 1))
#define ROUND_UP(value, unit) ROUND_DOWN((value) + (unit) - 1, unit)
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

enum {
    FAULT_STATUS = 86,
    FIRST_MODEL_FD = 100
};

enum trait {
    TRAIT_HARDENED = 1,
    TRAIT_RESTRICTED = 2,
    TRAIT_OTHER_USER = 4,
    TRAIT_DENY_ATTACH = 8,
    TRAIT_ARM64E = 16,
    TRAIT_TRANSLATED = 32,
    TRAIT_RESETS_PORTS = 64,
    TRAIT_NEEDS_DIALOG = 128,
    TRAIT_ENHANCED_SECURITY = 256,
    TRAIT_ONE_EXCEPTION_PORT = 512,
};

enum lack {
    LACKS_DEBUGGER = 1,
    LACKS_SET_EXCEPTION_PORT = 2,
    LACKS_THREAD_SET_STATE = 4,
    LACKS_DEVELOPER_MODE = 8,
    LACKS_ROOT = 16,
    LACKS_APPS = 32,
    LACKS_TOKENS = 64,
};

/* The releases at which something that the model knows of changed. */
enum kernel {
    XNU_7195 = 7195,   /* macOS 11, iOS 14 */
    XNU_8019 = 8019,   /* macOS 12, iOS 15 */
    XNU_11417 = 11417, /* macOS 15, iOS 18 */
    XNU_12377 = 12377, /* macOS 26, iOS 26 */
};

struct settings {
    enum kernel kernel;
    uint64_t seed, drain, head_start;
    const struct machine *machine; /* follows the program last loaded */
    const char *hung_file;
    unsigned traits, exec_traits, lacks;
    bool arm64e_debugger, ios, dyld_stays, trace;
};
extern struct settings settings;

void settings_read(void);
/* 0 if `word` names no trait. */
unsigned trait_named(const char *word);

/* A number in [low, high]: `tame` without a seed. */
uint64_t seeded(uint64_t tame, uint64_t low, uint64_t high);
/* True one time in `n`, and never without a seed. */
bool seeded_chance(unsigned n);
uint64_t scramble(uint64_t value);

uint64_t now(void);
void *allocate(size_t size);
void *reallocate(void *memory, size_t size);
char *copy_text(const char *text);
/* Moves a host descriptor out of the range that rspd may expect to be free, and keeps it from real children. */
int host_fd_adopt(int fd);
int host_fd_copy(int fd);

struct statistics {
    uint64_t calls, rights, peak_rights, instructions, faults;
};
extern struct statistics statistics;

PRINTF_LIKE(2) void report(bool to_stderr, const char *format, ...);
PRINTF_LIKE(1) void fault(const char *format, ...);
/* For a bad setting, or a failure of the host. */
PRINTF_LIKE(1) _Noreturn void panic(const char *format, ...);
PRINTF_LIKE(1) void trace_line(const char *format, ...);
#define TRACE(...) (settings.trace ? trace_line(__VA_ARGS__) : (void)0)

#pragma GCC visibility pop
#endif
