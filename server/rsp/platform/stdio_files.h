/* The files that a client names for a program's input and output. Opening a named pipe takes until someone opens its
 * other end, so they are opened on a thread. */
#pragma once

#include "base/error.h"

struct stdio_files;

/* A null path is left out. A relative one is taken from `directory`, unless that is null. */
struct stdio_files *stdio_files_open(char *const paths[3], const char *directory);

/* The file that is still awaited, or null. */
const char *stdio_files_awaited(const struct stdio_files *files);

/* Once none is: puts each descriptor in its place. They last until stdio_files_close. */
bool stdio_files_get(const struct stdio_files *files, int stdio[3], struct error *err);

/* At any time. */
void stdio_files_close(struct stdio_files *files);
