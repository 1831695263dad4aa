/* Source lines and inlined calls, from a symbolizer that is run once for each image. It is given a file that has been
 * checked against the image, and numbers: no text from the program or the report. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/map.h"
#include "base/search.h"
#include "image/debug_file.h"
#include "report/demangle.h"
#include "report/report.h"
#include "report/tool.h"

enum {
    PATIENCE_MS = 300000,
    INLINED_MAX = 256,
    LISTED_MAX = 8,
};

enum symbolizer {
    SYMBOLIZER_LLVM,
    SYMBOLIZER_ATOS,
    SYMBOLIZER_ADDR2LINE,
    SYMBOLIZER_COUNT,
};

static const char *const symbolizer_names[SYMBOLIZER_COUNT] = {"llvm-symbolizer", "atos", "addr2line"};

struct question {
    uint64_t address; /* as linked */
    struct place *place;
};

/* All that is asked about one image. */
struct job {
    const struct report_image *image;
    struct image *file;
    enum symbolizer symbolizer;
    VEC(struct question) questions; /* by address */
    const char *argv[10];
    char arch_option[32];
};

/* The slice of a fat file is chosen by this name. */
static const char *slice_name(const struct image *file)
{
    uint32_t subtype = file->macho.cpu_subtype & 0xffffff;
    if (file->cpu == CPU_ARM64 && subtype == 2)
        return "arm64e";
    if (file->cpu == CPU_X86_64 && subtype == 8)
        return "x86_64h";
    return file->cpu == CPU_ARMV7 && subtype == 11 ? "armv7s" : arch_of(file->cpu)->name;
}

/* LLVM cannot follow what dwz has moved to a file shared by a package, and GNU's tool reads no Mach-O. */
static bool choose_symbolizer(struct job *job, struct tool *tool)
{
    bool is_macho = job->file->format == IMAGE_MACHO;
    enum symbolizer order[] = {SYMBOLIZER_LLVM, is_macho ? SYMBOLIZER_ATOS : SYMBOLIZER_ADDR2LINE};
    size_t first = image_section_named(job->file, ".gnu_debugaltlink") ? 1 : 0;
    for (size_t i = 0; i < COUNT(order); i++)
        if (tool_find(symbolizer_names[job->symbolizer = order[(first + i) % COUNT(order)]], tool->path))
            return true;
    return false;
}

static bool has_mangled_names(struct image *file)
{
    size_t count;
    const struct image_symbol *symbols = image_symbols(file, &count);
    for (size_t i = 0; i < count; i++)
        if (name_is_mangled(symbols[i].name))
            return true;
    return false;
}

/* By its path, beside which split DWARF is looked for, unless that has come to mean another file. */
static const char *name_for_tool(const struct image *file, struct tool *tool)
{
    struct stat named, opened;
    if (file->path[0] == '/' && stat(file->path, &named) == 0 && fstat(image_descriptor(file), &opened) == 0 &&
        named.st_dev == opened.st_dev && named.st_ino == opened.st_ino)
        return file->path;
    tool->file = image_descriptor(file);
    return TOOL_FILE;
}

static void prepare(struct job *job, struct tool *tool)
{
    const char *path = name_for_tool(job->file, tool), *slice = slice_name(job->file);
    snprintf(job->arch_option, sizeof job->arch_option, "--default-arch=%s", slice);
    /* Asked for a linkage name, LLVM gives that of the symbol, which in C may be a clone's or an alias. */
    const char *names = has_mangled_names(job->file) ? "--functions=linkage" : "--functions=short";
    const char *lines[SYMBOLIZER_COUNT][COUNT(job->argv)] = {
        {tool->path, "--output-style=GNU", "-a", "-i", names, "--no-demangle", job->arch_option, "-e", path},
        {tool->path, "-i", "-fullPath", "-arch", slice, "-o", path},
        {tool->path, "-a", "-i", "-f", "-e", path},
    };
    memcpy((void *)job->argv, (const void *)lines[job->symbolizer], sizeof job->argv);
    tool->argv = job->argv;
    sort_array(job->questions.items, job->questions.count, sizeof *job->questions.items, compare_keys);
    VEC_EACH (question, &job->questions)
        if (question == job->questions.items || question->address != question[-1].address)
            buf_printf(&tool->input, "0x%" PRIx64 "\n", question->address);
}

