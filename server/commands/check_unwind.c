/* rspd check-unwind: reports where a file's unwind tables disagree with its code. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/arguments.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "commands/commands.h"
#include "unwind/verify/verify.h"

enum {
    EXIT_CLEAN,
    EXIT_FINDINGS,
    EXIT_BAD_INPUT,
    PROGRESS_FUNCTIONS_MIN = 2000,
    PROGRESS_PERIOD_MS = 100,
    EXAMPLES_MAX = 3,
};

static const char usage[] = "Usage: rspd check-unwind [--json] [--arch ARCH] [--list-unchecked] FILE\n"
                            "\n"
                            "Compares the unwind tables of an ELF, Mach-O or PE file with what its code does.\n"
                            "\n"
                            "  --json             print one JSON object\n"
                            "  --arch ARCH        check one slice of a fat file: arm64, armv7 or x86_64\n"
                            "  --list-unchecked   name every function that could not be checked\n"
                            "\n"
                            "Exit status: 0 no findings, 1 findings, 2 bad input.\n";

static const char *const cpu_names[] = {[CPU_ARM64] = "arm64", [CPU_ARMV7] = "armv7", [CPU_X86_64] = "x86_64"};

struct request {
    const char *path;
    int cpu;
    bool as_json, lists_unchecked;
};

struct slice {
    struct image *image;
    struct verification verification;
};

struct slices {
    const char *path;
    VEC(struct slice) all;
};

struct totals {
    size_t functions, unchecked, findings, faulty;
};

static void take_cpu(struct arguments *arguments, const char *name)
{
    static const struct {
        const char *name;
        enum cpu cpu;
    } spellings[] = {
        {"arm64", CPU_ARM64},   {"arm64e", CPU_ARM64}, {"aarch64", CPU_ARM64}, {"armv7", CPU_ARMV7},
        {"armv7s", CPU_ARMV7},  {"arm", CPU_ARMV7},    {"armhf", CPU_ARMV7},   {"x86_64", CPU_X86_64},
        {"x86-64", CPU_X86_64}, {"amd64", CPU_X86_64}, {"x64", CPU_X86_64},
    };
    for (size_t i = 0; i < COUNT(spellings); i++) {
        if (!strcmp(name, spellings[i].name)) {
            ((struct request *)arguments->context)->cpu = (int)spellings[i].cpu;
            return;
        }
    }
    arguments_refuse(arguments, "unknown architecture '%s': use arm64, armv7 or x86_64", name);
}

struct progress {
    uint64_t next_ms;
    bool is_shown;
};

static void show_progress(void *context, size_t done, size_t total)
{
    struct progress *progress = context;
    uint64_t now = now_ms();
    if (total < PROGRESS_FUNCTIONS_MIN || now < progress->next_ms)
        return;
    fprintf(stderr, "\rChecking function %zu of %zu (%zu%%)", done + 1, total, done * 100 / total);
    progress->next_ms = now + PROGRESS_PERIOD_MS;
    progress->is_shown = true;
}

static bool check_slice(struct image *image, struct slices *slices, struct error *err)
{
    struct progress progress = {0};
    struct verify_options options = {.progress = isatty(STDERR_FILENO) ? show_progress : NULL, .context = &progress};
    VEC_PUSH(&slices->all, (struct slice){.image = image});
    bool is_sound = verify_image(image, &options, &slices->all.items[slices->all.count - 1].verification, err);
    if (progress.is_shown)
        fputs("\r\033[K", stderr);
    return is_sound || fail(err, err->kind, "%s: %s", slices->path, err->text);
}

/* Its callees may pop their arguments, which nothing at the call shows. */
static bool refuse_i386(struct image *image, const char *path, struct error *err)
{
    image_close(image);
    return fail(err, ERROR_UNSUPPORTED, "%s: it is for i386, and only arm64, armv7 and x86-64 can be checked", path);
}

