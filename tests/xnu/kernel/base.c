/* Settings from the environment, seeded chance, and the report. */
#include "cpu.h"

#include <stdarg.h>
#include <time.h>

struct settings settings;
struct statistics statistics;

static uint64_t chance_state;
static int report_fd = -1;

static const char *const trait_names[] = {
    "hardened",     "restricted",   "other-user",        "deny-attach",        "arm64e", "translated",
    "resets-ports", "needs-dialog", "enhanced-security", "one-exception-port", NULL};
static const char *const lack_names[] = {
    "debugger", "set-exception-port", "thread-set-state", "developer-mode", "root", "apps", "tokens", NULL};

static unsigned bit_named(const char *const *names, const char *word)
{
    for (unsigned i = 0; names[i]; i++)
        if (!strcmp(names[i], word))
            return 1u << i;
    return 0;
}

unsigned trait_named(const char *word)
{
    return bit_named(trait_names, word);
}

static const char *setting(const char *variable, const char *otherwise)
{
    const char *value = getenv(variable);
    return value && *value ? value : otherwise;
}

static unsigned setting_bits(const char *variable, const char *const *names)
{
    char *list = copy_text(setting(variable, "")), *rest;
    unsigned bits = 0;
    for (char *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        if (!bit_named(names, word))
            panic("%s: unknown word '%s'", variable, word);
        bits |= bit_named(names, word);
    }
    free(list);
    return bits;
}

static bool setting_is(const char *variable, const char *usual, const char *other)
{
    const char *value = setting(variable, usual);
    if (strcmp(value, usual) && strcmp(value, other))
        panic("%s must be %s or %s", variable, usual, other);
    return !strcmp(value, other);
}

void settings_read(void)
{
    settings.seed = chance_state = strtoull(setting("XNU_SEED", "0"), NULL, 0);
    settings.drain = (uint64_t)(strtod(setting("XNU_DRAIN", "3"), NULL) * (double)SECOND);
    settings.head_start = strtoull(setting("XNU_HEAD_START", "2000000"), NULL, 10);
    settings.traits = setting_bits("XNU_TARGET", trait_names);
    settings.exec_traits = setting_bits("XNU_EXEC", trait_names);
    settings.lacks = setting_bits("XNU_WITHHOLD", lack_names);
    settings.arm64e_debugger = setting_is("XNU_DEBUGGER", "arm64", "arm64e");
    settings.ios = setting_is("XNU_OS", "macos", "ios");
    settings.kernel = (enum kernel)atoi(setting("XNU_KERNEL", "11417"));
    if (settings.kernel != XNU_7195 && settings.kernel != XNU_8019 && settings.kernel != XNU_11417 &&
        settings.kernel != XNU_12377)
        panic("XNU_KERNEL must be 7195, 8019, 11417 or 12377");
    settings.dyld_stays = setting_is("XNU_DYLD", "move", "stay") || settings.kernel < XNU_11417;
    settings.hung_file = setting("XNU_HUNG_FILE", NULL);
    settings.trace = setting_is("XNU_TRACE", "0", "1");
    for (size_t i = 0; i < COUNT(machines); i++)
        if (!strcmp(machines[i]->name, setting("XNU_CPU", "arm64")))
            settings.machine = machines[i];
    if (!settings.machine)
        panic("XNU_CPU must be arm64, x86_64 or armv7");

    const char *path = setting("XNU_REPORT", NULL);
    if (path && (report_fd = host_fd_adopt(open(path, O_WRONLY | O_APPEND | O_CREAT, 0666))) < 0)
        panic("XNU_REPORT: cannot open %s: %s", path, strerror(errno));
}

/* The finaliser of SplitMix64. */
uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9u;
    value = (value ^ value >> 27) * 0x94d049bb133111ebu;
    return value ^ value >> 31;
}

uint64_t seeded(uint64_t tame, uint64_t low, uint64_t high)
{
    if (!settings.seed)
        return tame;
    chance_state += 0x9e3779b97f4a7c15u;
    return low + scramble(chance_state) % (high - low + 1);
}

bool seeded_chance(unsigned n)
{
    return seeded(0, 1, n) == 1;
}

uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

void *reallocate(void *memory, size_t size)
{
    void *moved = reallocarray(memory, size ? size : 1, 1);
    if (!moved)
        panic("out of memory");
    return moved;
}

void *allocate(size_t size)
{
    return memset(reallocate(NULL, size), 0, size);
}

char *copy_text(const char *text)
{
    return memcpy(allocate(strlen(text) + 1), text, strlen(text) + 1);
}

int host_fd_copy(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, FIRST_MODEL_FD);
}

int host_fd_adopt(int fd)
{
    if (fd < 0)
        return -1;
    int moved = host_fd_copy(fd);
    close(fd);
    return moved;
}

__attribute__((format(printf, 4, 0))) static void emit(bool to_file, bool to_stderr, const char *prefix,
                                                       const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    if (to_file && report_fd >= 0)
        dprintf(report_fd, "xnu: %s%s\n", prefix, text);
    if (to_stderr || settings.trace)
        dprintf(STDERR_FILENO, "xnu: %s%s\n", prefix, text);
}

void report(bool to_stderr, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(true, to_stderr, "", format, arguments);
    va_end(arguments);
}

void fault(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(true, true, "FAULT: ", format, arguments);
    va_end(arguments);
    statistics.faults++;
}

void panic(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(true, true, "FAULT: ", format, arguments);
    va_end(arguments);
    _exit(FAULT_STATUS);
}

void trace_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(false, true, "  ", format, arguments);
    va_end(arguments);
}
