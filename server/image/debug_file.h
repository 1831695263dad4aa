/* Finds the separate file that holds an image's debug information and full symbols. */
#pragma once

#include "image/image.h"

/* Whether it has DWARF that gives source lines. */
bool image_has_lines(const struct image *image);

/* Looks wherever gdb and lldb do for an image that is known as `path`: below `root`, where its process sees files, and
 * then on this system. NULL if none fits. The error is ERROR_NOT_FOUND if there was none at all. */
struct image *debug_file_find(struct image *image, const char *root, const char *path, struct error *err);

/* The ELF debug file that this system has for a build id, or NULL. */
struct image *debug_file_with_id(const uint8_t *id, size_t id_size);

/* `path` is a .dSYM bundle or the file inside one. NULL unless a slice there has the image's UUID; the error then
 * names the UUIDs of both. */
struct image *dsym_open(const char *path, const struct image *image, struct error *err);

/* Looks where Xcode and dsymutil leave it: beside the image, and beside each bundle that holds the image. */
struct image *dsym_find(const char *image_path, const struct image *image, struct error *err);