static bool check_file(const struct request *request, struct slices *slices, struct error *err)
{
    size_t count = 1;
    for (size_t index = 0; index < count; index++) {
        struct image *image = image_open_slice(request->path, index, &count, err);
        if (!image && !strstr(err->text, request->path))
            error_set(err, err->kind, "%s: %s", request->path, err->text);
        if (!image)
            return false;
        if (request->cpu != IMAGE_ANY_CPU && request->cpu != (int)image->cpu)
            image_close(image);
        else if (image->cpu == CPU_I386)
            return refuse_i386(image, request->path, err);
        else if (!check_slice(image, slices, err))
            return false;
    }
    return slices->all.count || fail(err, ERROR_NOT_FOUND, "%s has no %s code", request->path, cpu_names[request->cpu]);
}

static void count_slice(const struct slice *slice, struct totals *totals)
{
    for (size_t i = 0; i < slice->verification.verdicts.count; i++) {
        const struct verdict *verdict = &slice->verification.verdicts.items[i];
        totals->functions += verdict->has_table;
        totals->unchecked += verdict->reason != CHECKED;
        totals->findings += verdict->findings.count;
        totals->faulty += verdict->findings.count != 0;
    }
}

static void json_put_function(struct buf *out, const struct slice *slice, const struct verdict *verdict)
{
    if (verdict->name)
        json_put_string(out, "function", verdict->name);
    else
        json_put_address(out, "function", verdict->start);
    json_put_address(out, "function_address", verdict->start);
    json_put_string(out, "arch", cpu_names[slice->image->cpu]);
}

static void json_put_findings(struct buf *out, const struct slice *slice, struct verdict *verdict)
{
    VEC_EACH (finding, &verdict->findings) {
        json_open_object(out, NULL);
        json_put_function(out, slice, verdict);
        json_put_address(out, "address", finding->address);
        json_put_string(out, "instruction", finding->instruction);
        json_put_string(out, "previous", finding->previous);
        json_put_string(out, "table", finding->table);
        json_put_string(out, "code", finding->code);
        json_put_string(out, "effect", finding->effect);
        json_put_string(out, "kind", fault_name(finding->fault));
        json_put_string(out, "format", unwind_method_name(finding->method));
        json_put_number(out, "instructions", finding->count);
        json_close_object(out);
    }
}

static void put_json(struct buf *out, struct slices *slices, const struct totals *totals)
{
    json_open_object(out, NULL);
    json_put_number(out, "functions", totals->functions);
    json_put_number(out, "checked", totals->functions - totals->unchecked);
    json_put_number(out, "unchecked", totals->unchecked);
    json_open_array(out, "findings");
    VEC_EACH (slice, &slices->all)
        VEC_EACH (verdict, &slice->verification.verdicts)
            json_put_findings(out, slice, verdict);
    json_close_array(out);
    json_open_array(out, "unchecked_functions");
    VEC_EACH (slice, &slices->all) {
        VEC_EACH (verdict, &slice->verification.verdicts) {
            if (verdict->reason == CHECKED)
                continue;
            json_open_object(out, NULL);
            json_put_function(out, slice, verdict);
            json_put_address(out, "address", verdict->reason_address);
            json_put_string(out, "reason", unchecked_reason_text(verdict->reason));
            json_close_object(out);
        }
    }
    json_close_array(out);
    json_close_object(out);
    buf_put_byte(out, '\n');
}

