#include "report/demangle.h"

#include <dlfcn.h>
#include <string.h>

#include "base/vec.h"
#include "report/tool.h"

enum {
    NAME_MAX_LENGTH = 1024, /* demanglers recurse */
    EXPANSION_MAX = 8 << 20,
    SUBSTITUTIONS_MAX = 1024,
    TOOL_NAME_MAX = 16384,
    TOOL_PATIENCE_MS = 2000,
};

/* Loaded on first use, so that rspd neither needs a C++ library nor pays for one. */
static void *find_demangler(void)
{
    static const char *const libraries[] = {"/usr/lib/libc++abi.dylib", "libstdc++.so.6", "libc++abi.so.1"};
    static void *demangler;
    static bool has_looked;
    for (size_t i = 0; !has_looked && !demangler && i < COUNT(libraries); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_LOCAL);
        demangler = library ? dlsym(library, "__cxa_demangle") : NULL;
    }
    has_looked = true;
    return demangler;
}

/* The number of a back reference such as S_, S3_ or T0_, or -1. */
static int reference_at(const char *text)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    size_t length = *text == 'S' || *text == 'T' ? strspn(text + 1, digits) : SIZE_MAX;
    if (length == SIZE_MAX || text[1 + length] != '_')
        return -1;
    uint64_t number = 0;
    for (size_t i = 1; i <= length; i++)
        number = min_u64(number * 36 + (uint64_t)(strchr(digits, text[i]) - digits), SUBSTITUTIONS_MAX - 2);
    return (int)number + (length > 0);
}

/* A name is untrusted, and back references let a short one expand to terabytes. What a substitution stands for is no
 * longer than all the text before the first use of it, or of a later one. Template parameters likewise, in each scope;
 * and a pack expansion may repeat anything. */
static bool expands_modestly(const char *name)
{
    uint64_t total = 0, parameter = 0, bounds[SUBSTITUTIONS_MAX];
    int bounded = 0;
    for (const char *next = name; *next && total <= EXPANSION_MAX; next++) {
        int number = reference_at(next);
        total += 1 + (next[0] == 'D' && next[1] == 'p' ? total : 0);
        if (next[0] == 'Z' || next[0] == 'I')
            parameter = 0;
        if (number >= 0 && *next == 'T') {
            parameter = parameter ? parameter : total;
            total += parameter;
        } else if (number >= 0) {
            while (bounded <= number)
                bounds[bounded++] = total;
            total += bounds[number];
        }
    }
    return total <= EXPANSION_MAX;
}

char *demangle_type(const char *name)
{
    if (strnlen(name, NAME_MAX_LENGTH) == NAME_MAX_LENGTH || !expands_modestly(name))
        return NULL;
    char *(*demangler)(const char *name, char *out, size_t *size, int *status) = find_demangler();
    int status;
    return demangler ? demangler(name, NULL, NULL, &status) : NULL;
}

static char *cut_to_size(char *name)
{
    char *kept = name ? xstrndup(name, strnlen(name, NAME_KEPT_MAX)) : NULL;
    free(name);
    return kept;
}

static bool is_swift(const char *name)
{
    return (name[0] == '$' && name[1] && strchr("sSe", name[1])) || starts_with(name, "_T0");
}

/* Rust's older scheme passes for C++, but ends in a hash and has escapes of its own. */
static bool is_rust(const char *name)
{
    if (starts_with(name, "_R"))
        return name[2] && strchr("CINMXY", name[2]) && strchr(name + 2, 'C');
    for (const char *hash = name; starts_with(name, "_ZN") && (hash = strstr(hash, "17h")); hash++)
        if (strspn(hash + 3, "0123456789abcdef") == 16 && hash[19] == 'E')
            return true;
    return false;
}

bool name_is_mangled(const char *name)
{
    return starts_with(name, "_Z") || is_rust(name) || is_swift(name);
}

/* Tools that copy their input, a name on each line, with what they can read replaced. */
static const struct filter {
    bool (*reads)(const char *name);
    const char *argv[4];
} filters[] = {
    {is_rust, {"c++filt", "-n", "-i"}}, /* GNU's, which alone knows both schemes */
    {is_rust, {"rustfilt"}},
    {is_rust, {"llvm-cxxfilt", "-n"}},
    {is_rust, {"c++filt", "-n"}},
    {is_swift, {"swift-demangle", "--compact"}},
    {is_swift, {"swift", "demangle", "--compact"}},
};

static void run_filter(const struct filter *filter, const char *const *names, size_t count, char **readable)
{
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_$.";
    struct tool tool = {.argv = filter->argv, .file = -1};
    VEC(size_t) asked = {0};
    for (size_t i = 0; i < count; i++) {
        size_t len = readable[i] || !filter->reads(names[i]) ? 0 : strspn(names[i], plain);
        if (len && len < TOOL_NAME_MAX && !names[i][len]) {
            buf_printf(&tool.input, "%s\n", names[i]);
            VEC_PUSH(&asked, i);
        }
    }
    if (asked.count && tool_find(filter->argv[0], tool.path))
        tools_run(&tool, 1, TOOL_PATIENCE_MS);
    char *rest = buf_text(&tool.output);
    VEC_EACH (i, &asked) {
        const char *line = strsep(&rest, "\n");
        if (rest && line[0] && strcmp(line, names[*i]) != 0)
            readable[*i] = cut_to_size(xstrdup(line));
    }
    VEC_FREE(&asked);
    tool_free(&tool);
}

/* Apple's systems ship Swift's runtime, so a device needs no tool. */
static char *demangle_swift(const char *name)
{
    static void *library;
    static bool has_looked;
    if (!has_looked)
        library = dlopen("/usr/lib/swift/libswiftCore.dylib", RTLD_LAZY | RTLD_LOCAL);
    has_looked = true;
    char *(*demangler)(const char *name, size_t len, char *out, size_t *size, uint32_t flags) =
        library ? dlsym(library, "swift_demangle") : NULL;
    size_t len = strnlen(name, NAME_MAX_LENGTH);
    return demangler && len < NAME_MAX_LENGTH ? demangler(name, len, NULL, NULL, 0) : NULL;
}

void demangle_all(const char *const *names, size_t count, char **readable)
{
    for (size_t i = 0; i < count; i++)
        readable[i] = is_swift(names[i]) ? cut_to_size(demangle_swift(names[i])) : NULL;
    for (size_t i = 0; i < COUNT(filters); i++)
        run_filter(&filters[i], names, count, readable);
    for (size_t i = 0; i < count; i++)
        if (!readable[i] && starts_with(names[i], "_Z"))
            readable[i] = cut_to_size(demangle_type(names[i]));
}
