/* What an image asks of the loader. */
#pragma once

#include "base/vec.h"
#include "image/image.h"

/* The texts are as the image spells them, and last until image_close. */
struct image_needs {
    VEC(const char *) libraries;
    VEC(const char *) run_paths; /* in ELF, each is a list with colons */
};

struct image_needs image_needs_read(struct image *image);
void image_needs_free(struct image_needs *needs);