static void put_place(struct buf *out, const struct verdict *verdict, uint64_t address)
{
    if (verdict->name)
        text_put_terminal(out, verdict->name);
    else
        buf_printf(out, "0x%" PRIx64, verdict->start);
    if (address != verdict->start)
        buf_printf(out, "+0x%" PRIx64, address - verdict->start);
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void put_finding(struct buf *out, const struct verdict *verdict, const struct finding *finding)
{
    static const char *const formats[] = {
        [UNWIND_BY_COMPACT] = "compact unwind",
        [UNWIND_BY_DWARF] = "DWARF CFI",
        [UNWIND_BY_EHABI] = "ARM EHABI",
        [UNWIND_BY_PDATA] = ".pdata",
    };
    put_place(out, verdict, finding->address);
    buf_printf(out, " at 0x%" PRIx64 ": %s is wrong", finding->address, formats[finding->method]);
    if (finding->count > 1)
        buf_printf(out, " here and at %u more instruction%s", finding->count - 1, plural(finding->count - 1));
    buf_printf(out, "\n  at:     %s\n", finding->instruction);
    if (finding->previous)
        buf_printf(out, "  after:  %s\n", finding->previous);
    buf_printf(out, "  table:  %s\n  code:   %s\n  effect: %s\n\n", finding->table, finding->code, finding->effect);
}

static void put_unchecked(struct buf *out, struct slice *slice, enum unchecked_reason reason, bool lists_all)
{
    size_t count = 0;
    struct buf names = {0};
    VEC_EACH (verdict, &slice->verification.verdicts) {
        if (verdict->reason != reason || (++count > EXAMPLES_MAX && !lists_all))
            continue;
        buf_put_text(&names, "    ");
        put_place(&names, verdict, verdict->reason_address);
        buf_put_byte(&names, '\n');
    }
    if (count)
        buf_printf(out, "  %zu unchecked: %s\n%s", count, unchecked_reason_text(reason), buf_text(&names));
    if (count > EXAMPLES_MAX && !lists_all)
        buf_printf(out, "    and %zu more (--list-unchecked)\n", count - EXAMPLES_MAX);
    buf_free(&names);
}

static void put_slice(struct buf *out, const struct request *request, struct slice *slice)
{
    struct totals totals = {0};
    count_slice(slice, &totals);
    VEC_EACH (verdict, &slice->verification.verdicts)
        VEC_EACH (finding, &verdict->findings)
            put_finding(out, verdict, finding);
    text_put_terminal(out, request->path);
    buf_printf(out, " (%s): ", cpu_names[slice->image->cpu]);
    if (!totals.functions && !totals.findings) {
        buf_printf(out, "no function has an unwind table, so nothing was checked\n");
        return;
    }
    buf_printf(out, "%zu function%s with a table, %zu checked, %zu unchecked; ", totals.functions,
               plural(totals.functions), totals.functions - totals.unchecked, totals.unchecked);
    if (totals.findings)
        buf_printf(out, "%zu finding%s in %zu function%s\n", totals.findings, plural(totals.findings), totals.faulty,
                   plural(totals.faulty));
    else
        buf_printf(out, "no findings\n");
    for (unsigned reason = CHECKED + 1; reason < UNCHECKED_REASONS; reason++)
        put_unchecked(out, slice, reason, request->lists_unchecked);
}

static int report(const struct request *request, struct slices *slices, struct error *err)
{
    struct totals totals = {0};
    struct buf out = {0};
    VEC_EACH (slice, &slices->all) {
        count_slice(slice, &totals);
        if (!request->as_json)
            put_slice(&out, request, slice);
    }
    if (request->as_json)
        put_json(&out, slices, &totals);
    bool is_written = buf_write(&out, STDOUT_FILENO) || fail_errno(err, "cannot write the report");
    buf_free(&out);
    return !is_written ? EXIT_BAD_INPUT : totals.findings ? EXIT_FINDINGS : EXIT_CLEAN;
}

int command_check_unwind(char **argv)
{
    struct request request = {.cpu = IMAGE_ANY_CPU};
    struct error err;
    int status = EXIT_BAD_INPUT;
    const struct flag flags[] = {
        {"json", .is_given = &request.as_json},
        {"list-unchecked", .is_given = &request.lists_unchecked},
        {"arch", .needs = "a value: arm64, armv7 or x86_64", .take = take_cpu},
        {0},
    };
    log_set_program("rspd check-unwind");
    request.path =
        arguments_only(&(struct arguments){"rspd check-unwind", usage, flags, &request, .argv = argv}, "file");
    struct slices slices = {.path = request.path};
    if (check_file(&request, &slices, &err))
        status = report(&request, &slices, &err);
    if (status == EXIT_BAD_INPUT)
        log_notice("%s", err.text);
    VEC_EACH (slice, &slices.all) {
        verification_free(&slice->verification);
        image_close(slice->image);
    }
    VEC_FREE(&slices.all);
    return status;
}
