/* Makes the ELF view of any Mach-O file, and reads it back.
 * Covers: server/elfview/view.c server/elfview/elf.c server/elfview/symbols.c server/elfview/frames.c
 *         server/elfview/cfi.c server/elfview/sigtramp.c */
#include <stdlib.h>

#include "elfview/view.h"

enum {
    WHOLE_VIEW_MAX = 1 << 20,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_back(const struct view *view, const struct image *original)
{
    size_t size = min_u64(view_size(view), WHOLE_VIEW_MAX);
    uint8_t *bytes = xcalloc(size, 1);
    if (view_read(view, 0, bytes, size) != size || view_read(view, view_size(view), bytes, size) != 0)
        abort();
    struct image *image = image_open_bytes(bytes, size, IMAGE_ANY_CPU, NULL);
    if (image && (image->format != IMAGE_ELF || image->cpu != original->cpu))
        abort();
    if (image)
        image_close(image);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct image *image = image_open_bytes(data, size, IMAGE_ANY_CPU, NULL);
    if (!image)
        return 0;
    /* The image stands in for its own dSYM, and its length chooses how much of it is analysed. */
    struct view_options options = {.analysis_budget = size % 4 == 1 ? 64 : 1 << 14};
    struct view *view = view_make(image, image, &options, NULL);
    if (view)
        read_back(view, image);
    struct view *shell = view && view_size(view) <= WHOLE_VIEW_MAX ? view_make_shell(view, size, "view", NULL) : NULL;
    if (shell)
        read_back(shell, image);
    view_free(shell);
    view_free(view);
    image_close(image);
    return 0;
}