static char *known_text(const char *text, size_t len)
{
    return len && !(len == 2 && starts_with(text, "??")) ? xstrndup(text, min_u64(len, NAME_KEPT_MAX)) : NULL;
}

/* `location` is "FILE:LINE", with anything but a colon after it. */
static void add_call(struct place *place, const char *function, size_t function_len, const char *location)
{
    const char *colon = strrchr(location, ':');
    if (place->source.count < INLINED_MAX)
        VEC_PUSH(&place->source, (struct source_call){known_text(function, function_len),
                                                      known_text(location, colon ? (size_t)(colon - location) : 0),
                                                      colon ? strtoull(colon + 1, NULL, 10) : 0});
}

/* A compiler names the parts and copies of a function by adding to its symbol after a dot. */
static size_t length_without_clone_mark(const char *function)
{
    static const char *const marks[] = {".cold",      ".part.", ".isra.",       ".constprop.",
                                        ".lto_priv.", ".llvm.", ".specialized."};
    size_t len = strlen(function);
    for (size_t i = 0; i < COUNT(marks); i++) {
        const char *mark = strstr(function, marks[i]);
        if (mark && (mark[strlen(marks[i])] < 'A' || name_is_mangled(function)))
            len = min_u64(len, (size_t)(mark - function));
    }
    return len;
}

/* The address, and then two lines for each call. */
static void read_gnu_answer(char **rest, const struct question *question)
{
    while (*rest && (!starts_with(*rest, "0x") || strtoull(*rest, NULL, 16) != question->address))
        strsep(rest, "\n");
    strsep(rest, "\n");
    while (*rest && **rest && !starts_with(*rest, "0x")) {
        const char *function = strsep(rest, "\n"), *location = strsep(rest, "\n");
        if (*rest)
            add_call(question->place, function, length_without_clone_mark(function), location);
    }
}

/* "FUNCTION (in IMAGE) (FILE:LINE)" for each call, and then an empty line. */
static void read_atos_answer(char **rest, const struct question *question)
{
    for (const char *line; (line = strsep(rest, "\n")) && *line;) {
        const char *image = strstr(line, " (in "), *location = image ? strstr(image, ") (") : NULL;
        if (location)
            add_call(question->place, line, (size_t)(image - line), location + 3);
    }
}

static void read_answers(const struct job *job, char *rest)
{
    VEC_EACH (question, &job->questions) {
        struct place *place = question->place;
        if (question > job->questions.items && question->address == question[-1].address) {
            VEC_EACH (call, &question[-1].place->source)
                VEC_PUSH(&place->source, (struct source_call){call->function ? xstrdup(call->function) : NULL,
                                                              call->file ? xstrdup(call->file) : NULL, call->line});
            continue;
        }
        (job->symbolizer == SYMBOLIZER_ATOS ? read_atos_answer : read_gnu_answer)(&rest, question);
        /* With no line, all that a symbolizer has is the nearest symbol, right or wrong. */
        struct source_call *only = place->source.count == 1 ? place->source.items : NULL;
        if (only && (!only->file || (!only->line && !strchr(only->file, '/')))) {
            free(only->function);
            free(only->file);
            place->source.count = 0;
        }
    }
}

static void demangle_calls(const struct job *job)
{
    VEC(const char *) names = {0};
    VEC_EACH (question, &job->questions)
        VEC_EACH (call, &question->place->source)
            VEC_PUSH(&names, call->function ? call->function : "");
    char **readable = xcalloc(names.count + 1, sizeof *readable), **next = readable;
    demangle_all(names.items, names.count, readable);
    VEC_EACH (question, &job->questions) {
        VEC_EACH (call, &question->place->source) {
            if (*next) {
                free(call->function);
                call->function = *next;
            }
            next++;
        }
    }
    free((void *)readable);
    VEC_FREE(&names);
}

