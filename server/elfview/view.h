/* A Mach-O image as the ELF file that gdb can read: the same addresses, its symbols, the DWARF of its dSYM, and call
 * frame information that holds at every instruction. */
#pragma once

#include "base/error.h"
#include "image/image.h"

struct view_options {
    /* The bits of a return address that are not its signature, or 0 for VIEW_ADDRESS_BITS. */
    unsigned address_bits;
    /* Functions are analysed until this many bytes of code have been. The rest get what their tables say. */
    uint64_t analysis_budget;
    /* Likewise for this many milliseconds. After three times as many, the rest get nothing. 0 is no limit. */
    uint64_t patience_ms;
};

enum {
    /* Signatures leave at least this many bits on every Apple system, and code is mapped within them. */
    VIEW_ADDRESS_BITS = 39,
};

struct view;

/* `dsym` may be null. Both images must outlive the view, which copies neither code nor DWARF. Null on failure. */
struct view *view_make(struct image *image, struct image *dsym, const struct view_options *options, struct error *err);

/* For when gdb will not ask for the slide, after an exec or in non-stop mode: a file that has the view's segments at
 * their loaded addresses, and names the view, as `name` in the same folder, for its separate debug file. Null on
 * failure. */
struct view *view_make_shell(const struct view *view, uint64_t slide, const char *name, struct error *err);

void view_free(struct view *view);

/* Whether the image is built to sign its return addresses. */
bool view_is_arm64e(struct image *image);

uint64_t view_size(const struct view *view);

/* Like pread, and short only at the end. What cannot be read of an image in memory reads as zeros. */
size_t view_read(const struct view *view, uint64_t offset, void *out, size_t len);
