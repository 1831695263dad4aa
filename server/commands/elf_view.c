/* rspd elf-view: writes the ELF file that rspd would show gdb for a Mach-O file. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arguments.h"
#include "base/log.h"
#include "commands/commands.h"
#include "elfview/view.h"
#include "image/debug_file.h"

enum {
    EXIT_BAD_INPUT = 2,
};

static const char usage[] =
    "usage: rspd elf-view [--dsym PATH] [--arch ARCH] [--address-bits N] MACHO --output FILE\n"
    "\n"
    "Writes a Mach-O program or library as an ELF file that gdb can read.\n"
    "  --dsym PATH       Its debug information. By default MACHO.dSYM, or that of the bundle it is in\n"
    "  --arch ARCH       The slice of a fat file: arm64, arm64e, x86_64 or armv7. By default the one\n"
    "                    that the dSYM describes, with a preference for arm64\n"
    "  --address-bits N  How much of a signed return address is the address. Default 39\n"
    "  -o, --output FILE Where to write it\n";

struct request {
    const char *input, *output, *dsym, *arch, *address_bits;
};

static void parse(char **argv, struct request *request)
{
    const struct flag flags[] = {
        {"output", 'o', "a value", .value = &request->output},
        {"dsym", .needs = "a value", .value = &request->dsym},
        {"arch", .needs = "a value", .value = &request->arch},
        {"address-bits", .needs = "a value", .value = &request->address_bits},
        {0},
    };
    struct arguments arguments = {"rspd elf-view", usage, flags, .argv = argv};
    request->input = arguments_only(&arguments, "Mach-O file");
    if (!request->output)
        arguments_refuse(&arguments, "elf-view needs --output FILE");
}

/* An image and its debug information. */
struct slice {
    struct image *image, *dsym;
    struct error dsym_error;
};

static void slice_close(struct slice *slice)
{
    if (slice->dsym)
        image_close(slice->dsym);
    if (slice->image)
        image_close(slice->image);
}

static const char *slice_name(struct image *image)
{
    return view_is_arm64e(image) ? "arm64e" : arch_of(image->cpu)->name;
}

static bool is_named(struct image *image, const char *name)
{
    const struct arch *arch = strcmp(name, "arm64e") == 0 ? NULL : arch_named(name);
    return strcmp(slice_name(image), arch ? arch->name : name) == 0;
}

static int preference(const struct slice *slice)
{
    return slice->image ? 1 + is_named(slice->image, "arm64") + 2 * (slice->dsym != NULL) : 0;
}

static bool choose_slice(const struct request *request, struct slice *best, struct error *err)
{
    size_t count = 1;
    for (size_t index = 0; index < count; index++) {
        struct slice slice = {.image = image_open_slice(request->input, index, &count, err)};
        if (!slice.image)
            return false;
        if (request->arch && !is_named(slice.image, request->arch)) {
            slice_close(&slice);
            continue;
        }
        slice.dsym = request->dsym ? dsym_open(request->dsym, slice.image, &slice.dsym_error)
                                   : dsym_find(request->input, slice.image, &slice.dsym_error);
        if (preference(&slice) > preference(best)) {
            slice_close(best);
            *best = slice;
        } else {
            slice_close(&slice);
        }
    }
    if (!best->image)
        return fail(err, ERROR_NOT_FOUND, "%s has no %s slice", request->input, request->arch);
    if (count > 1 && !request->arch)
        log_notice("taking the %s slice of %s; --arch chooses another", slice_name(best->image), request->input);
    return true;
}

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat status;
    return path && stat(path, &status) == 0 && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

static bool copy_view(const struct view *view, FILE *file)
{
    static uint8_t block[1 << 16];
    size_t len;
    for (uint64_t offset = 0; (len = view_read(view, offset, block, sizeof block)) > 0; offset += len) {
        if (fwrite(block, 1, len, file) != len)
            return false;
    }
    return fflush(file) == 0;
}

static bool write_view(const struct view *view, const struct request *request, struct error *err)
{
    struct stat status;
    if (stat(request->output, &status) == 0 &&
        (is_same_file(request->input, &status) || is_same_file(request->dsym, &status)))
        return fail(err, ERROR_DENIED, "%s is an input: choose another name for --output", request->output);
    FILE *file = fopen(request->output, "wb");
    if (!file)
        return fail_errno(err, "cannot create %s", request->output);
    bool written = copy_view(view, file) || fail_errno(err, "cannot write %s", request->output);
    if (!written && fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode))
        unlink(request->output);
    fclose(file);
    return written;
}

static bool convert(const struct request *request, const struct slice *slice, struct error *err)
{
    uint64_t bits = 0;
    if (request->address_bits && (!parse_decimal(request->address_bits, 64, &bits) || bits < 32))
        return fail(err, ERROR_MALFORMED, "--address-bits takes a number from 32 to 64, not %s", request->address_bits);
    if (slice->image->format != IMAGE_MACHO)
        return fail(err, ERROR_UNSUPPORTED, "%s is not a Mach-O file", request->input);
    if (request->dsym && !slice->dsym)
        return fail(err, slice->dsym_error.kind, "%s", slice->dsym_error.text);

    struct view_options options = {.address_bits = bits, .analysis_budget = UINT64_MAX};
    struct view *view = view_make(slice->image, slice->dsym, &options, err);
    if (!view)
        return fail(err, err->kind, "%s: %s", request->input, err->text);
    bool written = write_view(view, request, err);
    view_free(view);
    if (written && !slice->dsym)
        log_notice("the view has symbols but no source lines: %s", slice->dsym_error.text);
    return written;
}

int command_elf_view(char **argv)
{
    struct request request = {0};
    struct error err;
    parse(argv, &request);
    struct slice slice = {0};
    bool done = choose_slice(&request, &slice, &err) && convert(&request, &slice, &err);
    slice_close(&slice);
    if (!done)
        log_notice("%s", err.text);
    return done ? 0 : EXIT_BAD_INPUT;
}