static struct image *file_with_lines(const struct report_image *image)
{
    struct image *files[] = {image->debug, image->file};
    for (size_t i = 0; i < COUNT(files); i++)
        if (files[i] && files[i]->path && image_has_lines(files[i]))
            return files[i];
    return NULL;
}

/* Names a few. */
static void note_image(struct buf *list, size_t *count, const struct report_image *image)
{
    if (++*count <= LISTED_MAX + 1)
        buf_printf(list, "%s%s", *count > 1 ? ", " : "", *count > LISTED_MAX ? "..." : path_basename(image->path));
}

static void plan_jobs(struct report *report, struct job *jobs)
{
    struct map by_image = {0};
    for (size_t i = 0; i < report->images.count; i++) {
        jobs[i] = (struct job){report->images.items[i], .file = file_with_lines(report->images.items[i])};
        map_put(&by_image, (uintptr_t)jobs[i].image, &jobs[i]);
    }
    VEC_EACH (each, &report->places) {
        struct place *place = *each;
        struct job *job = place->image && !place->source.count ? map_get(&by_image, (uintptr_t)place->image) : NULL;
        if (!job)
            continue;
        uint64_t address = place->pc - job->image->address + (job->file ? job->file->base : 0);
        VEC_PUSH(&job->questions, (struct question){address - place->pc_is_return, place});
    }
    map_free(&by_image);
}

void report_add_source(struct report *report)
{
    struct job *jobs = xcalloc(report->images.count + 1, sizeof *jobs);
    VEC(struct job *) running = {0};
    struct buf bare = {0}, unread = {0};
    size_t bare_count = 0, unread_count = 0, with_files = 0;
    report->has_source = true;
    plan_jobs(report, jobs);
    for (size_t i = 0; i < report->images.count; i++)
        with_files += jobs[i].file != NULL;
    struct tool *tools = xcalloc(with_files + 1, sizeof *tools);
    for (struct job *job = jobs; job < jobs + report->images.count; job++) {
        struct tool *tool = &tools[running.count];
        if (!job->questions.count || job->image->path[0] == '[')
            continue;
        tool->file = -1;
        if (job->image->refusal && !job->file) {
            log_notice("no source lines for %s: %s", job->image->path, job->image->refusal);
        } else if (!job->file) {
            note_image(&bare, &bare_count, job->image);
        } else if (!choose_symbolizer(job, tool)) {
            note_image(&unread, &unread_count, job->image);
        } else {
            prepare(job, tool);
            VEC_PUSH(&running, job);
        }
    }
    if (bare_count)
        log_notice("no debug information for %s. `rspd symbolicate --symbols PATH` can add it to a report in JSON",
                   buf_text(&bare));
    if (unread_count)
        log_notice(
            "no source lines for %s: there is no symbolizer in PATH. Install llvm-symbolizer (the llvm package), or "
            "run `rspd symbolicate` on the report's JSON where there is one",
            buf_text(&unread));
    tools_run(tools, running.count, PATIENCE_MS);
    for (size_t i = 0; i < running.count; i++) {
        if (tools[i].is_cut_short || !tools[i].output.len)
            log_notice("%s %s on %s", tools[i].path, tools[i].is_cut_short ? "did not finish" : "failed",
                       running.items[i]->file->path);
        read_answers(running.items[i], buf_text(&tools[i].output));
        demangle_calls(running.items[i]);
        tool_free(&tools[i]);
    }
    for (size_t i = 0; i < report->images.count; i++)
        VEC_FREE(&jobs[i].questions);
    VEC_FREE(&running);
    buf_free(&bare);
    buf_free(&unread);
    free(tools);
    free(jobs);
}
