/* Small core files: threads, the pages that the program has changed, and what identifies its images. The rest of its
 * memory is in the images' own files, or is zero. ELF for Linux, and Mach-O for Darwin. */
#pragma once

#include "report/capture.h"

/* Writes a core beside `path`, under a name that it returns, to be given to one of the next two. The file is its
 * owner's alone. `cause` names the first thread and may have no signal. On failure, NULL, and no file is left. */
char *core_draft(struct program *program, const struct crash_cause *cause, const char *path, struct error *err);
bool core_publish(char *draft, const char *path, struct error *err);
void core_discard(char *draft); /* may be NULL */

/* Whether core_draft and core_publish could begin. */
bool core_check_path(const char *path, struct error *err);
