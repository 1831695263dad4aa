/* Finds the debug information of a Mach-O image. */
#pragma once

#include "base/error.h"
#include "image/image.h"

/* `path` is a .dSYM bundle or the file inside one. Null unless a slice there has the image's UUID; the error then
 * names the UUIDs of both. */
struct image *dsym_open(const char *path, const struct image *image, struct error *err);

/* Looks where Xcode and dsymutil leave it: beside the image, and beside each bundle that holds the image.
 * Null if none fits. The error is ERROR_NOT_FOUND if there was none at all. */
struct image *dsym_find(const char *image_path, const struct image *image, struct error *err);
